"""Several maps of different sizes held as one array, so that a shared layer treats them all in one product."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Sizes = tuple[tuple[int, int], ...]
"""The (height, width) of each map."""


def join_maps(maps: Sequence[Float[Array, "batch _ _ channels"]]) -> Float[Array, "batch cells channels"]:
    """Lists the cells of each map row by row, one map after another."""
    return jnp.concatenate([map_.reshape(map_.shape[0], -1, map_.shape[-1]) for map_ in maps], axis=1)


def split_maps(cells: Float[Array, "batch cells channels"], sizes: Sizes) -> list[Float[Array, "batch _ _ channels"]]:
    """Undoes `join_maps`."""
    parts = jnp.split(cells, np.cumsum([height * width for height, width in sizes])[:-1], axis=1)
    return [part.reshape(part.shape[0], *size, part.shape[-1]) for part, size in zip(parts, sizes, strict=True)]
