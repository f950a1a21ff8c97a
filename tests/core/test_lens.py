import cv2
import jax
import numpy as np
import pytest

from hmr_core import Camera, Lens
from hmr_core.geometry.camera import project
from smpl_jax import InputError

K = np.array([[500.0, 0, 330], [0, 505, 236], [0, 0, 1]])
ALL = (-0.25, 0.08, 0.002, -0.003, -0.01, 0.02, -0.01, 0.003, 0.001, -0.0005, -0.002, 0.0004, 0, 0)
LENSES = [Lens(ALL[:count]) for count in (4, 5, 8, 12, 14)]
LENSES += [Lens((0.05, -0.02, 0.006, -0.001), "fisheye"), Lens((0, 0, 0, 0), "fisheye")]
FOLDING = [Lens((-0.4, 0, 0, 0)), Lens((0, 0, 0.02, -0.02)), Lens((0.1, 0, 0, 0, 0, -0.5, 0, 0))]
FOLDING += [Lens((-0.3, 0, 0, 0), "fisheye"), Lens((0, 0, 0, 0, 0, 0, 0, 0, 0, -0.01, 0, 0))]


def camera_with(lens):
    return Camera(K, (640, 480), lens=lens).looking_at(np.zeros(3), position=np.array([1, 0.5, 2.5]))


def points_for(camera):
    spread = 3 if camera.lens.model == "fisheye" else 0.7
    rays = np.random.default_rng(0).uniform((-spread, -spread, 1), (spread, spread, 1), (200, 3))
    rays[0] = 0, 0, 1
    return (2 * rays - camera.translation) @ camera.rotation, rays


@pytest.mark.parametrize("lens", LENSES)
def test_projection_and_its_inverse_agree_with_opencv(lens):
    camera = camera_with(lens)
    points, rays = points_for(camera)
    peer = cv2.fisheye.projectPoints if lens.model == "fisheye" else cv2.projectPoints
    turn = cv2.Rodrigues(camera.rotation)[0]
    expected = peer(points[None], turn, camera.translation[:, None], K, np.array(lens.coefficients))[0].reshape(-1, 2)
    np.testing.assert_allclose(camera.project(points), expected, atol=1e-6)
    np.testing.assert_allclose(camera.rays(expected), rays, atol=1e-7)
    np.testing.assert_allclose(camera.undistort(expected), (rays @ K.T)[:, :2], atol=1e-4)


@pytest.mark.parametrize("lens", [LENSES[3], LENSES[5]])
def test_jax_gives_the_same_pixels_and_the_true_slope_on_the_axis(lens):
    _, rays = points_for(camera_with(lens))

    def both(points):
        slope = jax.jacrev(lambda point: project(point[None], K, lens)[0])(points[0])
        return project(points, K, lens), slope

    pixels, slope = jax.jit(both)(rays)
    np.testing.assert_allclose(pixels, project(rays, K, lens), atol=1e-3)
    np.testing.assert_allclose(slope, [[500, 0, 0], [0, 505, 0]], atol=1e-2)


@pytest.mark.parametrize("lens", LENSES + FOLDING)
def test_rays_far_from_the_axis_never_fold_back_into_the_image(lens):
    turns = np.linspace(0, 2 * np.pi, 24)[:, None]
    rays = np.tan(np.radians(np.linspace(0, 89.9, 400)))[:, None, None] * np.hstack([np.cos(turns), np.sin(turns)])
    assert (np.diff(np.linalg.norm(lens.distort(rays), axis=-1), axis=0) > 0).all()


@pytest.mark.parametrize("lens", LENSES + FOLDING)
def test_every_pixel_has_a_ray_that_lands_on_it(lens):
    camera = Camera(K, (640, 480), lens=lens)
    pixels = np.mgrid[:641:20, :481:20].reshape(2, -1).T.astype(float)
    np.testing.assert_allclose(camera.project(camera.rays(pixels)), pixels, atol=0.01)


@pytest.mark.parametrize(
    "arguments", [((0.1,) * 3,), ((0.1,) * 14,), ((np.nan,) * 4,), ((0.1,) * 5, "fisheye"), ((0.1,) * 4, "omni")]
)
def test_unknown_lenses_are_refused(arguments):
    with pytest.raises(InputError, match="lens model"):
        Lens(*arguments)
