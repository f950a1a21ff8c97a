"""A body's parameters as the one flat vector that solvers move: betas, expression, translation, then pose."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from smpl_jax import arguments
from smpl_jax.fitting.results import BodyParams
from smpl_jax.posing import PointModel
from smpl_jax.rig import BodyOutput, Rig
from smpl_jax.rotations import matrix_from_rotvec, rotvec_from_matrix


class Estimate(NamedTuple):
    """A body, for each leading index.

    Attributes:
        vector: The unknowns. Their root rotation is a small turn about the world's axes.
        base: The root rotation that this turn follows, which keeps the unknowns far from axis-angle's singularity.
    """

    vector: Float[Array, "*batch unknowns"]
    base: Float[Array, "*batch 3 3"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Unknowns:
    """The layout of the vector for a rig, and the points that a vector poses."""

    rig: Rig

    @property
    def slices(self) -> dict[str, slice]:
        """Where each of the body's keywords lies."""
        rig = self.rig
        sizes = {"betas": rig.num_betas, "expression": rig.num_expressions, "transl": 3}
        for name, joints in rig.family.parts.items():
            components = rig.hands[name].components if name in rig.hands else None
            sizes[name] = 3 * joints if components is None else len(components)
        ends = np.cumsum(list(sizes.values())).tolist()
        return {name: slice(end - size, end) for (name, size), end in zip(sizes.items(), ends, strict=True)}

    @property
    def size(self) -> int:
        return max(span.stop for span in self.slices.values())

    def joined(self, **parts: Array) -> Float[Array, "*batch unknowns"]:
        """Builds vectors from keywords whose leading axes broadcast. What is left out, or cut short, is zero."""
        batch = np.broadcast_shapes(*(part.shape[:-1] for part in parts.values()))
        vector = jnp.zeros((*batch, self.size), self.rig.basis.dtype)
        for name, part in parts.items():
            start = self.slices[name].start
            vector = vector.at[..., start : start + part.shape[-1]].set(part)
        return vector

    def rotvecs(self, vector: Float[Array, "*batch unknowns"]) -> Float[Array, "*batch joints 3"]:
        """Returns each joint's axis-angle, with hand PCA and means applied, and without the base."""
        poses = {name: vector[..., self.slices[name]] for name in self.rig.family.parts}
        return arguments.joined_poses(self.rig, poses, "rotvec")

    def rotations(self, estimate: Estimate) -> Float[Array, "*batch joints 3 3"]:
        rotations = matrix_from_rotvec(self.rotvecs(estimate.vector))
        root = rotations[..., :1, :, :] @ estimate.base[..., None, :, :]
        return jnp.concatenate([root, rotations[..., 1:, :, :]], axis=-3)

    def posed(self, estimate: Estimate) -> BodyOutput:
        betas, expression, transl = (estimate.vector[..., self.slices[name]] for name in list(self.slices)[:3])
        return PointModel(self.rig).pose(self.rotations(estimate), betas, transl, expression)

    def points(self, estimate: Estimate) -> Float[Array, "*batch points 3"]:
        return self.posed(estimate).vertices

    def params(self, estimate: Estimate) -> BodyParams:
        parts = {name: estimate.vector[..., span] for name, span in self.slices.items()}
        parts["global_orient"] = rotvec_from_matrix(matrix_from_rotvec(parts["global_orient"]) @ estimate.base)
        if not self.rig.num_expressions:
            del parts["expression"]
        return BodyParams(**parts)
