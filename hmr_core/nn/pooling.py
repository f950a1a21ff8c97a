"""Max pools without `reduce_window`, which takes ten times as long on the CPU."""

import functools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hmr_core.nn.compute import widened
from hmr_core.nn.sparse import SparseMatrix, mix


def overlapping_max_pool(x: Float[Array, "batch height width channels"]) -> Float[Array, "batch _ _ channels"]:
    """The 3×3 pool of stride 2 and padding 1."""
    _, height, width, _ = x.shape
    taps = [mix(mix(widened(x), row, 1), column, 2) for row in _taps(height) for column in _taps(width)]
    return functools.reduce(jnp.maximum, taps).astype(x.dtype)


def max_pool(x: Float[Array, "batch *space channels"]) -> Float[Array, "batch *halved channels"]:
    """Halves each side of maps or volumes. An odd side loses its last cell, as in PyTorch."""
    batch, *sides, channels = x.shape
    x = x[(slice(None), *(slice(side - side % 2) for side in sides))]
    pairs = [n for side in sides for n in (side // 2, 2)]
    return x.reshape(batch, *pairs, channels).max(range(2, len(pairs) + 1, 2))


@functools.lru_cache(maxsize=64)
def _taps(side: int) -> list[SparseMatrix]:
    """Picks each window's first, second and third sample. Repeating the edge leaves a maximum as padding would."""
    return [SparseMatrix(np.eye(side)[(np.arange(0, side, 2) + shift).clip(0, side - 1)]) for shift in (-1, 0, 1)]
