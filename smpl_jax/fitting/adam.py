"""The fitting recipe of Learnable human Mesh Triangulation (Chun et al., 2023): Adam on a VPoser latent."""

import dataclasses
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from smpl_jax.errors import InputError
from smpl_jax.fitting.objectives import Observations, roughness
from smpl_jax.fitting.start import Starts
from smpl_jax.fitting.unknowns import Estimate
from smpl_jax.fitting.vposer import JOINTS, VPoser
from smpl_jax.posing import PointModel
from smpl_jax.rotations import matrix_from_6d, matrix_from_rotvec, rotvec_from_matrix, sixd_from_matrix

# Rows are counted from joint 1. Elbows and knees bend against these signs about these axes.
_HINGES, _HINGE_AXES, _HINGE_SIGNS = np.array([17, 18, 3, 4]), np.array([1, 1, 0, 0]), np.array([1, -1, -1, -1])
_WRISTS = np.array([19, 20])
_SETTLED_RATIO = 0.9


class _Variables(NamedTuple):
    latent: Float[Array, "rows latents"]
    root: Float[Array, "rows 6"]
    betas: Float[Array, "#rows betas"]
    transl: Float[Array, "rows 3"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Adam:
    """Settings of the paper's solver; the defaults are the paper's. Weights multiply sums of squares.

    Attributes:
        wrist_term: The paper's wrist penalty has two readings. "wrists" puts it on joints 20 and 21. "hands" puts it
            on joints 22 and 23, as SMPLify-X names them; the decoder leaves those at zero, so the term vanishes.
    """

    prior: VPoser = dataclasses.field(default_factory=VPoser.shipped)
    steps: int = dataclasses.field(default=500, metadata={"static": True})
    wrist_term: Literal["wrists", "hands"] = dataclasses.field(default="hands", metadata={"static": True})
    learning_rate: float = 6e-2
    latent_weight: float = 2e-6
    shape_weight: float = 5e-6
    wrist_weight: float = 6e-2
    angle_weight: float = 5e-5

    def solve(
        self, starts: Starts, observations: Observations, near: Float[Array, "rows places 3"] | None
    ) -> tuple[Estimate, Bool[Array, " rows"]]:
        """Fits each row alone. Adam treats every variable apart, so one loop over the summed cost does that."""
        return _descend(self, starts, observations, near, None)

    def solve_sequence(
        self, starts: Starts, observations: Observations, near: Float[Array, "frames places 3"] | None, smoothing: Array
    ) -> tuple[Estimate, Bool[Array, " frames"]]:
        """Fits frames that share their betas."""
        return _descend(self, starts, observations, near, smoothing)


@jax.custom_jvp
def _not_differentiable(values: Any) -> Any:
    return values


@_not_differentiable.defjvp
def _refuse(primals: Any, tangents: Any) -> Any:
    raise InputError('solver="adam" cannot be differentiated. Use the default solver, or stop the gradient.')


def _descend(
    adam: Adam, starts: Starts, observations: Observations, near: Array | None, smoothing: Array | None
) -> tuple[Estimate, Array]:
    unknowns = starts.unknowns
    if "body_pose" not in unknowns.slices:
        raise InputError(f'solver="adam" poses a whole body, not {unknowns.rig.family.name}. Use the default solver.')
    if adam.wrist_term not in ("wrists", "hands") or adam.steps < 1:
        raise InputError('Adam needs a wrist_term of "wrists" or "hands", and at least one step.')
    observations = _not_differentiable(observations)
    model, arrays = PointModel(unknowns.rig), (observations.targets, observations.weights)
    variables = _first_variables(adam.prior, starts, observations, near, shared_shape=smoothing is not None)
    undecoded = matrix_from_rotvec(unknowns.rotvecs(jnp.zeros(unknowns.size, variables.root.dtype))[1 + JOINTS :])
    undecoded = jnp.broadcast_to(undecoded, (len(variables.root), *undecoded.shape))

    def pose(variables: _Variables) -> tuple[Array, Array]:
        root, decoded = matrix_from_6d(variables.root), adam.prior.decode(variables.latent)
        rotations = jnp.concatenate([root[:, None], decoded, undecoded], axis=1)
        return rotations, model.pose(rotations, variables.betas, variables.transl).vertices.mT

    def to_metres(row: tuple[Array, Array], points: Array) -> Array:
        """The factor that turns a row's summed squares into a mean in square metres, the unit of the weights."""
        seen = observations.rows(row)
        gain = jnp.sum(seen.slopes(points) ** 2 * seen.weights[None, :, None]) / seen.targets.shape[-2]
        return 1 / jnp.maximum(gain, 1e-9)

    def noise(row: tuple[Array, Array], squares: Array, guess: Array) -> Array:
        seen = observations.rows(row)
        return seen.likeliest_variance(squares, seen.freedom(unknowns.size), guess)

    scale = jax.vmap(to_metres)(arrays, pose(variables)[1])

    def cost(variables: _Variables, variance: Array) -> tuple[Array, tuple[Array, Array]]:
        rotations, points = pose(variables)
        squares = observations.squares(observations.errors(points))
        fixed = jax.lax.stop_gradient(squares)
        variance = jax.vmap(noise)(arrays, fixed, variance)
        data = scale * jnp.sum(observations.trust(fixed, variance[:, None, None]) * squares, axis=(1, 2))
        rows = data + _penalties(adam, variables, rotations[:, 1:])
        if smoothing is None:
            return rows.sum(), (rows, variance)
        # The paper's cost is a log-probability times this factor, which the roughness therefore needs too.
        factor = 2 * jnp.nanmedian(jnp.where(observations.count > 0, scale * variance, jnp.nan))
        return rows.sum() + factor * roughness(rotations, variables.transl, smoothing), (rows, variance)

    import optax  # slow to import, and the default solver does without

    optimiser = optax.adam(adam.learning_rate)

    def step(state: tuple[Any, Any, Array], _: None) -> tuple[tuple[Any, Any, Array], Array]:
        variables, moments, variance = state
        gradient, (rows, variance) = jax.grad(cost, has_aux=True)(variables, variance)
        updates, moments = optimiser.update(gradient, moments)
        return (optax.apply_updates(variables, updates), moments, variance), rows

    first = variables, optimiser.init(variables), jnp.full_like(scale, jnp.inf)
    (variables, _, _), costs = jax.lax.scan(step, first, length=adam.steps)
    vector = unknowns.joined(
        betas=variables.betas, transl=variables.transl, body_pose=adam.prior.rotvecs(variables.latent)
    )
    # At a constant rate Adam never stands still, so it has converged once its last fifth has gained little.
    settled = costs.min(axis=0) > _SETTLED_RATIO * costs[: max(1, adam.steps * 4 // 5)].min(axis=0)
    return Estimate(vector, matrix_from_6d(variables.root)), settled & (adam.steps >= 5)


def _first_variables(
    prior: VPoser, starts: Starts, observations: Observations, near: Array | None, shared_shape: bool
) -> _Variables:
    """The paper does not say. These are the mean shape and latent, moved rigidly onto the targets."""
    unknowns, rows, dtype = starts.unknowns, len(observations.targets), observations.targets.dtype
    arrays = observations.targets, observations.weights
    first = jax.vmap(lambda row, place: starts.best(observations.rows(row), place, 1))(arrays, near)
    return _Variables(
        latent=jnp.zeros((rows, prior.num_latents), dtype),
        root=sixd_from_matrix(first.base[:, 0]),
        betas=jnp.zeros((1 if shared_shape else rows, unknowns.rig.num_betas), dtype),
        transl=first.vector[:, 0, unknowns.slices["transl"]],
    )


def _penalties(adam: Adam, variables: _Variables, pose: Float[Array, "rows joints 3 3"]) -> Float[Array, " rows"]:
    angles = rotvec_from_matrix(pose[:, np.concatenate([_HINGES, _WRISTS])])
    backwards = _HINGE_SIGNS[None] * angles[:, np.arange(len(_HINGES)), _HINGE_AXES]
    total = (
        adam.latent_weight * jnp.sum(variables.latent**2, axis=1)
        + adam.shape_weight * jnp.sum(variables.betas**2, axis=1)
        + adam.angle_weight * jnp.sum(jnp.exp(2 * backwards), axis=1)
    )
    if adam.wrist_term == "wrists":
        total += adam.wrist_weight * jnp.sum(angles[:, len(_HINGES) :] ** 2, axis=(1, 2))
    return total
