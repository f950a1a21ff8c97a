"""A run on disk: its config, checkpoints, portable weights and best weights."""

import contextlib
import dataclasses
import json
import logging
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np
from flax import traverse_util

from hmr_core import weights
from hmr_core.io.atomic import replacing
from hmr_core.io.versions import check_version
from hmr_core.subjects import merge_seen
from hmr_core.training import checkpoints
from hmr_core.training.errors import DivergedError, TrainingError
from hmr_core.training.step import State
from hmr_core.training.validation import Scores
from hmr_core.weights import Provenance, Weights
from smpl_jax.errors import InputError

FORMAT_VERSION = 1
BEST = "best"
_CHECKPOINTS_KEPT = 3
_FIXED_KEYS = ("method", "model.", "optimiser.name")

_log = logging.getLogger(__name__)


class RunFolder:
    """Saves and restores one run, as NumPy arrays. Made by `open_run`.

    Attributes:
        step: That of the newest sound checkpoint.
    """

    def __init__(self, path: Path, provenance: Provenance) -> None:
        self._path, self._checkpoints = path, path / "checkpoints"
        # Through JSON, so that tuples compare equal to the lists that they are stored as.
        self._provenance = Provenance.from_json(json.loads(json.dumps(dataclasses.asdict(provenance))))
        self._saved = self._provenance
        self._found = self._newest_sound()
        self.step = self._found.step if self._found else 0
        self._best: dict[str, Any] | None = None
        if self._found:
            check_version(self._found.meta["format_version"], FORMAT_VERSION, path)
            self._saved, self._best = Provenance.from_json(self._found.meta), self._found.meta.get("best")
            self._continue_from(self._saved)

    def write_config(self) -> None:
        _write_json(self._path / "config.json", self._provenance.config)

    def restore(self, shapes: State) -> State:
        """Returns the state at `step`, with an average if it had one, and brings the folder back to that step."""
        found, self._found = self._found, None
        assert found
        if (groups := sorted(shapes.optimisers)) != found.meta["groups"]:
            raise InputError(
                f"{self._path} has optimisers for {', '.join(found.meta['groups'])}, and this config for "
                f"{', '.join(groups)}. Resume with the run's own rates, or choose a new --workdir."
            )
        averaged = any(name.startswith("average/") for name in found.arrays)
        stored = _stored(dataclasses.replace(shapes, average=shapes.variables if averaged else None))
        wanted = checkpoints.by_path(stored)
        layouts = ({(name, leaf.shape) for name, leaf in side.items()} for side in (wanted, found.arrays))
        if odd := set.symmetric_difference(*layouts):
            raise InputError(
                f"{self._path} holds a run of another model: {min(odd)[0]} differs. "
                "Resume with the run's own config, or choose a new --workdir."
            )
        arrays = [np.asarray(found.arrays[name], leaf.dtype) for name, leaf in wanted.items()]
        state = State(**jax.tree.unflatten(jax.tree.structure(stored), arrays))
        self._set_aside_newer()
        self._export(state)  # in case the last process died between the checkpoint and its weights
        return state

    def weights(self, step: int, state: State) -> Weights:
        """Returns the network that a state stands for: its average, if it has one."""
        return Weights(state.average or state.variables, self._provenance, step)

    def save(self, step: int, state: State, scores: Scores | None = None) -> None:
        """Writes a checkpoint, then its weights, and only then deletes older checkpoints."""
        best = scores.record(step) if scores and scores.beats(self._best) else self._best
        meta = {"format_version": FORMAT_VERSION, "groups": sorted(state.optimisers), "best": best}
        try:
            checkpoints.write(self._checkpoints, step, _stored(state), meta | dataclasses.asdict(self._provenance))
        except Exception as error:  # TensorStore reports a full disk as a ValueError
            raise self.write_failure(error) from None
        self.step, self._saved, self._best = step, self._provenance, best
        self._export(state)
        newest = checkpoints.saved_steps(self._checkpoints)[:_CHECKPOINTS_KEPT]
        checkpoints.prune(self._checkpoints, [*newest, *([best["step"]] if best else [])])

    def write_failure(self, error: Exception) -> TrainingError:
        reason = getattr(error, "strerror", None) or str(error).partition("[")[0].strip()
        return TrainingError(
            f"Cannot write in {self._path}, which has {shutil.disk_usage(self._path).free / 1e6:.0f} MB free: "
            f"{reason}. Make room, and the same command goes on from step {self.step}."
        )

    def _export(self, state: State) -> None:
        newest = dataclasses.replace(self.weights(self.step, state), provenance=self._saved)
        newest.save(self._path / weights.FILE_NAME)
        if self._best and self._best["step"] == self.step:
            chosen = dataclasses.replace(self._saved, seen=merge_seen(self._saved.seen, self._best["test_subjects"]))
            dataclasses.replace(newest, provenance=chosen).save(self._path / BEST / weights.FILE_NAME)
            _write_json(self._path / BEST / "validation.json", self._best)

    def _newest_sound(self) -> checkpoints.Checkpoint | None:
        steps = checkpoints.saved_steps(self._checkpoints)
        found = next(filter(None, (checkpoints.read(self._checkpoints, step) for step in steps)), None)
        if steps and not found:
            raise InputError(
                f"Every checkpoint in {self._checkpoints} is damaged: {', '.join(map(str, steps))}. Put back a copy "
                f"of one, or choose a new --workdir and begin from the weights with --config.start_from={self._path}."
            )
        return found

    def _set_aside_newer(self) -> None:
        newer = [step for step in checkpoints.saved_steps(self._checkpoints) if step > self.step]
        for step in newer:
            aside = checkpoints.set_aside(self._checkpoints, step)
            if step == newer[0] and aside.is_dir() and (exported := self._path / weights.FILE_NAME).exists():
                exported.replace(aside / weights.FILE_NAME)  # perhaps the only sound copy of that step's network
            _log.warning("Checkpoint %d is damaged, and is now %s. Going on from step %d.", step, aside, self.step)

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
    if found and not checkpoints.saved_steps(path / "checkpoints"):
        raise InputError(f"{path} holds {found[0]} but no checkpoint to resume from. Choose a new --workdir.")
    path.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(path / ".lock", blocking=False))
        except filelock.Timeout:
            raise InputError(f"Another trainer is running in {path}. Stop it, or choose a new --workdir.") from None
        (path / "checkpoints").mkdir(exist_ok=True)
        checkpoints.clear_partial(path / "checkpoints")
        yield RunFolder(path, provenance)


def require_finite(step: int, state: State) -> None:
    """An update or a statistic can overflow even though the loss and its gradient did not."""
    if bad := [name for name, array in checkpoints.by_path(_stored(state)).items() if not np.isfinite(array).all()]:
        raise DivergedError(f"Not finite after step {step}: {', '.join(bad[:3])}. The last checkpoint is unharmed.")


def _stored(state: State) -> dict[str, Any]:
    average = {"average": state.average} if state.average else {}
    return {"variables": state.variables, "optimisers": state.optimisers, **average}


def _write_json(path: Path, record: dict[str, Any]) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps({"format_version": FORMAT_VERSION, **record}, indent=2))
