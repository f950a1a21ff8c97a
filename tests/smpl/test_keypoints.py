import chex
import jax
import numpy as np
import pytest

import smpl_jax
from smpl_jax import InputError, MissingFileError
from smpl_jax.loading import OPEN_BODY
from smpl_jax.skeletons import COCO, H36M, SUPERSET
from tests.bodies import EXTRA_ROWS, random_params


@pytest.fixture(scope="module")
def regressors(stand_in_file):
    return {f"{name}_regressor": stand_in_file.with_name(f"J_regressor_{name}.npy") for name in ("extra", "h36m")}


@pytest.fixture(scope="module")
def smpl(stand_in_file, regressors):
    return smpl_jax.load(stand_in_file, **regressors)


def posed_keypoints(body, name):
    return np.asarray(body.keypoints(body(**random_params(body, (3,))), name))


def test_the_superset_is_read_off_smpl_as_spin_does(smpl, regressors):
    output = smpl(**random_params(smpl, (3,)))
    extra = np.load(regressors["extra_regressor"]) @ output.vertices
    sources = np.concatenate([output.joints, extra, output.vertices[:, [332, 2800, 6260, 583, 4071]]], axis=1)
    expected = sources[:, [8, 5, 24, 25, 4, 7, 21, 19, 17, 16, 18, 20, *range(26, 38)]]
    np.testing.assert_allclose(smpl.keypoints(output, "superset"), expected, atol=1e-5)
    np.testing.assert_allclose(smpl.keypoints(output, "coco"), expected[:, COCO.slots_in(SUPERSET)], atol=1e-5)
    assert smpl.supplied_regressors == {"superset", "h36m"}


def test_h36m_joints_do_not_drift_with_distance(smpl, regressors):
    near, far = smpl(), smpl(transl=[0.0, 0.0, 20.0])
    expected = np.load(regressors["h36m_regressor"]) @ near.vertices
    np.testing.assert_allclose(smpl.keypoints(near, "h36m"), expected, atol=2e-4)
    np.testing.assert_allclose(
        smpl.keypoints(far, "h36m") - far.joints[0], smpl.keypoints(near, "h36m") - near.joints[0], atol=1e-5
    )


def test_other_layouts_of_the_regressors_give_the_same_keypoints(smpl, stand_in_file, regressors):
    extra, h36m = (np.load(path) for path in regressors.values())
    right_leg_first = h36m[[0, 4, 5, 6, 1, 2, 3, *range(7, 17)]]
    other = smpl_jax.load(stand_in_file, extra_regressor=np.vstack([extra[4:], extra]), h36m_regressor=right_leg_first)
    for name in ("superset", "h36m"):
        np.testing.assert_array_equal(posed_keypoints(other, name), posed_keypoints(smpl, name))


def test_without_regressors_nine_points_are_estimates(smpl, stand_in_file):
    bare = smpl_jax.load(stand_in_file)
    assert bare.supplied_regressors == frozenset()
    errors = np.linalg.norm(bare.keypoints(bare(), "superset") - smpl.keypoints(smpl(), "superset"), axis=-1)
    assert errors[EXTRA_ROWS].max() < 0.06
    assert np.delete(errors, EXTRA_ROWS).max() < 1e-6


def test_the_open_body_uses_its_own_regressors(open_body):
    vertices = open_body(**random_params(open_body, (3,))).vertices
    with np.load(OPEN_BODY) as file:
        coco, superset = file["J_regressor_coco"] @ vertices, file["J_regressor_superset"] @ vertices
    np.testing.assert_allclose(posed_keypoints(open_body, "coco"), coco, atol=1e-5)
    np.testing.assert_allclose(posed_keypoints(open_body, "h36m"), superset[:, H36M.slots_in(SUPERSET)], atol=1e-5)


@pytest.mark.parametrize("name", ["superset", "h36m", "smpl45"])
def test_a_keypoint_model_equals_regressing_the_mesh(smpl, name):
    params = random_params(smpl, (3,))
    whole, small = smpl(**params), smpl.keypoint_model(name)
    expected = smpl_jax.BodyOutput(smpl.keypoints(whole, name), whole.joints)
    chex.assert_trees_all_close(small(**params), expected, atol=1e-5)
    assert sum(leaf.size for leaf in jax.tree.leaves(small)) < smpl.pose_directions.size / 30


def test_regressors_survive_saving_and_shuffling_the_vertices(smpl, tmp_path):
    smpl.save(tmp_path / "body.npz")
    order = np.random.default_rng(0).permutation(6890)
    arrays = dict(np.load(tmp_path / "body.npz"))
    for key, array in arrays.items():
        if 6890 in array.shape:
            arrays[key] = array.take(order, array.shape.index(6890))
    np.savez(tmp_path / "shuffled.npz", **arrays | {"f": np.argsort(order)[arrays["f"]]})
    shuffled = smpl_jax.load(tmp_path / "shuffled.npz")
    assert shuffled.supplied_regressors == smpl.supplied_regressors
    for name in ("superset", "coco", "h36m", "smpl45"):
        np.testing.assert_allclose(posed_keypoints(shuffled, name), posed_keypoints(smpl, name), atol=1e-5)


def test_unsuitable_regressors_are_refused(stand_in_file, regressors, tmp_path):
    with pytest.raises(InputError, match="open body"):
        smpl_jax.load("open", **regressors)
    with pytest.raises(InputError, match=r"extra_regressor .*h36m.npy has shape \(17, 6890\)"):
        smpl_jax.load(stand_in_file, extra_regressor=regressors["h36m_regressor"])
    with pytest.raises(InputError, match="sum to 1"):
        smpl_jax.load(stand_in_file, h36m_regressor=np.zeros((17, 6890)))
    with pytest.raises(MissingFileError, match=r"absent\.npy"):
        smpl_jax.load(stand_in_file, h36m_regressor=tmp_path / "absent.npy")


def test_unknown_names_and_other_meshes_are_refused(open_body):
    with pytest.raises(InputError, match="coco, h36m, superset"):
        open_body.keypoint_model("mpii")
    with pytest.raises(InputError, match="output has 2 vertices"):
        open_body.keypoints(smpl_jax.BodyOutput(np.zeros((2, 3)), np.zeros((24, 3))), "coco")
