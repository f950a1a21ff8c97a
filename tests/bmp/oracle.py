"""Mesh vectors worked out from the true labels, by the paper's formulas and SciPy's rotations."""

import numpy as np
from scipy.spatial.transform import Rotation

from bmp_jax.canvas import cells_of


def true_vector(model, body, scene, person, intrinsics, cell):
    camera, label = scene.views[0].camera, person.body
    rest_pelvis = np.asarray(body.rest_joints(label.betas))[0]
    pelvis, root = camera.from_world(rest_pelvis + label.transl), camera.rotation @ label.rotations[0]
    pixel, pixels_per_metre = (intrinsics @ pelvis)[:2] / pelvis[2], intrinsics[0, 0] / pelvis[2]
    root = along(pelvis).T @ root
    if model.camera == "absolute":
        pelvis = np.append(pixel - np.divide(model.canvas, 2), model.focal) / pixels_per_metre
        tx, ty, z = pelvis - rest_pelvis
        root, channels = along(pelvis) @ root, (2 * model.focal / (z * max(model.canvas)), tx, ty)
    else:
        centre, scale = cells_of(model).centres[cell], cells_of(model).scales[cell]
        channels = (np.log(pixels_per_metre / scale), *(4 * (pixel - centre) / scale))
    pose = np.concatenate([root[None], label.rotations[1:]])[..., :2].ravel()
    depth = camera.from_world(person.keypoints3d.points[14])[2] * model.focal / intrinsics[0, 0]
    return np.concatenate([pose, label.betas, channels, [20.0, depth]]).astype(np.float32)


def along(point):
    return Rotation.align_vectors(point, [0, 0, 1])[0].as_matrix()
