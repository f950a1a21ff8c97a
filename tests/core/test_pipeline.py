"""Reading, predicting and drawing side by side."""

import dataclasses
import threading

import numpy as np

from hmr_core import Camera, Scene, View, draw_people, pipeline
from hmr_core.remembering import Remembering
from hmr_core.render import overlay
from hmr_core.scene import SceneKey
from tests.capture.clips import Oracle, people_of

CAMERA = Camera.from_focal(200, (160, 120))
BLACK = np.zeros((120, 160, 3), np.uint8)


def test_the_next_photo_is_read_and_the_last_written_while_one_is_predicted(tmp_path, monkeypatch):
    meeting, oracle = threading.Barrier(3, timeout=30), Oracle()

    def read(frame):
        if frame == 2:
            meeting.wait()
        return Scene(SceneKey("", frame=frame), (View.of(BLACK, f"{frame}.png"),))

    oracle.on_frame = lambda frame: frame == 1 and meeting.wait()
    monkeypatch.setattr(pipeline, "write_image", lambda path, _: path.name == "0.png" and meeting.wait())
    found = pipeline.run_predictor(oracle, read, range(3), tmp_path)
    assert [each.scene.key.frame for each in found] == [0, 1, 2]


def test_leaving_out_a_bodys_far_side_keeps_its_picture(open_body, monkeypatch):
    people = people_of(CAMERA, np.zeros((1, 10)), np.zeros((1, 72)), np.array([[0.0, 0, 3]]))
    assert overlay._is_closed(open_body.faces)
    quick = draw_people(BLACK, people, open_body.faces)
    monkeypatch.setattr(overlay, "_is_closed", lambda _: False)
    whole = draw_people(BLACK, people, open_body.faces)
    assert (quick != whole).any(-1).sum() < 0.002 * whole.any(-1).sum()


def test_an_open_surface_is_drawn_from_either_side():
    people = people_of(CAMERA, np.zeros((1, 10)), np.zeros((1, 72)), np.array([[0.0, 0, 3]]))
    people = dataclasses.replace(people, vertices=np.array([[[0, 0, 3], [1, 0, 3], [0, 0.5, 3.0]]]))
    front, back = (draw_people(BLACK, people, np.array([face])).any(-1) for face in ([0, 1, 2], [2, 1, 0]))
    assert front.sum() > 500
    np.testing.assert_array_equal(front, back)


def test_the_first_frames_are_looked_at_once_and_never_confused():
    def scene(frame, source="a", camera=CAMERA):
        return Scene(SceneKey("take", frame=frame), (View.of(BLACK, source, camera),))

    oracle, turned = Oracle(), dataclasses.replace(CAMERA, rotation=np.diag([-1.0, -1, 1]))
    remembering = Remembering(oracle, frames=2)
    first = remembering.predict([scene(3), scene(4), scene(5)])
    again = remembering.predict([scene(2), scene(3, "b"), scene(3, camera=turned), scene(3), scene(4), scene(5)])
    assert oracle.seen == [3, 4, 5, 2, 3, 3, 5]
    for before, after in zip(first, again[3:], strict=True):
        np.testing.assert_array_equal(before.transl, after.transl)
