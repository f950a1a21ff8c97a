"""Refuses arguments that cannot be fitted, by name. Values are checked only outside `jit`, and shapes always."""

import jax
import numpy as np
from jax import Array
from jaxtyping import ArrayLike

from smpl_jax.errors import InputError

# No two points of a body are this many metres apart, and nearly all are this many centimetres apart.
_LARGEST_GAP = 3.0


def as_array(values: ArrayLike) -> Array | np.ndarray:
    """Leaves JAX's arrays and tracers where they are."""
    return values if isinstance(values, Array) else np.asarray(values)


def flat_indices(indices: ArrayLike) -> Array | np.ndarray:
    array = as_array(indices)
    if array.ndim != 1 or not array.size or array.dtype.kind not in "iu":
        raise InputError("indices must be a flat list of one or more whole numbers.")
    return array


def check_range(indices: Array | np.ndarray, available: int, kind: str) -> None:
    if _concrete(indices) and not 0 <= np.min(np.asarray(indices)) <= np.max(np.asarray(indices)) < available:
        raise InputError(f"indices must be {kind} numbers from 0 to {available - 1}.")


def check_shape(targets: Array | np.ndarray, trailing: tuple[int, ...], meaning: str) -> None:
    if targets.shape[-len(trailing) :] != trailing:
        raise InputError(f"targets has shape {targets.shape}, but must end in {trailing}: {meaning}.")


def check_broadcasts(values: Array | np.ndarray, shape: tuple[int, ...], name: str) -> None:
    sizes = zip(values.shape[::-1], shape[::-1], strict=False)
    if values.ndim > len(shape) or any(size not in (1, wanted) for size, wanted in sizes):
        raise InputError(f"{name} has shape {values.shape}, but must broadcast to {shape}.")


def check_weights(weights: Array | np.ndarray, targets: Array | np.ndarray) -> None:
    check_broadcasts(weights, targets.shape[:-1], "weights")
    if _concrete(weights) and (np.asarray(weights) < 0).any():
        raise InputError("weights must not be negative. Give a missing target the weight zero.")


def check_metres(targets: Array | np.ndarray, weights: Array | np.ndarray) -> None:
    """Refuses targets if most neighbouring ones lie further apart than a body allows."""
    if _concrete(targets) and _concrete(weights):
        with np.errstate(invalid="ignore", over="ignore"):
            present = np.where(np.asarray(weights)[..., None] > 0, targets, np.nan)
            gaps = np.linalg.norm(np.diff(present, axis=-2), axis=-1)
        if 2 * np.sum(gaps > _LARGEST_GAP) > np.sum(gaps >= 0):
            size = np.nanmedian(gaps)
            raise InputError(f"targets lie about {size:.0f} units apart, too far for metres. Convert them to metres.")


def _concrete(values: Array | np.ndarray) -> bool:
    return not isinstance(values, jax.core.Tracer)
