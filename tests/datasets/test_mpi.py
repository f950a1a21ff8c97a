import dataclasses
import json
import shutil

import numpy as np
import pytest

from hmr_core.data.datasets import mpi3dhp
from smpl_jax import InputError
from smpl_jax.errors import MissingFileError
from smpl_jax.skeletons import H36M
from tests.datasets.layouts.mpi import MUPOTS_JOINTS, UNIVERSAL_SCALE, write_3dhp, write_muco, write_mupots
from tests.datasets.recovery import assert_recovered, opened, truncate


def test_3dhp_is_recovered_in_one_world(tmp_path, open_body):
    written = write_3dhp(tmp_path, open_body, cameras=(0, 2, 7, 8, 13))
    dataset = opened("3dhp", "test", written)
    assert [(s.key.sequence, s.key.frame, len(s.views)) for s in dataset] == [
        (sequence, frame, 4) for sequence in ("Seq1", "Seq2") for frame in (0, 10)
    ]
    assert dataset.subjects == {"3dhp": ["S8"]}
    assert_recovered(dataset, written, joints=17)
    assert_recovered(opened("3dhp", "all", written, subjects="S8", cameras="13,2"), written, joints=17)
    with pytest.raises(MissingFileError, match=r"S1/Seq1/annot.mat"):
        opened("3dhp", "train", written)
    shutil.rmtree(tmp_path / "S8/Seq1")
    assert_recovered(opened("3dhp", "test", written, sequences="Seq2"), written, joints=17)


def test_3dhp_leaves_out_what_its_videos_lack(tmp_path, open_body, monkeypatch):
    written = write_3dhp(tmp_path, open_body, subjects=["S6"], frames=4, stride=1)
    monkeypatch.setitem(mpi3dhp.SHORT_VIDEOS, ("S6", "Seq2", 2), 2)
    monkeypatch.setitem(mpi3dhp._LENGTHS, "S6", (3, 4))
    dataset = opened("3dhp", "train", written, subjects=["S6"], stride=1)
    assert [len(scene.views) for scene in dataset] == [4, 4, 4, 4, 4, 3, 3]
    assert dataset.notes["short video"] == "left out: camera 2 of S6 Seq2, from frame 2"
    assert_recovered(dataset, written, joints=17)
    assert len(opened("3dhp", "train", written, subjects=["S6"], stride=1, cameras=2)) == 5


def test_3dhp_views_that_cut_the_body_can_be_left_out(tmp_path, open_body):
    written = write_3dhp(tmp_path, open_body, frames=1)
    path = tmp_path / "S8/Seq1/camera.calibration"
    # As an editor on Windows would save it, and with the first image cut at the waist.
    path.write_text(path.read_text().replace("160 160", "160 90", 1), "utf-8-sig", newline="\r\n")
    assert opened("3dhp", "test", written)[0].people[0].sightings[0].box[3] == 89.5
    assert [len(scene.views) for scene in opened("3dhp", "test", written, whole_body=True)] == [3, 4]


def test_3dhp_names_wrong_files(tmp_path, open_body):
    written = write_3dhp(tmp_path, open_body, frames=1)
    path = tmp_path / "S8/Seq2/camera.calibration"
    path.write_text(path.read_text().replace("name          7", "name 77").replace("name          9", "name 7"))
    with pytest.raises(InputError, match=r"Seq2/annot.mat, camera 7: the 3D joints project \d+ px"):
        opened("3dhp", "test", written)
    for name in ("S8/Seq2/camera.calibration", "S8/Seq1/annot.mat"):
        for spoil in (truncate, lambda path: path.write_text("Not found")):
            spoil(tmp_path / name)
            with pytest.raises(InputError, match=name):
                opened("3dhp", "test", written)


def test_mupots_is_recovered_with_its_intrinsics_and_flags(tmp_path, open_body):
    written = write_mupots(tmp_path / "MultiPersonTestSet", open_body, people=3)
    dataset = opened("mupots", "test", written)
    assert len(dataset) == 40
    assert_recovered(dataset, written, joints=17)
    for number, person in enumerate(dataset[11].people):
        points, hidden = person.keypoints3d.points, [MUPOTS_JOINTS[number]]
        np.testing.assert_allclose(person.extra["universal"], UNIVERSAL_SCALE * (points - points[0]) + points[0], 1e-5)
        assert [H36M.joints[joint] for joint in np.flatnonzero(person.extra["occluded"])] == hidden
        assert [H36M.joints[joint] for joint in np.flatnonzero(~person.sightings[0].visible)] == hidden
    assert_recovered(
        opened("mupots", "test", dataclasses.replace(written, root=tmp_path), sequences="TS7"), written, 17
    )


def test_mupots_keeps_every_frame_but_only_valid_people(tmp_path, open_body):
    invalid = {("TS2", 0, 0), ("TS2", 1, 0), ("TS2", 1, 1)}
    written = write_mupots(tmp_path, open_body, sequences=[2], frames=3, invalid=invalid)
    dataset = opened("mupots", "test", written, sequences=["TS2"])
    assert [[int(person.extra["identity"]) for person in scene.people] for scene in dataset] == [[1], [], [0, 1]]
    assert "3 people" in dataset.notes["invalid"]
    assert [len(scene.people) for scene in opened("mupots", "test", written, sequences=["TS2"], stride=2)] == [1, 2]
    with pytest.raises(MissingFileError, match=r"TS1/annot.mat"):
        opened("mupots", "test", written)
    write_mupots(tmp_path, open_body, sequences=[3])
    shutil.copy(tmp_path / "TS3/occlusion.mat", tmp_path / "TS2")
    with pytest.raises(InputError, match=r"TS2/occlusion.mat .* not MuPoTS-3D's occlusion.mat for this sequence"):
        opened("mupots", "test", written, sequences=["TS2"])
    truncate(tmp_path / "TS2/annot.mat")
    with pytest.raises(InputError, match=r"TS2/annot.mat is truncated"):
        opened("mupots", "test", written, sequences=["TS2"])


def test_muco_is_recovered(tmp_path, open_body):
    written = write_muco(tmp_path, open_body)
    dataset = opened("muco", "train", written)
    assert [len(scene.people) for scene in dataset] == [1, 2, 3]
    assert_recovered(dataset, written, joints=17)
    assert np.flatnonzero(~dataset[0].people[0].sightings[0].visible).tolist() == [H36M.index("head")]
    assert [len(scene.people) for scene in opened("muco", "train", written, stride=2)] == [1, 3]


def test_muco_names_wrong_files(tmp_path, open_body):
    written, path = write_muco(tmp_path, open_body), tmp_path / "MuCo-3DHP.json"
    document = json.loads(path.read_text())
    wrong = {
        "which it does not list": {"images": document["images"][1:]},
        r"project \d+ px": {"images": [image | {"f": [500, 500]} for image in document["images"]]},
        "keypoints_cam has shape": {"annotations": [document["annotations"][0] | {"keypoints_cam": [[0, 0, 1]] * 17}]},
    }
    for message, change in wrong.items():
        path.write_text(json.dumps(document | change))
        with pytest.raises(InputError, match=f"MuCo-3DHP.json.*{message}"):
            opened("muco", "train", written)
    truncate(path)
    with pytest.raises(InputError, match=r"MuCo-3DHP.json is truncated"):
        opened("muco", "train", written)
