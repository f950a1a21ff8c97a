import numpy as np
import pytest

import smpl_jax
from hmr_core.geometry.camera import Camera
from hmr_core.geometry.triangulation import triangulate
from lmt_jax.consensus import vote, weights_of
from lmt_jax.predictor import distinct
from smpl_jax.skeletons import H36M

SIDE = 64
LEGS = [H36M.index(f"{side}_{joint}") for side in ("left", "right") for joint in ("knee", "ankle")]


@pytest.fixture(scope="module")
def joints():
    body = smpl_jax.load("open")
    return np.asarray(body.keypoints(body(body_pose=np.random.default_rng(0).normal(0, 0.15, 69)), "h36m"), float)


def rig(count):
    camera, angles = Camera.from_focal(110, (SIDE, SIDE)), (0.3, 1.6, 3.2, 4.7)[:count]
    return [camera.looking_at(np.zeros(3), position=4 * np.array([np.cos(a), 0.2, np.sin(a)])) for a in angles]


def peaks(cameras, joints):
    cells = np.array([camera.project(joints) for camera in cameras])
    grid = np.indices((SIDE, SIDE))[::-1].transpose(1, 2, 0)[:, :, None]
    maps = np.exp(-0.5 * np.square(grid - cells[:, None, None]).sum(-1))
    return (maps / maps.sum((1, 2), keepdims=True)).astype(np.float32)


def errors(cameras, maps, joints):
    projections = np.array([camera.projection for camera in cameras], np.float32)
    cells, mass = vote(projections, maps)
    return np.linalg.norm(triangulate(projections, cells, weights_of(mass)) - joints, axis=1)


@pytest.mark.parametrize("views", [2, 4])
@pytest.mark.parametrize("size", [0.6, 1.0])
def test_clean_maps_give_a_child_s_or_an_adult_s_joints_far_finer_than_a_voxel(joints, views, size):
    assert errors(rig(views), peaks(rig(views), size * joints), size * joints).mean() < 0.005


def test_the_others_outvote_a_mirrored_view_a_wrong_peak_and_a_hidden_joint(joints):
    maps = peaks(rig(4), joints)
    maps[1] = maps[1][..., H36M.mirror]
    maps[2, ..., LEGS[0]] = np.roll(maps[2, ..., LEGS[0]], 15, 1)
    maps[3, ..., LEGS[3]] = SIDE**-2
    assert errors(rig(4), maps, joints).max() < 0.025


def test_a_limb_s_length_rules_out_a_stranger_s_wrist_that_every_view_prefers(joints):
    wrist, stranger = H36M.index("left_wrist"), joints.copy()
    stranger[wrist] = (0.5, -0.7, 0.6)
    maps = 0.45 * peaks(rig(4), joints) + 0.55 * peaks(rig(4), stranger)
    assert errors(rig(4), maps, joints)[wrist] < 0.01


def test_a_person_who_is_recovered_twice_counts_once_but_a_close_neighbour_stays(joints):
    shifts = 0.0, 0.3, 0.05
    rows = distinct([{"keypoints3d": joints + np.array([0, 0, shift]), "shift": shift} for shift in shifts])
    assert [row["shift"] for row in rows] == [0.0, 0.3]


def test_flat_maps_give_finite_cells_and_little_probability():
    flat = np.full((4, SIDE, SIDE, 17), SIDE**-2, np.float32)
    cells, mass = vote(np.array([camera.projection for camera in rig(4)], np.float32), flat)
    assert np.isfinite(cells).all()
    assert mass.max() < 0.02
