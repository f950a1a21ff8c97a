import struct
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

from hmr_core.io import outputs
from hmr_core.io.pairing import number_files, pair_with_cameras
from hmr_core.io.take import Take, open_take
from hmr_core.io.video import Video
from smpl_jax.errors import InputError
from tests.takes import number_in, picture, write_frames, write_video

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def shown(take, frames=None):
    return {frame: {name: number_in(each) for name, each in images.items()} for frame, images in take.images(frames)}


def pair(names, labels):
    return {name: path.name for name, path in pair_with_cameras(names, {Path(x): x for x in labels}).items()}


def patch(path, after, skip, content):
    data = bytearray(path.read_bytes())
    start = data.rindex(after) + len(after) + skip
    data[start : start + len(content)] = content
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["cam2", "cam10", "cam1"], ["CAM2", "Cam10", "cam1"]),
        (["cam1", "cam01"], ["cam1", "cam01"]),
        (["int_cam02_img", "int_cam01_img"], ["cam02", "cam01"]),
        (["cam_02", "cam_01"], ["cam02_json", "cam1_json"]),
        (["B", "A", "C"], ["2019-08-02-vid01-camB", "2019-08-02-vid01-camA", "2019-08-02-vid01-camC"]),
        (["2", "1"], ["vid01-cam2", "vid01-cam1"]),
        (["cam02", "cam01"], ["pi-cam-02_20251110_120255", "pi-cam-01_20251110_120256"]),
        (["00_03", "01_03", "00_00"], ["hd_00_03", "vga_01_03", "hd_00_00"]),
        (["sesh_1_synced_Cam2", "sesh_1_synced_Cam1"], ["sesh_2_synced_Cam2", "sesh_2_synced_Cam1"]),
        (["Camera_001_synchronized", "Camera_000_synchronized"], ["Camera_001", "Camera_000"]),
        (["right", "left", "top_left"], ["walk_right_take3", "walk_left_take3", "walk_top_left_take3"]),
        (["côté", "face"], ["co\u0302te\u0301", "face"]),
    ],
)
def test_footage_is_paired_by_name(names, labels):
    assert pair(names, sorted(labels)) == dict(zip(names, labels, strict=True))


@pytest.mark.parametrize(
    ("names", "labels", "message"),
    [
        (["cam0", "cam1"], ["cam1", "cam2"], "No camera is calibrated for cam2"),
        (["left", "right"], ["a", "b"], "No camera is calibrated for a, b"),
        (["00_01", "00_02"], ["hd_01_01", "hd_01_02"], "No camera is calibrated"),
        (["A", "B"], ["t1-camA", "t1-camB", "t2-camA"], "Both t1-camA and t2-camA"),
        (["cam1", "cam01", "cam2"], ["cam001", "cam2"], "cam001 could belong to any of cam1, cam01"),
    ],
)
def test_doubtful_names_are_refused_with_both_sides(names, labels, message):
    with pytest.raises(InputError, match=f"{message}.* has: {', '.join(names)}.* has: {', '.join(labels)}"):
        pair(names, labels)


@pytest.mark.parametrize("pattern", ["{}.jpg", "cam01_{:012d}_keypoints.json", "00_03_{:08d}.jpg", "f{:03d}_cam2.png"])
def test_the_frame_is_the_number_that_changes(pattern):
    files = {number: Path(pattern.format(number)) for number in (2, 10, 11)}
    assert list(number_files(sorted(files.values())).items()) == list(files.items())
    assert number_files([files[10]]) == {10: files[10]}


@pytest.mark.parametrize("names", ["1.jpg 01.png", "a1.jpg b2.jpg", "1.jpg 1(1).jpg", "1_5.jpg 2_6.jpg", "a.jpg b.jpg"])
def test_doubtful_frame_numbers_are_refused(names):
    with pytest.raises(InputError, match="frame"):
        number_files(list(map(Path, names.split())))


def test_frames_pair_by_number_with_steps_gaps_and_offsets(tmp_path):
    write_frames(tmp_path / "a", [0, 2, 4, 10, 12], pattern="{}.png")
    write_frames(tmp_path / "b", [0, 4, 10], size=(48, 80), pattern="b_{:04d}.JPG")
    write_frames(tmp_path / "c", [3, 5, 7, 13])
    with pytest.warns(UserWarning, match="b has 3 .* 4 frames are used, 1 of them without.* has them: 12"):
        take = open_take(tmp_path, "abc", offsets={"c": 3}, frame_rate=50)
    assert (take.names, take.frames, take.time(10)) == (["a", "b", "c"], [0, 2, 4, 10], 0.2)
    assert take.sizes == {"a": (64, 48), "b": (48, 80), "c": (64, 48)}
    assert shown(take, [10, 2]) == {2: {"a": 2, "c": 5}, 10: {"a": 10, "b": 10, "c": 13}}
    with pytest.raises(InputError, match=r"no frame number of c .* offsets"):
        open_take(tmp_path, "abc")
    with pytest.raises(InputError, match="no camera named d"):
        open_take(tmp_path, "abc", offsets={"d": 1})


def test_cameras_that_are_absent_left_out_or_too_few(tmp_path):
    for name in "abc":
        write_frames(tmp_path / name, [0])
    with pytest.warns(UserWarning, match="no footage in .*: d"):
        assert open_take(tmp_path, "dcba", leave_out=["b"]).names == ["c", "a"]
    with pytest.raises(InputError, match="two or more"):
        open_take(tmp_path, "abc", leave_out="bc")
    with pytest.raises(InputError, match="No camera is calibrated for c"):
        open_take(tmp_path, "ab")


@pytest.mark.parametrize("out", [".", "out", "a"])
def test_our_own_output_is_never_footage(out, tmp_path):
    for name in "ab":
        write_frames(tmp_path / name, [0, 1])
    outputs.claim(tmp_path / out, ["results.npz"], "overlays", overwrite=False)
    write_frames(tmp_path / out / "overlays", [5, 6])
    assert shown(open_take(tmp_path, "ab")) == {0: {"a": 0, "b": 0}, 1: {"a": 1, "b": 1}}


def test_the_tools_layouts_and_a_photo_for_each_camera(tmp_path):
    for name in ("1", "2"):
        write_video(tmp_path / "free" / "synchronized_videos" / f"Cam{name}.mp4", range(3))
        write_video(tmp_path / "free" / "annotated_videos" / f"Cam{name}_mediapipe.mp4", range(3))
        write_frames(tmp_path / "free" / "calibration", [0])
        write_video(tmp_path / "easy" / "videos" / f"{name}.mp4", range(3))
        write_frames(tmp_path / "easy" / "images" / name, range(2))
        write_video(tmp_path / "nested" / name / "walk.avi", range(3))
        write_frames(tmp_path / "photos", [int(name)], pattern="cam{}.png")
    assert open_take(tmp_path / "free", "12").frames == open_take(tmp_path / "nested", "12").frames == [0, 1, 2]
    with pytest.warns(UserWarning, match="To read videos instead"):
        assert open_take(tmp_path / "easy", "12").frames == [0, 1]
    assert shown(open_take(tmp_path / "photos", "12")) == {0: {"1": 1, "2": 2}}


def test_a_bad_image_costs_only_its_view(tmp_path):
    for name in "abc":
        write_frames(tmp_path / name, range(2))
    (tmp_path / "a" / "000.png").write_bytes(b"broken")
    write_frames(tmp_path / "b", [1], size=(32, 32))
    with pytest.warns(UserWarning, match=r"000\.png is not an image|001\.png is \(32, 32\)") as caught:
        assert shown(open_take(tmp_path, "abc")) == {0: {"b": 0, "c": 0}, 1: {"a": 1, "c": 1}}
    assert len(caught) == 2


def test_rotation_tags_are_applied_once_to_frames_and_videos_alike(tmp_path):
    (tmp_path / "a").mkdir()
    exif = PIL.Image.Exif()
    exif[274] = 6  # a quarter turn clockwise
    PIL.Image.fromarray(picture(0, (64, 48))).save(tmp_path / "a" / "0.jpg", exif=exif)
    clockwise = struct.pack(">9i", 0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30)
    patch(write_video(tmp_path / "b.MP4", [0]), b"tkhd", 40, clockwise)
    take = open_take(tmp_path, "ab")
    assert take.sizes == {"a": (48, 64), "b": (48, 64)}
    for image in next(take.images())[1].values():
        np.testing.assert_allclose(image[4, -4], (255, 0, 0), atol=12)


def test_videos_of_different_lengths_are_not_cut_silently(tmp_path):
    write_video(tmp_path / "a.mp4", range(12))
    write_video(tmp_path / "b.avi", range(10))
    write_frames(tmp_path / "c", range(8))
    with pytest.warns(UserWarning, match="a has 12 .*b has 10 .*c has 8 .* has them: -1, 10"):
        take = open_take(tmp_path, "abc", offsets={"a": 1})
    assert (take.frames, take.frame_rate) == (list(range(10)), 30)
    assert shown(take, [1, 7, 9]) == {1: {"a": 2, "b": 1, "c": 1}, 7: {"a": 8, "b": 7, "c": 7}, 9: {"a": 10, "b": 9}}
    with pytest.raises(InputError, match="at 60 a second cannot be paired"):
        open_take(tmp_path, "abc", frame_rate=60)


def test_videos_of_different_rates_are_paired_by_time(tmp_path):
    write_video(tmp_path / "a.mp4", range(10), rate=20)
    write_video(tmp_path / "b.mp4", range(32), rate=60)
    with pytest.warns(UserWarning, match="a at 20, b at 60 .* paired by time"):
        take = open_take(tmp_path, "ab", offsets={"b": 2})
    assert shown(take) == {frame: {"a": frame, "b": 3 * frame + 2} for frame in range(10)}
    assert take.time(4) == 0.2


def test_a_dropped_frame_does_not_shift_the_later_ones():
    def video(ticks):
        return Video(Path("a.mp4"), (64, 48), 30, np.array(ticks) / 30)

    take = Take("walk", {"a": video(range(6)), "b": video([0, 1.1, 3.9, 5])}, ("a", "b"), {}, 30)
    assert take.own_frames["b"] == {0: 0, 1: 1, 4: 2, 5: 3}


def test_a_video_trimmed_without_encoding_has_only_the_frames_that_it_shows(tmp_path):
    path = write_video(tmp_path / "a.mp4", range(20))
    data = path.read_bytes()
    (ticks_a_second,) = struct.unpack_from(">I", data, data.rindex(b"mdhd") + 16)
    patch(path, b"elst", 12, struct.pack(">I", 7 * ticks_a_second // 30))
    video = Video.open(path)
    assert list(map(number_in, video.read(video.numbers))) == list(range(7, 20))


def test_a_broken_video_is_named(tmp_path):
    path = write_video(tmp_path / "a.avi", range(20))
    video = Video.open(path)
    path.write_bytes(path.read_bytes()[:-4000])
    first, last = video.read([0, 19])
    assert number_in(first) == 0
    assert "a.avi is damaged" in str(last)
    path.write_bytes(b"not a video")
    with pytest.raises(InputError, match=r"a\.avi is not a video"):
        Video.open(path)
