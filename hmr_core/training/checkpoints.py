"""A folder of Orbax checkpoints, each of which is whole and checksummed before it takes its step's name.

One process reads and writes them, as NumPy arrays. So they suit any devices, and hosts need share no disk.
"""

import dataclasses
import errno
import hashlib
import itertools
import json
import os
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

_DIGESTS = "digests.json"
_PARTIAL = ".partial"


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """What was saved at a step. `arrays` has the keys that `by_path` gives."""

    step: int
    meta: dict[str, Any]
    arrays: dict[str, np.ndarray]


def by_path(tree: Any) -> dict[str, Any]:
    """Names a tree's leaves, in order and whatever the types of its nodes."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in jax.tree.leaves_with_path(tree)
    }


def saved_steps(folder: Path) -> list[int]:
    """Returns the steps that have a checkpoint, newest first."""
    return sorted((int(path.name) for path in folder.glob("*") if path.name.isdecimal()), reverse=True)


def write(folder: Path, step: int, state: Any, meta: Mapping[str, Any]) -> None:
    # When the disk fills up under Orbax, it prints a traceback for every array.
    if (needed := sum(array.nbytes for array in jax.tree.leaves(state))) > shutil.disk_usage(folder).free:
        raise OSError(errno.ENOSPC, f"a checkpoint needs {needed / 1e6:.0f} MB")
    partial = folder / _PARTIAL / str(step)
    try:
        partial.parent.mkdir(exist_ok=True)
        items = ocp.args.Composite(state=ocp.args.StandardSave(state), meta=ocp.args.JsonSave(meta))
        options = ocp.CheckpointManagerOptions(
            create=False, enable_async_checkpointing=False, multiprocessing_options=_alone()
        )
        with ocp.CheckpointManager(partial.parent, options=options) as manager:
            manager.save(step, args=items)
        files = [path for path in partial.rglob("*") if path.is_file()]
        digests = {path.relative_to(partial).as_posix(): _digest(path) for path in files}
        (partial / _DIGESTS).write_text(json.dumps(digests))
        for path in (*files, partial / _DIGESTS):  # a power cut must not leave the name without the data
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        partial.rename(folder / str(step))
    finally:
        clear_partial(folder)


def read(folder: Path, step: int) -> Checkpoint | None:
    """Returns None for a damaged checkpoint."""
    path, verified = folder / str(step), False
    try:
        # Orbax checks its indexes, but not all of the arrays' bytes. The first release wrote no digests.
        if (path / _DIGESTS).exists():
            digests = json.loads((path / _DIGESTS).read_text())
            if not (verified := all(_digest(path / name) == digest for name, digest in digests.items())):
                return None
        handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=_alone())
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(np.ndarray), handler.metadata(path / "state").tree)
        state = handler.restore(path / "state", args=ocp.args.PyTreeRestore(restore_args=as_numpy))
        return Checkpoint(step, json.loads((path / "meta" / "metadata").read_text()), by_path(state))
    except Exception as error:  # Orbax and TensorStore raise many kinds, bare Exception among them
        if verified or isinstance(error, PermissionError | MemoryError):
            raise
        return None


def set_aside(folder: Path, step: int) -> Path:
    names = (folder / f"{step}.damaged{f'-{number}' * (number > 1)}" for number in itertools.count(1))
    return (folder / str(step)).rename(next(name for name in names if not name.exists()))


def prune(folder: Path, spared: Collection[int]) -> None:
    for step in set(saved_steps(folder)) - set(spared):
        (folder / str(step)).rename(folder / _PARTIAL)  # so that a kill leaves no half of one under its name
        clear_partial(folder)


def clear_partial(folder: Path) -> None:
    """Deletes what a save that was cut short left behind."""
    for path in (folder / _PARTIAL, *folder.glob("*.orbax-checkpoint-tmp*")):
        shutil.rmtree(path, ignore_errors=True)


def _alone() -> ocp.options.MultiprocessingOptions:
    return ocp.options.MultiprocessingOptions(primary_host=jax.process_index(), active_processes={jax.process_index()})


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
