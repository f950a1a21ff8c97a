"""Cuts a body down to the points that have targets, and poses the starts on them."""

import dataclasses
import functools

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike

from smpl_jax.fitting import checks
from smpl_jax.fitting.gaussian import GaussianPrior
from smpl_jax.fitting.staging import compiled, is_direct
from smpl_jax.fitting.start import Starts
from smpl_jax.fitting.unknowns import Unknowns
from smpl_jax.fitting.vposer import VPoser
from smpl_jax.model import BodyModel
from smpl_jax.rig import Rig

VERTICES = "vertices"


def select(body: BodyModel, kind: str | None, indices: ArrayLike | None, prior: GaussianPrior | VPoser) -> Starts:
    """Returns the starts for some of the `VERTICES`, of a named keypoint set, or (None) of the kinematic joints.

    This costs as much as a fit, so direct calls remember their last few selections.
    """
    indices = None if indices is None else checks.flat_indices(indices)
    if not is_direct():
        return _select(body, kind, indices, prior)
    return _remembered(body, kind, None if indices is None else np.asarray(indices, np.int64).tobytes(), prior)


@functools.lru_cache(maxsize=8)
def _remembered(body: BodyModel, kind: str | None, indices: bytes | None, prior: GaussianPrior | VPoser) -> Starts:
    return _select(body, kind, None if indices is None else np.frombuffer(indices, np.int64), prior)


def _select(
    body: BodyModel, kind: str | None, indices: Array | np.ndarray | None, prior: GaussianPrior | VPoser
) -> Starts:
    rig = body.rig if kind == VERTICES else _joints_rig(body.rig) if kind is None else body.keypoint_model(kind).rig
    if indices is not None:
        available = rig.basis.shape[-1] if rig.pooling is None else len(rig.pooling)
        checks.check_range(indices, available, "vertex" if kind == VERTICES else "joint")
    return _starts(rig, indices, prior)


@compiled
def _joints_rig(rig: Rig) -> Rig:
    """A kinematic joint is a point that follows its own bone alone, and has no pose correctives."""
    basis = jnp.pad(rig.joint_basis, [(0, len(rig.basis) - len(rig.joint_basis)), (0, 0), (0, 0)])
    return dataclasses.replace(rig, basis=basis, weights=jnp.eye(len(rig.parents), dtype=basis.dtype), pooling=None)


@compiled
def _starts(rig: Rig, indices: Array | None, prior: GaussianPrior | VPoser) -> Starts:
    if indices is not None and rig.pooling is not None:
        rig = dataclasses.replace(rig, pooling=rig.pooling[indices])
    elif indices is not None:
        rig = dataclasses.replace(rig, basis=rig.basis[..., indices], weights=rig.weights[:, indices])
    return Starts.of(Unknowns(rig), prior.prototypes)
