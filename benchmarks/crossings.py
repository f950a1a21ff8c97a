"""People who cross in front of one camera, with the truth, for the tracking and smoothing benchmarks."""

import csv
import dataclasses
import tarfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.optimize import linear_sum_assignment
from scipy.spatial.transform import Rotation, RotationSpline

from hmr_core.data.poses import PosePrior
from hmr_core.evaluation.posing import Poser, rotations_of
from hmr_core.geometry.camera import Camera, project
from hmr_core.io.journal import Columns, Entry, some_rows, stacked
from hmr_core.priors.mocap import HELD_OUT_SUBJECTS
from smpl_jax.motion.bvh import parse_bvh, retarget

RATE = 30.0
_CMU_METRES = 0.056444
_LEAST_FRAMES = 30
_CLEARANCE = 0.5  # metres between pelvises, so that nobody walks through another


@dataclasses.dataclass(frozen=True)
class Clip:
    """Rotations (frames, 24, 3, 3) and the pelvis's path, in a world whose y axis points up from the floor."""

    rotations: np.ndarray
    path: np.ndarray
    rate: float

    @property
    def seconds(self) -> float:
        return (len(self.path) - 1) / self.rate

    def at(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns axis-angles and the path, by splines through the frames."""
        near = slice(max(int(times[0] * self.rate) - 2, 0), int(times[-1] * self.rate) + 4)
        own = np.arange(len(self.path))[near] / self.rate
        joints = [
            RotationSpline(own, Rotation.from_matrix(each))(times) for each in self.rotations[near].swapaxes(0, 1)
        ]
        return np.stack([joint.as_rotvec() for joint in joints], 1), CubicSpline(own, self.path[near])(times)


def read_clips(folder: Path) -> list[Clip]:
    """Reads the CMU clips of the performers whom no network trains on."""
    with (folder / "index.csv").open(newline="", encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["subject"] in HELD_OUT_SUBJECTS]
    wanted, clips = {f"cmu/{row['clip']}.bvh" for row in rows if int(row["frames"]) >= _LEAST_FRAMES}, []
    with tarfile.open(folder / "cmu.tar.xz") as archive:
        for member in archive:
            if member.name in wanted:
                text = archive.extractfile(member).read().decode("latin-1")
                clip = parse_bvh(text, member.name)
                path = np.loadtxt(text.split("Frame Time")[1].splitlines()[2:], usecols=range(3)) * _CMU_METRES
                clips.append(Clip(retarget(clip), path, clip.fps))
    return clips


def made_up_clips(count: int, seconds: int = 5) -> list[Clip]:
    """Walks in straight lines, through a new pose of the prior each second: a stand-in for motion capture."""
    rng, clips = np.random.default_rng(0), []
    for _ in range(count):
        poses = Rotation.from_rotvec(PosePrior.load("held_out").draw(rng, seconds + 1).reshape(-1, 3) / 2)
        path = np.arange(seconds + 1)[:, None] * np.array([0, 0, rng.uniform(0.6, 1.5)]) + (0, 0.9, 0)
        clips.append(Clip(poses.as_matrix().reshape(-1, 24, 3, 3), path, 1.0))
    return clips


def posed(poser: Poser, camera: Camera, betas: np.ndarray, rotvecs: np.ndarray, pelvis: np.ndarray) -> Columns:
    """Returns a results file's columns for bodies whose pelvises are at these places in the camera's frame."""
    rotvecs = rotvecs.reshape(-1, 72)
    keypoints, joints = poser.keypoints("coco", (rotations_of(rotvecs[:, :3], rotvecs[:, 3:]), betas))
    transl = pelvis - joints[:, 0]
    keypoints = keypoints + transl[:, None]
    columns = {"betas": betas, "global_orient": rotvecs[:, :3], "body_pose": rotvecs[:, 3:], "transl": transl}
    columns |= {"keypoints3d": keypoints, "keypoints2d": project(keypoints, camera.intrinsics), "pelvis": pelvis}
    return columns | {"intrinsics": np.tile(camera.intrinsics, (len(betas), 1, 1)), "score": np.ones(len(betas))}


def stage(
    rng: np.random.Generator, clips: list[Clip], poser: Poser, camera: Camera, people: int, seconds: float, room: float
) -> Columns:
    """Returns a row for each person and `frame`. All pass within `room` metres of the origin; half walk by."""
    travelling = [clip for clip in clips if np.ptp(clip.path, axis=0).max() / clip.seconds > 0.5]
    parts = []
    for _ in range(20 * people):
        if (person := len(parts)) == people:
            break
        choice = clips if person % 2 else travelling
        clip = choice[rng.integers(len(choice))]
        count = int(min(clip.seconds, seconds) * RATE)
        rotvecs, path = clip.at(rng.uniform(0, clip.seconds - (count - 1) / RATE) + np.arange(count) / RATE)
        # Walkers go across the view, to either side, give or take 40 degrees.
        x, _, z = path[-1] - path[0]
        heading = Rotation.from_rotvec([0, np.arctan2(z, x) + np.pi * rng.integers(2) + rng.uniform(-0.7, 0.7), 0])
        path = heading.apply(path - path[count // 2] * (1, 0, 1)) + rng.uniform(-room, room, 3) * (0.7, 0, 1)
        turn = Rotation.from_matrix(camera.rotation) * heading
        rotvecs[:, 0] = (turn * Rotation.from_rotvec(rotvecs[:, 0])).as_rotvec()
        betas = np.tile(rng.normal(size=10).clip(-2.5, 2.5), (count, 1))
        frames = rng.integers(int(seconds * RATE) - count + 1) + np.arange(count)
        pelvis = camera.from_world(path)
        pairs = ((part["pelvis"], *np.nonzero(frames[:, None] == part["frame"])) for part in parts)
        if all((np.linalg.norm(pelvis[mine] - other[its], axis=1) > _CLEARANCE).all() for other, mine, its in pairs):
            columns = posed(poser, camera, betas, rotvecs, pelvis)
            parts.append(columns | {"frame": frames, "track": np.full(count, person)})
    rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    across = project(rows["pelvis"], camera.intrinsics)[:, 0]
    return some_rows(rows, (across > 0) & (across < camera.size[0]) & (rows["pelvis"][:, 2] > 1.5))


def detections(rng: np.random.Generator, truth: Columns, poser: Poser, camera: Camera, noise: float = 1.0) -> Columns:
    """Returns what a poor network might find. `who` is the person that each row shows, or -1.

    Bones turn by 6 degrees about each axis, the pelvis moves by 3 cm across the view and by 5% in depth, and 2% of
    bodies face the wrong way. Whoever is behind another is missed, as are 5% of the rest and stretches of up to 0.7 s.
    3% are found twice, and 5% of frames begin a false person who lasts up to 3 frames.
    """
    seen = np.flatnonzero(~hidden(truth) & ~_lapses(rng, truth) & (rng.random(len(truth["frame"])) > 0.05))
    twice = seen[rng.random(len(seen)) < 0.03]
    starts = np.flatnonzero(rng.random(truth["frame"].max()) < 0.05)
    ghost = np.repeat(np.arange(len(starts)), rng.integers(1, 4, len(starts)))
    rows = some_rows(truth, np.concatenate([seen, twice, rng.choice(seen, len(starts))[ghost]]))
    count, real = len(rows["frame"]), len(seen) + len(twice)
    rows["frame"][real:] = starts[ghost] + np.arange(len(ghost)) - np.searchsorted(ghost, ghost)
    rows["pelvis"][real:] += (rng.uniform(-1.5, 1.5, (len(starts), 3)) * (1, 0.2, 0.5))[ghost]

    turns = Rotation.from_rotvec(np.column_stack([rows["global_orient"], rows["body_pose"]]).reshape(-1, 3))
    errors = rng.normal(0, np.radians(6) * noise, (count, 24, 3))
    errors[:, [3, 6, 9, 13, 14]] /= 3  # the trunk's many joints would add up
    errors[rng.random(count) < 0.02, 0, 1] += np.pi
    rotvecs = (turns * Rotation.from_rotvec(errors.reshape(-1, 3))).as_rotvec()
    pelvis = rows["pelvis"] + rng.normal(0, 0.03 * noise, (count, 3))
    pelvis *= np.exp(rng.normal(0, 0.05 * noise, (count, 1)))
    found = posed(poser, camera, rows["betas"] + rng.normal(0, 0.5 * noise, (count, 10)), rotvecs, pelvis)
    who = np.where(np.arange(count) < len(seen), rows["track"], -1)
    return found | {"frame": rows["frame"], "who": who, "score": rng.uniform(0.3, 1, count)}


def entries_of(rows: Columns, frames: int) -> list[Entry]:
    """Returns each frame's rows, best first."""
    rows = some_rows(rows, np.argsort(-rows["score"], kind="stable"))
    numbers = rows.pop("frame")
    return [Entry("clip", frame, frame / RATE, some_rows(rows, numbers == frame)) for frame in range(frames)]


def table(entries: Iterable[Entry]) -> Columns:
    return stacked(entry.updated(frame=np.full(len(entry), entry.frame)) for entry in entries)


def boxes(rows: Columns) -> np.ndarray:
    """Left, top, right and bottom about the keypoints, with a margin for the flesh."""
    margin = (0.12 * rows["intrinsics"][:, 0, 0] / rows["keypoints3d"][:, :, 2].mean(1))[:, None]
    return np.column_stack([rows["keypoints2d"].min(1) - margin, rows["keypoints2d"].max(1) + margin])


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the intersection over union of each pair of boxes."""
    a, b = first[:, None], second[None]
    shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(min=0).prod(-1)
    return shared / ((a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1) - shared)


def identity_counts(truth: Columns, found: Columns) -> np.ndarray:
    """Returns IDF1's numerator and denominator (Ristani et al. 2016), for boxes that overlap by half."""
    together = np.zeros((truth["track"].max() + 1, found["track"].max() + 1))
    same = (overlaps(boxes(truth), boxes(found)) >= 0.5) & (truth["frame"][:, None] == found["frame"])
    true_rows, found_rows = np.nonzero(same)
    np.add.at(together, (truth["track"][true_rows], found["track"][found_rows]), 1)
    return np.array([2 * together[linear_sum_assignment(-together)].sum(), len(truth["frame"]) + len(found["frame"])])


def hidden(truth: Columns) -> np.ndarray:
    """Marks whoever has a nearer person's pelvis within 20 cm of the line of sight to their own."""
    frames, pelvis = truth["frame"], truth["pelvis"]
    aside = np.abs(pelvis[:, None, 0] - (pelvis[:, 0] / pelvis[:, 2]) * pelvis[:, None, 2])
    return ((frames[:, None] == frames) & (pelvis[:, None, 2] > pelvis[:, 2]) & (aside < 0.2)).any(1)


def _lapses(rng: np.random.Generator, truth: Columns) -> np.ndarray:
    missed = np.zeros(len(truth["frame"]), bool)
    for row in np.flatnonzero(rng.random(len(missed)) < 0.004):
        after = truth["frame"] - truth["frame"][row]
        missed |= (truth["track"] == truth["track"][row]) & (after >= 0) & (after < rng.uniform(0.1, 0.7) * RATE)
    return missed
