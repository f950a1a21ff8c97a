"""Results files of known motion, written from the format's description, and the means to export and read them."""

import dataclasses
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from hmr_cli.main import main
from hmr_core import Camera
from hmr_core.data.poses import PosePrior
from hmr_core.evaluation.posing import Poser, rotations_of

CAMERA = Camera.from_focal(900.0, (1280, 720))
FLIP = np.diag([1.0, -1, -1])
NUDGE = Rotation.from_rotvec([0.3, 0.2, 2.0]).as_matrix()


class Actor:
    """Someone who walks and spins in a y-up world, with each joint turning evenly, so that any time has a truth."""

    def __init__(self, body, seed):
        rng = np.random.default_rng(seed)
        self.poser, self.betas = Poser(body), rng.normal(0, 0.7, 10).astype(np.float32)
        self.start = Rotation.from_rotvec(PosePrior.load("held_out").sample(rng))
        self.turn = np.vstack([[0, 5, 0], rng.normal(0, 0.15, (23, 3))])
        self.place = np.array([seed % 4 - 1.5, -0.3, -4 - seed % 3 / 2])

    def rotvecs(self, times, turn=None):
        rotvecs = np.array([(Rotation.from_rotvec(self.turn * time) * self.start).as_rotvec() for time in times])
        if turn is not None:
            rotvecs[:, 0] = (Rotation.from_matrix(turn) * Rotation.from_rotvec(rotvecs[:, 0])).as_rotvec()
        return rotvecs.reshape(len(times), 72)

    def at(self, times):
        """Returns joints, vertices and COCO's keypoints."""
        rotvecs = self.rotvecs(times)
        pose = rotations_of(rotvecs[:, :3], rotvecs[:, 3:]), np.tile(self.betas, (len(times), 1))
        keypoints, joints = self.poser.keypoints("coco", pose)
        shift = (self.place + np.outer(times, [0.4, 0, 0.2]))[:, None] - joints[:, :1]
        return joints + shift, self.poser.vertices(pose) + shift, keypoints + shift

    def rows(self, source, track, frames, times, turn=FLIP, origin=(0, 0, 0)):
        """Returns the columns of a file in whose frame a point x of the world lies at `turn @ x + origin`."""
        joints, _, keypoints = (points @ turn.T + origin for points in self.at(times))
        rotvecs, count = self.rotvecs(times, turn).astype(np.float32), len(times)
        return {
            "source": np.full(count, source),
            "frame": np.array(frames),
            "track": np.full(count, track),
            "score": np.full(count, 0.9 - track / 100),
            "betas": np.tile(self.betas, (count, 1)),
            "global_orient": rotvecs[:, :3],
            "body_pose": rotvecs[:, 3:],
            "transl": joints[:, 0] - np.asarray(self.poser.body.rest_joints(self.betas))[0],
            "keypoints3d": keypoints,
        }


def write_results(path, body, parts, clocks, **meta):
    """`clocks` maps each source to its frames' times; [None] is a photo."""
    blank = {name: column[:0] for name, column in Actor(body, 0).rows("", 0, [0], [0.0]).items()}
    columns = {name: np.concatenate([part[name] for part in [blank, *parts]]) for name in blank}
    frames = [{"source": s, "frame": f, "time": t} for s, times in clocks.items() for f, t in enumerate(times)]
    if "coordinates" not in meta:
        columns["keypoints2d"] = CAMERA.project(columns["keypoints3d"])
        columns["intrinsics"] = np.tile(CAMERA.intrinsics, (len(columns["score"]), 1, 1))
    record = {
        "format_version": 1,
        "fingerprint": dataclasses.asdict(body.fingerprint),
        "coordinates": "camera",
        "up_axis": "-y",
        "frame_rate": None,
        "cameras": {source: {"size": CAMERA.size, "intrinsics": CAMERA.intrinsics} for source in clocks},
        "frames": frames,
    }
    np.savez(path, meta=json.dumps(record | meta, default=lambda array: array.tolist()), **columns)
    return path


def write_rig(path, body, actor, turn, origin=(0, 0, 0), times=(0.0, 0.02, 0.04), **meta):
    """Writes a take of 50 frames a second, whose up is `turn`'s y axis."""
    up = turn[:, 1]
    cameras = {}
    for name, position in {"left": (-3.0, 1, 0), "right": (2.0, 1, -1)}.items():
        level = CAMERA.looking_at(actor.place, position=np.array(position))
        rotation = level.rotation @ turn.T
        cameras[name] = {"size": level.size, "intrinsics": level.intrinsics, "rotation": rotation}
        cameras[name]["translation"] = level.translation - rotation @ origin
    axis = "-" * bool(up[np.abs(up).argmax()] < 0) + "xyz"[np.abs(up).argmax()]
    meta = {"coordinates": "world", "up": up, "up_axis": axis, "frame_rate": 50.0, "cameras": cameras} | meta
    rows = actor.rows("take", 0, range(len(times)), [time or 0 for time in times], turn, origin)
    return write_results(path, body, [rows], {"take": times}, **meta)


def without_correctives(body):
    basis = np.array(body.rig.basis)
    basis[1 + body.num_betas :] = 0
    return dataclasses.replace(body, rig=dataclasses.replace(body.rig, basis=basis))


def export(results, form, out, *options):
    return main(["export", str(results), "--format", form, "--out", str(out), *map(str, options)])


def in_three(path, *times):
    """Returns what three.js, and for a GLB Khronos's validator, make of a file."""
    here = Path(__file__).parent
    if not (shutil.which("node") and (here / "node_modules" / "three").is_dir()):
        pytest.skip("needs node, and `npm install --prefix tests/export`")
    done = subprocess.run(["node", here / "read.js", path, *map(str, times)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert [issue for issue in report.get("issues", {}).get("messages", []) if issue["severity"] < 2] == []
    return report


def joints_of(pose, body, prefix=""):
    return np.array([pose["joints"][prefix + name] for name in body.skeleton.joints])


def furthest(first, second):
    return np.linalg.norm(np.subtract(first, second), axis=-1).max()
