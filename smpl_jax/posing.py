"""The calls that whole bodies, vertex subsets and keypoint models share."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Float

from smpl_jax import arguments
from smpl_jax.arguments import RotationForm
from smpl_jax.families import Family
from smpl_jax.rig import BodyOutput, Rig, exact, skin
from smpl_jax.skeletons import Skeleton


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class PointModel:
    """Points that follow a body's shape and pose. A pytree: pass it into jitted functions as an argument.

    Every argument of every call may have leading axes, which broadcast. Lengths are metres and angles radians.
    """

    rig: Rig

    def __call__(
        self,
        *,
        betas: Float[ArrayLike, "*#batch betas"] | None = None,
        global_orient: Float[ArrayLike, "..."] | None = None,
        body_pose: Float[ArrayLike, "..."] | None = None,
        transl: Float[ArrayLike, "*#batch 3"] | None = None,
        expression: Float[ArrayLike, "*#batch expressions"] | None = None,
        rotation: RotationForm = "rotvec",
        **other_poses: Float[ArrayLike, "..."] | None,
    ) -> BodyOutput:
        """Poses the model from smplx's keywords. Whatever is left out is zero.

        Args:
            betas: Shape, in standard deviations. There may be fewer than `num_betas`.
            global_orient: The root's rotation, about the shaped pelvis rather than the origin.
            body_pose: The rotation of each body joint relative to its parent, flat or with a joint axis.
            transl: Added to everything, last.
            expression: SMPL-X's expression coefficients.
            rotation: The form of every rotation. Hand PCA and hand means apply only to "rotvec".
            **other_poses: `left_hand_pose`, `right_hand_pose`, `jaw_pose`, `leye_pose`, `reye_pose` or `hand_pose`,
                for the families that have them.
        """
        poses = arguments.as_arrays({"global_orient": global_orient, "body_pose": body_pose, **other_poses})
        others = arguments.as_arrays({"betas": betas, "transl": transl, "expression": expression})
        return _call(self.rig, poses, *others.values(), rotation)

    def pose(
        self,
        rotations: Float[ArrayLike, "*#batch joints 3 3"],
        betas: Float[ArrayLike, "*#batch betas"] | None = None,
        transl: Float[ArrayLike, "*#batch 3"] | None = None,
        expression: Float[ArrayLike, "*#batch expressions"] | None = None,
    ) -> BodyOutput:
        """Poses the model from every joint's rotation matrix, relative to its parent and with the root first."""
        given = {"rotations": rotations, "betas": betas, "transl": transl, "expression": expression}
        return _pose(self.rig, *arguments.as_arrays(given).values())

    def rest_joints(
        self,
        betas: Float[ArrayLike, "*#batch betas"] | None = None,
        expression: Float[ArrayLike, "*#batch expressions"] | None = None,
    ) -> Float[Array, "*batch joints 3"]:
        """Returns the kinematic joints of the shaped body before it is posed."""
        return _rest_joints(self.rig, *arguments.as_arrays({"betas": betas, "expression": expression}).values())

    @property
    def family(self) -> Family:
        """SMPL, SMPL-H, SMPL-X or MANO. The open body is of SMPL's family."""
        return self.rig.family

    @property
    def skeleton(self) -> Skeleton:
        """The names of the kinematic joints."""
        return self.rig.family.skeleton

    @property
    def parents(self) -> tuple[int, ...]:
        """Each joint's parent, which comes before it. The root's is -1."""
        return self.rig.parents

    @property
    def num_betas(self) -> int:
        return self.rig.num_betas

    @property
    def num_expressions(self) -> int:
        return self.rig.num_expressions

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.family.name}, num_betas={self.num_betas})"


@functools.partial(jax.jit, static_argnums=5)
def _call(
    rig: Rig,
    poses: dict[str, ArrayLike | None],
    betas: ArrayLike | None,
    transl: ArrayLike | None,
    expression: ArrayLike | None,
    form: RotationForm,
) -> BodyOutput:
    return _pose(rig, arguments.joint_rotations(rig, poses, form), betas, transl, expression)


@jax.jit
def _pose(
    rig: Rig, rotations: ArrayLike, betas: ArrayLike | None, transl: ArrayLike | None, expression: ArrayLike | None
) -> BodyOutput:
    inputs = {
        "pose": (arguments.checked(rig, rotations, (len(rig.parents), 3, 3), "rotations"), 3),
        "betas": (arguments.shape_features(rig, betas, expression), 1),
        "transl": (arguments.checked(rig, jnp.zeros(3, int) if transl is None else transl, (3,), "transl"), 1),
    }
    arrays = arguments.broadcast(inputs)
    return skin(rig, *(array.astype(jnp.result_type(*arrays)) for array in arrays))


@jax.jit
def _rest_joints(rig: Rig, betas: ArrayLike | None, expression: ArrayLike | None) -> Array:
    shape = arguments.shape_features(rig, betas, expression)
    return jnp.einsum("...f,fcj->...jc", shape, rig.joint_basis, precision=exact())
