"""The training loop, which every process of a run goes through in step with the others."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from hmr_core.training import divergence, hosts
from hmr_core.training.loader import batches
from hmr_core.training.recorder import Recorder, layout, open_recorder, with_average, zeros
from hmr_core.training.step import State, Terms, build_step, shardings
from hmr_core.training.task import Task, TrainConfig
from hmr_core.training.validation import Validate
from hmr_core.training.window import Window
from smpl_jax.errors import InputError

Listener = Callable[[int, Mapping[str, float]], None]


def train(
    task: Task,
    config: TrainConfig,
    workdir: Path,
    *,
    validate: Validate | None = None,
    on_step: Listener = lambda step, metrics: None,
    on_row: Listener = lambda step, row: None,
    should_stop: Callable[[], bool] = lambda: False,
) -> int:
    """Trains in `workdir`, going on from its newest sound checkpoint if it has one.

    Under `jax.distributed` every process calls this, and only the first uses `workdir`.

    Args:
        task: What to train.
        config: For how long.
        workdir: The run folder.
        validate: Called every `config.validate_every` steps, and at the last.
        on_step: Told the metrics of each finished step.
        on_row: Told each row of the log.
        should_stop: Asked at each step; if true on any process, the run is saved and left.

    Returns:
        The step reached.
    """
    if config.validate_every and not validate:
        raise InputError("train.validate_every is set, but this run has nothing to validate with. Set it to 0.")
    with contextlib.ExitStack() as stack:
        loop = _Loop(task, config, on_step, on_row, should_stop)
        return loop.run(stack, loop.start(stack, workdir, validate if config.validate_every else None))


def _end_of(metrics: Terms) -> float:
    jax.block_until_ready(metrics["loss"])
    return time.perf_counter()


class _Loop:
    """Holds the state on the devices. Each step's metrics are read one step late, so that they never idle."""

    def __init__(
        self, task: Task, config: TrainConfig, on_step: Listener, on_row: Listener, should_stop: Callable[[], bool]
    ) -> None:
        self._task, self._config = task, config
        self._on_step, self._on_row, self._should_stop = on_step, on_row, should_stop
        self._replicated, self._sharded = shardings(config.batch_size, config.accumulate)
        self._groups, self._shapes = layout(task)
        self._recorder: Recorder | None = None
        self._pending: tuple[int, Terms, Any] | None = None
        self._step_ended: Future[float] | None = None

    def start(self, stack: contextlib.ExitStack, workdir: Path, validate: Validate | None) -> int:
        """Gives every process the first one's state, and returns its step."""
        task, config, step = self._task, self._config, 0
        with hosts.together():
            if hosts.is_first():
                found = open_recorder(stack, task, self._groups, self._shapes, config, workdir, validate)
                self._recorder, step, state = found
            else:
                state = with_average(zeros(self._shapes), config)
        step = int(hosts.from_first(np.int32(step)))
        if step < config.steps:
            state = dataclasses.replace(hosts.from_first(state), halted=np.False_)
            self._state: State = hosts.place(state, self._replicated)
            self._constants = hosts.place(task.constants, self._replicated)
        return step

    def run(self, stack: contextlib.ExitStack, reached: int) -> int:
        config, steps = self._config, range(reached + 1, self._config.steps + 1)
        if not steps:
            return reached
        take_step = build_step(
            self._task, self._groups, self._replicated, config.accumulate, config.average_decay, config.remat
        )
        self._window, seed = Window(), np.uint32(config.seed % 2**32)
        with hosts.together():
            slots = hosts.own_slots(self._sharded, config.batch_size)
            self._loader = stack.enter_context(contextlib.closing(batches(self._task, config, steps, slots)))
            batch = self._load()
        counted, watcher = 0, stack.enter_context(ThreadPoolExecutor(1))
        for step in steps:
            self._window.skipped, counted = self._window.skipped + self._loader.skipped - counted, self._loader.skipped
            self._state, metrics = take_step(self._state, self._constants, batch, np.int32(step), seed)
            if step == steps.start:  # compilation is no part of the pace
                self._window.restart_clock()
            self._settle()
            self._pending, self._step_ended = (step, metrics, batch), watcher.submit(_end_of, metrics)
            try:
                batch, stopping = self._next(step)
            except Exception:  # the steps so far are kept, so that the user can mend the file and go on
                self._record(step, stopping=True)
                raise
            self._record(step, stopping)
            if stopping:
                break
        return step

    def _load(self) -> Any:
        asked = time.perf_counter()
        batch = hosts.place(next(self._loader), self._sharded, self._config.batch_size)
        if self._step_ended and self._step_ended.done():  # a wait that the step hides costs nothing
            self._window.waited += time.perf_counter() - max(asked, self._step_ended.result())
        return batch

    def _next(self, step: int) -> tuple[Any, bool]:
        """Returns the batch after a step's, unless there is to be none, and whether any process was asked to stop."""
        batch = None
        with hosts.together() as agreement:
            agreement.stop = self._should_stop()
            try:
                if step < self._config.steps and not agreement.stop:
                    batch = self._load()
            except Exception:
                agreement.stop = self._should_stop()  # a scheduler's signal may also have ended the loader's workers
                if not agreement.stop:
                    raise
        return batch, agreement.stop

    def _settle(self) -> None:
        """Waits for the newest step, and stops the run if it was not finite."""
        if self._pending:
            (step, metrics, batch), self._pending = self._pending, None
            row = {name: float(value) for name, value in jax.device_get(metrics).items()}
            if not all(map(math.isfinite, row.values())):
                inputs = self._state.variables, self._constants, batch
                raise divergence.explain(self._task, self._groups, self._config, step, row, inputs)
            self._window.add(row, batch)
            self._on_step(step, row)

    def _record(self, step: int, stopping: bool) -> None:
        """Logs, validates and saves, as far as each is due."""
        config, finished = self._config, step == self._config.steps
        validated = bool(config.validate_every) and (finished or step % config.validate_every == 0)
        logged = finished or stopping or validated or step % config.log_every == 0
        saved = finished or stopping or validated or step % config.checkpoint_every == 0
        if not (logged or saved):
            return
        self._settle()
        row = self._window.close() if logged else None
        with hosts.together():
            if self._recorder and saved:
                # Whoever asks for a stop may soon kill the process, so the save waits for nothing.
                hurried = stopping and not finished
                self._recorder.save(step, self._state, row, validated=validated and not hurried, drawn=not stopping)
            elif self._recorder and row:
                self._recorder.log(step, row)
        if row:
            self._on_row(step, row)
