"""A body that differs from the open one in the ways that SMPL does, and whose true correspondences are known."""

import numpy as np
from scipy.spatial import KDTree

import smpl_jax
from smpl_jax.loading import OPEN_BODY
from smpl_jax.skeletons import SMPL

# Radians about x, y and z; the right side is the mirror image.
REST_POSE = {"left_hip": (0.03, 0.1, 0.08), "left_knee": (0.08, 0, -0.08), "left_ankle": (-0.1, 0.05, 0)}
REST_POSE |= {"left_collar": (0, 0.08, 0.05), "left_shoulder": (0.15, 0, -0.15), "left_elbow": (0, -0.12, 0.1)}
REST_POSE |= {"spine1": (0.06, 0, 0), "neck": (-0.1, 0, 0)}
# Metres by which its joints lie elsewhere in the same flesh.
JOINT_SHIFTS = {"left_hip": (-0.035, 0.01, 0), "left_collar": (-0.01, -0.03, 0), "pelvis": (0, 0.04, 0)}
JOINT_SHIFTS |= {"spine2": (0, 0.04, 0.02), "head": (0, -0.03, 0.02), "left_knee": (0, -0.015, 0)}


def write_foreign_body(path):
    """Writes it, and returns the open body's vertex for each of its own.

    It has another vertex order, rest pose, mean shape and shape basis, joints at other places and a lumpy surface.
    """
    rng, body = np.random.default_rng(1), smpl_jax.load("open", num_betas=16)
    with np.load(OPEN_BODY) as file:
        source = {key: file[key] for key in ("J_regressor", "weights", "f", "kintree_table", "posedirs")}
        superset = file["J_regressor_superset"]
    rotvecs = _both_sides(REST_POSE, (1, -1, -1))
    basis = np.linalg.qr(rng.normal(size=(10, 10)))[0] @ (np.eye(10, 16) + 0.15 * rng.normal(size=(10, 16)))
    betas = rng.normal(0, 0.5, 16) + np.vstack([np.zeros(16), basis])
    posed = body(betas=betas, body_pose=rotvecs[1:].ravel())
    meshes, joints = np.asarray(posed.vertices, float), np.asarray(posed.joints[0], float)
    lumps = 0.004 * np.sin(meshes[0] @ rng.normal(0, 20, (3, 3)))
    regressor = source["J_regressor"].astype(float)
    for joint, place in enumerate(joints + _both_sides(JOINT_SHIFTS, (-1, 1, 1))):
        near = KDTree(meshes[0]).query(place, 300)[1]
        spans = np.vstack([meshes[0][near].T, np.ones(len(near))])
        regressor[joint, near] += np.linalg.pinv(spans) @ np.append(place - regressor[joint] @ meshes[0], 0)
    order = rng.permutation(body.num_vertices)
    np.savez(
        path,
        v_template=(meshes[0] + lumps + [0, -0.24, 0.03])[order],
        shapedirs=(meshes[1:] - meshes[0]).transpose(1, 2, 0)[order],
        posedirs=source["posedirs"][order],
        weights=source["weights"][order],
        J_regressor=regressor[:, order],
        J_regressor_superset=superset[:, order],
        f=np.argsort(order)[source["f"].astype(int)],
        kintree_table=source["kintree_table"],
    )
    return order


def _both_sides(values, mirror):
    table = np.zeros((len(SMPL), 3))
    for name, value in values.items():
        table[SMPL.mirror[SMPL.index(name)]] = np.multiply(value, mirror)
        table[SMPL.index(name)] = value
    return table
