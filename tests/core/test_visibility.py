import jax
import numpy as np
import pytest
import trimesh

import smpl_jax
from hmr_core.data.synthetic import SyntheticScenes
from hmr_core.geometry import visibility


def seen_by_embree(vertices, faces, indices):
    """Casts from each vertex towards the origin, starting 1 mm along the ray."""
    pytest.importorskip("embreex")
    directions = -vertices[indices] / np.linalg.norm(vertices[indices], axis=1, keepdims=True)
    caster = trimesh.ray.ray_pyembree.RayMeshIntersector(trimesh.Trimesh(vertices, faces, process=False))
    return ~caster.intersects_any(vertices[indices] + 1e-3 * directions, directions)


def test_the_ray_test_agrees_with_embree_from_every_side(open_body):
    scenes = SyntheticScenes(open_body, "solo", size=(32, 32), views=4)
    meshes = np.array(
        [scene.people[0].vertices - c.position for scene in map(scenes.__getitem__, range(3)) for c in scene.cameras()]
    )
    indices = np.union1d(smpl_jax.subsample(open_body, 108), np.arange(0, 6890, 17))
    ours = jax.jit(visibility.vertex_visibility)(meshes.astype(np.float32), open_body.faces, indices)
    theirs = np.array([seen_by_embree(mesh, open_body.faces, indices) for mesh in meshes])
    assert 0.2 < theirs.mean() < 0.6
    assert (ours != theirs).mean() < 1e-3  # rays that graze an edge


def test_a_sphere_shows_its_near_cap_and_hides_what_lies_behind_it():
    near, far = (trimesh.creation.icosphere(3, radius).apply_translation((0, z, 0)) for radius, z in ((1, 4), (0.5, 9)))
    both = near + far
    vertices, indices = both.vertices.astype(np.float32), np.arange(len(both.vertices))
    seen = np.asarray(visibility.vertex_visibility(vertices, both.faces, indices))
    facing = -(near.vertex_normals * near.vertices).sum(1) / np.linalg.norm(near.vertices, axis=1)
    assert seen[: len(facing)][facing > 0.15].all()
    assert not seen[: len(facing)][facing < -0.15].any()
    assert not seen[len(facing) :].any()
    # The form that accelerators run.
    np.testing.assert_array_equal(visibility._visible(vertices, both.faces, indices, 128), seen)
