import dataclasses
import json
import pickle
from pathlib import Path

import chex
import jax
import numpy as np
import pytest
import scipy.sparse

import smpl_jax
from smpl_jax import Fingerprint, InputError, MissingFileError, families
from smpl_jax.loading import OPEN_BODY
from tests.bodies import load_seeded, random_params, seeded_model

FIXTURES = Path(__file__).parent / "fixtures"
PARTS = ("topology", "shape_space", "skeleton")


def small_model(family=families.SMPL):
    return seeded_model(family, num_vertices=40)


def ramp(*shape):
    return np.arange(np.prod(shape)).reshape(shape) / 64


@pytest.mark.parametrize("protocol", [0, 2])
def test_pickles_from_python_2_and_chumpy_load(protocol):
    hand = smpl_jax.load(FIXTURES / f"chumpy_protocol{protocol}.pkl", num_betas=2)
    assert hand.family is families.MANO
    assert hand.parents[:5] == (-1, 0, 1, 2, 0)
    np.testing.assert_array_equal(hand.template, ramp(3, 3))
    np.testing.assert_array_equal(hand.shape_directions, ramp(3, 3, 4)[..., :2])
    np.testing.assert_array_equal(hand.pose_directions, ramp(3, 3, 135))
    np.testing.assert_array_equal(hand.skinning_weights, np.eye(3, 16))
    np.testing.assert_array_equal(hand.rest_joints(), np.eye(16, 3)[::-1] @ ramp(3, 3))


def test_an_npz_may_hold_a_sparse_regressor_and_objects_that_are_never_read(tmp_path):
    model = small_model()
    sparse = np.empty((), object)
    sparse[()] = scipy.sparse.csc_matrix(model["J_regressor"])
    np.savez(tmp_path / "body.npz", **model | {"J_regressor": sparse, "note": np.array(Path("elsewhere"))})
    expected = model["J_regressor"] @ model["v_template"]
    np.testing.assert_allclose(smpl_jax.load(tmp_path / "body.npz").rest_joints(), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "family", "options"),
    [
        ("smpl/SMPL_FEMALE.pkl", families.SMPL, {"gender": "female"}),
        ("models/basicModel_m_lbs_10_207_0_v1.0.0.pkl", families.SMPL, {"gender": "male"}),
        ("basicmodel_neutral_lbs_10_207_0_v1.1.0.pkl", families.SMPL, {}),
        ("smplh/male/model.npz", families.SMPLH, {"model_type": "smplh", "gender": "male"}),
        ("SMPLX_NEUTRAL.npz", families.SMPLX, {"model_type": "smplx"}),
        ("smplx/SMPLX_FEMALE.pkl", families.SMPLX, {"model_type": "SMPLX", "gender": "female"}),
    ],
)
def test_a_folder_and_a_gender_find_the_file(tmp_path, name, family, options):
    path = tmp_path / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as stream:
        np.savez(stream, **small_model(family)) if path.suffix == ".npz" else pickle.dump(small_model(family), stream)
    assert smpl_jax.load(tmp_path, **options).family is family
    with pytest.raises(MissingFileError, match=r"_(FE)?MALE\.pkl or \.npz in"):
        smpl_jax.load(tmp_path, **options | {"gender": "male" if options.get("gender") == "female" else "female"})


def test_the_newest_release_in_a_folder_is_chosen(tmp_path):
    for name, directions in [("basicmodel_f_lbs_10_207_0_v1.1.0", 300), ("basicModel_f_lbs_10_207_0_v1.0.0", 10)]:
        (tmp_path / f"{name}.pkl").write_bytes(pickle.dumps(seeded_model(families.SMPL, 40, directions)))
    assert smpl_jax.load(tmp_path, 300, gender="female").num_betas == 300


def test_the_open_body_is_not_passed_off_as_a_gendered_one():
    with pytest.raises(InputError, match="no female version"):
        smpl_jax.load("open", gender="female")


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("clean", [scipy.sparse.csc_matrix.todense, np.array], ids=["todense", "wrapped"])
def test_a_pickle_that_was_cleaned_by_hand_loads(tmp_path, clean):
    model = small_model()
    regressor = clean(scipy.sparse.csc_matrix(model["J_regressor"]))
    (tmp_path / "body.pkl").write_bytes(pickle.dumps(model | {"J_regressor": regressor}))
    expected = model["J_regressor"] @ model["v_template"]
    np.testing.assert_allclose(smpl_jax.load(tmp_path / "body.pkl").rest_joints(), expected, atol=1e-6)


def test_shape_directions_are_never_taken_for_expressions(tmp_path):
    for count in (26, 300):
        np.savez(tmp_path / f"{count}.npz", **seeded_model(families.SMPLX, 40, count))
    assert smpl_jax.load(tmp_path / "300.npz", 300, num_expression_coeffs=0).num_betas == 300
    with pytest.raises(InputError, match="num_expression_coeffs=10"):
        smpl_jax.load(tmp_path / "300.npz")
    with pytest.raises(InputError, match="do not tell shape from expression"):
        smpl_jax.load(tmp_path / "26.npz")


def test_a_missing_file_says_how_to_obtain_one(tmp_path):
    with pytest.raises(MissingFileError, match=r"SMPL_NEUTRAL\.pkl.*register"):
        smpl_jax.load(tmp_path / "SMPL_NEUTRAL.pkl")


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"weights": None}, {}, "no 'weights'"),
        ({"weights": np.ones((40, 23))}, {}, r"'weights' has shape \(40, 23\)"),
        ({"posedirs": np.ones((40, 3, 36))}, {}, "36 directions"),
        ({"v_template": np.full((40, 3), np.nan)}, {}, "'v_template' is not an array of finite"),
        ({"f": np.array([[0, 1, 40]])}, {}, "'f' has indices outside"),
        ({"kintree_table": np.ones((2, 24), int)}, {}, "before its parent"),
        ({"format_version": 2}, {}, "newer version"),
        ({}, {"num_betas": 21}, "num_betas=21.*0 to 20"),
        ({}, {"model_type": "smplx"}, "'smpl', not 'smplx'"),
    ],
)
def test_a_wrong_file_or_option_is_refused_by_name(tmp_path, change, options, message):
    model = {key: value for key, value in (small_model() | change).items() if value is not None}
    np.savez(tmp_path / "body.npz", **model)
    with pytest.raises(InputError, match=message) as refusal:
        smpl_jax.load(tmp_path / "body.npz", **options)
    assert "body.npz" in str(refusal.value)


@pytest.mark.parametrize("name", ["body.npz", "body.pkl"])
def test_a_truncated_file_is_refused(tmp_path, name):
    whole = OPEN_BODY if name.endswith("npz") else FIXTURES / "chumpy_protocol2.pkl"
    (tmp_path / name).write_bytes(whole.read_bytes()[:3000])
    with pytest.raises(InputError, match=f"{name} is truncated"):
        smpl_jax.load(tmp_path / name)


@pytest.mark.parametrize("family", families.FAMILIES, ids=str)
def test_saving_keeps_the_body(tmp_path, family):
    options = {"num_betas": 4, "num_expression_coeffs": 3}
    body = load_seeded(tmp_path, family, **options)
    body.save(tmp_path / "saved.npz")
    again = smpl_jax.load(tmp_path / "saved.npz", **options)
    assert again.fingerprint == body.fingerprint
    chex.assert_trees_all_close(again, body, atol=1e-7)
    with pytest.raises(InputError, match="num_betas=11"):
        smpl_jax.load(tmp_path / "saved.npz", 11)


def test_saving_refuses_subsets_and_other_suffixes(tmp_path, open_body):
    with pytest.raises(InputError, match="subset"):
        open_body.subset([0]).save(tmp_path / "body.npz")
    with pytest.raises(InputError, match=r"\.npz"):
        open_body.save(tmp_path / "body.pkl")


def test_the_fingerprint_ignores_format_precision_and_num_betas(tmp_path, open_body):
    with np.load(OPEN_BODY) as file:
        (tmp_path / "body.pkl").write_bytes(pickle.dumps({key: file[key].astype(float) for key in file.files}))
    with jax.enable_x64():
        fingerprint = smpl_jax.load(tmp_path / "body.pkl", num_betas=3).fingerprint
    assert fingerprint == open_body.fingerprint
    assert fingerprint.is_open
    assert Fingerprint(**json.loads(json.dumps(dataclasses.asdict(fingerprint)))) == fingerprint


def test_a_mismatch_names_both_bodies_and_the_part(open_body, stand_in_file):
    smpl = smpl_jax.load(stand_in_file).fingerprint
    assert not smpl.is_open
    smpl.require(open_body.fingerprint, ["skeleton"], "the prior")
    with pytest.raises(InputError, match=r"the weights: the SMPL body .* the open body .* shape space"):
        smpl.require(open_body.fingerprint, ["skeleton", "shape_space"], "the weights")


def test_another_gender_shares_all_but_the_shape_space_and_does_not_recompile(tmp_path):
    first, model = load_seeded(tmp_path, families.SMPL), small_model()
    model["shapedirs"][..., 9] *= 2
    np.savez(tmp_path / "other.npz", **model)
    second = smpl_jax.load(tmp_path / "other.npz")
    assert [getattr(first.fingerprint, part) == getattr(second.fingerprint, part) for part in PARTS] == [1, 0, 1]

    traced_once = jax.jit(chex.assert_max_traces(lambda body: (body, body(**random_params(body))), n=1))
    assert [traced_once(body)[0].fingerprint for body in (first, second)] == [first.fingerprint, second.fingerprint]
