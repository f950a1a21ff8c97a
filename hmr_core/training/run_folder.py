"""A run on disk: its config, Orbax checkpoints and portable weights."""

import contextlib
import dataclasses
import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import orbax.checkpoint as ocp
from flax import traverse_util

from hmr_core import weights
from hmr_core.io.atomic import replacing
from hmr_core.io.versions import check_version
from hmr_core.subjects import merge_seen
from hmr_core.training.step import State
from hmr_core.weights import Provenance, Weights
from smpl_jax.errors import InputError

FORMAT_VERSION = 1
_CHECKPOINTS_KEPT = 3
_FIXED_KEYS = ("method", "model.", "optimiser.name")

_log = logging.getLogger(__name__)


class RunFolder:
    """Saves and restores one run. Made by `open_run`."""

    def __init__(self, path: Path, provenance: Provenance, manager: ocp.CheckpointManager) -> None:
        self._path, self._manager = path, manager
        self.step: int = manager.latest_step() or 0
        """The step of the newest checkpoint."""
        # Through JSON, so that tuples compare equal to the lists that they are stored as.
        self._provenance = Provenance.from_json(json.loads(json.dumps(dataclasses.asdict(provenance))))
        self._saved = self._provenance
        if self.step:
            self._meta = self._read(meta=ocp.args.JsonRestore())["meta"]
            check_version(self._meta["format_version"], FORMAT_VERSION, path)
            self._saved = Provenance.from_json(self._meta)
            self._continue_from(self._saved)

    def write_config(self) -> None:
        with replacing(self._path / "config.json") as partial:
            partial.write_text(json.dumps({"format_version": FORMAT_VERSION, **self._provenance.config}, indent=2))

    def restore(self, shapes: State) -> State:
        if (groups := sorted(shapes.optimisers)) != self._meta["groups"]:
            raise InputError(
                f"{self._path} has optimisers for {', '.join(self._meta['groups'])}, and this config for "
                f"{', '.join(groups)}. Resume with the run's own rates, or choose a new --workdir."
            )
        return self._read(state=ocp.args.StandardRestore(shapes))["state"]

    def save(self, step: int, state: State) -> None:
        self.step, self._saved = step, self._provenance
        meta = {"format_version": FORMAT_VERSION, "groups": sorted(state.optimisers), **dataclasses.asdict(self._saved)}
        self._manager.save(
            step, args=ocp.args.Composite(state=ocp.args.StandardSave(state), meta=ocp.args.JsonSave(meta))
        )
        self._manager.wait_until_finished()  # so that the weights file is never ahead of the checkpoints
        self.export(state)

    def export(self, state: State) -> None:
        """Writes the weights file that goes with the newest checkpoint."""
        Weights(state.variables, self._saved, self.step).save(self._path / weights.FILE_NAME)

    def _read(self, **items: Any) -> Any:
        try:
            return self._manager.restore(self.step, args=ocp.args.Composite(**items))
        except Exception as error:  # Orbax and TensorStore raise many kinds, bare Exception among them
            earlier = len(self._manager.all_steps()) > 1
            fix = "Delete that folder to go on from the one before." if earlier else "Choose a new --workdir."
            raise InputError(
                f"{self._path}/checkpoints/{self.step} is damaged ({type(error).__name__}). {fix}"
            ) from None

    def _continue_from(self, earlier: Provenance) -> None:
        now = self._provenance
        old, new = (traverse_util.flatten_dict(side.config, sep=".") for side in (earlier, now))
        changes = {key: f"{key} from {old[key]!r} to {new[key]!r}" for key in new if old.get(key, new[key]) != new[key]}
        if fixed := [change for key, change in changes.items() if key.startswith(_FIXED_KEYS)]:
            raise InputError(
                f"{self._path} holds a run of another model: this config changes {', '.join(fixed[:3])}. "
                "Resume with the run's own config, or choose a new --workdir."
            )
        if earlier.fingerprint and now.fingerprint:
            now.fingerprint.require(earlier.fingerprint, ("shape_space",), f"the run in {self._path}")
        if changes:
            _log.warning("Resuming with changes: %s.", ", ".join(changes.values()))
        self._provenance = dataclasses.replace(now, seen=merge_seen(earlier.seen, now.seen))


@contextlib.contextmanager
def open_run(path: Path, provenance: Provenance) -> Iterator[RunFolder]:
    """Locks a run folder, new or begun, for this process."""
    path = path.absolute()
    if path.is_file():
        raise InputError(f"{path} is a file. Choose a folder as --workdir.")
    # A run that died before its first checkpoint starts again, but weights and others' files are never replaced.
    kept = (
        [weights.FILE_NAME] if (path / "checkpoints").is_dir() else [weights.FILE_NAME, "config.json", "metrics.jsonl"]
    )
    found = [name for name in kept if (path / name).exists()]
    if found and not any(step.name.isdigit() for step in path.glob("checkpoints/*")):
        raise InputError(f"{path} holds {found[0]} but no checkpoint to resume from. Choose a new --workdir.")
    path.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(path / ".lock", blocking=False))
        except filelock.Timeout:
            raise InputError(f"Another trainer is running in {path}. Stop it, or choose a new --workdir.") from None
        options = ocp.CheckpointManagerOptions(max_to_keep=_CHECKPOINTS_KEPT, cleanup_tmp_directories=True)
        yield RunFolder(
            path, provenance, stack.enter_context(ocp.CheckpointManager(path / "checkpoints", options=options))
        )
