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
