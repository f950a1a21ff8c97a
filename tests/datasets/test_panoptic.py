import json

import numpy as np
import pytest

from hmr_cli.main import main
from smpl_jax import InputError
from smpl_jax.errors import MissingFileError
from tests.datasets.layouts.panoptic import SEQUENCES, write_panoptic
from tests.datasets.recovery import assert_recovered, opened, truncate

PIZZA = "160906_pizza1"


@pytest.fixture
def pizza(tmp_path, open_body):
    return write_panoptic(tmp_path, open_body, [PIZZA], labelled=(0, 3, 10), stride=1)


def label_file(written, frame):
    return written.root / PIZZA / f"hdPose3d_stage1_coco19/body3DScene_{frame:08d}.json"


def test_reading_recovers_the_four_sequences_through_their_lenses(tmp_path, open_body):
    written = write_panoptic(tmp_path, open_body, labelled=(9, 10))
    dataset = opened("panoptic", "test", written)
    assert [(s.key.sequence, s.key.frame, len(s.views)) for s in dataset] == [(name, 10, 2) for name in SEQUENCES]
    assert_recovered(dataset, written, joints=18)
    keypoints = dataset[0].people[1].keypoints3d
    assert not keypoints.labelled[keypoints.skeleton.index("right_ear")]
    assert dataset[0].people[1].extra["identity"] == 6


def test_a_list_chooses_the_frames(pizza):
    np.savetxt(pizza.root / f"{PIZZA}.txt", [10, 3])
    dataset = opened("panoptic", "test", pizza, sequences=PIZZA, frame_lists=str(pizza.root), cameras="00_30")
    assert [(scene.key.frame, len(scene.views)) for scene in dataset] == [(3, 1), (10, 1)]
    assert_recovered(dataset, pizza, joints=18)


def test_labels_may_lie_one_folder_deeper(pizza):
    folder = label_file(pizza, 0).parent
    folder.rename(pizza.root / "hd")
    folder.mkdir()
    (pizza.root / "hd").rename(folder / "hd")
    assert_recovered(opened("panoptic", "test", pizza, sequences=PIZZA), pizza, joints=18)


def test_empty_frames_stay_and_people_out_of_view_have_no_sighting(pizza):
    label_file(pizza, 0).write_text('{"bodies": []}')
    record = json.loads(label_file(pizza, 10).read_text())
    joints = np.reshape(record["bodies"][0]["joints19"], (19, 4))
    record["bodies"][0]["joints19"] = np.ravel(joints - [0, 0, 800, 0]).tolist()  # behind the first camera
    record["bodies"][1]["joints19"] = np.ravel(joints * [1, 1, 1, 0]).tolist()
    label_file(pizza, 10).write_text(json.dumps(record))
    empty, scene = opened("panoptic", "test", pizza, sequences=PIZZA)
    assert not empty.people
    assert [[bool(seen) for seen in person.sightings] for person in scene.people] == [[False, True]]


def test_wrong_files_and_folders_are_named(pizza):
    with pytest.raises(MissingFileError, match=r"160422_haggling1/calibration_160422_haggling1.json"):
        opened("panoptic", "test", pizza)
    with pytest.raises(InputError, match="has no camera 00_05"):
        opened("panoptic", "test", pizza, sequences=PIZZA, cameras="00_05")
    truncate(label_file(pizza, 10))
    with pytest.raises(InputError, match=r"body3DScene_00000010.json is truncated"):
        opened("panoptic", "test", pizza, sequences=PIZZA)
    for frame in (0, 3, 10):
        label_file(pizza, frame).unlink()
    with pytest.raises(MissingFileError, match="coco19 has no body3DScene_"):
        opened("panoptic", "test", pizza, sequences=PIZZA)


def test_check_takes_a_cameras_name_as_text(pizza, tmp_path, monkeypatch, capsys):
    calibration = pizza.root / PIZZA / f"calibration_{PIZZA}.json"
    document = json.loads(calibration.read_text())
    filming = next(camera for camera in document["cameras"] if camera["name"] == "00_16")
    calibration.write_text(json.dumps(document | {"cameras": [filming | {"name": "00_00", "node": 0}]}))
    (settings := tmp_path / "places.toml").write_text(f"[datasets]\npanoptic = '{pizza.root}'")
    monkeypatch.setenv("HMR_DATA", str(settings))
    main(["check", "panoptic", "--option", f"sequences={PIZZA}", "cameras=00_00", "--out", str(tmp_path / "a.jpg")])
    assert "hdImgs/00_00/00_00_00000000.jpg" in capsys.readouterr().err  # the labels were read; only its frames lack
