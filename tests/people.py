"""Predictions with known content."""

import numpy as np
from scipy.spatial.transform import Rotation

from hmr_core import People
from smpl_jax.skeletons import COCO


def people_at(keypoints2d, score, **fields):
    count = len(score)
    shapes = {"betas": (10,), "global_orient": (3,), "body_pose": (69,), "transl": (3,), "keypoints3d": (17, 3)}
    blank = {name: np.zeros((count, *shape)) for name, shape in (shapes | {"intrinsics": (3, 3)}).items()}
    labels = {"source": np.full(count, ""), "frame": np.zeros(count, int), "track": np.arange(count)}
    return People(score=np.array(score), keypoints2d=np.reshape(keypoints2d, (-1, 17, 2)), **labels | blank | fields)


def true_people(scene, rows):
    """The chosen people of a synthetic scene, as a perfect predictor would give them."""
    seen = [scene.sighted(0)[row] for row in rows]
    rotations = np.reshape([person.body.rotations for person, _ in seen], (-1, 24, 3, 3))
    rotations[:, 0] = scene.views[0].camera.rotation @ rotations[:, 0]
    pose = np.reshape([Rotation.from_matrix(each).as_rotvec() for each in rotations], (-1, 72))
    keypoints = [sighting.keypoints.as_skeleton(COCO).points for _, sighting in seen]
    betas = np.reshape([person.body.betas for person, _ in seen], (-1, 10))
    return people_at(keypoints, np.ones(len(seen)), betas=betas, global_orient=pose[:, :3], body_pose=pose[:, 3:])
