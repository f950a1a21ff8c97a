"""Batches built ahead. They depend only on the seed and the step, so resuming needs no loader state."""

import contextlib
import itertools
import warnings
from collections.abc import Generator
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from hmr_core.io.images import UnreadableImageError
from hmr_core.io.text import listing
from hmr_core.prefetch import core_count, prefetch
from hmr_core.training.task import Task, TrainConfig
from smpl_jax.errors import InputError

_BATCHES_AHEAD = 2
_GRACE = 1000  # draws that count as made before the first, so that early bad luck does not stop a run
_ATTEMPTS = 100


def batches(task: Task, config: TrainConfig, steps: range, slots: range | None = None) -> "Loader":
    """Returns an iterator over each step's examples, stacked on a leading axis.

    Args:
        task: Makes the examples.
        config: The seed, the global batch's size and the loader's settings.
        steps: The steps to load.
        slots: This host's share of the global batch, if not all of it.
    """
    return Loader(task, config, steps, range(config.batch_size) if slots is None else slots)


class Loader:
    """What `batches` returns. Close it when done.

    Attributes:
        skipped: How many times an unreadable image was drawn and replaced, in the batches given so far.
    """

    def __init__(self, task: Task, config: TrainConfig, steps: range, slots: range) -> None:
        self.skipped, self._drawn = 0, 0
        self._files: dict[Path, None] = {}
        self._task, self._config = task, config
        self._batches = self._stacked(steps, slots)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return next(self._batches)

    def close(self) -> None:
        self._batches.close()

    def _stacked(self, steps: range, slots: range) -> Generator[Any, None, None]:
        threads = min(self._config.loader_threads or core_count(), len(slots))

        def build(job: tuple[int, np.ndarray]) -> list[Any]:
            step, share = job
            return [self._example(step, slot) for slot in share.tolist()]

        shares = np.array_split(slots, threads)
        jobs = ((step, share) for step in steps for share in shares)
        with contextlib.closing(prefetch(build, jobs, threads=threads, ahead=_BATCHES_AHEAD * threads)) as built:
            for _ in steps:
                examples = []
                for example, unreadable in itertools.chain.from_iterable(itertools.islice(built, threads)):
                    self._count(unreadable)
                    examples.append(example)
                yield jax.tree.map(lambda *leaves: np.stack(leaves), *examples)

    def _example(self, step: int, slot: int) -> tuple[Any, list[UnreadableImageError]]:
        """Replaces an unreadable example by one from a slot beyond the batch, on which all hosts and resumes agree."""
        unreadable = []
        for attempt in range(_ATTEMPTS):
            try:
                return self._task.example(self._config.seed, step, slot + attempt * self._config.batch_size), unreadable
            except UnreadableImageError as error:
                unreadable.append(error)
        return None, unreadable

    def _count(self, unreadable: list[UnreadableImageError]) -> None:
        share = self._config.max_unreadable
        for attempt, error in enumerate(unreadable, 1):
            self.skipped, self._drawn = self.skipped + 1, self._drawn + 1
            if self.skipped > share * (self._drawn + _GRACE) or attempt == _ATTEMPTS:
                raise InputError(
                    f"{self.skipped} of {self._drawn} training images drawn were unreadable, and train.max_unreadable "
                    f"is {share}: {listing(self._files | {error.path: None})}. The last: {error}"
                )
            if error.path not in self._files:
                self._files[error.path] = None
                warnings.warn(f"Training skips an image. {error}", stacklevel=1)
        self._drawn += 1
