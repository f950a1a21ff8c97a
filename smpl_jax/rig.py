"""The arrays that pose a set of points, and the computation that does it."""

import dataclasses
import math

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from smpl_jax.families import Family
from smpl_jax.kinematics import chain

# Accelerators round float32 products to fewer bits unless told not to.
EXACT = jax.lax.Precision.HIGHEST


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class BodyOutput:
    """A posed body, in metres. `joints` are the kinematic ones."""

    vertices: Float[Array, "*batch vertices 3"]
    joints: Float[Array, "*batch joints 3"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Hand:
    """Turns a hand's pose keyword into axis-angles: `mean + pose @ components`, or `mean + pose` without PCA."""

    mean: Float[Array, " 45"]
    components: Float[Array, "components 45"] | None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Rig:
    """Points that follow shape and pose, laid out for speed.

    Attributes:
        basis: The template, then the shape, expression and pose directions, so that one product applies them all.
        weights: Skinning weights.
        joint_basis: The joint regressor applied to the template and to the shape and expression directions.
        pooling: If given, the outputs are these mixtures of the skinned points.
        hands: By pose keyword.
    """

    basis: Float[Array, "features 3 points"]
    weights: Float[Array, "joints points"]
    joint_basis: Float[Array, "shape_features 3 joints"]
    pooling: Float[Array, "outputs points"] | None
    hands: dict[str, Hand]
    family: Family = dataclasses.field(metadata={"static": True})
    parents: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    num_betas: int = dataclasses.field(metadata={"static": True})

    @property
    def num_expressions(self) -> int:
        return len(self.joint_basis) - 1 - self.num_betas


def skin(
    rig: Rig,
    rotations: Float[Array, "*batch joints 3 3"],
    shape: Float[Array, "*batch shape_features"],
    transl: Float[Array, "*batch 3"],
) -> BodyOutput:
    """Poses the rig. All three inputs have the same leading axes, and `shape` starts with the template's 1."""
    batch, count = transl.shape[:-1], math.prod(transl.shape[:-1])
    joints = len(rig.parents)
    rotations, shape = rotations.reshape(count, joints, 3, 3), shape.reshape(count, shape.shape[-1])
    rest_joints = jnp.einsum("bf,fcj->cjb", shape, rig.joint_basis, precision=EXACT)
    transforms, posed_joints = chain(rotations.transpose(2, 3, 1, 0), rest_joints, rig.parents)
    bend = (rotations[:, 1:] - jnp.eye(3, dtype=rotations.dtype)[None, None]).reshape(count, 9 * (joints - 1))
    rest = jnp.einsum("bf,fcv->bcv", jnp.concatenate([shape, bend], axis=1), rig.basis, precision=EXACT)
    blended = jnp.einsum("rcjb,jv->brcv", transforms, rig.weights, precision=EXACT)
    points = sum(blended[:, :, axis] * rest[:, None, axis] for axis in range(3)) + blended[:, :, 3]
    if rig.pooling is not None:
        points = jnp.einsum("bcv,kv->bck", points, rig.pooling, precision=EXACT)
    return BodyOutput(
        points.transpose(0, 2, 1).reshape(*batch, points.shape[-1], 3) + transl[..., None, :],
        posed_joints.transpose(2, 1, 0).reshape(*batch, joints, 3) + transl[..., None, :],
    )
