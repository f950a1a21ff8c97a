"""Moves a network's estimate of a body just far enough to meet 2D keypoints."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial
from jaxtyping import Float

from smpl_jax.fitting.gaussian import GaussianPrior
from smpl_jax.fitting.jacobian import points_and_jacobian
from smpl_jax.fitting.objectives import Observations
from smpl_jax.fitting.problems import normal_equations
from smpl_jax.fitting.unknowns import Estimate, Unknowns
from smpl_jax.posing import PointModel
from smpl_jax.rotations import rotvec_from_matrix

# Each step's factor on the targets' variances. The first are wide, or a distant target would pass for an outlier.
_SLACK = 16, 8, 4, 2, 1, 1, 1


class Leeway(NamedTuple):
    """How far an estimate is expected to be off, as standard deviations.

    Attributes:
        pose: In radians, for each joint and for the root.
        distance: Of the translation, as a share of its length.
        prior: The share of the pose prior's stiffness that is added, which keeps a knee a hinge.
    """

    pose: float = 0.4
    betas: float = 0.2
    distance: float = 0.08
    prior: float = 0.05


def align(
    model: PointModel,
    start: tuple[Float[Array, "joints 3 3"], Float[Array, " betas"], Float[Array, " 3"]],
    targets: Float[Array, "points 2"],
    deviations: Float[Array, " points"],
    project: Partial,
    leeway: Leeway = Leeway(),  # noqa: B008
) -> tuple[Array, Array, Array]:
    """Returns new rotations, betas and translation. Unlike a fit, it has no search: `start` is the prior's mean.

    Args:
        model: The keypoints of one body with SMPL's skeleton.
        start: Its rotations, betas and translation.
        targets: In pixels.
        deviations: Of the targets, which are taken to have outliers too. Infinity leaves one out.
        project: From (points, 3) to (1, points, 2) pixels.
        leeway: The prior's width.
    """
    unknowns, (rotations, betas, transl) = Unknowns(model.rig), start
    first = unknowns.joined(betas=betas, transl=transl, body_pose=rotvec_from_matrix(rotations[1:]).ravel())
    spreads = jnp.full(unknowns.size, leeway.pose).at[unknowns.slices["betas"]].set(leeway.betas)
    spreads = spreads.at[unknowns.slices["transl"]].set(leeway.distance * jnp.linalg.norm(transl))
    stiffness = jnp.diag(spreads**-2) + leeway.prior * GaussianPrior.shipped().expand(unknowns, first)[2]
    observations = Observations(targets.T[None], deviations[None] ** -2, project, robust=True)

    def step(vector: Array, slack: Array) -> tuple[Array, None]:
        linearised = points_and_jacobian(unknowns, Estimate(vector, rotations[0]))
        gradient, curvature = normal_equations(observations, *linearised, slack)
        pull = slack * gradient + stiffness @ (vector - first)
        return vector - jax.scipy.linalg.solve(slack * curvature + stiffness, pull, assume_a="pos"), None

    vector = jax.lax.scan(step, first, jnp.asarray(_SLACK, first.dtype))[0]
    vector = jnp.where(jnp.isfinite(vector).all(), vector, first)
    parts = (vector[unknowns.slices[name]] for name in ("betas", "transl"))
    return unknowns.rotations(Estimate(vector, rotations[0])), *parts  # type: ignore[return-value]
