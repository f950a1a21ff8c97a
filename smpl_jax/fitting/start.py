"""Where a fit begins: typical poses, each moved rigidly onto the targets, and ranked."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from smpl_jax.fitting.objectives import Observations
from smpl_jax.fitting.unknowns import Estimate, Unknowns

_PLACING_STEPS = 8
_LONGEST_PLACING_STEP = 1.0  # Metres. A full step in depth could overshoot to behind a camera.


class Starts:
    """Poses the candidates once, for any number of rows.

    Args:
        unknowns: The body's points.
        vectors: The candidates, with no root rotation or translation.
    """

    def __init__(self, unknowns: Unknowns, vectors: Float[Array, "candidates unknowns"]) -> None:
        self._unknowns, self._vectors = unknowns, vectors
        self._pelvis = unknowns.rig.joint_basis[0, :, 0]
        upright = jnp.broadcast_to(jnp.eye(3, dtype=vectors.dtype), (len(vectors), 3, 3))
        self._points = unknowns.points(Estimate(vectors, upright)).mT - self._pelvis[None, :, None]

    def best(self, observations: Observations, near: Float[Array, " 3"] | None, count: int) -> Estimate:
        """Returns up to `count` starts for one row, best first. Projected targets need a place to search `near`."""
        if near is None:
            rotations, pelvises, costs = _align(self._points, observations.targets[0], observations.weights[0])
            candidates = jnp.arange(len(costs))
        else:
            rotations = jnp.asarray(_cube_rotations(), near.dtype)
            turned = rotations[:, None] @ self._points[None]
            pelvises, costs = jax.vmap(jax.vmap(lambda points: _place(points, observations, near)))(turned)
            # One pose for each rotation, so that the starts disagree on what a camera cannot tell: the facing.
            candidates = costs.argmin(axis=1)
            pelvises, costs = pelvises[np.arange(len(costs)), candidates], costs.min(axis=1)
        order = jnp.argsort(costs)[:count]
        transl = self._unknowns.joined(transl=pelvises[order] - self._pelvis[None])
        return Estimate(self._vectors[candidates[order]] + transl, rotations[order])


def _align(points: Array, targets: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Kabsch's solution for each of (candidates, 3, points): rotations, translations and mean distances."""
    shares = weights / jnp.maximum(weights.sum(), 1e-9)
    centres, target_centre = points @ shares, targets @ shares
    centred = targets - target_centre[:, None]
    left, _, right = jnp.linalg.svd((points @ (centred * shares[None]).T).mT)
    handedness = jnp.sign(jnp.linalg.det(left @ right))
    rotations = left.at[..., 2].multiply(handedness[:, None]) @ right
    errors = rotations @ (points - centres[..., None]) - centred[None]
    shifts = target_centre[None] - jnp.sum(rotations * centres[:, None], axis=2)
    return rotations, shifts, jnp.sqrt(jnp.sum(errors**2, axis=1)) @ shares


def _place(points: Array, observations: Observations, near: Array) -> tuple[Array, Array]:
    """Slides rigid points to where they project onto the targets; returns the shift and the mean distance."""

    def slide(_: int, shift: Array) -> Array:
        moved = points + shift[:, None]
        rows = jnp.concatenate([observations.slopes(moved), observations.errors(moved)[None]])
        product = (rows * observations.weights[None, :, None]).reshape(4, -1) @ rows.reshape(4, -1).T
        (a, b, c), gradient = product[:3, :3] + 1e-3 * jnp.eye(3, dtype=shift.dtype), product[3, :3]
        # Cramer's rule: hundreds of these systems are solved at once, which is slow in LAPACK.
        adjugate = jnp.stack([jnp.cross(b, c), jnp.cross(c, a), jnp.cross(a, b)])
        step = adjugate @ gradient / (a @ adjugate[0])
        return shift - step / jnp.maximum(1, jnp.linalg.norm(step) / _LONGEST_PLACING_STEP)

    shift = jax.lax.fori_loop(0, _PLACING_STEPS, slide, near)
    cost = observations.residual(observations.errors(points + shift[:, None]))
    return jnp.where(jnp.isfinite(cost), shift, near), jnp.where(jnp.isfinite(cost), cost, jnp.inf)


def _cube_rotations() -> np.ndarray:
    """The 24 rotations that map a cube onto itself. Any orientation is within 63 degrees of one."""
    signs = np.array(list(itertools.product((1, -1), repeat=3)))
    matrices = np.concatenate([signs[..., None] * np.array(rows) for rows in itertools.permutations(np.eye(3))])
    return matrices[np.linalg.det(matrices) > 0]
