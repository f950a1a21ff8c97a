import chex
import jax
import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from smpl_jax import InputError, families, frames
from smpl_jax.arguments import full_rotvecs
from tests.bodies import load_seeded, random_params


@pytest.fixture(scope="module")
def body(tmp_path_factory):
    return load_seeded(tmp_path_factory.mktemp("body"), families.SMPLX, num_pca_comps=45)


def test_transforming_the_parameters_transforms_the_vertices(body):
    params = random_params(body, (3,))
    rotation, translation = Rotation.random(3, 0).as_matrix(), np.array([1.0, -2.0, 3.0])
    expected = body(**params).vertices @ rotation.mT + translation
    moved = frames.transformed(body, params, rotation, translation)
    np.testing.assert_allclose(body(**moved).vertices, expected, atol=1e-5)


def test_easymocap_turns_about_the_origin(body):
    params = random_params(body, (3,))
    unplaced = body(**params | {"global_orient": np.zeros(3), "transl": np.zeros(3)}).vertices
    expected = unplaced @ Rotation.from_rotvec(params["global_orient"]).as_matrix().mT + params["transl"][:, None]
    converted = frames.from_easymocap(body, params)
    np.testing.assert_allclose(body(**converted).vertices, expected, atol=1e-5)
    np.testing.assert_allclose(frames.to_easymocap(body, converted)["transl"], params["transl"], atol=1e-6)


def test_a_symmetric_body_mirrors_exactly(open_body):
    flip = np.array([-1, 1, 1])
    opposite = KDTree(open_body.template).query(open_body.template * flip)[1]
    params = random_params(open_body, (3,))
    mirrored = open_body(**frames.mirrored(open_body, params)).vertices
    np.testing.assert_allclose(mirrored, open_body(**params).vertices[:, opposite] * flip, atol=1e-5)


def test_mirroring_exchanges_hands_and_eyes_and_reflects_the_pelvis(body):
    params = random_params(body, (3,))
    mirrored = frames.mirrored(body, params)
    before, after = full_rotvecs(body.rig, params), full_rotvecs(body.rig, mirrored)
    np.testing.assert_allclose(after[:, 23], before[:, 24] * np.array([1, -1, -1]), atol=1e-6)
    np.testing.assert_allclose(after[:, 25:40], before[:, 40:] * np.array([1, -1, -1]), atol=1e-3)
    pelvis = body(**params).joints[:, 0] * np.array([-1, 1, 1])
    np.testing.assert_allclose(body(**mirrored).joints[:, 0], pelvis, atol=1e-6)


def test_a_single_hand_cannot_be_mirrored(tmp_path):
    with pytest.raises(InputError, match="other MANO file"):
        frames.mirrored(load_seeded(tmp_path, families.MANO), {})


def test_a_root_with_a_joint_axis_is_one_root_per_body(body):
    params = random_params(body, (3,))
    converted = frames.from_easymocap(body, params | {"global_orient": params["global_orient"][:, None]})
    np.testing.assert_allclose(converted["transl"], frames.from_easymocap(body, params)["transl"], strict=True)


def test_parameters_may_be_lists_as_json_gives_them(body):
    params = random_params(body, (3,))
    converted = frames.to_easymocap(body, {name: value.tolist() for name, value in params.items()})
    chex.assert_trees_all_close(converted, frames.to_easymocap(body, params), atol=1e-6)


def test_a_rotation_may_be_traced(body):
    params, rotations = random_params(body), Rotation.random(3, 0).as_matrix()
    mapped = jax.vmap(lambda rotation: frames.transformed(body, params, rotation, np.ones(3)))(rotations)
    expected = frames.transformed(body, params, rotations, np.ones(3))
    np.testing.assert_allclose(mapped["transl"], expected["transl"], atol=1e-6)


@pytest.mark.parametrize(
    ("params", "rotation", "message"),
    [
        ({}, np.diag([1, -1, 1]), "reflection"),
        ({}, 1000 * np.eye(3), "scales"),
        ({"Rh": np.ones(3)}, np.eye(3), "takes no Rh"),
        ({"global_orient": np.eye(3), "body_pose": np.tile(np.eye(3), (21, 1, 1))}, np.eye(3), "body_pose must end"),
        ({"transl": np.zeros((4, 3))}, np.tile(np.eye(3), (2, 1, 1)), r"params \(4,\), rotation \(2,\)"),
    ],
)
def test_what_would_give_a_wrong_body_is_refused(body, params, rotation, message):
    with pytest.raises(InputError, match=message):
        frames.transformed(body, params, rotation, np.zeros(3))
