"""The means and the pace of the steps between two rows of the log."""

import math
import time
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from hmr_core.training import hosts


class Window:
    """The steps since the last row.

    Attributes:
        waited: Seconds that this process's devices have stood idle, waiting for their batches.
        skipped: Unreadable images that it has replaced in them.
    """

    def __init__(self) -> None:
        self._open()

    def add(self, metrics: Mapping[str, float], batch: Any) -> None:
        self._rows.append(metrics)
        leaves = jax.tree.leaves(batch)
        self._examples += len(leaves[0])
        pixels = (leaf for leaf in leaves if leaf.dtype == np.uint8 and leaf.ndim > 3 and leaf.shape[-1] == 3)
        self._images += sum(math.prod(leaf.shape[:-3]) for leaf in pixels)

    def close(self) -> dict[str, float]:
        """Returns the row, over all processes, and opens the next window."""
        seconds = time.perf_counter() - self._opened
        waits, skipped = hosts.gather([self.waited / seconds, self.skipped]).T
        row = {name: sum(row[name] for row in self._rows) / len(self._rows) for name in self._rows[0]}
        row["examples_per_second"] = self._examples / seconds
        row |= {"images_per_second": self._images / seconds} if self._images else {}
        row |= {"data_wait_share": float(waits.max()), "skipped_images": int(skipped.sum())}
        self._open()
        return row

    def restart_clock(self) -> None:
        self._opened, self.waited = time.perf_counter(), 0.0

    def _open(self) -> None:
        self.restart_clock()
        self._rows: list[Mapping[str, float]] = []
        self._examples = self._images = self.skipped = 0
