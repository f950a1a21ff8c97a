import jax
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy.spatial.transform import Rotation

from smpl_jax import InputError
from smpl_jax.rotations import matrix_from_6d, matrix_from_rotvec, rotvec_from_matrix, sixd_from_matrix

AXES = np.array([[1, 0, 0], [0, -1, 0], [0, 0, 1], [0.48, -0.6, 0.64]])
# Zero, tiny, both sides of where each series takes over, and up to half a turn.
ANGLES = np.array([0, 1e-9, 1e-4, 3.1e-3, 3.2e-3, 6.3e-3, 6.4e-3, 1, 2.5, np.pi - 1e-3])


def rotvecs(angles):
    return np.multiply.outer(angles, AXES)


@pytest.mark.parametrize(("x64", "tolerance"), [(False, 1e-6), (True, 1e-14)])
def test_conversions_agree_with_scipy(x64, tolerance):
    vectors = np.concatenate([rotvecs(ANGLES).reshape(-1, 3), Rotation.random(200, 0).as_rotvec()])
    matrices = Rotation.from_rotvec(vectors).as_matrix()
    with jax.enable_x64(x64):
        np.testing.assert_allclose(jax.jit(matrix_from_rotvec)(vectors), matrices, atol=tolerance)
        np.testing.assert_allclose(jax.jit(rotvec_from_matrix)(matrices), vectors, atol=tolerance)
        np.testing.assert_allclose(jax.jit(matrix_from_6d)(sixd_from_matrix(matrices)), matrices, atol=tolerance)


def test_gradients_match_finite_differences():
    with jax.enable_x64():
        check_grads(jax.jit(matrix_from_rotvec), (rotvecs([*ANGLES, np.pi, 2 * np.pi]),), 1, eps=1e-6, atol=1e-7)
        matrices = Rotation.from_rotvec(rotvecs(ANGLES).reshape(-1, 3)).as_matrix()
        check_grads(jax.jit(rotvec_from_matrix), (matrices,), 1, eps=1e-6, atol=1e-7)
        check_grads(jax.jit(matrix_from_6d), (sixd_from_matrix(matrices),), 1, eps=1e-6, atol=1e-7)


def test_the_round_trip_has_the_identity_for_a_jacobian_in_float32():
    round_trip = jax.jit(jax.vmap(jax.jacrev(lambda vector: rotvec_from_matrix(matrix_from_rotvec(vector)))))
    jacobians = round_trip(rotvecs(ANGLES).reshape(-1, 3))
    np.testing.assert_allclose(jacobians, np.broadcast_to(np.eye(3), jacobians.shape), atol=1e-5)


def test_half_a_turn_converts_with_a_finite_gradient():
    matrices = 2 * AXES[:, :, None] * AXES[:, None] - np.eye(3)
    np.testing.assert_allclose(np.abs(jax.jit(rotvec_from_matrix)(matrices)), np.pi * np.abs(AXES), atol=1e-6)
    assert np.isfinite(jax.jit(jax.jacrev(rotvec_from_matrix))(matrices)).all()


def test_6d_is_two_columns_by_rows_and_survives_degenerate_input():
    np.testing.assert_allclose(matrix_from_6d([0, -3, 2, 1, 0, 0]), [[0, -1, 0], [1, 0, 0], [0, 0, 1]])
    degenerate = np.float32([[0, 0, 0, 0, 0, 0], [1, 2, 0, 0, 0, 0]])
    assert np.isfinite(jax.jit(jax.jacrev(matrix_from_6d))(degenerate)).all()


@pytest.mark.parametrize("convert", [matrix_from_rotvec, rotvec_from_matrix, matrix_from_6d, sixd_from_matrix])
def test_a_wrong_shape_is_refused(convert):
    with pytest.raises(InputError, match=r"\(2, 4\)"):
        convert(np.zeros((2, 4)))
