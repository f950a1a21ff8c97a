"""The calls that fit a body. Each checks its arguments and then runs one jitted program."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jaxtyping import ArrayLike, Float, Int

from smpl_jax.errors import InputError
from smpl_jax.fitting import checks
from smpl_jax.fitting.adam import Adam
from smpl_jax.fitting.levenberg_marquardt import LevenbergMarquardt
from smpl_jax.fitting.objectives import Observations
from smpl_jax.fitting.points import VERTICES, select
from smpl_jax.fitting.results import BodyParams, Fit
from smpl_jax.fitting.staging import compiled
from smpl_jax.fitting.start import Starts
from smpl_jax.model import BodyModel

Solver = Literal["lm", "adam"] | LevenbergMarquardt | Adam

_SOLVERS = {"lm": LevenbergMarquardt, "adam": Adam}
_FEWEST_TARGETS = 3


def fit_vertices(
    body: BodyModel,
    targets: Float[ArrayLike, "*batch points 3"],
    *,
    indices: Int[ArrayLike, " points"] | None = None,
    weights: Float[ArrayLike, "*#batch #points"] = 1.0,
    betas: Float[ArrayLike, " betas"] | None = None,
    robust: bool = False,
    sequence: bool = False,
    smoothing: float = 0.0,
    solver: Solver = "lm",
) -> Fit:
    """Fits a body to targets for its vertices, in metres.

    Args:
        body: The body to fit.
        targets: A target that is not finite counts as missing.
        indices: The vertices that have targets; all of them by default.
        weights: Relative inverse variances. Zero marks a missing target.
        betas: A known shape, which all rows then keep.
        robust: Whether to discount outliers.
        sequence: Whether the last batch axis is time. Its frames then share one shape.
        smoothing: For a sequence: one over the expected change per frame, in radians and metres. Try half the frame
            rate. Zero leaves each frame's pose to itself.
        solver: "lm" is Levenberg-Marquardt, and is differentiable. "adam" is the recipe of LMT. Pass a
            `LevenbergMarquardt` or an `Adam` to change their settings.
    """
    return _fit_3d(body, VERTICES, indices, targets, weights, betas, robust, _smoothing(sequence, smoothing), solver)


def fit_joints(
    body: BodyModel,
    targets: Float[ArrayLike, "*batch points 3"],
    *,
    skeleton: str | None = None,
    indices: Int[ArrayLike, " points"] | None = None,
    weights: Float[ArrayLike, "*#batch #points"] = 1.0,
    betas: Float[ArrayLike, " betas"] | None = None,
    robust: bool = True,
    sequence: bool = False,
    smoothing: float = 0.0,
    solver: Solver = "lm",
) -> Fit:
    """Fits a body to 3D joints, in metres. Arguments not described here are those of `fit_vertices`.

    Args:
        skeleton: A keypoint set of the body, such as "coco". By default the targets are the kinematic joints.
        indices: The joints of that skeleton that have targets; all of them by default.
    """
    return _fit_3d(body, skeleton, indices, targets, weights, betas, robust, _smoothing(sequence, smoothing), solver)


def fit_keypoints(
    body: BodyModel,
    targets: Float[ArrayLike, "*batch views points 2"],
    project: Callable[[Float[Array, "points 3"]], Float[Array, "views points 2"]],
    *,
    near: Float[ArrayLike, "*#batch 3"] | None = None,
    triangulated: Float[ArrayLike, "*#batch points 3"] | None = None,
    skeleton: str | None = "coco",
    indices: Int[ArrayLike, " points"] | None = None,
    weights: Float[ArrayLike, "*#batch #views #points"] = 1.0,
    betas: Float[ArrayLike, " betas"] | None = None,
    robust: bool = True,
    sequence: bool = False,
    smoothing: float = 0.0,
    solver: Solver = "lm",
) -> Fit:
    """Fits a body to 2D keypoints, in pixels. Arguments not described here are those of `fit_joints`.

    Args:
        project: Maps each world point to its pixel in every view, in JAX. Each new function is compiled anew, so
            pass cameras that change as `jax.tree_util.Partial(function, cameras)`.
        near: A point in front of every camera, within a few metres of the person, at which the search begins.
        triangulated: In place of `near`: rough positions of three or more of the points, and NaN for the others. The
            search begins on them, which is several times quicker.
    """
    solver = _solver(solver)
    starts = select(body, skeleton, indices, solver.prior)
    targets, weights = checks.as_array(targets), checks.as_array(weights)
    project = project if isinstance(project, Partial) else Partial(project)
    pixels = _projected_shape(project, starts.points.shape[-1])
    checks.check_shape(targets, pixels, "a pixel for each view of `project` and each joint")
    checks.check_weights(weights, targets)
    places = _places(near, triangulated, targets.shape)
    over_time = _smoothing(sequence, smoothing)
    return _fit(body, betas, starts, targets, weights, project, places, over_time, solver, robust)


def convert(source: BodyModel, params: Mapping[str, ArrayLike], target: BodyModel) -> Fit:
    """Fits `target` to the `source` body posed by `params`. Call it outside `jit`, since it reads fingerprints.

    Bodies of one topology are matched by their vertices; any others by the kinematic joints that both name.
    """
    posed = source(**params)  # type: ignore[arg-type]
    if source.fingerprint.topology == target.fingerprint.topology and source.num_vertices == target.num_vertices:
        return fit_vertices(target, posed.vertices)
    slots = target.skeleton.slots_in(source.skeleton)
    shared = np.flatnonzero(slots >= 0)
    if len(shared) < _FEWEST_TARGETS:
        raise InputError(f"{source.family.name} and {target.family.name} share no joints, so neither converts.")
    return fit_joints(target, posed.joints[..., slots[shared], :], indices=shared, robust=False)


def _places(near: ArrayLike | None, triangulated: ArrayLike | None, shape: tuple[int, ...]) -> Array | np.ndarray:
    """Returns where a search for pixels begins: (*batch, 1, 3) for the whole body, or a place for each point."""
    if near is not None and triangulated is None:
        place = checks.as_array(near)
        checks.check_broadcasts(place, (*shape[:-3], 3), "near")
        return place[..., None, :] if place.ndim else place[None, None]
    if triangulated is None or near is not None:
        raise InputError("Say where the search begins with either near or triangulated.")
    places = checks.as_array(triangulated)
    checks.check_broadcasts(places, (*shape[:-3], shape[-2], 3), "triangulated")
    if places.shape[-2:] != (shape[-2], 3):
        raise InputError(f"triangulated has shape {places.shape}, but must end in {(shape[-2], 3)}.")
    return places


def _projected_shape(project: Partial, points: int) -> tuple[int, ...]:
    shape = jax.eval_shape(_apply, project, jax.ShapeDtypeStruct((points, 3), np.float32)).shape
    if shape[1:] != (points, 2):
        raise InputError(f"project turns ({points}, 3) points into {shape}. It must return (views, {points}, 2).")
    return shape


def _apply(project: Partial, points: Array) -> Array:
    return project(points)


def _smoothing(sequence: bool, smoothing: float) -> float | None:
    if not sequence and (isinstance(smoothing, jax.core.Tracer) or smoothing):
        raise InputError("smoothing needs sequence=True, with time as the last batch axis.")
    if not isinstance(smoothing, jax.core.Tracer) and not smoothing >= 0:
        raise InputError(f"smoothing must be zero or more, not {smoothing}.")
    return smoothing if sequence else None


def _solver(solver: Solver) -> LevenbergMarquardt | Adam:
    if isinstance(solver, LevenbergMarquardt | Adam):
        return solver
    if solver not in _SOLVERS:
        raise InputError(f"solver={solver!r} is unknown. Choose one of: {', '.join(_SOLVERS)}.")
    return _SOLVERS[solver]()


def _fit_3d(
    body: BodyModel,
    kind: str | None,
    indices: ArrayLike | None,
    targets: ArrayLike,
    weights: ArrayLike,
    betas: ArrayLike | None,
    robust: bool,
    smoothing: float | None,
    solver: Solver,
) -> Fit:
    solver = _solver(solver)
    starts = select(body, kind, indices, solver.prior)
    targets, weights = checks.as_array(targets), checks.as_array(weights)
    checks.check_shape(targets, (starts.points.shape[-1], 3), "one for each point; name a subset with `indices`")
    checks.check_weights(weights, targets)
    checks.check_metres(targets, weights)
    return _fit(body, betas, starts, targets, weights, None, None, smoothing, solver, robust)


def _fit(body: BodyModel, betas: ArrayLike | None, starts: Starts, *problem: Any) -> Fit:
    """A known shape is folded into the template, so that the same compiled program serves with and without one."""
    if betas is None:
        return Fit(*_run(starts, *problem), body)
    betas = jnp.asarray(betas)
    if betas.shape != (body.num_betas,):
        raise InputError(f"betas has shape {betas.shape}. Give one shape for all rows: ({body.num_betas},).")
    params, joints, residual, converged = _run(_shaped(starts, betas), *problem)
    kept = jnp.broadcast_to(betas.astype(params.betas.dtype), params.betas.shape)
    return Fit(dataclasses.replace(params, betas=kept), joints, residual, converged, body)


_shaped = compiled(Starts.shaped)


@functools.partial(compiled, static_argnames="robust")
def _run(
    starts: Starts,
    targets: Array,
    weights: Array,
    project: Partial | None,
    near: Array | None,
    smoothing: Array | None,
    solver: LevenbergMarquardt | Adam,
    robust: bool,
) -> tuple[BodyParams, Array, Array, Array]:
    """Fits sequences if there is a `smoothing`, and otherwise independent rows."""
    dtype, unknowns = starts.points.dtype, starts.unknowns
    targets, weights = targets.astype(dtype), jnp.broadcast_to(weights, targets.shape[:-1]).astype(dtype)
    if project is None:
        targets, weights = targets[..., None, :, :], weights[..., None, :]
    batch = targets.shape[:-3]
    if smoothing is not None and not (batch and batch[-1]):
        raise InputError("sequence=True needs targets whose last batch axis is time, with at least one frame.")
    rows = (math.prod(batch),) if smoothing is None else (math.prod(batch[:-1]), batch[-1])
    if near is not None:
        places = near.shape[-2], 3
        near = jnp.broadcast_to(near, (*batch, *places)).astype(dtype).reshape(*rows, *places)
    targets, weights = (array.reshape(rows + array.shape[len(batch) :]) for array in (targets, weights))
    observations = Observations.of(targets, weights, project, robust)

    if smoothing is None:
        estimate, converged = solver.solve(starts, observations, near)
    else:
        estimate, converged = jax.lax.map(
            lambda row: solver.solve_sequence(starts, observations.rows(row[0]), row[1], jnp.asarray(smoothing, dtype)),
            ((observations.targets, observations.weights), near),
        )

    posed = unknowns.posed(estimate)
    residual = observations.residual(observations.errors(posed.vertices.mT))
    converged &= jnp.isfinite(residual) & (jnp.sum(observations.weights > 0, axis=(-2, -1)) >= _FEWEST_TARGETS)
    results = unknowns.params(estimate), posed.joints, residual, converged
    return jax.tree.map(lambda array: array.reshape(batch + array.shape[len(rows) :]), results)
