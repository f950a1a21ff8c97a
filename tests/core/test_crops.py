import dataclasses

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from hmr_core import Camera, Lens
from hmr_core.geometry.crops import aimed_camera, box_camera, move_pixels, resample

UP = np.array([0.0, 1.0, 0.0])
HEAD_AND_FOOT = np.array([[0.9, 1.7, 0.0], [0.9, 0.0, 0.0]])
LENSES = [None, Lens((-0.25, 0.08, 0.002, -0.001)), Lens((0.05, -0.01, 0.0, 0.0), "fisheye")]


def rolled_camera(lens, degrees):
    level = Camera.from_focal(500, (900, 700)).looking_at(np.array([0, 1.0, 0]), position=np.array([0, 1.4, 3.0]))
    roll = Rotation.from_euler("z", degrees, degrees=True).as_matrix()
    return dataclasses.replace(level, rotation=roll @ level.rotation, translation=roll @ level.translation, lens=lens)


def box_about(pixels):
    return np.concatenate([pixels.min(0) - 40, pixels.max(0) + 40])


@pytest.mark.parametrize("lens", LENSES)
@pytest.mark.parametrize("aimed", [False, True])
@pytest.mark.parametrize("side", [64, 512])
def test_a_crop_shows_each_point_where_its_camera_projects_it(lens, aimed, side):
    camera = rolled_camera(lens, 20)
    pixels = camera.project(HEAD_AND_FOOT)
    spot = np.exp(-np.square(np.indices((700, 900))[::-1].T - pixels[0]).sum(-1).T / 200)
    image = np.repeat(np.rint(255 * spot).astype(np.uint8)[..., None], 3, -1)
    crop = aimed_camera(camera, box_about(pixels), side, UP) if aimed else box_camera(camera, box_about(pixels), side)
    moments = cv2.moments(resample(image, camera, crop)[..., 0])
    expected = crop.project(HEAD_AND_FOOT)
    assert crop.lens is None
    np.testing.assert_allclose(
        np.array([moments["m10"], moments["m01"]]) / moments["m00"], expected[0], atol=side / 400
    )
    np.testing.assert_allclose(move_pixels(pixels, camera, crop), expected, atol=1e-6)
    np.testing.assert_allclose(move_pixels(expected, crop, camera), pixels, atol=1e-6)


@pytest.mark.parametrize("degrees", [0, 45, 90, 180])
def test_an_aimed_crop_holds_the_person_upright_however_the_camera_is_rolled(degrees):
    camera = rolled_camera(LENSES[2], degrees)
    crop = aimed_camera(camera, box_about(camera.project(HEAD_AND_FOOT)), 100, UP)
    head, foot = crop.project(HEAD_AND_FOOT)
    assert abs(head[0] - foot[0]) < 1 and 0 < head[1] < 25 and 75 < foot[1] < 100


def test_a_box_beyond_the_image_gives_black_and_fine_stripes_give_grey():
    camera = Camera.from_focal(500, (900, 700))
    stripes = np.broadcast_to((255 * (np.arange(900) % 2)).astype(np.uint8)[:, None], (700, 900, 3)).copy()
    crop = resample(stripes, camera, box_camera(camera, np.array([600.0, 50, 1200, 650]), 60))
    assert np.abs(crop[:, :28] - 127.5).max() < 25 and not crop[:, 32:].any()
