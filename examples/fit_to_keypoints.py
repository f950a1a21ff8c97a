"""Recovers a body from its COCO keypoints in three cameras, some of them missing and one far off.

python examples/fit_to_keypoints.py
"""

import jax
import numpy as np

import smpl_jax
from smpl_jax.fitting import VPoser, fit_keypoints
from smpl_jax.rotations import matrix_from_rotvec
from smpl_jax.skeletons import COCO


def project(camera_from_world: jax.Array, points: jax.Array) -> jax.Array:
    """Maps (points, 3) to (views, points, 2). Any JAX function will do, lens distortion included."""
    seen = points @ camera_from_world.mT + np.array([0, 0, 4.0])
    return 1000 * seen[..., :2] / seen[..., 2:] + 500


rng = np.random.default_rng(0)
body = smpl_jax.load("open")
cameras = matrix_from_rotvec(np.array([[0, 0, 0], [0, 2.1, 0], [0, -2.1, 0]]))

# A random person stands in for a detector's output.
joints = np.concatenate([[np.eye(3)], VPoser.shipped().decode(rng.normal(size=32)), [np.eye(3)] * 2])
truth = body.pose(joints, betas=rng.normal(size=10))
pixels = np.array(project(cameras, body.keypoints(truth, "coco"))) + rng.normal(0, 1, (3, 17, 2))
pixels[0, COCO.index("left_wrist")] = np.nan
pixels[1, COCO.index("right_knee")] += 200

# With Partial the cameras are data, so other cameras need no new compilation.
fit = fit_keypoints(body, pixels, jax.tree_util.Partial(project, cameras), near=[0, 0, 0])

error = np.linalg.norm(fit.joints - truth.joints, axis=-1).mean()
print(f"Converged: {fit.converged}. Residual: {fit.residual:.1f} px. The joints are {1000 * error:.0f} mm off.")
