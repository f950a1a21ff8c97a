from importlib import resources

import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree

REFLECTION = np.array([-1, 1, 1])
MIRRORED_JOINTS = [0, 2, 1, 3, 5, 4, 6, 8, 7, 9, 11, 10, 12, 14, 13, 15, 17, 16, 19, 18, 21, 20, 23, 22]
MIRRORED_ROWS = {
    "J_regressor": MIRRORED_JOINTS,
    "J_regressor_coco": [0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15],
    "J_regressor_superset": [5, 4, 3, 2, 1, 0, 11, 10, 9, 8, 7, 6, *range(12, 20), 21, 20, 23, 22],
}


@pytest.fixture(scope="module")
def arrays():
    return dict(np.load(resources.files("smpl_jax") / "assets" / "open_body.npz"))


@pytest.fixture(scope="module")
def mirror(arrays):
    return KDTree(arrays["v_template"]).query(arrays["v_template"] * REFLECTION)[1]


def test_surface_is_closed_and_of_human_size(arrays):
    mesh = trimesh.Trimesh(arrays["v_template"], arrays["f"], process=False)
    assert (len(mesh.vertices), len(mesh.faces)) == (6890, 13776)
    assert mesh.is_watertight
    assert mesh.is_winding_consistent
    assert 0.05 < mesh.volume < 0.09
    assert 1.6 < mesh.extents[1] < 1.8


def test_every_array_is_mirror_symmetric(arrays, mirror):
    np.testing.assert_allclose(arrays["v_template"][mirror] * REFLECTION, arrays["v_template"], atol=1e-6)
    np.testing.assert_allclose(arrays["shapedirs"][mirror] * REFLECTION[:, None], arrays["shapedirs"], atol=1e-6)
    np.testing.assert_allclose(arrays["weights"][mirror][:, MIRRORED_JOINTS], arrays["weights"], atol=1e-6)
    assert {frozenset(face) for face in mirror[arrays["f"]]} == {frozenset(face) for face in arrays["f"]}
    posedirs = arrays["posedirs"].reshape(6890, 3, 23, 3, 3)
    mirrored = posedirs[mirror][:, :, np.array(MIRRORED_JOINTS[1:]) - 1]
    np.testing.assert_allclose(np.einsum("vajbc,a,b,c->vajbc", mirrored, *[REFLECTION] * 3), posedirs, atol=1e-6)
    assert np.abs(posedirs).max() > 0.005


@pytest.mark.parametrize("name", MIRRORED_ROWS)
def test_regressors_are_sparse_convex_and_mirrored(arrays, mirror, name):
    regressor = arrays[name]
    assert regressor.min() == 0
    assert np.count_nonzero(regressor, axis=1).max() <= 40
    np.testing.assert_allclose(regressor.sum(axis=1), 1, atol=1e-6)
    np.testing.assert_allclose(regressor[MIRRORED_ROWS[name]][:, mirror], regressor, atol=1e-6)


def test_superset_extends_coco_with_an_ordered_midline(arrays):
    superset = arrays["J_regressor_superset"]
    coco_slots = [19, 20, 21, 22, 23, 9, 8, 10, 7, 11, 6, 3, 2, 4, 1, 5, 0]
    np.testing.assert_array_equal(superset[coco_slots], arrays["J_regressor_coco"])
    points = superset @ arrays["v_template"]
    np.testing.assert_allclose(points[14], (points[2] + points[3]) / 2, atol=1e-6)
    pelvis_to_head_top = [14, 16, 15, 12, 17, 19, 18, 13]
    assert (np.diff(points[pelvis_to_head_top, 1]) > 0).all()
    assert (points[[3, 4, 5, 9, 10, 11, 20, 22], 0] > 0).all(), "the body's left is +X"
