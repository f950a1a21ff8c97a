import dataclasses
import re

import numpy as np
import pytest

from hmr_cli.main import main
from hmr_core import read_image
from hmr_core.data.coco import CocoScenes
from hmr_core.data.inspection import contact_sheet, inspect, sample_of
from hmr_core.data.synthetic import SyntheticScenes
from hmr_core.data.truth import Truth
from smpl_jax.skeletons import SUPERSET

KNEE_FOR_WRIST = np.array([0, 6, 2, 3, 4, 5, 1, *range(7, 24)])


@pytest.fixture(scope="module")
def scenes(open_body):
    source = SyntheticScenes(open_body, "easy", views=2, size=(160, 160))
    return [source[index] for index in range(24)]


def changed(scenes, in_2d=None, in_3d=None, **fields):
    """Applies a function to everyone's points; False drops them."""

    def points(keypoints, change):
        if not keypoints or change is False:
            return None
        return dataclasses.replace(keypoints, points=change(keypoints.points)) if change else keypoints

    def person(own):
        seen = tuple(s and dataclasses.replace(s, keypoints=points(s.keypoints, in_2d)) for s in own.sightings)
        return dataclasses.replace(own, sightings=seen, keypoints3d=points(own.keypoints3d, in_3d), **fields)

    return [dataclasses.replace(scene, people=tuple(map(person, scene.people))) for scene in scenes]


def kinds(scenes, truth=None):
    return {finding.kind for finding in inspect(sample_of(scenes, 500, truth)).diagnosis.findings}


def mirrored(points):
    return points[SUPERSET.mirror]


def test_right_labels_raise_nothing_and_reproject_exactly(scenes, open_body):
    inspection = inspect(sample_of(scenes, 100, Truth(open_body)))
    assert not inspection.diagnosis.findings and not inspection.diagnosis.unchecked
    assert list(inspection.figures.values())[1:] == ["0.0 px", "0.0 px", "0 mm"]
    assert not kinds(changed(scenes, in_3d=False))
    assert not kinds(changed(scenes, in_2d=False))
    assert not kinds(changed(scenes, in_3d=lambda points: points - points[14], absolute=False))
    assert not kinds([dataclasses.replace(scene, people=()) for scene in scenes])


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"in_3d": lambda points: 1000 * points}, {"unit", "camera"}),
        ({"in_3d": lambda points: 100 * points, "absolute": False}, {"unit"}),
        ({"in_2d": mirrored}, {"side"}),
        ({"in_2d": mirrored, "in_3d": mirrored}, {"side"}),
        ({"in_2d": mirrored, "in_3d": False}, {"side"}),
        ({"in_2d": lambda points: points[KNEE_FOR_WRIST]}, {"order"}),
        ({"in_2d": False, "in_3d": lambda points: points[KNEE_FOR_WRIST]}, {"order"}),
        ({"in_2d": lambda points: points[KNEE_FOR_WRIST], "in_3d": False}, {"order"}),
        ({"in_2d": lambda points: points / 160, "in_3d": False}, {"boxes"}),
        ({"in_3d": lambda points: points + np.array([0.4, 0.3, 0])}, {"camera"}),
    ],
)
def test_each_mistake_is_named(scenes, changes, expected):
    assert kinds(changed(scenes, **changes)) == expected


def test_misplaced_bodies_and_a_wrong_up_axis_are_named(scenes, open_body):
    moved = changed(scenes, in_2d=False, in_3d=lambda points: points + 0.2)
    assert kinds(moved, Truth(open_body)) == {"body"}
    assert kinds([dataclasses.replace(scene, up=(0, 0, 1)) for scene in scenes]) == {"up"}


def test_real_photos_raise_nothing_until_their_sides_are_exchanged(shared_data):
    photos = CocoScenes(shared_data / "real" / "people" / "restricted.json")
    scenes = [photos[index] for index in range(len(photos))]
    assert not kinds(scenes)
    coco_mirror = [0, *(joint + 1 if joint % 2 else joint - 1 for joint in range(1, 17))]
    assert kinds(changed(scenes, in_2d=lambda points: points[coco_mirror])) == {"side"}


def test_the_sheet_marks_the_left_ankle_in_red_where_it_is(scenes, open_body):
    sample = sample_of(scenes[:1], 1, Truth(open_body))
    sheet = contact_sheet(sample, Truth(open_body))
    x, y = np.rint(sample.pixels[0, SUPERSET.index("left_ankle")]).astype(int)
    assert sheet.shape == (160, 160, 3) and sheet[y, x].tolist() == [255, 60, 60]


def test_the_command_counts_draws_and_never_replaces_a_file_unasked(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["synth", "--out", "data", "--scenes", "3", "--level", "solo", "--size", "64", "48"]) == 0
    assert main(["check", "data/annotations.json"]) == 0
    assert re.search(r"People +3\n", capsys.readouterr().out)
    assert read_image(tmp_path / "annotations-labels.jpg").shape[0] >= 48
    for arguments, message in [
        (["data/annotations.json"], "add --overwrite"),
        (["data"], "add --calibration"),
        (["h36m", "--unit", "mm"], "--unit is for a take"),
        (["lsp"], "Get it from"),
    ]:
        assert main(["check", *arguments]) == 2 and message in capsys.readouterr().err
