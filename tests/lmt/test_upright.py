"""Single-view methods on cameras that lie on their sides or hang."""

import dataclasses
import types

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from hmr_core import Camera, Scene, View
from hmr_core.scene import SceneKey
from lmt_jax.upright import look_upright
from tests.people import people_at

POINTS = np.linspace((0.1, 1.7, 0.0), (0.4, 0.1, 0.2), 17)


def rolled_scene(degrees):
    """A picture that is black but for the first of the points."""
    camera = Camera(np.array([[70, 0, 35.0], [0, 75, 31], [0, 0, 1]]), (80, 60))
    camera = camera.looking_at(np.array([0, 0.9, 0]), position=np.array([1.0, 1.5, 4]))
    roll = Rotation.from_euler("z", degrees, degrees=True).as_matrix()
    camera = dataclasses.replace(camera, rotation=roll @ camera.rotation, translation=roll @ camera.translation)
    image = np.zeros((60, 80, 3), np.uint8)
    image[*camera.project(POINTS)[0, ::-1].round().astype(int)] = 255
    return Scene(SceneKey(""), (View.of(image, "a", camera),), up=(0.0, 1.0, 0.0)), camera


def method(answer):
    return types.SimpleNamespace(predict=lambda scenes: [answer(*scene.views) for scene in scenes])


def if_upright(view):
    pixels, points = view.camera.project(POINTS), view.camera.from_world(POINTS)[None]
    assert view.camera.size == view.size and view.load()[*pixels[0, ::-1].round().astype(int)].all()
    upright = pixels[-1, 1] - pixels[0, 1] > abs(pixels[-1, 0] - pixels[0, 0])
    return people_at(pixels * upright, [0.9 if upright else 0.2], keypoints3d=points * upright, vertices=points)


@pytest.mark.parametrize("degrees", [10, 80, 190, -100])
def test_people_are_found_upright_and_returned_as_the_view_has_them(degrees):
    scene, camera = rolled_scene(degrees)
    (people,) = look_upright(method(if_upright), scene)
    np.testing.assert_allclose(people.keypoints2d[0], camera.project(POINTS), atol=1e-9)
    np.testing.assert_allclose([people.keypoints3d[0], people.vertices[0]], [camera.from_world(POINTS)] * 2, atol=1e-9)


def test_stored_meshes_are_left_as_they_were_made():
    stored = people_at(POINTS[:, :2], [0.5])
    assert look_upright(method(lambda view: stored), rolled_scene(90)[0], with_cameras=False) == [stored]
