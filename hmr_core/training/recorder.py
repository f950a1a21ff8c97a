"""The work of the one process that owns the run folder: starting, logging, validating and saving."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path

import jax
import numpy as np

from hmr_core.io.images import UnreadableImageError
from hmr_core.training.logs import Logs
from hmr_core.training.run_folder import RunFolder, open_run, require_finite
from hmr_core.training.step import State, new_state
from hmr_core.training.task import Group, Task, TrainConfig
from hmr_core.training.validation import Validate


@dataclasses.dataclass(frozen=True)
class Recorder:
    """Made by `open_recorder`."""

    task: Task
    run: RunFolder
    logs: Logs
    validate: Validate | None

    def log(self, step: int, row: Mapping[str, float]) -> None:
        with _writing(self.run):
            self.logs.scalars(step, row)

    def save(self, step: int, state: State, row: dict[str, float] | None, *, validated: bool, drawn: bool) -> None:
        """Logs the row, if there is one, and saves the step. If it is `validated`, the row gains its scores."""
        state, scores = jax.device_get(state), None
        require_finite(step, state)
        weights = self.run.weights(step, state)
        try:
            if validated and self.validate and row:
                scores = self.validate(weights, False)
                row |= {f"validation/{name}": value for name, value in scores.values.items()}
        finally:  # a validation that fails loses no training
            with _writing(self.run):
                if row:
                    self.logs.scalars(step, row)
                self.run.save(step, state, scores)
        try:
            pictures = self.task.pictures(weights.variables) if drawn else {}
        except UnreadableImageError:  # the loader names and counts those
            pictures = {}
        with _writing(self.run):
            self.logs.pictures(step, pictures)


def open_recorder(
    stack: contextlib.ExitStack,
    task: Task,
    groups: Mapping[str, Group],
    shapes: State,
    config: TrainConfig,
    workdir: Path,
    validate: Validate | None,
) -> tuple[Recorder | None, int, State]:
    """Locks the folder until `stack` closes. Returns no recorder if the run is finished, its step and its state."""
    run = stack.enter_context(open_run(workdir, task.provenance))
    if run.step:
        with _writing(run):
            state = run.restore(shapes)
    else:
        state = first_state(task, groups, config.seed)
    if run.step >= config.steps:
        return None, run.step, state
    state = with_average(state, config)
    if validate:  # a mistake in its settings must not wait for hours of training
        validate(run.weights(run.step, state), True)
    with _writing(run):
        run.write_config()
        logs = stack.enter_context(contextlib.closing(Logs(workdir, run.step)))
    return Recorder(task, run, logs, validate), run.step, state


def layout(task: Task) -> tuple[dict[str, Group], State]:
    """Returns the parameters' groups, and the shapes of a state without an average."""
    variables = jax.eval_shape(task.init, jax.random.key(0))
    groups = task.groups(variables["params"])
    return groups, jax.eval_shape(functools.partial(new_state, groups=groups), variables)


def first_state(task: Task, groups: Mapping[str, Group], seed: int) -> State:
    """Returns a new run's state, on the host."""
    variables = task.warm_start(jax.jit(task.init)(jax.random.key(seed)))
    return jax.device_get(jax.jit(functools.partial(new_state, groups=groups))(variables))


def zeros(shapes: State) -> State:
    return jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), shapes)


def with_average(state: State, config: TrainConfig) -> State:
    """Starts, keeps or drops the average, as the config asks."""
    average = state.average or jax.tree.map(np.copy, state.variables) if config.average_decay else None
    return dataclasses.replace(state, average=average)


@contextlib.contextmanager
def _writing(run: RunFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise run.write_failure(error) from None
