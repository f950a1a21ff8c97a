import numpy as np
import pytest

from hmr_core.capture.tracking import Tracker
from hmr_core.capture.tracks import Tracks
from hmr_core.io.journal import Entry, stacked
from smpl_jax.errors import InputError
from tests.capture.studio import person


def test_twins_who_pass_through_one_spot_unseen_keep_their_numbers():
    tracker, rng = Tracker(), np.random.default_rng(0)
    for frame in [*range(-30, -4), *range(5, 30, 3)]:
        people = np.array([person(0, 1.5 * frame / 30), person(0, -1.5 * frame / 30)]) + rng.normal(0, 0.02, (2, 17, 3))
        people[rng.random((2, 17)) < 0.2] = np.nan
        order = rng.permutation(2) if frame > -30 else np.arange(2)
        assert tracker.update(frame / 30, people[order]).tolist() == order.tolist()


@pytest.mark.parametrize(("absence", "track"), [(0.5, 0), (3.0, 1)])
def test_a_track_survives_a_short_absence_only(absence, track):
    tracker = Tracker()
    tracker.update(0, person(0)[None])
    assert tracker.update(absence / 2, np.zeros((0, 17, 3))).size == 0
    assert tracker.update(absence, person(0, 0.3)[None]) == track


def test_how_far_someone_may_move_depends_on_the_time_between_frames():
    for seconds, track in ((1 / 60, 1), (0.5, 0), (10, 0)):
        tracker = Tracker()
        tracker.update(0, person(0)[None])
        assert tracker.update(seconds, person(0, 2.0)[None]) == track
    with pytest.raises(InputError, match="order of time"):
        tracker.update(10, person(0)[None])


@pytest.mark.parametrize(("one_camera", "rate"), [(True, 30), (True, 15), (False, 30), (False, 8)])
def test_twins_who_run_to_and_fro_keep_their_numbers(one_camera, rate):
    rng, entries = np.random.default_rng(0), []
    for frame in range(8 * rate):
        x = 1.5 * np.cos(2.5 * frame / rate)  # up to 3.75 m/s, and a turn at 1 g
        people = np.array([person(0, x, 4), person(0, -x, 5)]) + rng.normal(0, 0.02, (2, 1, 3))
        who = rng.permutation(2)
        who = who[(who == 0) | (abs(x) > 0.3) | (not one_camera)]
        entries.append(Entry("", frame, frame / rate, {"keypoints3d": people[who], "score": who * 0 + 1, "who": who}))
    rows = stacked(Tracks(entries, one_camera=one_camera))
    assert len(set(zip(rows["who"], rows["track"], strict=True))) == 2
