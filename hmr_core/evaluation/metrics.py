"""Distances between point sets, in the points' unit, and between rotations."""

import numpy as np
from jaxtyping import Float

Points = Float[np.ndarray, "*batch points 3"]


def distances(predicted: Points, true: Points) -> Float[np.ndarray, "*batch points"]:
    return np.linalg.norm(predicted - true, axis=-1)


def angles(predicted: Float[np.ndarray, "*batch 3 3"], true: Float[np.ndarray, "*batch 3 3"]) -> np.ndarray:
    """Returns the angle between rotations, in radians."""
    return 2 * np.arcsin((np.linalg.norm(predicted - true, axis=(-2, -1)) / 8**0.5).clip(max=1))


def procrustes(source: Points, target: Points) -> Points:
    """Returns `source` turned, scaled and moved to lie nearest to `target`, without reflection."""
    centre = target.mean(-2, keepdims=True)
    centred = source - source.mean(-2, keepdims=True)
    u, singular, vt = np.linalg.svd(centred.mT @ (target - centre))
    signs = np.ones_like(singular)
    signs[..., -1] = np.sign(np.linalg.det(u @ vt))
    scale = (singular * signs).sum(-1) / np.square(centred).sum((-1, -2)).clip(min=1e-20)
    return scale[..., None, None] * centred @ (u * signs[..., None, :]) @ vt + centre
