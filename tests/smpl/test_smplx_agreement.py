import pickle

import jax
import numpy as np
import pytest

import smpl_jax
from smpl_jax.families import MANO, SMPL, SMPLH, SMPLX
from tests.bodies import random_params, seeded_model

torch = pytest.importorskip("torch")
smplx = pytest.importorskip("smplx")

HUNDREDTH_OF_A_MILLIMETRE = 1e-5
CASES = [
    (SMPL, 300, {"num_betas": 16}),
    (SMPLH, 10, {}),
    (SMPLH, 10, {"use_pca": False}),
    (SMPLX, 400, {"num_betas": 12, "num_expression_coeffs": 7, "num_pca_comps": 12}),
    (SMPLX, 20, {"use_pca": False, "flat_hand_mean": True}),
    (MANO, 10, {"flat_hand_mean": True}),
    (MANO, 10, {"num_pca_comps": 45, "is_rhand": False}),
]


@pytest.mark.parametrize(("family", "directions", "options"), CASES, ids=str)
def test_outputs_and_gradients_agree(tmp_path, family, directions, options):
    kind = family.skeleton.name
    variant = "NEUTRAL" if family is not MANO else "RIGHT" if options.get("is_rhand", True) else "LEFT"
    path = tmp_path / kind / f"{kind.upper()}_{variant}.pkl"
    path.parent.mkdir()
    path.write_bytes(pickle.dumps(seeded_model(family, num_directions=directions)))
    theirs = smplx.create(str(tmp_path), kind, gender="neutral", ext="pkl", batch_size=2, **options)
    body = smpl_jax.load(tmp_path, model_type=kind, **options)
    path.unlink()
    params = random_params(body, (2,))

    def points(params, body):
        output = body(**params)
        return output.vertices, output.joints if family is MANO else body.keypoints(output, family.smplx_layout.name)

    tensors = {name: torch.tensor(value, requires_grad=True) for name, value in params.items()}
    output = theirs(**tensors)
    expected = (output.vertices, output.joints)
    rng = np.random.default_rng(1)
    directions = tuple((rng.normal(size=each.shape) / each.shape[1] ** 0.5).astype(np.float32) for each in expected)
    torch.autograd.backward(expected, [torch.tensor(each) for each in directions])

    @jax.jit
    def with_gradients(params, body, directions):
        actual, pull_back = jax.vjp(lambda params: points(params, body), params)
        return actual, pull_back(directions)[0]

    actual, gradients = with_gradients(params, body, directions)
    for ours, reference in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, reference.detach(), atol=HUNDREDTH_OF_A_MILLIMETRE, rtol=0)
    for name, tensor in tensors.items():
        np.testing.assert_allclose(gradients[name], tensor.grad, atol=2e-5, rtol=0, err_msg=name)
    np.testing.assert_array_equal(body.faces, theirs.faces)


def test_smplx_poses_a_saved_body_alike_from_matrices(tmp_path, open_body):
    open_body.save(tmp_path / "body.npz")
    theirs = smplx.SMPLLayer("", data_struct=smplx.utils.Struct(**np.load(tmp_path / "body.npz")))
    rotvecs = np.random.default_rng(0).normal(0, 0.5, (2, 24, 3))
    matrices = np.array(smpl_jax.rotations.matrix_from_rotvec(rotvecs))
    params = {"global_orient": matrices[:, :1], "body_pose": matrices[:, 1:]}
    expected = theirs(**{name: torch.tensor(value) for name, value in params.items()}).vertices
    actual = open_body(**params, rotation="matrix").vertices
    np.testing.assert_allclose(actual, expected, atol=HUNDREDTH_OF_A_MILLIMETRE, rtol=0)
