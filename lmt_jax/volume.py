"""From maps to the cuboid and from logits to positions: unprojection and soft-argmax."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from smpl_jax.rig import exact

Axes = Sequence[Float[np.ndarray, " _"]]
"""The coordinates of a grid's cells along each of its axes."""


def cuboid_axes(grid: int, side: float) -> Axes:
    """Returns the voxels' x, y and z about the cuboid's centre. The first and last lie on its faces."""
    return (np.linspace(-side / 2, side / 2, grid, dtype=np.float32),) * 3


def unproject(
    maps: Float[Array, "batch views height width channels"],
    projections: Float[Array, "batch views 3 4"],
    present: Bool[Array, "batch views"],
    axes: Axes,
    mask_views: bool = True,
) -> Float[Array, "batch x y z channels"]:
    """Samples each view's map where a voxel projects, and weighs the samples by their softmax over the views.

    Args:
        maps: The features of each view.
        projections: From the frame of `axes` to (column, row) on the maps. They get no gradient.
        present: The views that take part. The others' maps and projections may hold anything.
        axes: The voxels' coordinates.
        mask_views: Whether a view that misses a voxel leaves its softmax, or else stays in it with the value 0.
            A voxel without any view is 0.
    """
    batch, views, height, width, channels = maps.shape
    column, row, in_front = _project(jax.lax.stop_gradient(projections), axes)
    margin = 0.5 if mask_views else 1.0
    seen = present[..., None] & in_front & (column > -margin) & (row > -margin)
    seen &= (column < width - 1 + margin) & (row < height - 1 + margin)
    column, row = jnp.where(seen, column + 1, 0), jnp.where(seen, row + 1, 0)

    maps = jnp.where(present[..., None, None, None], maps, 0)
    maps = jnp.pad(maps, ((0, 0), (0, 0), (1, 1), (1, 1), (0, 0)), "edge" if mask_views else "constant")
    corners = jnp.stack([maps[:, :, y : y + height + 1, x : x + width + 1] for y in (0, 1) for x in (0, 1)], axis=-2)
    left, top = jnp.minimum(jnp.floor(column), width), jnp.minimum(jnp.floor(row), height)
    cells = (top * (width + 1) + left).astype(jnp.int32)
    take = jax.vmap(jax.vmap(lambda table, cells: table.at[cells].get(mode="promise_in_bounds")))
    taps = take(corners.reshape(batch, views, -1, 4, channels), cells)
    across, down = (column - left)[..., None], (row - top)[..., None]
    shares = [y * x for y in (1 - down, down) for x in (1 - across, across)]
    samples = sum(share * tap for share, tap in zip(shares, jnp.unstack(taps, axis=-2), strict=True))

    counted = seen[..., None] if mask_views else present[..., None, None]
    logits = jnp.where(counted, samples, -1e30)
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(1, keepdims=True)))
    volume = (weights * jnp.where(counted, samples, 0)).sum(1) / weights.sum(1)
    return volume.reshape(batch, *map(len, axes), channels)


def _project(projections: Array, axes: Axes) -> tuple[Array, Array, Array]:
    """Each voxel's column and row, and whether it lies in front of the camera."""
    x, y, z = np.ix_(*axes)
    rows = projections[..., None, None, None]
    # Sums of products, because accelerators lower the precision of a matrix product.
    image = rows[:, :, :, 0] * x + rows[:, :, :, 1] * y + rows[:, :, :, 2] * z + rows[:, :, :, 3]
    u, v, depth = jnp.unstack(image.reshape(*image.shape[:3], -1), axis=2)
    return u / depth, v / depth, depth > 0


def soft_argmax(logits: Float[Array, "batch *space points"], axes: Axes) -> Float[Array, "batch points axes"]:
    """Returns the mean position of each point under the softmax of its logits over all cells."""
    logits = logits.reshape(len(logits), -1, logits.shape[-1])
    coordinates = np.stack([*np.meshgrid(*axes, indexing="ij"), np.ones([len(axis) for axis in axes], np.float32)])
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(1, keepdims=True)))
    moments = jnp.einsum("kv,bvp->bpk", coordinates.reshape(len(coordinates), -1), weights, precision=exact())
    return moments[..., :-1] / moments[..., -1:]
