"""Tracks, cuts, smoothing and tiles, on people whose truth is known."""

import dataclasses
import types

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from benchmarks import crossings
from hmr_core import Camera, Scene, View
from hmr_core.capture import steadying
from hmr_core.capture.cuts import find_cuts, thumbnail
from hmr_core.capture.smoothing import smooth
from hmr_core.capture.tracks import Tracks
from hmr_core.evaluation.posing import Poser
from hmr_core.io.journal import Entry, some_rows, stacked
from hmr_core.scene import SceneKey
from hmr_core.tiling import Tiled
from tests.capture.clips import people_of, picture

CAMERA = Camera.from_focal(1300, (1280, 720))


def smoothed(times, values):
    return smooth(times, values[None, :, None], 1.5, np.zeros((1, len(times)), bool))[0, :, 0]


@pytest.mark.parametrize(("rate", "noise"), [(30, 0.01), (30, 0.03), (120, 0.03)])
def test_a_still_signal_is_calmed_and_a_burst_keeps_its_speed_and_its_moment(rate, noise):
    times = np.arange(0, 8, 1 / rate)
    true = np.tanh((times - 4) / 0.08)
    noisy = true + np.random.default_rng(0).normal(0, noise, len(times))
    result, still = smoothed(times, noisy), np.abs(times - 4) > 1
    assert np.diff(result[still] - true[still], 2).std() < np.diff(noisy - true, 2).std() / 10
    assert np.gradient(result).max() > 0.9 * np.gradient(true).max()
    assert np.interp(4, times, result) == pytest.approx(0, abs=2 * noise)


def test_with_agility_a_fast_swing_keeps_its_speed_under_noise_that_would_hide_it():
    times, rng = np.arange(0, 8, 1 / 30), np.random.default_rng(0)
    true = 0.4 * np.sin(6 * np.pi * times) * np.exp(-np.square(times - 4) / 0.2)
    noisy, sound = true[:, None] + rng.normal(0, 0.3, (40, len(times), 1)), np.zeros((40, len(times)), bool)
    plain, agile = (np.gradient(smooth(times, noisy, 1.5, sound, own).mean(0)[:, 0]).max() for own in (0.0, 1.0))
    assert agile > 0.9 * np.gradient(true).max() > 1.2 * plain


def test_flicker_is_removed_even_from_the_fastest_swing():
    times = np.arange(0, 4, 1 / 30)
    true, flicker = 3 * np.sin(6 * np.pi * times), 0.3 * (-1.0) ** np.arange(len(times))
    result = smooth(times, (true + flicker)[None, :, None], 1.5, np.zeros((1, len(times)), bool), 1.0)[0, :, 0]
    np.testing.assert_allclose(result[10:-10], true[10:-10], atol=0.03)


def test_smoothing_goes_by_time_and_leaves_clean_or_slow_footage_alone():
    times = np.cumsum(np.random.default_rng(0).choice([1, 1, 1, 2, 9], 100)) / 30
    np.testing.assert_allclose(smoothed(times, 3 * times - times**2), 3 * times - times**2, atol=1e-6)
    np.testing.assert_allclose(smoothed(times, np.sin(6 * times)), np.sin(6 * times), atol=0.03)
    wild = np.random.default_rng(0).normal(size=100)
    np.testing.assert_array_equal(smoothed(np.arange(100.0), wild), wild)


def test_the_equations_hold_at_any_rate_with_any_gaps_and_outliers():
    rng = np.random.default_rng(0)
    for rate in rng.choice([10, 30, 240, 1000], 60):
        times = np.cumsum(rng.choice([1e-4, 1, 1, 1, 1, 1, 2, 50], rng.integers(1, 40))) / rate
        signals, ignored = rng.normal(0, 0.01, (2, len(times), 3)), rng.random((2, len(times))) < rng.random()
        assert np.abs(smooth(times, 4e6 + signals, 0.5, ignored) - 4e6).max() < 0.5


def entries_of(people, rate=30):
    rows = Entry("", 0, 0).holding(people).columns
    return [Entry("", row, row / rate, some_rows(rows, [row])) for row in range(len(people))]


def steady(entries, body):
    tracks = Tracks(entries, one_camera=True)
    return stacked(steadying.steadied(tracks.without_flickers(), body, tracks.shapes()))


def spinning(frames, noise=0.0):
    """Someone who turns on and on, so that their axis-angle wraps, and whose depth and shape are poorly known."""
    rng, turn = np.random.default_rng(0), np.arange(frames) / 10
    pose = np.zeros((frames, 72))
    pose[:, :3] = (
        Rotation.from_rotvec([np.pi - 0.2, 0, 0]) * Rotation.from_rotvec(np.outer(turn, [0, 1, 0]))
    ).as_rotvec()
    transl = np.array([1.5, 0, 4]) * rng.normal(1, 2 * noise, (frames, 1))
    betas = rng.normal(0, 10 * noise, (frames, 10))
    return betas, pose + rng.normal(0, noise / 2, pose.shape), transl


def test_a_spin_survives_flips_and_stays_on_the_person(open_body):
    betas, pose, transl = spinning(120, 0.03)
    for frame in (30, 70, 71, 115):
        pose[frame, :3] = (Rotation.from_rotvec(pose[frame, :3]) * Rotation.from_rotvec([0, np.pi, 0])).as_rotvec()
    true = people_of(CAMERA, *spinning(120), meshes=False)
    result = steady(entries_of(people_of(CAMERA, betas, pose, transl, meshes=False)), open_body)
    errors = Rotation.from_rotvec(result["global_orient"]).inv() * Rotation.from_rotvec(true.global_orient)
    assert np.degrees(errors.magnitude()).max() < 5 and not result["track"].any()
    assert np.abs(result["keypoints2d"].mean(1) - true.keypoints2d.mean(1)).mean() < 3
    assert result["transl"][:, 2].std() < transl[:, 2].std() / 3


def test_windows_leave_no_seams(open_body, monkeypatch):
    entries = entries_of(people_of(CAMERA, *spinning(300, 0.02), meshes=False))
    whole = steady(entries, open_body)["keypoints3d"]
    monkeypatch.setattr(steadying, "_WINDOW", 3.0)
    assert np.abs(np.diff(steady(entries, open_body)["keypoints3d"] - whole, axis=0)).max() < 0.002


def test_crossing_people_keep_their_tracks_through_noise_gaps_and_false_people(open_body):
    poser, clips, counts = Poser(open_body), crossings.made_up_clips(6, 4), 0
    camera = CAMERA.looking_at(np.array([0, 0.9, 0]), position=np.array([0, 1.5, 6.0]))
    for rng in map(np.random.default_rng, range(500, 504)):
        truth = crossings.stage(rng, clips, poser, camera, 3, 4, room=1.5)
        found = crossings.detections(rng, truth, poser, camera)
        tracks = Tracks(crossings.entries_of(found, 120), one_camera=True, first=5)
        kept = crossings.table(tracks.without_flickers())
        assert len(set(zip(kept["frame"], kept["track"], strict=True))) == len(kept["frame"])
        assert set(kept["track"]) == set(tracks.lasting) and len(crossings.table(tracks)["who"]) == len(found["who"])
        counts += crossings.identity_counts(some_rows(truth, ~crossings.hidden(truth)), kept)
    assert counts[0] / counts[1] > 0.9


@pytest.mark.parametrize(("unseen", "cuts", "count"), [(40, (), 1), (70, (), 2), (0, (100,), 2), (40, (50,), 2)])
def test_a_track_ends_at_a_cut_or_after_two_seconds_unseen(unseen, cuts, count):
    entries = entries_of(people_of(CAMERA, *spinning(120, 0.01), meshes=False))
    entries[20 : 20 + unseen] = [dataclasses.replace(entry, columns={}) for entry in entries[20 : 20 + unseen]]
    assert len(Tracks(entries, one_camera=True, cuts=cuts).lasting) == count


def test_a_cut_is_told_from_a_flash_a_fast_pan_and_dropped_frames():
    images = {frame: picture(frame, int(frame >= 40)) for frame in [*range(50), *range(70, 80)]}
    images[10] = images[10] + np.uint8(90)
    images |= {frame: picture(24 * (frame - 20) + 20) for frame in range(20, 29)}
    assert find_cuts((frame, frame / 30, thumbnail(image)) for frame, image in images.items()) == [40]


def test_tiles_find_each_small_person_once_and_in_the_images_frame(open_body):
    """The stand-in sees white bars as people, if they fill an eighth of the image that it is shown."""

    def find(view):
        camera = view.camera or Camera.from_focal(900, view.size)
        boxes = cv2.connectedComponentsWithStats(np.ascontiguousarray(view.load()[..., 0]))[2][1:, :4]
        boxes = boxes[boxes[:, 3] > max(view.size) / 8]
        transl = camera.rays(boxes[:, :2] + boxes[:, 2:] / 2) * 900 * 1.7 / boxes[:, 3:]
        return people_of(camera, np.zeros((len(boxes), 10)), np.tile([np.pi] + [0] * 71, (len(boxes), 1)), transl)

    network = types.SimpleNamespace(body=open_body, predict=lambda scenes: [find(each.views[0]) for each in scenes])
    network.assumed_camera = lambda size: Camera.from_focal(900, size)
    image = np.zeros((600, 900, 3), np.uint8)
    for left, top, height in [(100, 100, 400), (290, 270, 60), (445, 10, 50), (700, 520, 70)]:
        image[top : top + height, left : left + 20] = 255
    scene = Scene(SceneKey(""), (View.of(image),))
    (people,) = Tiled(network, 3).predict([scene])
    assert len(network.predict([scene])[0]) == 1
    np.testing.assert_allclose(np.sort(900 * 1.7 / people.transl[:, 2]), [50, 60, 70, 400])
    centres = network.assumed_camera((900, 600)).project(people.transl)
    np.testing.assert_allclose(np.sort(centres[:, 0]), [110, 300, 455, 710])
    assert (people.intrinsics[:, 0, 2] == 449.5).all()
    np.testing.assert_allclose(people.keypoints2d, network.assumed_camera((900, 600)).project(people.keypoints3d))
