import cv2
import jax.numpy as jnp
import numpy as np
import pytest

from hmr_core import Camera
from hmr_core.geometry.affine import Affine
from hmr_core.geometry.camera import project
from smpl_jax import InputError


@pytest.fixture
def camera():
    return Camera.from_focal(700, (640, 480)).looking_at(np.array([0.2, 1, -4]), position=np.array([1, 1.7, 0.5]))


@pytest.fixture
def points():
    return np.random.default_rng(0).normal((0, 1, -4), 0.5, (20, 3))


def test_projection_agrees_with_opencv(camera, points):
    expected, _ = cv2.projectPoints(
        points, cv2.Rodrigues(camera.rotation)[0], camera.translation, camera.intrinsics, None
    )
    np.testing.assert_allclose(camera.project(points), expected[:, 0], atol=1e-6)
    on_device = project(jnp.asarray(camera.from_world(points)), jnp.asarray(camera.intrinsics))
    np.testing.assert_allclose(on_device, expected[:, 0], atol=1e-3)


def test_an_aimed_camera_is_proper_level_and_upright(camera):
    assert np.linalg.det(camera.rotation) == pytest.approx(1)
    target, above = camera.project(np.array([[0.2, 1, -4], [0.2, 2, -4]]))
    np.testing.assert_allclose(target, (319.5, 239.5))
    assert above[0] == pytest.approx(319.5)
    assert above[1] < target[1]


def test_warping_a_camera_moves_its_pixels_alike(camera, points):
    affine = Affine.resize((640, 480), (200, 170)).then(Affine.shift(7, -3)).then(Affine.flip(256))
    np.testing.assert_allclose(camera.warped(affine, (256, 256)).project(points), affine.apply(camera.project(points)))


@pytest.mark.parametrize("size", [(900, 700), (317, 241), (150, 120), (61, 47)])
@pytest.mark.parametrize("flip", [False, True])
def test_pixels_land_where_their_coordinates_do(size, flip):
    y, x = np.mgrid[:301, :403]
    blob = 255 * np.exp(-((x - 170.3) ** 2 + (y - 120.6) ** 2) / (2 * 18**2))
    affine = Affine.resize((403, 301), size).then(Affine.flip(size[0]) if flip else Affine.shift(2, 1))
    moments = cv2.moments(affine.warp(np.dstack([blob.round().astype(np.uint8)] * 3), size)[..., 0])
    centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    np.testing.assert_allclose(centre, affine.apply(np.array([170.3, 120.6])), atol=0.05)


def test_shrinking_averages_fine_detail():
    stripes = np.zeros((512, 512, 3), np.uint8)
    stripes[:, ::8] = 240
    np.testing.assert_allclose(Affine.resize((512, 512), (64, 64)).warp(stripes, (64, 64)), 30, atol=1)


@pytest.mark.parametrize("focal", [28, 0, -900, float("nan"), 1e9])
def test_an_implausible_focal_length_is_refused(focal):
    with pytest.raises(InputError, match="in pixels"):
        Camera.from_focal(focal, (1920, 1080))
