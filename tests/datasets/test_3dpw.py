import dataclasses
import pickle
import shutil

import numpy as np
import pytest

import smpl_jax
from hmr_core.scene import SceneKey
from smpl_jax import InputError
from smpl_jax.errors import MissingFileError
from tests.datasets.layouts.pw3d import write_3dpw
from tests.datasets.recovery import assert_same_points, opened, overlap, truncate

PAIR, ALONE = "downtown_arguing_00", "outdoors_fencing_01"


@pytest.fixture(scope="module")
def body(stand_in_file):
    return smpl_jax.load(stand_in_file)


@pytest.fixture
def written(tmp_path, body):
    return write_3dpw(tmp_path, body, invalid={(PAIR, 1, 0), (ALONE, 0, 0)})


def test_reading_recovers_bodies_and_moving_cameras_of_valid_people(written, body):
    dataset = opened("3dpw", "test", written)
    actors = {(s.key.sequence, s.key.frame): [int(person.extra["identity"]) for person in s.people] for s in dataset}
    assert actors == {(PAIR, 0): [0, 1], (PAIR, 1): [1], (PAIR, 2): [0, 1], (ALONE, 1): [0], (ALONE, 2): [0]}
    assert dataset.notes["sequences"] == "2 of the split's 24" and "2 people" in dataset.notes["invalid"]
    for scene in dataset:
        true, (view,) = written.scenes[scene.key], scene.views
        assert (view.source, view.size, scene.up) == (true.views[0].source, true.views[0].size, true.up)
        assert view.load().shape[1::-1] == view.size and not view.all_people_listed
        np.testing.assert_allclose(view.camera.projection, true.views[0].camera.projection, atol=1e-9)
        for person in scene.people:
            actual, label = true.people[person.extra["identity"]], person.body
            assert (label.gender, label.fingerprint) == (actual.body.gender, None)
            posed = body.pose(*(np.float32(part) for part in (label.rotations, label.betas, label.transl)))
            np.testing.assert_allclose(posed.vertices, actual.vertices, atol=1e-4)
            np.testing.assert_allclose(person.extra["smpl_joints"], posed.joints, atol=1e-4)
            np.testing.assert_allclose(person.keypoints3d.points[0], posed.joints[0], atol=1e-4)
            limbs = dataclasses.replace(person.keypoints3d, labelled=np.arange(11) > 0)
            assert_same_points(limbs, actual.keypoints3d, 1e-4)
            (seen,) = person.sightings
            assert_same_points(seen.keypoints, actual.sightings[0].keypoints, 1e-3)
            assert seen.keypoints.labelled.sum() == 17 and overlap(seen.box, actual.sightings[0].box) > 0.5


def test_labels_alone_can_be_read_and_thinned(written):
    shutil.rmtree(written.root / "imageFiles")
    dataset = opened("3dpw", "test", written, sequences=ALONE, stride=2)
    assert [(scene.key, scene.views[0].size) for scene in dataset] == [(SceneKey("3dpw", "", ALONE, 2), (180, 320))]
    assert "imageFiles.zip" in dataset.missing_images()[0]


def test_wrong_files_and_folders_are_named(written):
    with pytest.raises(MissingFileError, match=r"lacks sequenceFiles/train/\*.pkl"):
        opened("3dpw", "train", written)
    path = written.root / f"sequenceFiles/test/{PAIR}.pkl"
    record = pickle.loads(path.read_bytes(), encoding="latin1")
    truncate(path)
    with pytest.raises(InputError, match=f"{PAIR}.pkl is truncated"):
        opened("3dpw", "test", written)
    changes = {"genders": ["m", "n"], "cam_poses": record["cam_poses"][:2], "campose_valid": None}
    for (field, value), message in zip(changes.items(), ["holds 'n'", "cam_poses has shape", "not a seq"], strict=True):
        path.write_bytes(pickle.dumps(record | {field: value}))
        with pytest.raises(InputError, match=f"{PAIR}.pkl.*{message}"):
            opened("3dpw", "test", written)
