"""The hidden folder in which a prediction keeps its progress, so that the same command goes on where it stopped."""

import argparse
import contextlib
import hashlib
import json
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from hmr_core import weights
from hmr_core.evaluation import folder as reports
from hmr_core.io.atomic import replacing
from hmr_core.io.footage import Footage, Frames
from smpl_jax.errors import InputError

UNFINISHED = ".unfinished-prediction"
_IDENTITY = "identity.json"
_PLACES, _BLOCK = 16, 1 << 16  # footage is sampled, since reading all of it could take as long as the run
# What these name is compared by its content, wherever it now lies; the last do not bear on the results.
_NOT_OPTIONS = {"inputs", "weights", "single_view", "pelvis", "vposer", "body", "calibration", "keypoints"}
_NOT_OPTIONS |= {"out", "overwrite", "skip_checks", "rig_only", "command", "overrides"}


def footage_digest(footage: Footage | Path) -> str:
    if isinstance(footage, Frames):
        return digest(f"{number} {footage_digest(path)}" for number, path in footage.files.items())
    path = footage if isinstance(footage, Path) else footage.path
    try:
        with path.open("rb") as file:
            size = path.stat().st_size
            summary = hashlib.sha256(str(size).encode())
            for place in range(min(_PLACES, -(-size // _BLOCK))):
                file.seek(max(place * _BLOCK, place * (size - _BLOCK) // (_PLACES - 1)))
                summary.update(file.read(_BLOCK))
            return summary.hexdigest()
    except OSError:
        return "unreadable"


def digest(parts: Iterable[str | bytes]) -> str:
    summary = hashlib.sha256()
    for part in parts:
        summary.update(part.encode(errors="backslashreplace") if isinstance(part, str) else part)
    return summary.hexdigest()


@contextlib.contextmanager
def progress_in(args: argparse.Namespace, inputs: Mapping[str, Any]) -> Iterator[Path]:
    """Claims `args.out`, and yields the folder for journals. It is removed if the block ends without an error.

    Args:
        args: The command's options and weights are part of what must not change.
        inputs: The rest, each by the words that name it in a message.
    """
    folder, identity = args.out / UNFINISHED, json.loads(json.dumps({**inputs, **_settings(args)}, default=str))
    with contextlib.ExitStack() as stack:
        resuming = (folder / _IDENTITY).is_file()
        if resuming:
            stack.enter_context(_locked(folder))
            resuming = _may_resume(args, json.loads((folder / _IDENTITY).read_text(encoding="utf-8")), identity)
        if resuming:
            print(f"Going on with the unfinished run in {args.out}.")
        else:
            stack.close()
            _start(args, folder)
            stack.enter_context(_locked(folder))
            with replacing(folder / _IDENTITY) as partial:
                partial.write_text(json.dumps(identity), encoding="utf-8")
        try:
            yield folder
        except KeyboardInterrupt:
            print(f"Stopped. The same command goes on from what is kept in {args.out}.", file=sys.stderr)
            raise
        (folder / _IDENTITY).unlink()
    shutil.rmtree(folder)


def _settings(args: argparse.Namespace) -> dict[str, Any]:
    files = {name: _weights_digest(getattr(args, name)) for name in ("weights", "single_view", "pelvis", "vposer")}
    options = {name: value for name, value in vars(args).items() if name not in _NOT_OPTIONS}
    return {f"--{name.replace('_', '-')}": value for name, value in (files | options).items()}


def _weights_digest(given: str | None) -> str | None:
    path = Path(given or "")
    path = path / weights.FILE_NAME if path.is_dir() else path
    if not (given and path.is_file()):
        return given
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _may_resume(args: argparse.Namespace, stored: Mapping[str, Any], identity: Mapping[str, Any]) -> bool:
    changed = [name for name in {**identity, **stored} if stored.get(name) != identity.get(name)]
    if (args.out / reports.JSON_NAME).exists() or reports.unfinished_parts(args.out):
        changed.append("the folder, which now holds an evaluation")
    if changed and not args.overwrite:
        raise InputError(
            f"{args.out} holds an unfinished run, and this has changed since: {', '.join(changed[:4])}. "
            "Run it as it was to finish it, or choose another --out, or add --overwrite to start again."
        )
    return not changed


def _start(args: argparse.Namespace, folder: Path) -> None:
    reports.claim(args.out, args.overwrite)
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir()


def _locked(folder: Path) -> contextlib.AbstractContextManager[Any]:
    try:
        return filelock.FileLock(folder / "lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"Another run is writing to {folder.parent}. Wait for it, or choose another --out.") from None
