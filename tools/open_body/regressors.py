"""Sparse, mirrored regressors from the surface to joints and keypoints."""

import numpy as np
from scipy.optimize import nnls

MAX_VERTICES = 16  # per row, and per side for a point on the midline
MAX_DISTANCE = 0.2
NECK, SPINE2 = 12, 6


def fit_regressor(
    vertices: np.ndarray, points: np.ndarray, mirror: np.ndarray, mirrored_points: np.ndarray
) -> np.ndarray:
    """Fits non-negative rows that sum to one.

    Args:
        vertices: (bodies, vertices, 3). The first is the template, which decides what is near each point.
        points: (bodies, points, 3), to be regressed.
        mirror: The opposite of each vertex.
        mirrored_points: The opposite of each point.
    """
    regressor = np.zeros((points.shape[1], vertices.shape[1]))
    for point, opposite in enumerate(mirrored_points):
        if opposite < point:
            continue
        near = _surrounding(vertices[0] - points[0, point])
        # With weights that sum to one, the weighted offsets from the point should cancel.
        offsets = (vertices[:, near] - points[:, point, None]).transpose(0, 2, 1).reshape(-1, len(near))
        factor = np.linalg.qr(offsets / np.sqrt(len(offsets)), mode="r")
        weights = _convex_weights(factor)
        while np.count_nonzero(weights) > MAX_VERTICES:
            chosen = np.argsort(-weights)[: np.count_nonzero(weights) - 1]
            near, factor = near[chosen], factor[:, chosen]
            weights = _convex_weights(factor)
        regressor[point, near] += weights
        regressor[opposite, mirror[near]] += weights
    return regressor / regressor.sum(axis=1, keepdims=True)


def superset_regressor(coco: np.ndarray, joints: np.ndarray, template: np.ndarray, mirror: np.ndarray) -> np.ndarray:
    """Returns the 24 points of SPIN and BMP, from the regressors of COCO's keypoints and of SMPL's joints."""
    midline = np.flatnonzero(mirror == np.arange(len(mirror)))
    height, forward = template[midline, 1], template[midline, 2]
    on_head = height > (joints[NECK] @ template)[1]
    head_top, chin = np.zeros((2, len(template)))
    head_top[midline[height.argmax()]] = 1
    chin[midline[np.where(on_head & (forward > forward[on_head].max() - 0.05), forward - height, -np.inf).argmax()]] = 1
    ears, shoulders, hips = ((coco[left] + coco[left + 1]) / 2 for left in (3, 5, 11))
    limbs = coco[[16, 14, 12, 11, 13, 15, 10, 8, 6, 5, 7, 9]]
    head = (ears + 2 * head_top) / 3
    return np.vstack([limbs, joints[NECK], head_top, hips, shoulders, joints[SPINE2], chin, head, coco[:5]])


def _surrounding(offsets: np.ndarray) -> np.ndarray:
    """The nearest vertices, and the nearest in every direction: the former alone may all lie on one side."""
    distances = np.linalg.norm(offsets, axis=1)
    order = np.argsort(distances)[: np.sum(distances < MAX_DISTANCE)]
    directions = np.round(5 * offsets[order] / (distances[order, None] + 1e-9))
    return np.union1d(order[:60], order[np.unique(directions, axis=0, return_index=True)[1]])


def _convex_weights(factor: np.ndarray) -> np.ndarray:
    weights, _ = nnls(np.vstack([factor, np.ones(factor.shape[1])]), np.eye(len(factor) + 1)[-1], maxiter=20_000)
    return weights / weights.sum()
