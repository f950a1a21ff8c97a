"""The people and the noise that the fitting benchmarks share."""

import numpy as np
from scipy.spatial.transform import Rotation

NOISE = 0.0135  # metres per axis: the error of LMT's own 108 points


def draw_people(poses: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Returns a body's keywords: the (count, 24, 3) poses, in any orientation, on standard normal shapes."""
    count = len(poses)
    return {
        "betas": rng.normal(size=(count, 10)).astype(np.float32),
        "global_orient": Rotation.random(count, rng=rng).as_rotvec().astype(np.float32),
        "body_pose": poses[:, 1:],
        "transl": rng.uniform(-0.5, 0.5, (count, 3)).astype(np.float32),
    }


def with_noise(points: np.ndarray, rng: np.random.Generator, deviation: float = NOISE) -> np.ndarray:
    return (points + rng.normal(0, deviation, points.shape)).astype(np.float32)


def errors(found: np.ndarray, true: np.ndarray) -> np.ndarray:
    """Returns each person's mean distance in millimetres."""
    return 1000 * np.linalg.norm(np.asarray(found) - np.asarray(true), axis=-1).mean(axis=-1)
