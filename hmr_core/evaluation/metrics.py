"""Distances between point sets, in the points' unit, and between rotations. NaN marks a point that is not there."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from hmr_core.evaluation.ledger import measured_mean

Points = Float[np.ndarray, "*batch points 3"]


def distances(predicted: Points, true: Points) -> Float[np.ndarray, "*batch points"]:
    return np.linalg.norm(predicted - true, axis=-1)


def angles(predicted: Float[np.ndarray, "*batch 3 3"], true: Float[np.ndarray, "*batch 3 3"]) -> np.ndarray:
    """Returns the angle between rotations, in radians."""
    return 2 * np.arcsin((np.linalg.norm(predicted - true, axis=(-2, -1)) / 8**0.5).clip(max=1))


def procrustes(source: Points, target: Points) -> Points:
    """Returns `source` turned, scaled and moved to lie nearest to `target`, without reflection."""
    both = ~np.isnan(source + target).any(-1, keepdims=True)
    source_centre, centre = (
        np.where(both, points, 0).sum(-2, keepdims=True) / both.sum(-2, keepdims=True).clip(min=1)
        for points in (source, target)
    )
    centred, goal = np.where(both, source - source_centre, 0), np.where(both, target - centre, 0)
    u, singular, vt = np.linalg.svd(centred.mT @ goal)
    signs = np.ones_like(singular)
    signs[..., -1] = np.sign(np.linalg.det(u @ vt))
    scale = (singular * signs).sum(-1) / np.square(centred).sum((-1, -2)).clip(min=1e-20)
    return scale[..., None, None] * (source - source_centre) @ (u * signs[..., None, :]) @ vt + centre


def with_bone_lengths(source: Points, target: Points, parents: Sequence[int]) -> Points:
    """Returns `source` with each bone in its own direction, but as long as the target's. Parents come first."""
    result = source.copy()
    for joint, parent in list(enumerate(parents))[1:]:
        bone = source[..., joint, :] - source[..., parent, :]
        length = distances(target[..., joint, :], target[..., parent, :])
        factor = length / np.linalg.norm(bone, axis=-1).clip(min=1e-12)
        result[..., joint, :] = result[..., parent, :] + factor[..., None] * bone
    return result


def pck(errors: Float[np.ndarray, "*batch joints"], threshold: float) -> Float[np.ndarray, "*batch"]:
    """Returns the share of joints whose error is under the threshold."""
    return measured_mean(np.where(np.isnan(errors), errors, errors < threshold))


def auc(
    errors: Float[np.ndarray, "*batch joints"], thresholds: Float[np.ndarray, " steps"], *, trapezoid: bool = False
) -> Float[np.ndarray, "*batch"]:
    """Returns the mean of PCK over evenly rising thresholds. The trapezoid rule gives both ends half a weight."""
    weights = np.ones(len(thresholds))
    weights[[0, -1]] -= trapezoid / 2
    passed = np.append(weights[::-1].cumsum()[::-1], 0) / weights.sum()
    return measured_mean(np.where(np.isnan(errors), errors, passed[np.searchsorted(thresholds, errors, "right")]))
