import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from hmr_core.io.keypoint_files import read_keypoints
from hmr_core.io.take import Take, open_take
from hmr_core.io.video import Video
from smpl_jax.errors import InputError
from smpl_jax.skeletons import COCO
from tests.takes import write_frames

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

FRAMES = (0, 2, 4, 6)
TRUE = np.random.default_rng(0).uniform((3, 3, 0.3), (60, 45, 1), (17, 3))
ARMS = "neck right_shoulder right_elbow right_wrist left_shoulder left_elbow left_wrist"
LEGS = "right_hip right_knee right_ankle left_hip left_knee left_ankle"
FACE = "right_eye left_eye right_ear left_ear"
ORDERS = {
    "COCO-17": COCO.joints,
    "COCO-18": f"nose {ARMS} {LEGS} {FACE}".split(),
    "BODY_25": f"nose {ARMS} mid_hip {LEGS} {FACE}".split() + ["foot"] * 6,
    "Halpe-26": COCO.joints + ("other",) * 9,
    "WholeBody": COCO.joints + ("other",) * 116,
}


@pytest.fixture
def take(tmp_path):
    for name in ("cam01", "cam02"):
        write_frames(tmp_path / "take" / name, FRAMES)
    return open_take(tmp_path / "take", ["cam01", "cam02"])


def write(tmp_path, people=lambda number: [TRUE], numbers=FRAMES, pattern="{:03d}.json", cameras=("cam01", "cam02")):
    for name in cameras:
        (tmp_path / "pose" / name).mkdir(parents=True, exist_ok=True)
        for number in numbers:
            records = [{"pose_keypoints_2d": np.ravel(person).tolist()} for person in people(number)]
            (tmp_path / "pose" / name / pattern.format(number)).write_text(json.dumps({"people": records}))
    return tmp_path / "pose"


def file_numbers(found):
    return {frame: {name: each[0, 0, 0] for name, each in views.items()} for frame, views in found.items()}


def numbered(number):
    return [np.vstack([(number, 5, 1), TRUE[1:]])]


@pytest.mark.parametrize("order", ORDERS)
def test_each_keypoint_set_gives_cocos(order, take, tmp_path):
    person = [TRUE[COCO.index(joint)] if joint in COCO.joints else (9, 9, 1) for joint in ORDERS[order]]
    folder = write(tmp_path, lambda _: [person], pattern="c1_{:012d}_keypoints.json", cameras=["cam01_json", "CAM02"])
    np.testing.assert_array_equal(read_keypoints(folder, take, {})[4]["cam01"], [TRUE])


def test_missing_points_and_people(take, tmp_path):
    holed = TRUE.astype(object)
    holed[:5] = (None, None, None), (np.nan, 4, 0.9), (0, 0, 0.9), (5, 5, 0), (5, 5, -1)
    people = {0: [], 2: [[], np.full((17, 3), np.nan), TRUE], 4: [holed], 6: [TRUE, TRUE * (1, 1, 1.3)]}
    found = read_keypoints(write(tmp_path, people.get), take)
    assert [found[frame]["cam02"].shape for frame in FRAMES] == [(count, 17, 3) for count in (0, 1, 1, 2)]
    np.testing.assert_array_equal(found[4]["cam02"][0], np.vstack([np.zeros((5, 3)), TRUE[5:]]))
    np.testing.assert_allclose(found[6]["cam02"][..., 2], [TRUE[:, 2], np.minimum(1.3 * TRUE[:, 2], 1)])


def test_percentages_are_scaled(take, tmp_path):
    found = read_keypoints(write(tmp_path, lambda _: [TRUE * (1, 1, 100)]), take)
    np.testing.assert_allclose(found[0]["cam01"], [TRUE])


@pytest.mark.parametrize(
    ("numbers", "used"), [(FRAMES, FRAMES), (range(8), FRAMES), (range(4), range(4)), (range(1, 5), range(1, 5))]
)
def test_files_pair_by_number_or_count_the_images(numbers, used, take, tmp_path):
    found = read_keypoints(write(tmp_path, numbered, numbers), take)
    assert file_numbers(found) == {frame: {"cam01": n, "cam02": n} for frame, n in zip(FRAMES, used, strict=True)}


def test_offsets_and_missing_files(take, tmp_path):
    folder = write(tmp_path, numbered)
    (folder / "cam01" / "002.json").unlink()
    with pytest.warns(UserWarning, match="no file for these frames of camera cam01: 2"):
        found = read_keypoints(folder, take, {"cam02": 2})
    assert file_numbers(found) == {0: {"cam01": 0, "cam02": 2}, 2: {"cam02": 4}, 4: {"cam01": 4, "cam02": 6}}


def test_a_takes_keypoints_are_not_held_in_memory(tmp_path):
    crowd, video = (
        np.tile(TRUE.round(1), (20, 1, 1)),
        Video(Path("a.mp4"), (64, 48), 30, np.arange(60) / 30),
    )
    folder = write(tmp_path, lambda number: crowd[: 20 - number % 2], video.numbers)
    take = Take("walk", dict.fromkeys(("cam01", "cam02"), video), ("cam01", "cam02"), {}, 30)
    tracemalloc.start()
    try:
        found = read_keypoints(folder, take)
        counts, peak = [len(views["cam02"]) for views in found.values()], tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert counts == [20, 19] * 30 and peak < 2 * 60 * crowd.nbytes / 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"people": lambda _: [TRUE / (64, 48, 1)]}, "camera cam02.* normalised"),
        ({"people": lambda _: [TRUE * (3, 3, 1)]}, "camera cam02.* resized"),
        ({"people": lambda _: [TRUE[:15]]}, r"cam02.000\.json.* 45 numbers"),
        ({"people": lambda _: [[{}] * 51]}, r"cam02.000\.json.* numbers"),
        ({"numbers": range(3)}, "3 files in .*cam02.* cannot be paired"),
        ({"numbers": range(100, 104)}, "4 files in .*cam02.* cannot be paired"),
        ({"numbers": []}, "two or more"),
    ],
)
def test_mistakes_name_the_camera(options, message, take, tmp_path):
    write(tmp_path, cameras=["cam01"])
    with pytest.raises(InputError, match=message):
        read_keypoints(write(tmp_path, cameras=["cam02"], **options), take)
