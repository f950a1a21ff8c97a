"""Conversions between axis-angle vectors, rotation matrices and the 6D form, with true gradients everywhere."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Float

from smpl_jax.errors import InputError

# Below this squared size, three terms of each series are exact in float64.
_SERIES_LIMIT = 1e-5


def matrix_from_rotvec(rotvec: Float[ArrayLike, "*batch 3"]) -> Float[Array, "*batch 3 3"]:
    """Returns the matrix that turns about `rotvec` by its length in radians."""
    x, y, z = jnp.moveaxis(_checked(rotvec, (3,), "rotvec"), -1, 0)
    return jnp.stack(matrix_entries(x, y, z), axis=-1).reshape(*x.shape, 3, 3)


def matrix_entries(x: Array, y: Array, z: Array) -> list[Array]:
    """Returns the nine entries, by rows, of the matrices whose axis-angles have these components."""
    squared = x * x + y * y + z * z
    tiny = squared < _SERIES_LIMIT
    # Both branches are differentiated, so sqrt must never see zero.
    angle = jnp.sqrt(jnp.where(tiny, 1.0, squared))
    scale = jnp.where(tiny, 1 / 2 - squared / 48 + squared**2 / 3840, jnp.sin(angle / 2) / angle)
    w = jnp.where(tiny, 1 - squared / 8 + squared**2 / 384, jnp.cos(angle / 2))
    a, b = 2 * scale * w, 2 * scale * scale
    return [
        *(1 - b * (y * y + z * z), b * x * y - a * z, b * x * z + a * y),
        *(b * x * y + a * z, 1 - b * (x * x + z * z), b * y * z - a * x),
        *(b * x * z - a * y, b * y * z + a * x, 1 - b * (x * x + y * y)),
    ]


def rotvec_from_matrix(matrix: Float[ArrayLike, "*batch 3 3"]) -> Float[Array, "*batch 3"]:
    """Returns the axis-angle vector, of length at most pi. At exactly half a turn either sign may come out."""
    quaternion = _quaternion_from_matrix(_checked(matrix, (3, 3), "matrix"))
    w, vector = quaternion[..., :1], quaternion[..., 1:]
    squared = jnp.sum(vector**2, axis=-1, keepdims=True)
    tiny = squared < _SERIES_LIMIT
    sine = jnp.sqrt(jnp.where(tiny, 1.0, squared))
    return 2 * vector * jnp.where(tiny, 1 + squared / 6 + 3 * squared**2 / 40, jnp.arctan2(sine, w) / sine)


def matrix_from_6d(sixd: Float[ArrayLike, "*batch 6"]) -> Float[Array, "*batch 3 3"]:
    """Orthonormalises the columns of a 3x2 matrix given by rows, as SPIN, BMP and VPoser store it.

    The identity is (1, 0, 0, 1, 0, 0). PyTorch3D orders its six numbers differently.
    """
    sixd = _checked(sixd, (6,), "sixd")
    columns = sixd.reshape(*sixd.shape[:-1], 3, 2)
    first = normalised(columns[..., 0])
    second = normalised(columns[..., 1] - jnp.sum(first * columns[..., 1], axis=-1, keepdims=True) * first)
    return jnp.stack([first, second, jnp.cross(first, second)], axis=-1)


def sixd_from_matrix(matrix: Float[ArrayLike, "*batch 3 3"]) -> Float[Array, "*batch 6"]:
    """Returns the first two columns, by rows."""
    matrix = _checked(matrix, (3, 3), "matrix")
    return matrix[..., :2].reshape(*matrix.shape[:-2], 6)


def normalised(vectors: Float[Array, "*batch n"]) -> Float[Array, "*batch n"]:
    """Scales vectors to unit length. A zero vector stays zero, with a finite gradient."""
    squared = jnp.sum(vectors**2, axis=-1, keepdims=True)
    return vectors / jnp.sqrt(jnp.where(squared < 1e-24, 1.0, squared))


def _quaternion_from_matrix(m: Array) -> Array:
    """Returns the unit quaternion (w, x, y, z) with w >= 0."""
    transposed = jnp.swapaxes(m, -1, -2)
    trace = jnp.trace(m, axis1=-2, axis2=-1)[..., None]
    skew = m - transposed
    axis = jnp.stack([skew[..., 2, 1], skew[..., 0, 2], skew[..., 1, 0]], axis=-1)
    symmetric = m + transposed + jnp.where(jnp.eye(3, dtype=bool), 1 - trace[..., None], 0)
    top = jnp.concatenate([1 + trace, axis], axis=-1)[..., None, :]
    # This is 4 q q^T: each row is a multiple of q, and the one with the largest diagonal entry is well conditioned.
    outer = jnp.concatenate([top, jnp.concatenate([axis[..., None], symmetric], axis=-1)], axis=-2)
    best = jnp.argmax(jnp.diagonal(outer, axis1=-2, axis2=-1), axis=-1)
    quaternion = normalised(jnp.take_along_axis(outer, best[..., None, None], axis=-2)[..., 0, :])
    return jnp.where(quaternion[..., :1] < 0, -quaternion, quaternion)


def _checked(values: ArrayLike, trailing: tuple[int, ...], name: str) -> Array:
    array = jnp.asarray(values)
    if array.shape[-len(trailing) :] != trailing:
        raise InputError(f"{name} has shape {array.shape}, but its last axes must be {trailing}.")
    return array
