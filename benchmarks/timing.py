"""Timing rivals side by side."""

import time
from collections.abc import Callable, Mapping
from typing import NamedTuple


class Timing(NamedTuple):
    """Seconds for the first call and the best later one, and the least CPU time that a later one took."""

    first: float
    warm: float
    warm_cpu: float


def race(contenders: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, Timing]:
    """Calls the contenders in turn, so that a busy spell hurts them alike. Each must wait for its own result."""
    first = {name: _measure(call)[0] for name, call in contenders.items()}
    samples: dict[str, list[tuple[float, float]]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            samples[name].append(_measure(call))
    return {name: Timing(first[name], *map(min, zip(*samples[name], strict=True))) for name in contenders}


def _measure(call: Callable[[], object]) -> tuple[float, float]:
    time.sleep(0.05)  # Lets the previous contender's threads stop spinning.
    wall, cpu = time.perf_counter(), time.process_time()
    call()
    return time.perf_counter() - wall, time.process_time() - cpu
