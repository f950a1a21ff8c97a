import numpy as np
import trimesh

from hmr_core import Camera
from hmr_core.render.rasteriser import rasterise

CAMERA = Camera.from_focal(50, (48, 36))


def cast_rays(triangles, camera):
    """Each pixel's depth to each triangle, by solving for the ray's intersection with its plane."""
    y, x = np.mgrid[: camera.size[1], : camera.size[0]]
    rays = np.stack([x, y, np.ones_like(x)], -1) @ np.linalg.inv(camera.intrinsics).T
    weights = np.einsum("tij,hwj->hwti", np.linalg.inv(triangles.mT), rays)
    return np.where((weights >= 0).all(-1), 1 / weights.sum(-1), np.inf)


def test_depth_owner_and_areas_agree_with_a_ray_caster():
    ball = trimesh.creation.icosphere(1)
    meshes = np.stack([ball.vertices * (0.9, 0.6, 0.7) + (0.31, 0.1, 4), ball.vertices * 0.8 + (-0.4, -0.23, 4.3)])
    depths = cast_rays(meshes[:, ball.faces].reshape(-1, 3, 3), CAMERA)
    fragments = rasterise(meshes, ball.faces, CAMERA)

    covered = np.isfinite(depths.min(-1))
    np.testing.assert_allclose(fragments.inverse_depth, 1 / depths.min(-1), atol=1e-5)
    np.testing.assert_array_equal(fragments.triangle, np.where(covered, depths.argmin(-1), -1))
    alone = np.isfinite(depths.reshape(36, 48, 2, -1)).any(-1)
    np.testing.assert_array_equal(fragments.silhouette_area, alone.sum((0, 1)))
    np.testing.assert_array_equal(fragments.visible_area, np.bincount(depths.argmin(-1)[covered] // len(ball.faces)))
    assert (fragments.visible_area < fragments.silhouette_area).any()


def test_colours_are_interpolated_in_space_not_on_the_screen():
    corners = np.array([[[-3, -3, 1.5], [9, -3, 6], [-3, 9, 6]]])
    fragments = rasterise(corners, np.array([[0, 1, 2]]), CAMERA)
    image = np.zeros((36, 48, 3), np.uint8)
    fragments.paint(image, 40 * corners[..., [2, 2, 2]], np.array([0, 0, -1]), ambient=1)
    covered = fragments.triangle == 0
    assert covered.sum() > 500
    np.testing.assert_allclose(image[covered, 0], 40 / fragments.inverse_depth[covered], atol=0.51)


def test_an_edge_through_pixel_centres_leaves_no_crack():
    square = np.array([[[0, 0, 1], [20, 0, 1], [20, 20, 1], [0, 20, 1]]], float)
    assert (rasterise(square, np.array([[0, 1, 2], [0, 2, 3]]), Camera(np.eye(3), (20, 20))).triangle >= 0).all()


def test_meshes_behind_the_camera_far_outside_or_not_finite_draw_nothing():
    ball = trimesh.creation.icosphere(1)
    meshes = ball.vertices + np.array([(0, 0, -5), (1e30, 0, 5), (np.nan, 0, 5), (0, np.inf, 5)])[:, None]
    assert (rasterise(meshes, ball.faces, CAMERA).triangle == -1).all()
