"""What the processes of one run tell each other. With a single process, nothing is sent.

Every process must make the same calls in the same order.
"""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import NamedSharding
from jaxtyping import Shaped

from hmr_core.training.errors import TrainingError
from smpl_jax.errors import InputError

_MESSAGE_BYTES = 2000


@dataclasses.dataclass
class Agreement:
    """`stop` is this process's wish inside `together`, and afterwards whether any process had it."""

    stop: bool = False


def is_first() -> bool:
    """Tells whether this is the process that owns the run folder."""
    return jax.process_index() == 0


def gather(values: Sequence[float] | np.ndarray) -> Shaped[np.ndarray, "processes values"]:
    row = np.asarray(values)
    return row[None] if jax.process_count() == 1 else multihost_utils.process_allgather(row)


def from_first(tree: Any) -> Any:
    """Returns the first process's arrays. The others give any of the same shapes."""
    return tree if jax.process_count() == 1 else multihost_utils.broadcast_one_to_all(tree)


@contextlib.contextmanager
def together() -> Iterator[Agreement]:
    """Waits for every process to end the block, and raises on all of them if it raised on one.

    The block itself must not wait for another process.
    """
    agreement = Agreement()
    try:
        yield agreement
    except Exception as error:
        _agree(agreement, error)
        raise
    if elsewhere := _agree(agreement, None):
        raise elsewhere


def own_slots(sharded: NamedSharding, batch_size: int) -> range:
    """Returns the slots of the global batch that this process's devices take."""
    indices = sharded.addressable_devices_indices_map((batch_size,)).values()
    spans = [range(batch_size)[index[0]] for index in indices if index]
    return range(min(span.start for span in spans), max(span.stop for span in spans))


def place(tree: Any, sharding: NamedSharding, batch_size: int | None = None) -> Any:
    """Puts arrays on the devices: the same ones on every process or, given `batch_size`, each one's own slots."""
    if sharding.is_fully_addressable:
        return jax.device_put(tree, sharding)

    def spread(array: np.ndarray) -> jax.Array:
        shape = (batch_size, *array.shape[1:]) if batch_size else array.shape
        return jax.make_array_from_process_local_data(sharding, array, shape)

    return jax.tree.map(lambda leaf: spread(np.asarray(leaf)), tree)


def _agree(agreement: Agreement, error: Exception | None) -> Exception | None:
    """Returns the first failure of any process."""
    flags = np.array([agreement.stop, error is not None, isinstance(error, InputError)], np.int32)
    stops, failures, mistakes = gather(flags).T
    agreement.stop = bool(stops.any())
    if not failures.any():
        return None
    text = str(error).encode(errors="replace")[:_MESSAGE_BYTES].ljust(_MESSAGE_BYTES)
    process = failures.argmax()
    message = gather(np.frombuffer(text, np.uint8))[process].tobytes().decode(errors="replace").rstrip()
    return (InputError if mistakes[process] else TrainingError)(f"Process {process} stopped the run: {message}")
