"""The format for a user's own data."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from hmr_core.data.datasets import Locations, open_dataset
from hmr_core.data.truth import Truth
from hmr_core.io.images import write_image
from smpl_jax import InputError
from tests.datasets.layouts.own import save_lines, write_own


@pytest.fixture(scope="module")
def written(tmp_path_factory, open_body):
    return write_own(tmp_path_factory.mktemp("own"), open_body)


def read(root):
    return open_dataset("own", "train", Locations(datasets={"own": root}))


def test_a_rig_comes_back_with_every_label(written, open_body):
    dataset, truth = read(written.root), Truth(open_body)
    assert dataset.subjects == {"own": ["Ann"]} and len(dataset) == 2
    for scene in dataset:
        true = written.scenes[scene.key]
        assert scene.up == true.up
        for person, actual in zip(scene.people, true.people, strict=True):
            skeleton = person.keypoints3d.skeleton
            assert len(skeleton) == 17 and person.absolute
            np.testing.assert_allclose(
                person.keypoints3d.points, actual.keypoints3d.as_skeleton(skeleton).points, atol=1e-6
            )
            np.testing.assert_allclose(truth.vertices(person), actual.vertices, atol=1e-5)
            for view, seen, truly in zip(scene.views, person.sightings, actual.sightings, strict=True):
                pixels = truly.keypoints.as_skeleton(skeleton).points
                np.testing.assert_allclose(seen.keypoints.points, pixels, atol=1e-3)
                np.testing.assert_allclose(view.camera.project(person.keypoints3d.points), pixels, atol=1e-3)
        np.testing.assert_array_equal(scene.views[2].load(), true.views[2].load())


def test_the_documented_example_is_read(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "datasets.md").read_text()
    (example,) = [code for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "train.jsonl" in code]
    monkeypatch.chdir(tmp_path)
    write_image(tmp_path / "data/own/photos/0001.jpg", np.zeros((480, 640, 3), np.uint8))
    exec(example, {})
    ((person, seen),) = open_dataset("own", "train")[0].sighted(0)
    assert seen.keypoints.labelled.tolist() == [True, True, True, False] and person.keypoints3d is None


def test_any_subset_of_labels_will_do_and_windows_files_read_the_same(tmp_path):
    write_image(tmp_path / "a" / "é.png", np.zeros((40, 60, 3), np.uint8))
    view = {"image": "a\\é.png", "intrinsics": [[50, 0, 30], [0, 50, 20], [0, 0, 1]], "ignore": [[1, 2, 3, 4]]}
    centred = {"views": [{"box": [5, 5, 20, 30]}], "keypoints3d": [[0, 0, 0], [0, -50, 0]], "absolute": False}
    lines = [{"views": [view], "people": [centred, {"views": [{"keypoints": [[9, 9], [8, 4]]}]}]}]
    lines.append({"views": [{"image": "a/é.png", "all_people_listed": False}], "subject": 7})
    windows = {"encoding": "utf-8-sig", "newline": "\r\n"}
    (tmp_path / "train.jsonl").write_text(
        "\n\n".join(json.dumps(line, ensure_ascii=False) for line in lines), **windows
    )
    (tmp_path / "dataset.json").write_text('{"joints": ["Pelvis", "Left shoulder "],\n"unit": "CM"}', **windows)
    full, empty = read(tmp_path)
    assert full.people[0].keypoints3d.points[1, 1] == -0.5 and not full.people[0].absolute
    assert full.people[1].sightings[0].keypoints.skeleton.joints == ("pelvis", "left_shoulder")
    assert full.views[0].camera.size == (60, 40) and full.views[0].ignore[0].box.tolist() == [1, 2, 3, 4]
    assert (empty.key.subject, empty.people, empty.views[0].camera) == ("7", (), None)


def test_null_stands_for_a_missing_coordinate_or_subject(tmp_path):
    write_image(tmp_path / "a.png", np.zeros((40, 60, 3), np.uint8))
    person = {"views": [{"keypoints": [[9, 9], [None, None], [18, 24]]}]}
    save_lines(tmp_path / "train.jsonl", [{"subject": None, "views": [{"image": "a.png"}], "people": [person]}])
    (tmp_path / "dataset.json").write_text('{"joints": ["nose", "neck", "pelvis"]}')
    (scene,) = read(tmp_path)
    assert scene.key.subject == "" and scene.people[0].sightings[0].keypoints.labelled.tolist() == [True, False, True]


def first_person(change):
    return lambda header, scene: change(scene["people"][0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header, scene: header.update(unit="m"), "line 1: a person's keypoints3d span .* Check unit"),
        (lambda header, scene: header.pop("up"), "must state up"),
        (lambda header, scene: header.pop("body"), "must state body"),
        (lambda header, scene: header.update(format_version=2, new=1), "format version 2"),
        (lambda header, scene: header.update(joints="coco"), "18 points, but joints names 17"),
        (lambda header, scene: header["joints"].append("LShoulder"), "joints has lshoulder"),
        (lambda header, scene: scene.update(frame=0), "line 2: an earlier scene has the same"),
        (lambda header, scene: scene.update(peple=[]), "line 2: peple: there is no such key"),
        (lambda header, scene: scene["views"][0].update(camera="top"), "no camera top"),
        (lambda header, scene: scene["views"][0].pop("camera"), "need each view's camera"),
        (lambda header, scene: scene["views"][0].update(image="gone.png"), r"line 2: .*gone\.png does not exist"),
        (first_person(lambda person: person["views"].pop()), "one entry, or null, for each of 3 views"),
        (first_person(lambda person: person["views"][0].update(box=[50, 40, 20, 30])), "not a corner and a size"),
        (first_person(lambda person: person["views"][0].update(box=[0.1, 0.1, 0.5, 0.9])), "Give pixels"),
        (first_person(lambda person: person.update(pose=[90] * 72)), "radians"),
        (first_person(lambda person: person.update(pose=[0] * 69)), r"people\.0\.pose: needs 72 numbers"),
        (first_person(lambda person: person.pop("betas")), "both pose and betas"),
    ],
)
def test_mistakes_are_named(written, tmp_path, change, message):
    root = shutil.copytree(written.root, tmp_path / "own")
    header = json.loads((root / "dataset.json").read_text())
    scenes = list(map(json.loads, (root / "train.jsonl").read_text().splitlines()))
    change(header, scenes[1])
    (root / "dataset.json").write_text(json.dumps(header))
    save_lines(root / "train.jsonl", scenes)
    with pytest.raises(InputError, match=message):
        read(root)
