"""Batches built ahead in threads. They depend only on the seed and the step, so resuming needs no loader state."""

import contextlib
import itertools
from collections.abc import Generator
from typing import Any

import jax
import numpy as np

from hmr_core.prefetch import core_count, prefetch
from hmr_core.training.task import Task, TrainConfig

_BATCHES_AHEAD = 2


def batches(task: Task, config: TrainConfig, steps: range) -> Generator[Any, None, None]:
    """Yields each step's examples, stacked on a leading axis."""
    threads = min(config.loader_threads or core_count(), config.batch_size)
    shares = np.array_split(np.arange(config.batch_size), threads)

    def build(job: tuple[int, np.ndarray]) -> list[Any]:
        step, slots = job
        return [task.example(config.seed, step, slot) for slot in slots.tolist()]

    jobs = ((step, slots) for step in steps for slots in shares)
    with contextlib.closing(prefetch(build, jobs, threads=threads, ahead=_BATCHES_AHEAD * threads)) as built:
        for _ in steps:
            examples = itertools.chain.from_iterable(itertools.islice(built, threads))
            yield jax.tree.map(lambda *leaves: np.stack(leaves), *examples)
