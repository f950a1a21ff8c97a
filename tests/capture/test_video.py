"""`predict.py` on one camera's videos, folders of frames and live pictures, with a stand-in for the network."""

import contextlib
import dataclasses
import os
import re
import shutil
import subprocess
import sys
import time
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np
import pytest

import bmp_jax
import smpl_jax
from hmr_cli import camera_predict
from hmr_cli.main import main
from hmr_cli.resuming import UNFINISHED
from hmr_core import load_results
from hmr_core.io import encoding, images
from hmr_core.io.clips import sort_inputs
from hmr_core.io.images import write_image
from hmr_core.io.video import Video
from hmr_core.render.overlay import track_colour
from tests.capture.clips import SIZE, Oracle, across, assert_same_results, picture, write_clip, write_weights
from tests.takes import blank_out, write_video

ROOT = Path(__file__).parents[2]
FRAMES, CUT = 44, 34
PARAMETERS = ("betas", "global_orient", "body_pose", "transl")


@pytest.fixture
def oracle(monkeypatch):
    network = Oracle()
    monkeypatch.setattr(bmp_jax, "load", lambda *_, **__: network)
    return network


def command(*arguments, overlays=False):
    return main(["predict", *map(str, arguments), *["--no-overlays"] * (not overlays)])


def predict(out, *arguments, overlays=False):
    assert command(*arguments, "--out", out, overlays=overlays) == 0
    return load_results(out / "results.npz")


def interrupt_at(oracle, last):
    def stop(frame):
        if frame == last:
            oracle.on_frame = lambda frame: None
            raise KeyboardInterrupt

    oracle.on_frame = stop


def frames_of(path):
    video = Video.open(path)
    return video, list(video.read(video.numbers))


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("video") / "Vidéo 1.MP4", FRAMES, 25, CUT)


@pytest.fixture(scope="module")
def plain(clip):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bmp_jax, "load", lambda *_, **__: Oracle())
        return predict(clip.parent / "out", clip, "--top-view", overlays=True)


def test_tracks_survive_a_crossing_and_end_at_a_cut(plain, clip):
    people, meta = plain
    listed = [(each["frame"], each["time"], each["people"]) for each in meta["frames"]]
    assert listed == [(frame, pytest.approx(frame / 25), (people.frame == frame).sum()) for frame in range(FRAMES)]
    assert listed[7][2] == 0 and listed[20][2] == 1 and meta["complete"] and meta["frame_rate"] == 25
    assert meta["clips"] == {clip.name: {"frame_rate": 25, "cuts": [CUT], "truncated": False}}
    identities = set(zip(people.track, people.transl[:, 2] > 4.5, people.frame >= CUT, strict=True))
    assert len(identities) == len(set(people.track)) == len(np.unique(people.betas, axis=0)) == 4
    assert sorted(path.name for path in (clip.parent / "out").iterdir()) == [
        "overlays",
        "results.npz",
        "results_raw.npz",
    ]


def test_both_files_keypoints_belong_to_their_parameters_and_one_is_smoother(plain, clip, open_body):
    jitters = []
    for people, _ in (plain, load_results(clip.parent / "out" / "results_raw.npz")):
        posed = open_body(**{name: vars(people)[name] for name in PARAMETERS})
        np.testing.assert_allclose(open_body.keypoints(posed, "coco"), people.keypoints3d, atol=1e-5)
        projected = people.keypoints3d @ people.intrinsics.mT
        np.testing.assert_allclose(projected[..., :2] / projected[..., 2:], people.keypoints2d, atol=1e-3)
        near = (people.transl[:, 2] < 4.5) & (people.frame > 7) & (people.frame < CUT)
        jitters.append(np.linalg.norm(np.diff(people.keypoints3d[near], 2, axis=0), axis=-1).mean())
        assert np.abs(people.transl[near, 0] - across(people.frame[near])).mean() < 0.02
    assert jitters[0] < jitters[1] / 5


def test_the_overlay_shows_each_track_in_its_colour_and_its_depth_from_above(plain, clip):
    people, _ = plain
    video, images = frames_of(clip.parent / "out" / "overlays" / clip.name)
    assert (video.frame_rate, len(images), video.size) == (25, FRAMES, (SIZE[0] + SIZE[1], SIZE[1]))
    palette = np.array([track_colour(track) for track in range(4)])
    palette -= palette.mean(1, keepdims=True)

    def likeness(pixels):
        return (pixels - pixels.mean(-1, keepdims=True)) @ (palette / np.linalg.norm(palette, axis=1)[:, None]).T

    for frame in (2, 30, 42):
        rows, heights = np.flatnonzero(people.frame == frame), []
        for row in rows[np.argsort(people.transl[rows, 2])]:
            x, y = people.keypoints2d[row, [5, 6, 11, 12]].mean(0).round().astype(int)
            assert likeness(images[frame][y, x]).argmax() == people.track[row]
            above = likeness(images[frame][:, SIZE[0] :])[..., people.track[row]]
            heights.append(above.max(1).argmax())
        assert heights[1] < heights[0] - 8


@pytest.mark.parametrize("h264", [False, True])
def test_an_overlay_holds_each_picture_until_the_next_ones_time(tmp_path, monkeypatch, h264):
    if h264:
        pytest.importorskip("av")
    monkeypatch.setattr(encoding, "has_h264", lambda: h264)
    size, times = encoding.video_size((65, 47)), 5 + np.array([0, 1, 4, 4.1, 5]) / 29.97
    pictures = [np.full((*size[::-1], 3), 50 * n, np.uint8) for n in range(5)]
    encoding.write_video(tmp_path / "a.mp4", zip(times, pictures, strict=True), size, 29.97)
    video, images = frames_of(tmp_path / "a.mp4")
    assert [round(image.mean() / 50) for image in images] == [0, 1, 1, 1, 3, 4]
    assert video.frame_rate == pytest.approx(29.97, abs=1e-3)
    assert (b"avc1" if h264 else b"vp09") in (tmp_path / "a.mp4").read_bytes()


def test_photos_videos_and_frames_go_in_one_file_with_tracks_of_their_own(oracle, tmp_path, capsys):
    for number in (10, 2, 9, 3, 4):
        write_image(tmp_path / "walk" / f"{number}.jpg", picture(number))
    (tmp_path / "walk" / "5.jpg").write_text("not a frame")
    write_image(tmp_path / "photo.jpg", picture(0))
    videos = [write_clip(tmp_path / name / "clip.avi", 3, 50) for name in "ab"]
    (tmp_path / "broken.mp4").write_text("not a video")
    inputs = [tmp_path / "walk", videos[0], tmp_path / "b", tmp_path / "broken.mp4", tmp_path / "photo.jpg"]
    assert command(*inputs, "--fps", 20, "--out", tmp_path / "out", overlays=True) == 2
    assert {"broken.mp4", "5.jpg"} <= {Path(word).name for word in capsys.readouterr().err.split()}
    people, meta = load_results(tmp_path / "out" / "results.npz")
    assert [(each["source"], each["frame"], each["time"]) for each in meta["frames"]] == [
        ("photo.jpg", 0, None),
        *(("walk", number, number / 20) for number in (2, 3, 4, 9, 10)),
        *((f"{name}/clip.avi", number, number / 50) for name in "ab" for number in range(3)),
    ]
    assert len(set(zip(people.track, people.source, strict=True))) == len(set(people.track)) == 8
    assert meta["frame_rate"] is None and meta["unreadable"] == ["broken.mp4", "walk/5"]
    assert len(Video.open(tmp_path / "out" / "overlays" / "walk.mp4").times) == 9
    assert all((tmp_path / "out" / "overlays" / name).is_file() for name in ("photo.jpg", "b/clip.avi.mp4"))


def test_what_a_folder_of_videos_or_of_frames_leaves_out_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "_READS_HEIC", False)
    for name in ("a.MOV", "a.HEIC", "b.flv", "results.npz"):
        (tmp_path / name).touch()
    with pytest.warns(UserWarning, match=r"^2 in .* left out.*a\.HEIC, b\.flv.*hmr-jax\[heic\]"):
        assert list(sort_inputs([tmp_path], tmp_path, as_frames=False)[1]) == ["a.MOV"]
    (tmp_path / "1.jpg").touch()
    with pytest.warns(UserWarning, match=r"is read as frames.*a\.MOV"):
        assert list(sort_inputs([tmp_path], tmp_path, as_frames=True)[1]) == [tmp_path.name]


def write_stamped(path, ticks, pixel_aspect=1, rotation=0):
    av = pytest.importorskip("av")
    with av.open(str(path), "w", options={"movflags": "faststart"} if path.suffix == ".mp4" else {}) as file:
        stream = file.add_stream("libx264", 30)
        stream.codec_context.width, stream.codec_context.height = SIZE
        stream.codec_context.sample_aspect_ratio = Fraction(pixel_aspect)
        if rotation:
            stream.set_display_rotation(rotation)
        for tick in ticks:
            frame = av.VideoFrame.from_ndarray(np.random.default_rng(tick).integers(0, 99, (64, 96, 3), np.uint8))
            frame.pts = tick
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


@pytest.mark.filterwarnings("error:.*truncated")
@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_times_come_from_the_container(oracle, tmp_path, suffix):
    ticks = [0, 1, 2, 3, 4, 10, 11, 12, 14, 16, 17]
    _, meta = predict(tmp_path / "out", write_stamped(tmp_path / f"a{suffix}", ticks))
    np.testing.assert_allclose([each["time"] for each in meta["frames"]], np.divide(ticks, 30), atol=1e-3)


@pytest.mark.parametrize("suffix", [".avi", ".mp4", ".mkv"])
def test_a_truncated_video_keeps_the_frames_that_it_had_and_says_so(oracle, tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    whole = (write_clip(path, 50) if suffix == ".avi" else write_stamped(path, range(50))).read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    with pytest.warns(UserWarning, match=f"a{suffix} is truncated"):
        _, meta = predict(tmp_path / "out", path)
    assert 15 < len(meta["frames"]) < 30 and meta["clips"][path.name]["truncated"]


def test_an_mp4_of_the_right_length_that_ends_in_blank_bytes_is_not_cut_silently(oracle, tmp_path):
    ticks = [*range(0, 20, 2), *range(20, 70)]
    whole = write_stamped(path := tmp_path / "a.mp4", ticks).read_bytes()
    path.write_bytes(whole[: len(whole) // 2].ljust(len(whole), b"\0"))
    with pytest.warns(UserWarning, match="a.mp4 is truncated or damaged"):
        _, meta = predict(tmp_path / "out", path)
    times = [each["time"] for each in meta["frames"]]
    assert 20 < len(times) < 35 and meta["clips"]["a.mp4"]["truncated"]
    np.testing.assert_allclose(times[:20], np.divide(ticks[:20], 30), atol=1e-3)


def test_a_run_goes_on_past_damage_and_resumes_there(oracle, tmp_path):
    blank_out(path := write_clip(tmp_path / "a.avi", 30), 0.4, 0.5)
    with pytest.warns(UserWarning, match=r"a\.avi is damaged: frames \d+ to \d+ of 30") as told:
        whole = predict(tmp_path / "whole", path, overlays=True)
        interrupt_at(oracle, 25)
        assert command(path, "--out", tmp_path / "out") == 130
        assert_same_results(predict(tmp_path / "out", path), whole)
    first, last = map(int, re.search(r"frames (\d+) to (\d+)", str(told[0].message)).groups())
    kept = [(each["frame"], each["time"]) for each in whole[1]["frames"]]
    assert kept == [(frame, pytest.approx(frame / 30)) for frame in range(30) if not first <= frame <= last]
    assert last - first < 6 and len(Video.open(tmp_path / "whole" / "overlays" / "a.avi.mp4").times) == 30


@pytest.mark.parametrize(("rotation", "stored", "shown"), [(0, (96, 64), (128, 64)), (90, (64, 96), (64, 128))])
def test_anamorphic_video_is_stretched_for_one_camera_only(oracle, tmp_path, rotation, stored, shown):
    path = write_stamped(tmp_path / "a.mp4", range(3), Fraction(4, 3), rotation)
    _, meta = predict(tmp_path / "out", path)
    assert tuple(meta["cameras"]["a.mp4"]["size"]) == shown
    assert frames_of(path)[1][0].shape[1::-1] == stored


def test_an_interrupted_run_keeps_its_frames_and_resumes_to_the_same_result(oracle, plain, clip, tmp_path):
    interrupt_at(oracle, 30)
    assert command(clip, "--out", tmp_path) == 130
    _, meta = load_results(tmp_path / "results.npz")
    assert len(meta["frames"]) == 30 and not meta["complete"]
    journal = tmp_path / UNFINISHED / "0-found"
    journal.write_bytes(journal.read_bytes()[:-100])  # as a kill in the middle of a write leaves it
    assert_same_results(predict(tmp_path, clip), plain)
    assert oracle.seen == [*range(30), *range(29, FRAMES)] and not (tmp_path / UNFINISHED).exists()


@pytest.mark.parametrize("changed", ["--weights", "a.avi", "--threshold", "--focal", "--smooth", "the photos"])
def test_a_resume_is_refused_by_the_name_of_what_changed(oracle, tmp_path, open_body, capsys, changed):
    arguments = [write_clip(tmp_path / "a.avi", 5), "--weights", write_weights(tmp_path, open_body)]
    interrupt_at(oracle, 3)
    assert command(*arguments, "--out", tmp_path / "out") == 130
    before = (tmp_path / "out" / "results.npz").read_bytes()
    write_weights(tmp_path, open_body, float(changed == "--weights"))
    write_clip(tmp_path / "a.avi", 5, cut_at=4 if changed == "a.avi" else np.inf)
    write_image(tmp_path / "p.png", picture(0))
    options = {"--threshold": ["--threshold", 0.5], "--focal": ["--focal", 99], "--smooth": ["--no-smooth"]}
    arguments = [tmp_path / "p.png"] * (changed == "the photos") + arguments + options.get(changed, [])
    assert command(*arguments, "--out", tmp_path / "out") == 2
    assert f"changed since: {changed}." in capsys.readouterr().err
    assert (tmp_path / "out" / "results.npz").read_bytes() == before
    oracle.seen.clear()
    assert predict(tmp_path / "out", *arguments, "--overwrite")[1]["complete"] and oracle.seen[-5:] == [*range(5)]


def test_finished_results_are_replaced_only_when_asked_and_never_read_as_input(oracle, tmp_path, capsys):
    write_clip(tmp_path / "a.avi", 3)
    predict(tmp_path / "out", tmp_path, overlays=True)
    assert command(tmp_path, "--out", tmp_path / "out") == 2
    assert "--overwrite" in capsys.readouterr().err
    assert command(tmp_path / "out/overlays/a.avi.mp4", "--out", tmp_path / "out", "--overwrite") == 2
    people, meta = predict(tmp_path / "out", tmp_path, "--overwrite", "--no-smooth")
    assert list(meta["clips"]) == ["a.avi"] and not meta["smoothed"] and len(np.unique(people.betas, axis=0)) == 6
    assert not (tmp_path / "out" / "results_raw.npz").exists() and not list(tmp_path.glob("out/overlays/*.mp4"))


def test_a_second_run_cannot_write_into_a_running_ones_folder(oracle, clip, tmp_path, capsys):
    statuses = []
    oracle.on_frame = lambda frame: frame == 3 and statuses.append(command(clip, "--out", tmp_path, "--overwrite"))
    assert predict(tmp_path, clip)[1]["complete"] and statuses == [2]
    assert "Another run" in capsys.readouterr().err


def test_several_devices_get_several_frames_at_once(oracle, plain, clip, tmp_path, monkeypatch):
    monkeypatch.setattr(camera_predict, "scenes_at_once", lambda: 8)
    assert_same_results(predict(tmp_path, clip), plain)
    assert oracle.batches == [8] * 5 + [4]


@pytest.fixture
def webcam(monkeypatch):
    """Camera 0 gives a frame every 5 ms; there is no other."""
    real = cv2.VideoCapture

    class Webcam:
        def __init__(self, index):
            self.index, self.count, self.limit, self.released = index, 0, np.inf, False

        def read(self):
            time.sleep(0.005)
            self.count += 1
            return (True, picture(self.count)) if self.index == 0 and self.count < self.limit else (False, None)

        def release(self):
            self.released = True

    cameras = [Webcam(0), Webcam(1)]
    monkeypatch.setattr(cv2, "VideoCapture", lambda *given: cameras[given[0]] if given[0] in (0, 1) else real(*given))
    return cameras[0]


@pytest.mark.parametrize("ending", ["Ctrl-C", "--seconds", "unplugged"])
def test_a_live_camera_is_recorded_until_it_is_stopped(oracle, webcam, tmp_path, ending):
    interrupt_at(oracle, 6 if ending == "Ctrl-C" else None)
    webcam.limit = 12 if ending == "unplugged" else np.inf
    _, meta = predict(tmp_path, "--camera", 0, *["--seconds", 0.1] * (ending == "--seconds"), overlays=True)
    times = [each["time"] for each in meta["frames"]]
    assert meta["complete"] and webcam.released and times[0] == 0 and (np.diff(times) > 0.004).all()
    assert {"Ctrl-C": len(times) == 6, "--seconds": times[-1] < 0.1, "unplugged": len(times) <= 10}[ending]
    video = Video.open(tmp_path / "overlays" / "camera0.mp4")
    assert video.times[-1] == pytest.approx(times[-1], rel=0.01, abs=1 / video.frame_rate)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--camera 1", "Camera 1 gives no picture"),
        ("", "Name photos, videos"),
        ("{clip} --seconds 3", "--camera"),
        ("{clip} --top-view", "--no-overlays"),
        ("{clip} --focal 3", "in pixels"),
        ("{clip} {folder}/inner/p.png --focal 99", "different sizes"),
        ("{folder} --fps 30", "name each folder of frames"),
        ("{folder} --calibration c.json --tiles 2", "--tiles is for one camera"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(oracle, webcam, tmp_path, capsys, options, message):
    write_image(tmp_path / "inner" / "p.png", picture(0, size=(50, 50)))
    words = options.format(clip=write_clip(tmp_path / "a.avi", 2), folder=tmp_path).split()
    assert command(*words, "--out", tmp_path / "out") == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_one_focal_length_serves_videos_of_one_size_either_way_up_and_no_others(oracle, tmp_path, capsys):
    level, upright = write_clip(tmp_path / "a.avi", 2), write_stamped(tmp_path / "b.mp4", range(2), rotation=90)
    people, meta = predict(tmp_path / "out", level, upright, "--focal", 99)
    assert (people.intrinsics[:, 0, 0] == 99).all() and not any(each["assumed"] for each in meta["cameras"].values())
    for source, centre in (("a.avi", (47.5, 31.5)), ("b.mp4", (31.5, 47.5))):
        np.testing.assert_array_equal(people.intrinsics[people.source == source, :2, 2], [centre] * 4)
    assert command(level, write_video(tmp_path / "c.avi", range(2)), "--focal", 99, "--out", tmp_path / "mixed") == 2
    assert "different sizes: a.avi (96x64), c.avi (64x48)" in capsys.readouterr().err
    assert not (tmp_path / "mixed").exists()


def test_another_body_takes_open_weights_results_through_refit(
    oracle, tmp_path, open_body, stand_in_file, monkeypatch, capsys
):
    calls = []

    def refit(people, source, target):
        calls.append((source.fingerprint.is_open, target.fingerprint.is_open))
        return dataclasses.replace(people, residual=np.full(len(people), 0.004))

    monkeypatch.setattr("hmr_core.export.refit.refit", refit)
    options = ["--weights", write_weights(tmp_path, open_body), "--body", stand_in_file, "--no-smooth"]
    _, meta = predict(tmp_path / "out", write_clip(tmp_path / "a.avi", 2), *options)
    assert calls == [(True, False)] * 2 and "residual is 4.0 mm" in capsys.readouterr().out
    assert (
        meta["refitted_from"]["shape_space"] == open_body.fingerprint.shape_space != meta["fingerprint"]["shape_space"]
    )


@pytest.mark.slow
def test_refitted_and_smoothed_keypoints_are_the_other_bodys(oracle, tmp_path, open_body, stand_in_file):
    options = ["--weights", write_weights(tmp_path, open_body), "--body", stand_in_file]
    people, _ = predict(tmp_path / "out", write_clip(tmp_path / "a.avi", 12), *options, overlays=True)
    body = smpl_jax.load(stand_in_file)
    posed = body(**{name: vars(people)[name] for name in PARAMETERS})
    np.testing.assert_allclose(body.keypoints(posed, "coco"), people.keypoints3d, atol=1e-4)
    assert len(np.unique(people.betas, axis=0)) == 2


def run_apart(*arguments, **variables):
    words = [sys.executable, "-m", "tests.capture.clips", *map(str, arguments)]
    return subprocess.run(words, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True, check=False)


@pytest.mark.slow
def test_a_killed_run_loses_nothing(oracle, plain, clip, tmp_path):
    assert run_apart(clip, "--out", tmp_path, "--no-overlays", KILL_AT="25").returncode == -9
    assert_same_results(predict(tmp_path, clip), plain)
    assert oracle.seen == [*range(25, FRAMES)]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_ten_minutes_take_no_more_memory_than_one(tmp_path):
    peaks = []
    for number, minutes in enumerate((0.01, 1, 10)):  # the first fills the caches of compiled programs
        video = write_clip(tmp_path / f"{number}.mp4", int(1800 * minutes))
        ended = run_apart(video, "--out", tmp_path / str(number))
        assert ended.returncode == 0, ended.stderr
        peaks.append(int(ended.stdout.split("VmHWM:")[1].split()[0]))
    print(f"Peak memory: {peaks[1] / 1024:.0f} MB for a minute, {peaks[2] / 1024:.0f} MB for ten")
    assert peaks[2] < 1.1 * peaks[1] and len(set(load_results(tmp_path / "2" / "results.npz")[0].track)) == 2


@pytest.mark.slow
@pytest.mark.parametrize("h264", [False, True])
def test_a_browser_plays_the_overlay(oracle, clip, tmp_path, monkeypatch, h264):
    sync_api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    monkeypatch.setattr(encoding, "has_h264", lambda: h264)
    predict(tmp_path, clip, overlays=True)
    (tmp_path / "page.html").write_text(f'<meta charset=utf-8><video muted src="overlays/{clip.name}">', "utf-8")
    with (
        sync_api.sync_playwright() as tool,
        contextlib.closing(tool.chromium.launch(executable_path=chromium)) as browser,
    ):
        page = browser.new_page()
        page.goto((tmp_path / "page.html").as_uri())
        page.evaluate("(window.v = document.querySelector('video')).play()")
        page.wait_for_function("v.ended")
        played = page.evaluate("[v.duration, v.videoWidth, v.getVideoPlaybackQuality().totalVideoFrames]")
    assert played == [pytest.approx(FRAMES / 25, abs=0.05), SIZE[0], FRAMES]
