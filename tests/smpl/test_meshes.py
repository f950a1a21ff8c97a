import itertools

import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree

import smpl_jax
from smpl_jax import InputError, families
from tests.bodies import load_seeded, seeded_model


def test_normals_of_a_sphere_point_away_from_its_centre():
    sphere = trimesh.creation.icosphere(3)
    spheres = np.stack([sphere.vertices, 0.01 * sphere.vertices + 1])
    normals = smpl_jax.vertex_normals(spheres, sphere.faces)
    np.testing.assert_allclose(normals, np.stack([sphere.vertices] * 2), atol=0.02)
    np.testing.assert_allclose(np.linalg.norm(normals, axis=-1), 1, atol=1e-6)


def test_normals_refuse_the_faces_of_a_larger_mesh(open_body):
    with pytest.raises(InputError, match="does not suit the faces"):
        smpl_jax.vertex_normals(open_body.template[:108], open_body.faces)


def test_an_exported_mesh_is_closed_and_keeps_the_vertex_order(tmp_path, open_body):
    smpl_jax.to_trimesh(open_body.template, open_body.faces).export(tmp_path / "body.ply")
    mesh = trimesh.load(tmp_path / "body.ply", process=False)
    np.testing.assert_array_equal(mesh.vertices, open_body.template)
    assert mesh.is_volume
    with pytest.raises(InputError, match="one body"):
        smpl_jax.to_trimesh(open_body.template[None], open_body.faces)


def test_subsampled_levels_are_nested_and_cover_the_body(open_body):
    counts = (6890, 431, 216, 108, 54)
    levels = [smpl_jax.subsample(open_body, count) for count in counts]
    assert [len(np.unique(level)) for level in levels] == list(counts)
    assert all((np.diff(level) > 0).all() for level in levels)
    assert all(np.isin(coarse, fine).all() for fine, coarse in itertools.pairwise(levels))
    template = np.asarray(open_body.template)
    assert KDTree(template[levels[3]]).query(template)[0].max() < 0.2


def test_subsampling_leaves_points_on_every_part_of_each_limb(open_body):
    bones = np.asarray(open_body.skinning_weights)[smpl_jax.subsample(open_body, 108)].argmax(axis=1)
    assert {1, 2, 4, 5, 7, 8, 10, 11, *range(16, 24)} <= set(bones.tolist())


def test_subsampling_a_box_keeps_its_corners(tmp_path):
    box = trimesh.creation.box((1, 2, 3)).subdivide().subdivide()
    model = seeded_model(families.MANO, len(box.vertices)) | {"v_template": box.vertices, "f": box.faces}
    np.savez(tmp_path / "box.npz", **model)
    kept = box.vertices[smpl_jax.subsample(smpl_jax.load(tmp_path / "box.npz"), 8)]
    np.testing.assert_array_equal(np.abs(kept), np.tile([0.5, 1, 1.5], (8, 1)))


def test_any_count_can_be_reached_and_no_other(tmp_path):
    tangle = load_seeded(tmp_path, families.MANO)
    assert [len(set(smpl_jax.subsample(tangle, count))) for count in range(1, 41)] == list(range(1, 41))
    for count in (0, 41, 2.5):
        with pytest.raises(InputError, match="from 1 to 40"):
            smpl_jax.subsample(tangle, count)
