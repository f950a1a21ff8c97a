"""Tiny videos, and a stand-in for BMP that finds two people who cross in them."""

import functools
import os
import signal
import sys
from pathlib import Path

import cv2
import numpy as np

import bmp_jax
import smpl_jax
from hmr_cli.main import main
from hmr_core import Camera, People
from hmr_core.evaluation.posing import Poser, rotations_of
from hmr_core.geometry.camera import project
from hmr_core.weights import Provenance, Weights

SIZE, PERIOD = (96, 64), 80


@functools.cache
def _poser():
    return Poser(smpl_jax.load("open"))


def across(frame):
    """Where the first person is, in metres; the second is opposite. They cross at frames 20, 60 and so on."""
    return np.cos(2 * np.pi * frame / PERIOD)


class Oracle:
    """Its errors and its order of people are random, but the same for a frame number each time."""

    def __init__(self):
        self.body, self.seen, self.batches, self.on_frame = _poser().body, [], [], lambda frame: None

    def predict(self, scenes):
        self.batches.append(len(scenes))
        return [self._people(scene) for scene in scenes]

    def assumed_camera(self, size):
        return Camera.from_focal(max(size), size)

    def describe(self):
        return {"method": "oracle"}

    def _people(self, scene):
        frame, (view,) = scene.key.frame, scene.views
        self.on_frame(frame)
        self.seen.append(frame)
        rng = np.random.default_rng(frame)
        who = rng.permutation(2)[: 2 * (frame % PERIOD != 7)]
        who = who[(who == 0) | (abs(across(frame)) > 0.25)]  # the nearer hides the other
        transl = np.array([[across(frame), 0, 4], [-across(frame), 0, 5]])[who]
        transl = transl * rng.normal(1, 0.02, (len(who), 1)) + rng.normal(0, 0.01, transl.shape)
        betas, pose = rng.normal(0, 0.2, (len(who), 10)), rng.normal(0, 0.03, (len(who), 72))
        pose[:, 0] += np.pi
        return people_of(view.camera or self.assumed_camera(view.size), betas, pose, transl, view.source)


def people_of(camera, betas, pose, transl, source="", meshes=True):
    count, posed = len(transl), (rotations_of(pose[:, :3], pose[:, 3:]), betas)
    keypoints = _poser().keypoints("coco", posed)[0] + transl[:, None]
    labels = np.full(count, source), np.zeros(count, int), np.arange(count), np.linspace(0.9, 0.8, count)
    pixels = project(keypoints, camera.intrinsics), np.tile(camera.intrinsics, (count, 1, 1))
    vertices = np.asarray(_poser().body.template) * (1, -1, -1) + transl[:, None] if meshes else None
    return People(*labels, betas, pose[:, :3], pose[:, 3:], transl, keypoints, *pixels, vertices=vertices)


def picture(frame, shot=0, size=SIZE):
    """A grey pattern that pans slowly, and is another in each shot."""
    pattern = np.random.default_rng(shot).integers(40, 160, (4, 6), np.uint8)
    return np.roll(cv2.resize(pattern, size), frame // 2, 1)[..., None].repeat(3, -1)


def write_clip(path, frames, rate=30, cut_at=np.inf, codec=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    codec = codec or ("MJPG" if path.suffix.lower() == ".avi" else "mp4v")
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), rate, SIZE)
    for frame in range(frames):
        writer.write(picture(frame, int(frame >= cut_at)))
    writer.release()
    return path


def write_weights(folder, body, value=0.0):
    provenance = Provenance({"method": "bmp"}, body.fingerprint, {})
    Weights({"w": np.full(1, value)}, provenance, 1).save(folder / "weights.safetensors")
    return folder / "weights.safetensors"


def assert_same_results(first, second):
    assert first[1] == second[1] and first[0].columns().keys() == second[0].columns().keys()
    for name, column in first[0].columns().items():
        np.testing.assert_array_equal(column, second[0].columns()[name], err_msg=name)


if __name__ == "__main__":  # `predict.py` with the oracle, which is killed at the frame that KILL_AT names
    oracle, last = Oracle(), int(os.environ.get("KILL_AT", -1))
    oracle.on_frame = lambda frame: frame == last and os.kill(os.getpid(), signal.SIGKILL)
    bmp_jax.load = lambda *_, **__: oracle
    status = main(["predict", *sys.argv[1:]])
    print(Path("/proc/self/status").read_text())  # `getrusage` would count the peak of the parent process too
    sys.exit(status)
