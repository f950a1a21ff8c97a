"""Forward kinematics: from each joint's rotation relative to its parent to its place in the world.

An affine transform is held as its four columns. The long axis comes last, so that the arithmetic vectorises.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float


def chain(
    rotations: Float[Array, "joints 3 3 batch"], rest_joints: Float[Array, "joints 3 batch"], parents: tuple[int, ...]
) -> tuple[Float[Array, "joints 4 3 batch"], Float[Array, "joints 3 batch"]]:
    """Returns each joint's transform from the rest pose to the posed one, and the posed joints.

    Like the transforms, the rotations are given column by column.
    """
    pivots = rest_joints - _mix(jnp.unstack(rotations, axis=1), rest_joints)
    local = jnp.concatenate([rotations, pivots[:, None]], axis=1)

    def attach(world: Array, link: tuple[Array, Array, Array]) -> tuple[Array, None]:
        joint, parent, transform = link
        above = lax.dynamic_slice_in_dim(world, parent, 1, allow_negative_indices=False)
        composed = _compose(above, transform)[None]
        return lax.dynamic_update_slice_in_dim(world, composed, joint, 0, allow_negative_indices=False), None

    # A loop compiles several times faster than the unrolled tree, and runs faster too.
    world, _ = lax.scan(attach, local, (jnp.arange(1, len(parents)), jnp.array(parents[1:]), local[1:]))
    return world, apply(world, rest_joints)


def apply(transforms: Float[Array, "n 4 3 m"], points: Float[Array, "n 3 m"]) -> Float[Array, "n 3 m"]:
    """Applies each transform to its own point."""
    *columns, translation = jnp.unstack(transforms, axis=1)
    return _mix(columns, points) + translation


@jax.checkpoint
def _compose(parent: Float[Array, "1 4 3 m"], child: Float[Array, "4 3 m"]) -> Float[Array, "4 3 m"]:
    *columns, translation = jnp.unstack(_repeat(parent, 4, axis=0), axis=1)
    return _mix(columns, child) + translation * np.eye(4, dtype=child.dtype)[3, :, None, None]


def _mix(columns: Sequence[Array], vectors: Array) -> Array:
    """Multiplies vectors (n, 3, m) by matrices that are given as three columns of that shape."""
    x, y, z = (_repeat(coordinate, 3, axis=1) for coordinate in jnp.split(vectors, 3, axis=1))
    return columns[0] * x + columns[1] * y + columns[2] * z


def _repeat(array: Array, count: int, axis: int) -> Array:
    # A broadcast's gradient is a reduction, which XLA runs several times slower than this one's few additions.
    return jnp.concatenate([array] * count, axis)
