"""The shipped weights, on a photo that they never saw. They download DINOv2, and skip if that fails."""

from pathlib import Path

import numpy as np
import pytest

import bmp_jax
import lmt_jax
from hmr_core import read_image
from hmr_core.capture.anatomy import HIPS, LIMBS
from hmr_core.data.synthetic import SyntheticScenes
from hmr_core.geometry.camera import project
from hmr_core.nn.dinov2 import load_pretrained
from hmr_core.nn.vit import VitConfig
from hmr_core.weights import STARTER, load_weights, locate
from smpl_jax import InputError
from smpl_jax.skeletons import COCO

PHOTO = Path(__file__).parents[2] / "examples" / "photo.jpg"


@pytest.fixture(scope="module")
def bmp():
    try:
        load_pretrained(VitConfig("facebook/dinov2-small"))
    except InputError as error:
        pytest.skip(str(error))
    return bmp_jax.load()


def test_the_weights_are_small_on_the_open_body_and_name_no_test_data():
    paths = {method: locate(STARTER, method) for method in ("bmp", "lmt")}
    assert sum(path.stat().st_size for path in paths.values()) < 40e6
    for method, path in paths.items():
        provenance = load_weights(path, method).provenance
        assert provenance.fingerprint.is_open
        assert {name for name in provenance.seen if not name.startswith("synthetic")} == {"train.json"}


def test_the_mesh_lies_on_the_one_person_in_the_example_photo(bmp):
    people = bmp(read_image(PHOTO))
    np.testing.assert_allclose(people.keypoints2d, project(people.keypoints3d, people.intrinsics), atol=0.01)
    # COCO's labels, to the nearest ten pixels. She is about 220 pixels tall.
    places = {
        "right_shoulder": (190, 120),
        "right_elbow": (210, 160),
        "right_knee": (240, 190),
        "right_ankle": (220, 270),
    }
    offsets = people.keypoints2d[:, [COCO.index(name) for name in places]] - list(places.values())
    assert len(people) == 1 and np.linalg.norm(offsets, axis=-1).mean() < 20


def test_a_blank_image_shows_nobody(bmp):
    assert [len(bmp(np.full((300, 400, 3), level, np.uint8))) for level in (0, 128, 255)] == [0, 0, 0]


@pytest.mark.slow
def test_lmt_finds_a_person_on_a_rig(bmp, open_body):
    scenes = SyntheticScenes(open_body, "lifelike", poses="held_out", views=4)
    scene = next(scene for scene in scenes if len(scene.people) == 1 and all(scene.people[0].sightings))
    people = lmt_jax.load(single_view=bmp)([view.load() for view in scene.views], scene.cameras())
    offsets = people.keypoints3d[0] - scene.people[0].keypoints3d.as_skeleton(COCO).points
    assert np.linalg.norm(offsets[LIMBS], axis=-1).mean() < 0.1 > np.linalg.norm(offsets[HIPS].mean(0))


@pytest.mark.usefixtures("bmp")
def test_lmt_recovers_from_a_box_that_cuts_off_the_legs_whatever_the_views_order(open_body):
    scenes = SyntheticScenes(open_body, "lifelike", poses="held_out", views=3)
    scene = next(scene for scene in scenes if len(scene.people) == 1 and all(scene.people[0].sightings))
    (person,), lmt = scene.people, lmt_jax.load()
    boxes = np.array([seen.box for seen in person.sightings])
    boxes[0, 3] = boxes[0, [1, 3]].mean()
    views = [view.load() for view in scene.views], scene.cameras(), list(boxes)
    found, again = (lmt(*(own[::step] for own in views), up=scene.up).keypoints3d[0] for step in (1, -1))
    assert np.linalg.norm(found - person.keypoints3d.as_skeleton(COCO).points, axis=-1)[LIMBS].mean() < 0.07
    np.testing.assert_allclose(found, again, atol=2e-3)
