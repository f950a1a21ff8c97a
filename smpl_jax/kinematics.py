"""Forward kinematics: from each joint's rotation relative to its parent to its place in the world."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float


def chain(
    rotations: Float[Array, "3 3 joints batch"], rest_joints: Float[Array, "3 joints batch"], parents: tuple[int, ...]
) -> tuple[Float[Array, "3 4 joints batch"], Float[Array, "3 joints batch"]]:
    """Returns each joint's transform from the rest pose to the posed one, and the posed joints."""
    pivots = rest_joints - jnp.sum(rotations * rest_joints[None], axis=1)
    transforms = jnp.concatenate([rotations, pivots[:, None]], axis=1)
    ancestors = np.array(parents)
    # Each round doubles the length of the chain that a transform covers.
    while (ancestors >= 0).any():
        above = transforms[:, :, np.maximum(ancestors, 0)]
        product = jnp.sum(above[:, :3, None] * transforms[None], axis=1).at[:, 3].add(above[:, 3])
        transforms = jnp.where((ancestors >= 0)[None, None, :, None], product, transforms)
        ancestors = np.where(ancestors >= 0, ancestors[ancestors], -1)
    return transforms, jnp.sum(transforms[:, :3] * rest_joints[None], axis=1) + transforms[:, 3]
