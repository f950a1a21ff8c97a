"""The default solver: damped Gauss-Newton steps, differentiated by the implicit function theorem."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient
from jax.scipy.sparse.linalg import cg
from jaxtyping import Bool, Float

from smpl_jax.fitting.gaussian import GaussianPrior
from smpl_jax.fitting.objectives import Observations
from smpl_jax.fitting.problems import FrameProblem, Linearisation, SequenceProblem
from smpl_jax.fitting.start import Starts
from smpl_jax.fitting.unknowns import Estimate

_FIRST_DAMPING = 1e-3
_MAX_TANGENT_STEPS = 50


class _Search(NamedTuple):
    vector: Array
    expansion: Linearisation
    step: Array
    damping: Array
    steps: Array
    converged: Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LevenbergMarquardt:
    """Settings of the default solver.

    Attributes:
        prior: Over the pose.
        max_steps: A fit that needs more has not converged.
        tolerance: A fit stops once a step promises to raise the log-probability by less than this. None means 0.05
            in float32, far inside what the targets can tell apart, and 1e-12 in float64.
        starts: How many starts to follow, keeping the likeliest result. None means one, or four for pixels and for
            sparse points such as joints, which leave more open.
    """

    prior: GaussianPrior = dataclasses.field(default_factory=GaussianPrior.shipped)
    max_steps: int = dataclasses.field(default=100, metadata={"static": True})
    tolerance: float | None = dataclasses.field(default=None, metadata={"static": True})
    starts: int | None = dataclasses.field(default=None, metadata={"static": True})

    def solve(
        self, starts: Starts, observations: Observations, near: Float[Array, "rows places 3"] | None
    ) -> tuple[Estimate, Bool[Array, " rows"]]:
        """Fits each row alone."""
        unknowns = starts.unknowns
        sparse = observations.project is not None or observations.weights.shape[-1] * 3 < 2 * unknowns.size

        def solve_row(row: tuple[tuple[Array, Array], Array | None]) -> tuple[Estimate, Array]:
            def problem(base: Array) -> FrameProblem:
                return FrameProblem(unknowns, observations.rows(row[0]), base, self.prior)

            candidates, fixed, place = stop_gradient((starts, observations.rows(row[0]), row[1]))
            first = candidates.best(fixed, place, self.starts or (4 if sparse else 1))
            searches = _each(lambda start: self._minimise(problem(start.base), start.vector), first)
            best = jnp.argmin(jnp.nan_to_num(searches.expansion.energy, nan=jnp.inf))
            base, search = jax.tree.map(lambda leaf: leaf[best], (first.base, searches))
            return Estimate(_differentiable(problem(base), search), base), search.converged

        return _each(solve_row, ((observations.targets, observations.weights), near))

    def solve_sequence(
        self, starts: Starts, observations: Observations, near: Float[Array, "frames places 3"] | None, smoothing: Array
    ) -> tuple[Estimate, Bool[Array, " frames"]]:
        """Fits the frames alone, and then together."""
        unknowns = starts.unknowns
        alone, _ = stop_gradient(self.solve(*stop_gradient((starts, observations, near))))
        # A frame without targets starts from the nearest earlier one that has some, or else from the first such.
        seen = observations.count > 0
        source = jax.lax.cummax(jnp.where(seen, jnp.arange(len(seen)), seen.argmax()))
        vectors, bases = alone.vector[source], alone.base[source]
        problem = SequenceProblem(unknowns, observations, bases, self.prior, smoothing)
        betas = jnp.median(vectors[:, unknowns.slices["betas"]], axis=0)
        search = self._minimise(problem, problem.vector(betas, vectors))
        return problem.estimate(_differentiable(problem, search)), jnp.broadcast_to(search.converged, seen.shape)

    def _minimise(self, problem: FrameProblem, vector: Array) -> _Search:
        problem, rounding = stop_gradient(problem), float(jnp.finfo(vector.dtype).eps)
        tolerance = self.tolerance or (0.05 if vector.dtype == jnp.float32 else 1e-12)
        tolerance *= len(vector) / problem.unknowns.size  # It is meant per frame.

        def advance(search: _Search) -> _Search:
            trial, old = search.vector + search.step, search.expansion
            new = problem.linearise(trial, old.variance)
            better = new.energy < old.energy + 100 * rounding * jnp.abs(old.energy)
            vector, kept = jax.tree.map(lambda a, b: jnp.where(better, a, b), (trial, new), (search.vector, old))
            damping = jnp.where(better, jnp.maximum(search.damping / 10, 2 * rounding), search.damping * 30)
            step = -problem.inverse(kept.curvature, damping)(kept.gradient)
            promise = -step @ kept.gradient / 2
            if problem.observations.robust:  # Only then is the variance itself still being iterated.
                promise += problem.freedom * jnp.log(new.variance / old.variance) ** 2 / 40
            return _Search(vector, kept, step, damping, search.steps + 1, (promise < tolerance) & (damping < 0.1))

        # The first round has nothing to beat, so the loop holds the program's only copy of the linearisation.
        scalar = jnp.zeros((), vector.dtype)
        shapes = jax.eval_shape(problem.linearise, vector, scalar)
        nothing = jax.tree.map(lambda leaf: jnp.full(leaf.shape, jnp.inf, leaf.dtype), shapes)
        first = _Search(vector, nothing, 0 * vector, scalar + 10 * _FIRST_DAMPING, jnp.array(0), jnp.array(False))
        last = jax.lax.while_loop(lambda search: ~search.converged & (search.steps < self.max_steps), advance, first)
        return stop_gradient(last._replace(vector=last.vector + jnp.where(last.converged, last.step, 0)))


@jax.custom_jvp
def _differentiable(problem: FrameProblem, search: _Search) -> Array:
    """Returns the search's vector, with the derivative of a minimum. Nothing is traced for it until it is needed."""
    return search.vector


@_differentiable.defjvp
def _move_minimum(primals: tuple[FrameProblem, _Search], tangents: tuple[FrameProblem, _Search]) -> Any:
    return jax.jvp(lambda problem: _root_of_gradient(problem, primals[1]), primals[:1], tangents[:1])


def _root_of_gradient(problem: FrameProblem, search: _Search) -> Array:
    """However the problem changes, the energy's gradient stays zero at the minimum."""
    minimum = jnp.append(search.vector, jnp.log(search.expansion.variance))
    rounding = float(jnp.finfo(minimum.dtype).eps)

    def gradient(point: Array) -> Array:
        return jax.grad(lambda point: problem.energy(point[:-1], jnp.exp(point[-1])))(point)

    def solve_tangent(hessian: Callable[[Array], Array], values: Array) -> Array:
        # The true Hessian is applied by autodiff; Gauss-Newton's is close enough to leave only a few iterations.
        fixed = stop_gradient(problem)
        inverse = fixed.inverse(search.expansion.curvature, jnp.array(8 * rounding, minimum.dtype))

        def precondition(values: Array) -> Array:
            return jnp.append(inverse(values[:-1]), 2 * values[-1] / fixed.freedom)

        def iterate(hessian: Callable[[Array], Array], values: Array) -> Array:
            return cg(hessian, values, M=precondition, tol=rounding**0.6, maxiter=_MAX_TANGENT_STEPS)[0]

        # JAX cannot transpose `cg` by itself here, and reverse mode needs the transpose.
        return jax.lax.custom_linear_solve(hessian, values, iterate, symmetric=True)

    return jax.lax.custom_root(gradient, minimum, lambda _, point: point, solve_tangent)[:-1]


def _each(function: Callable[[Any], Any], rows: Any) -> Any:
    """Maps over rows. A CPU is fastest on one at a time, each stopping when it is done; an accelerator on all."""
    return jax.lax.map(function, rows) if jax.default_backend() == "cpu" else jax.vmap(function)(rows)
