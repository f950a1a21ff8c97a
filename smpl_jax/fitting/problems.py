"""The energies that Levenberg-Marquardt minimises, for one frame and for a sequence, with their normal equations."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_solve
from jaxtyping import Float

from smpl_jax.fitting.gaussian import GaussianPrior
from smpl_jax.fitting.jacobian import points_and_jacobian
from smpl_jax.fitting.objectives import Observations, roughness
from smpl_jax.fitting.unknowns import Estimate, Unknowns


class Linearisation(NamedTuple):
    """A problem near one vector. `curvature` is Gauss-Newton's, in the form that the problem's `inverse` takes."""

    energy: Float[Array, ""]
    variance: Float[Array, ""]
    gradient: Float[Array, " size"]
    curvature: Any


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FrameProblem:
    """One body's unknowns, given its observations and a prior."""

    unknowns: Unknowns
    observations: Observations
    base: Float[Array, "3 3"]
    prior: GaussianPrior

    @property
    def freedom(self) -> Array:
        return self.observations.freedom(self.unknowns.size)

    def estimate(self, vector: Array) -> Estimate:
        return Estimate(vector, self.base)

    def energy(self, vector: Array, variance: Array) -> Array:
        """The plain statement of what is minimised, which autodiff can differentiate twice."""
        return self.observations.energy(self._squares(vector), variance, self.freedom) + self._prior_energy(vector)

    def linearise(self, vector: Array, variance: Array) -> Linearisation:
        """Updates the noise variance for this vector, and expands the energy there."""
        points, jacobian = points_and_jacobian(self.unknowns, self.estimate(vector))
        squares = self.observations.squares(self.observations.errors(points))
        variance = self.observations.likeliest_variance(squares, self.freedom, variance)
        gradient, curvature = normal_equations(self.observations, points, jacobian, variance)
        prior_energy, prior_gradient, precision = self.prior.expand(self.unknowns, vector)
        energy = self.observations.energy(squares, variance, self.freedom) + prior_energy
        return Linearisation(energy, variance, gradient + prior_gradient, curvature + precision)

    def inverse(self, curvature: Array, damping: Array) -> Callable[[Array], Array]:
        """Factors the damped curvature, and returns the function that solves with it."""
        factor = _cholesky(_damped(curvature, damping))
        return lambda values: cho_solve(factor, values)

    def _squares(self, vector: Array) -> Array:
        return self.observations.squares(self.observations.errors(self.unknowns.points(self.estimate(vector)).mT))

    def _prior_energy(self, vector: Array) -> Array:
        return self.prior.expand(self.unknowns, vector)[0]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SequenceProblem(FrameProblem):
    """Frames with one shape and one noise level. The vector is the betas, then each frame's other unknowns.

    `observations` and `base` have a leading axis of frames.
    """

    smoothing: Float[Array, ""]

    def vector(self, betas: Float[Array, " betas"], frames: Float[Array, "frames unknowns"]) -> Array:
        return jnp.concatenate([betas, frames[:, self._shared :].ravel()])

    def estimate(self, vector: Array) -> Estimate:
        betas, own = self._split(vector)
        return Estimate(jnp.hstack([jnp.tile(betas[None], (len(own), 1)), own]), self.base)

    def linearise(self, vector: Array, variance: Array) -> Linearisation:
        observations, squares = self.observations, self._squares(vector)
        variance = observations.likeliest_variance(squares, self.freedom, variance)

        def of_frame(frame: tuple[Estimate, tuple[Array, Array]]) -> tuple[Array, Array]:
            return normal_equations(
                observations.rows(frame[1]), *points_and_jacobian(self.unknowns, frame[0]), variance
            )

        frames = self.estimate(vector), (observations.targets, observations.weights)
        gradients, curvatures = jax.lax.map(of_frame, frames)
        prior_energy, prior_gradient = jax.value_and_grad(self._prior_energy)(vector)
        gradient = self.vector(gradients[:, : self._shared].sum(axis=0), gradients) + prior_gradient
        energy = observations.energy(squares, variance, self.freedom) + prior_energy
        # The prior on the shape counts once, so each frame carries a share of it.
        precisions = self._frame_priors(frames[0])[2].at[:, : self._shared, : self._shared].divide(len(self.base))
        return Linearisation(energy, variance, gradient, curvatures + precisions)

    def inverse(self, curvature: Array, damping: Array) -> Callable[[Array], Array]:
        """Solves in time linear in the frames: they are block tridiagonal, and the betas a Schur complement."""
        shared, curvature = self._shared, _damped(curvature, damping)
        moving = jnp.arange(shared, self.unknowns.size) >= self.unknowns.slices["transl"].start
        solve_frames = _chain_inverse(curvature[:, shared:, shared:], moving * self.smoothing**2)
        coupling = curvature[:, shared:, :shared]
        response = solve_frames(coupling)
        reduced = _cholesky(jnp.sum(curvature[:, :shared, :shared] - coupling.mT @ response, axis=0))

        def solve(values: Array) -> Array:
            for_betas, for_frames = self._split(values)
            betas = cho_solve(reduced, for_betas - jnp.einsum("fub,fu->b", response, for_frames))
            return jnp.concatenate([betas, (solve_frames(for_frames[..., None])[..., 0] - response @ betas).ravel()])

        return solve

    @property
    def _shared(self) -> int:
        return self.unknowns.rig.num_betas

    def _frame_priors(self, estimate: Estimate) -> tuple[Array, Array, Array]:
        return jax.vmap(self.prior.expand, (None, 0))(self.unknowns, estimate.vector)

    def _split(self, vector: Array) -> tuple[Array, Array]:
        return vector[: self._shared], vector[self._shared :].reshape(len(self.base), -1)

    def _prior_energy(self, vector: Array) -> Array:
        estimate = self.estimate(vector)
        in_time = roughness(
            self.unknowns.rotations(estimate), estimate.vector[:, self.unknowns.slices["transl"]], self.smoothing
        )
        repeated_shape = (len(self.base) - 1) * jnp.sum(vector[: self._shared] ** 2) / 2
        return self._frame_priors(estimate)[0].sum() - repeated_shape + in_time


def normal_equations(
    observations: Observations, points: Array, jacobian: Array, variance: Array
) -> tuple[Array, Array]:
    """Returns the gradient and Gauss-Newton curvature of one frame's data term."""
    errors = observations.errors(points)
    if observations.project is None:
        jacobian = jacobian[:, None]
    else:
        slopes = observations.slopes(points)
        x, y, z = (slopes[None, axis] * jacobian[:, axis, None, None] for axis in range(3))
        jacobian = x + y + z
    scales = observations.weights * observations.trust(observations.squares(errors), variance) / variance
    # With the errors as one more row, a single product gives both.
    rows = jnp.concatenate([jacobian, errors[None]])
    product = (rows * scales[None, :, None]).reshape(len(rows), -1) @ rows.reshape(len(rows), -1).T
    return product[-1, :-1], product[:-1, :-1]


def _damped(curvature: Array, damping: Array) -> Array:
    eye = jnp.broadcast_to(jnp.eye(curvature.shape[-1], dtype=curvature.dtype), curvature.shape)
    return curvature * (1 + damping * eye)


def _cholesky(matrix: Array) -> tuple[Array, bool]:
    return jax.lax.linalg.cholesky(matrix, symmetrize_input=False), True


def _chain_inverse(
    blocks: Float[Array, "frames size size"], springs: Float[Array, " size"]
) -> Callable[[Float[Array, "frames size columns"]], Float[Array, "frames size columns"]]:
    """Factors a block-diagonal matrix whose neighbouring frames are also tied by springs."""
    ties, frame = springs[:, None], jnp.arange(len(blocks))
    neighbours = (frame > 0).astype(blocks.dtype) + (frame < len(blocks) - 1)
    blocks += neighbours[:, None, None] * jnp.diag(springs)[None]

    def eliminate(previous: Array, block: Array) -> tuple[Array, Array]:
        inverse = cho_solve(_cholesky(block - ties * previous * ties.T), jnp.eye(len(block), dtype=block.dtype))
        return inverse, inverse

    def substitute(neighbour: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        inverse, alone = row
        solution = alone + inverse @ (ties * neighbour)
        return solution, solution

    _, inverses = jax.lax.scan(eliminate, jnp.zeros_like(blocks[0]), blocks)

    def solve(values: Array) -> Array:
        _, forward = jax.lax.scan(substitute, jnp.zeros_like(values[0]), (inverses, inverses @ values))
        return jax.lax.scan(substitute, jnp.zeros_like(values[0]), (inverses, forward), reverse=True)[1]

    return solve
