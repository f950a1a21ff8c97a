"""The analytic Jacobian of posed points.

Turning joint j moves everything below it about j's posed position, so its three columns are cross products with one
lever per point. Pose correctives and shape add their rest-space offsets, carried by the point's blended rotation.
Points lie on the last axis throughout, which is what lets XLA vectorise the small 3x3 arithmetic.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from smpl_jax.fitting.unknowns import Estimate, Unknowns
from smpl_jax.rig import Rig


def points_and_jacobian(
    unknowns: Unknowns, estimate: Estimate
) -> tuple[Float[Array, "3 points"], Float[Array, "unknowns 3 points"]]:
    """Poses one body, and differentiates its points with respect to `estimate.vector`."""
    rig, transl = unknowns.rig, unknowns.slices["transl"]
    joints, count, shapes = len(rig.parents), rig.basis.shape[-1], len(rig.joint_basis)
    eye = np.eye(3, dtype=rig.basis.dtype)
    below = _descendants(rig.parents).astype(eye.dtype)
    carried = below @ rig.weights

    local = unknowns.rotations(estimate)
    world = _world_rotations(local, rig.parents)
    above = jnp.concatenate([eye[None], world])[np.array(rig.parents) + 1]
    shape = jnp.concatenate([np.ones(1, eye.dtype), estimate.vector[: transl.start]])
    features = jnp.concatenate([shape, (local[1:] - eye[None]).ravel()])
    rest = (features @ rig.basis.reshape(len(features), -1)).reshape(3, count)
    rest_joints = (shape @ rig.joint_basis.reshape(shapes, -1)).reshape(3, joints).T

    # A bone's translation is the sum, over the joints above it, of what each needs to turn about its own position.
    shift_basis = jnp.sum((above - world).transpose(1, 2, 0)[None] * rig.joint_basis[:, None], axis=2)
    shifts = below.T @ jnp.sum((above - world) * rest_joints[:, None], axis=2)
    pivots = jnp.sum(world * rest_joints[:, None], axis=2) + shifts
    by_bone = rig.weights[:, None] * ((world.reshape(-1, 3) @ rest).reshape(joints, 3, count) + shifts[..., None])
    moved = (below @ by_bone.reshape(joints, -1)).reshape(joints, 3, count)
    levers = moved - carried[:, None] * pivots[..., None]
    blended = (world.reshape(joints, 9).T @ rig.weights).reshape(3, 3, count)

    def carry(offsets: Array) -> Array:
        x, y, z = (blended[None, :, axis] * offsets[:, None, axis] for axis in range(3))
        return x + y + z

    axes = _turning_axes(unknowns.rotvecs(estimate.vector))
    world_axes = jnp.sum(above[:, None] * axes[:, :, None], axis=3)
    turning = jnp.cross(world_axes[..., None], levers[:, None], axis=2).reshape(3 * joints, 3, count)
    bends = jnp.cross(axes[1:, :, :, None], local[1:, None], axis=2).reshape(joints - 1, 3, 9)
    correctives = (bends @ rig.basis[shapes:].reshape(joints - 1, 9, -1)).reshape(-1, 3, count)
    jacobian = jnp.concatenate(
        [
            carry(rig.basis[1:shapes]) + (shift_basis[1:].reshape(-1, joints) @ carried).reshape(-1, 3, count),
            eye[..., None] * carried[None, :1],
            turning[:3],
            *_by_keyword(rig, turning[3:] + carry(correctives)),
        ]
    )
    points = moved[0] + estimate.vector[transl, None]
    if rig.pooling is None:
        return points, jacobian
    return points @ rig.pooling.T, jacobian @ rig.pooling.T


def _descendants(parents: tuple[int, ...]) -> np.ndarray:
    """Entry (j, k) is one if joint k is j or lies below it."""
    below = np.eye(len(parents))
    for joint in range(len(parents) - 1, 0, -1):
        below[parents[joint]] += below[joint]
    return below


def _world_rotations(local: Array, parents: tuple[int, ...]) -> Array:
    # Slot 0 holds the identity, which stands above the root. Each round doubles the length of chain covered.
    rotations = jnp.concatenate([np.eye(3, dtype=local.dtype)[None], local])
    above = np.array([-1, *parents]) + 1
    while above.any():
        rotations, above = rotations[above] @ rotations, above[above]
    return rotations[1:]


def _turning_axes(rotvecs: Array) -> Array:
    """Row a is the angular velocity, in the parent's frame, of a change in the axis-angle's component a."""
    squared = jnp.sum(rotvecs**2, axis=-1)[:, None, None]
    small = squared < 1e-3
    angle = jnp.sqrt(jnp.where(small, 1.0, squared))
    first = jnp.where(small, 1 / 2 - squared / 24 + squared**2 / 720, 2 * (jnp.sin(angle / 2) / angle) ** 2)
    second = jnp.where(small, 1 / 6 - squared / 120 + squared**2 / 5040, (angle - jnp.sin(angle)) / angle**3)
    eye = np.eye(3, dtype=rotvecs.dtype)[None]
    outer = rotvecs[:, :, None] * rotvecs[:, None]
    return (1 - second * squared) * eye + first * jnp.cross(rotvecs[:, None], eye) + second * outer


def _by_keyword(rig: Rig, rows: Array) -> list[Array]:
    """Splits the rows of all joints but the root by pose keyword, and takes the hands' through their PCA."""
    names, joints = zip(*list(rig.family.parts.items())[1:], strict=True)
    blocks = dict(zip(names, jnp.split(rows, 3 * np.cumsum(joints)[:-1]), strict=True))
    for name, hand in rig.hands.items():
        if hand.components is not None:
            blocks[name] = jnp.tensordot(hand.components, blocks[name], axes=1)
    return list(blocks.values())
