"""3×3 convolutions by Winograd's F(4×4, 3×3) (Lavin and Gray, 2016): 36 products per 16 pixels instead of 144.

At stride 2, the outer taps read the even samples and the middle tap the odd ones, which takes 81 products.
The transforms magnify rounding: bfloat16 products would be 2% off, seven times a direct convolution's error. So the
work is done in float32 or wider.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Array, Float

from hmr_core.nn.back_ends import computed_once
from hmr_core.nn.compute import widened
from hmr_core.nn.maps import Sizes
from hmr_core.nn.schemes import mirrored, toom_cook
from hmr_core.nn.sparse import SparseMatrix, mix, windows

TILE = 4
WINDOW = 6


class _Axis(NamedTuple):
    """The transforms of one axis, each with a row for every point. A window has as many samples as there are points."""

    window: np.ndarray
    kernel: np.ndarray
    tile: np.ndarray


@functools.cache
def _axis(stride: int) -> _Axis:
    window, kernel, tile = (matrix[:, 0] for (matrix,) in toom_cook(1, 3 if stride == 1 else 2)[1:])
    if stride == 1:
        return _Axis(window, kernel, tile)
    samples, taps = np.eye(2 * TILE + 1), np.eye(3)
    even, odd = (window @ samples[::2], kernel @ taps[::2], tile), (samples[1::2], taps[[1] * TILE], np.eye(TILE))
    return _Axis(*map(np.vstack, zip(even, odd, strict=True)))


def count_points(stride: int) -> int:
    """How many products a tile takes."""
    return len(_axis(stride).window) ** 2


def count_tiles(sizes: Sizes, stride: int = 1) -> int:
    """How many tiles cover the outputs for maps of these sizes."""
    return sum(math.prod(math.ceil(side / (TILE * stride)) for side in sides) for sides in sizes)


@functools.partial(jax.jit, static_argnames="stride")
def transform_kernel(
    kernel: Float[Array, "3 3 inputs outputs"], stride: int = 1
) -> Float[Array, "points inputs outputs"]:
    """Returns the matrix that multiplies each of a tile's points."""
    kernel, transform = widened(kernel), _axis(stride).kernel
    points = jnp.matmul(np.kron(transform, transform).astype(kernel.dtype), kernel.reshape(9, -1))
    return points.reshape(-1, *kernel.shape[2:])


def convolve_tiles(
    cells: Float[Array, "batch _ inputs"],
    transformed: Float[Array, "points inputs outputs"],
    sizes: Sizes,
    stride: int = 1,
) -> Float[Array, "batch _ outputs"]:
    """Convolves joined maps with a transformed kernel. The tiles of all maps and images share each product."""
    plan = _plan(sizes, stride)
    batch, (points, inputs, outputs) = cells.shape[0], transformed.shape
    tiles = _separably(computed_once(widened(cells)), *plan.windows).reshape(batch, points, -1, inputs)
    products = tiles.swapaxes(0, 1).reshape(points, -1, inputs) @ transformed
    products = products.reshape(points, batch, -1, outputs).swapaxes(0, 1).reshape(batch, -1, outputs)
    return _separably(products, *plan.tiles).astype(cells.dtype)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def convolve_cells(
    cells: Float[Array, "batch cells inputs"], weights: Float[Array, "3 3 inputs outputs"], sizes: Sizes
) -> Float[Array, "batch cells outputs"]:
    """`convolve_tiles` at stride 1, which keeps only its arguments for gradients, and not their larger transforms."""
    return convolve_tiles(cells, transform_kernel(weights), sizes)


def _gradients(sizes: Sizes, saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    """The input's gradient is a convolution with the mirrored kernel, and the kernel's shares its windows."""
    (cells, weights), gradient = computed_once((saved, gradient))  # Or they are transformed in the forward pass.
    cells_gradient, pull_back = jax.vjp(
        lambda w: convolve_tiles(gradient, transform_kernel(mirrored(w)), sizes), weights
    )
    return cells_gradient, pull_back(cells)[0]


convolve_cells.defvjp(
    lambda cells, weights, sizes: (convolve_cells(cells, weights, sizes), (cells, weights)), _gradients
)


def transform_windows(side: int, stride: int = 1) -> scipy.sparse.sparray:
    """The matrix from an axis of the inputs to (tile, point)."""
    count, transform = math.ceil(side / (TILE * stride)), _axis(stride).window
    picks = windows(side, len(transform), TILE * stride, 1, count)
    return scipy.sparse.kron(scipy.sparse.eye_array(count), transform) @ picks


def transform_tiles(side: int) -> scipy.sparse.sparray:
    """The transpose of the matrix from (tile, point) to an axis of the outputs, at stride 1."""
    return scipy.sparse.kron(scipy.sparse.eye_array(math.ceil(side / TILE)), _axis(1).tile, "csr")[:, :side]


def _separably(x: Array, vertical: SparseMatrix, horizontal: SparseMatrix) -> Array:
    return mix(computed_once(mix(x, vertical)), horizontal)


class _Plan(NamedTuple):
    """The vertical and the horizontal half of each transform."""

    windows: tuple[SparseMatrix, SparseMatrix]  # Cells, to (tile row, point, column) map by map, to (points, tile).
    tiles: tuple[SparseMatrix, SparseMatrix]  # (Points, tile), to (row of a tile, point, tile), to cells.


@functools.lru_cache(maxsize=64)
def _plan(sizes: Sizes, stride: int) -> _Plan:
    kron, eye = scipy.sparse.kron, scipy.sparse.eye_array
    vertical, horizontal, point_of_row, slot_of_cell = [], [], [], []
    total, first_tile, to_tile = count_tiles(sizes, stride), 0, _axis(stride).tile.T
    points = to_tile.shape[1]
    for height, width in sizes:
        rows, columns = math.ceil(height / stride), math.ceil(width / stride)
        down, across = math.ceil(rows / TILE), math.ceil(columns / TILE)
        vertical.append(kron(transform_windows(height, stride), eye(width)))
        horizontal.append(kron(eye(down * points), transform_windows(width, stride)))
        _, point_y, _, point_x = np.indices((down, points, across, points)).reshape(4, -1)
        point_of_row.append(point_y * points + point_x)
        (tile_y, tile_x), (y, x) = np.divmod(np.indices((rows, columns)).reshape(2, -1), TILE)
        slot_of_cell.append((y * TILE + x) * total + first_tile + tile_y * across + tile_x)
        first_tile += down * across
    by_point = np.argsort(np.concatenate(point_of_row), kind="stable")
    to_points = scipy.sparse.block_diag(vertical), scipy.sparse.block_diag(horizontal, "csr")[by_point]
    to_slots = kron(eye(TILE), kron(to_tile, eye(total)), "csr")
    to_cells = kron(to_tile, eye(points * total)), to_slots[np.concatenate(slot_of_cell)]
    return _Plan(*((SparseMatrix(first), SparseMatrix(second)) for first, second in (to_points, to_cells)))
