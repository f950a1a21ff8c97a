"""A benchmark's scenes, predicted by all the hosts of a run in turn. The first one alone scores and writes.

The others send it their people and touch no file, so they need no shared folder, and an evaluation that was stopped
goes on with any number of hosts.
"""

import dataclasses
import io
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from hmr_core.pipeline import Prediction, run_predictor
from hmr_core.scene import People, Predictor, Scene, SceneSource
from hmr_core.training import hosts
from smpl_jax.errors import InputError

# Hosts wait for each other once in this many batches, which evens out their slow scenes.
_BATCHES_PER_ROUND = 4


def predict_scenes(
    predictor: Predictor, scenes: SceneSource, start: int, batch_size: int, take: Callable[[Scene, People, float], None]
) -> None:
    """Predicts the scenes from the first host's `start` on. Every host calls this, and an error on one ends all.

    Args:
        batch_size: How many scenes a host's predictor is handed at once.
        take: Given each scene in order, with its people and the predictor's seconds, on the first host only.
    """
    count, rest = jax.process_count(), range(int(hosts.from_first(np.int32(start))), len(scenes))
    own = predicted(predictor, scenes, rest[jax.process_index() :: count], batch_size)
    if count == 1:
        for found in own:
            take(found.scene, found.people, found.seconds)
        return
    each = batch_size * _BATCHES_PER_ROUND
    for first in range(0, len(rest), each * count):
        with hosts.together():
            message = _packed(list(itertools.islice(own, each)))
        messages = _exchanged(message)
        with hosts.together():
            if hosts.is_first():
                shares = [_unpacked(message) for message in messages]
                for turn, index in enumerate(rest[first : first + each * count]):
                    take(scenes[index], *shares[turn % count][turn // count])


def predicted(predictor: Predictor, scenes: SceneSource, numbers: range, batch_size: int) -> Iterator[Prediction]:
    for found in run_predictor(predictor, scenes.__getitem__, numbers, Path(), 0, batch_size):
        if isinstance(found, InputError):
            raise found  # a score that left the image out would not be the benchmark's
        yield found


def _packed(found: Sequence[Prediction]) -> bytes:
    buffer = io.BytesIO()
    arrays: dict[str, Any] = {"seconds": np.array([one.seconds for one in found])}
    for number, one in enumerate(found):
        columns = dataclasses.replace(one.people, vertices=None).columns()  # scoring poses the meshes again
        arrays |= {f"{number}/{name}": column for name, column in columns.items()}
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def _unpacked(message: bytes) -> list[tuple[People, float]]:
    with np.load(io.BytesIO(message)) as arrays:
        seconds = arrays["seconds"].tolist()
        columns: list[dict[str, np.ndarray]] = [{} for _ in seconds]
        for key in set(arrays) - {"seconds"}:
            number, name = key.split("/")
            columns[int(number)][name] = arrays[key]
    return [(People(**own), spent) for own, spent in zip(columns, seconds, strict=True)]


def _exchanged(message: bytes) -> list[bytes]:
    """Returns every host's message. They travel padded to a power of two, so that few programs are compiled."""
    lengths = hosts.gather([len(message)])[:, 0].tolist()
    rows = hosts.gather(np.frombuffer(message.ljust(1 << max(lengths).bit_length()), np.uint8))
    return [row[:length].tobytes() for row, length in zip(rows, lengths, strict=True)]
