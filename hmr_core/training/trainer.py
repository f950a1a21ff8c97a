"""The training loop."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import jax
import numpy as np
from jax.sharding import NamedSharding

from hmr_core.training.loader import batches
from hmr_core.training.logs import Logs
from hmr_core.training.run_folder import RunFolder, open_run
from hmr_core.training.step import State, build_step, new_state, shardings
from hmr_core.training.task import Group, Task, TrainConfig
from smpl_jax.errors import InputError


class DivergedError(ArithmeticError):
    """The loss or a gradient stopped being finite."""


def train(
    task: Task,
    config: TrainConfig,
    workdir: Path,
    *,
    on_step: Callable[[int, Mapping[str, float]], None] = lambda step, metrics: None,
    should_stop: Callable[[], bool] = lambda: False,
) -> int:
    """Trains in `workdir`, going on from its newest checkpoint if it has one.

    Args:
        task: What to train.
        config: For how long.
        workdir: The run folder.
        on_step: Told the metrics of each finished step.
        should_stop: Asked at each step; if true, the run is saved and left.

    Returns:
        The step reached.
    """
    replicated, sharded = shardings(config.batch_size)
    with open_run(workdir, task.provenance) as run, contextlib.ExitStack() as stack:
        state, groups = _starting_state(task, run, config.seed, replicated)
        steps = range(run.step + 1, config.steps + 1)
        if not steps:
            run.export(state)  # in case the last process died between the checkpoint and its weights
            return run.step
        run.write_config()
        logs = stack.enter_context(contextlib.closing(Logs(workdir, run.step)))
        loader = stack.enter_context(contextlib.closing(batches(task, config, steps)))
        take_step = build_step(task, groups, config.seed, replicated)
        constants = jax.device_put(task.constants, replicated)
        window = _Window(config.batch_size, on_step)
        for step in steps:
            asked = time.perf_counter()
            try:
                batch = jax.device_put(next(loader), sharded)
            except InputError:  # the steps so far are kept, so that the user can mend the file and go on
                window.settle()
                if step - 1 > run.step:
                    run.save(step - 1, state)
                raise
            window.waited += time.perf_counter() - asked
            state, metrics = take_step(state, constants, batch, np.int32(step))
            window.add(step, metrics)
            stopping = should_stop()
            last = stopping or step == config.steps
            if last or step % config.log_every == 0:
                logs.scalars(step, window.close())
            if last or step % config.checkpoint_every == 0:
                window.settle()
                run.save(step, state)
                if not stopping:
                    logs.pictures(step, task.pictures(state.variables))
            if last:
                break
        return run.step


def _starting_state(task: Task, run: RunFolder, seed: int, replicated: NamedSharding) -> tuple[State, dict[str, Group]]:
    key = jax.random.key(seed)
    init = jax.jit(task.init, out_shardings=replicated)
    shapes = init.eval_shape(key)
    groups = task.groups(shapes["params"])
    start = jax.jit(functools.partial(new_state, groups=groups), out_shardings=replicated, donate_argnums=0)
    if run.step:
        return run.restore(start.eval_shape(shapes)), groups
    return start(jax.device_put(task.warm_start(init(key)), replicated)), groups


class _Window:
    """The steps since the last logged row. Each is read one step late, so that the device never idles."""

    def __init__(self, batch_size: int, on_step: Callable[[int, Mapping[str, float]], None]) -> None:
        self._batch_size, self._on_step = batch_size, on_step
        self._pending: tuple[int, dict[str, jax.Array]] | None = None
        self._rows: list[dict[str, float]] = []
        self._opened = time.perf_counter()
        self.waited = 0.0

    def add(self, step: int, metrics: dict[str, jax.Array]) -> None:
        self.settle()
        self._pending = step, metrics

    def settle(self) -> None:
        """Waits for the newest step, and stops the run if it was not finite."""
        if self._pending:
            (step, metrics), self._pending = self._pending, None
            row = {name: float(value) for name, value in jax.device_get(metrics).items()}
            if bad := [name for name, value in row.items() if not math.isfinite(value)]:
                raise DivergedError(
                    f"Not finite at step {step}: {', '.join(bad)}. The last checkpoint is unharmed; "
                    "resume with a lower optimiser.learning_rate."
                )
            self._rows.append(row)
            self._on_step(step, row)

    def close(self) -> dict[str, float]:
        """Returns the window's means and its pace, and opens the next."""
        self.settle()
        now, count = time.perf_counter(), len(self._rows)
        summary = {name: sum(row[name] for row in self._rows) / count for name in self._rows[0]}
        summary["examples_per_second"] = count * self._batch_size / (now - self._opened)
        summary["data_wait_share"] = self.waited / (now - self._opened)
        self._rows, self._opened, self.waited = [], now, 0.0
        return summary
