"""Pose correctives that make linear skinning imitate dual-quaternion skinning, which keeps volume at the joints."""

import numpy as np
from scipy.spatial.transform import Rotation

from tools.open_body.skinning import PARENTS, apply, blend, bone_transforms

RIDGE = 1e-3


def fit_posedirs(template: np.ndarray, joints: np.ndarray, weights: np.ndarray, rotations: np.ndarray) -> np.ndarray:
    """Returns (vertices, 3, 207) correctives fitted over poses. A vertex depends only on the joints that bend it."""
    transforms = bone_transforms(rotations, joints)
    real, dual = _dual_quaternions(transforms)
    features = (rotations[:, 1:] - np.eye(3)).reshape(len(rotations), -1)

    below = weights.copy()  # each vertex's weight on a joint and all its descendants
    for joint in range(23, 0, -1):
        below[:, PARENTS[joint]] += below[:, joint]
    patterns, pattern_of = np.unique((below[:, 1:] > 1e-3) & (below[:, 1:] < 1 - 1e-3), axis=0, return_inverse=True)

    posedirs = np.zeros((len(template), 3, features.shape[1]))
    for index, bending in enumerate(patterns):
        if not bending.any():
            continue
        group, columns = np.flatnonzero(pattern_of == index), np.flatnonzero(np.repeat(bending, 9))
        linear = blend(transforms, weights[group])
        gap = _skin_dual_quaternions(real, dual, weights[group], template[group]) - apply(linear, template[group])
        # A damped inverse, since the blend of two opposed rotations is nearly singular.
        mixed = linear[..., :3]
        rest_gap = np.linalg.solve(mixed.mT @ mixed + 0.01 * np.eye(3), mixed.mT @ gap[..., None])
        inputs = features[:, columns]
        normal = inputs.T @ inputs + RIDGE * len(inputs) * np.eye(len(columns))
        solution = np.linalg.solve(normal, inputs.T @ rest_gap.reshape(len(inputs), -1))
        posedirs[np.ix_(group, range(3), columns)] = solution.T.reshape(len(group), 3, -1)
    return posedirs


def _dual_quaternions(transforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    real = Rotation.from_matrix(transforms[..., :3].reshape(-1, 3, 3)).as_quat().reshape(-1, 24, 4)
    for joint, parent in enumerate(PARENTS[1:], start=1):  # Neighbours must blend the short way round.
        real[:, joint] *= np.sign(np.sum(real[:, joint] * real[:, parent], axis=-1, keepdims=True))
    shift, vector, scalar = transforms[..., 3], real[..., :3], real[..., 3:]
    dual = [scalar * shift + np.cross(shift, vector), -np.sum(shift * vector, axis=-1, keepdims=True)]
    return real, np.concatenate(dual, axis=-1) / 2


def _skin_dual_quaternions(real: np.ndarray, dual: np.ndarray, weights: np.ndarray, points: np.ndarray) -> np.ndarray:
    length = np.linalg.norm(weights @ real, axis=-1, keepdims=True)
    vector, scalar = np.split(weights @ real / length, [3], axis=-1)
    dual_vector, dual_scalar = np.split(weights @ dual / length, [3], axis=-1)
    turned = points + 2 * np.cross(vector, np.cross(vector, points) + scalar * points)
    return turned + 2 * (scalar * dual_vector - dual_scalar * vector + np.cross(vector, dual_vector))
