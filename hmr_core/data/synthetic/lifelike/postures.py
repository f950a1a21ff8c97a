"""Everyday poses, put together from motion capture, poses lifted from photos, and a table of common limb positions."""

from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float

from hmr_core.data.poses import PosePrior, prior_path
from smpl_jax.skeletons import SMPL

LIFTED: Path = prior_path("lifted")

_MIRROR = SMPL.mirror
_ARM = [SMPL.index(f"left_{joint}") for joint in ("collar", "shoulder", "elbow", "wrist")]
_LEG = [SMPL.index(f"left_{joint}") for joint in ("hip", "knee", "ankle")]
_ARMS, _LEGS = [*_ARM, *_MIRROR[_ARM]], [*_LEG, *_MIRROR[_LEG]]
_SPINE, _NECK = [SMPL.index(f"spine{n}") for n in (1, 2, 3)], [SMPL.index("neck"), SMPL.index("head")]

_SWAYED = 0.25  # the share of poses that lean sideways

# A weight, then where the left upper arm and forearm point: outwards, up and forwards.
_REACHES = {
    "hanging": (6, (0.17, -1, -0.05), (0.08, -1, 0.3)),
    "pocket": (1.5, (0.3, -1, -0.3), (-0.25, -1, 0.6)),
    "holding": (4, (0.2, -1, 0.1), (-0.35, 0.1, 1)),
    "reading": (2, (0.15, -1, 0.3), (-0.5, 0.65, 0.8)),
    "eating": (1.5, (0.15, -0.8, 0.7), (-0.5, 1, 0.15)),
    "phoning": (1, (0.35, -0.6, 0.8), (-0.4, 1, -0.35)),
    "crossed": (1.2, (0.08, -1, 0.4), (-1, 0.15, 0.35)),
    "clasped": (1.5, (0.1, -1, 0.15), (-0.65, -0.7, 0.55)),
    "akimbo": (0.8, (0.75, -0.8, -0.35), (-0.6, -0.75, 0.4)),
    "behind": (0.6, (0.15, -1, -0.45), (-0.7, -0.7, -0.2)),
    "resting": (3, (0.25, -0.9, 0.5), (-0.4, -0.15, 1)),
    "steering": (2, (0.3, -0.65, 0.8), (0, -0.2, 1)),
    "spread": (1.5, (1, -0.5, 0), (0.9, -0.2, 0.5)),
    "waving": (1, (1, -0.15, 0.35), (0.1, 1, 0.25)),
    "raised": (0.8, (0.45, 1, 0.25), (0.1, 1, 0)),
    "overhead": (0.6, (0.7, 0.8, 0.15), (-0.7, 0.7, 0.1)),
    "across": (0.7, (-0.25, -0.55, 0.9), (-0.9, 0.2, 0.5)),
}
# A weight, then in degrees: the hip's flexion and spread, the knee's flexion, and the trunk's forward lean.
_STANCES = {
    "standing": (8, 0, 2, 4, 0),
    "astride": (1.5, 8, 12, 14, 4),
    "sitting": (5, 78, 9, 85, 3),
    "lounging": (1.2, 55, 8, 55, -22),
    "riding": (1.5, 50, 22, 70, 14),
    "ready": (2, 42, 15, 48, 24),
    "bending": (0.7, 35, 5, 12, 45),
    "squatting": (0.7, 110, 20, 130, 25),
    "on_the_floor": (0.5, 85, 14, 20, -5),
}


def is_validation_photo(image_id: int) -> bool:
    """Whether a COCO photo is of the quarter from which no pose was lifted, and so can validate what trains here."""
    return image_id % 4 == 0


def mirrored(pose: Float[np.ndarray, "24 3"]) -> Float[np.ndarray, "24 3"]:
    return pose[_MIRROR] * np.array([1, -1, -1], pose.dtype)


class Postures:
    """Draws poses for one split. "held_out" has its own subjects' motion capture, and nothing else."""

    def __init__(self, split: str) -> None:
        self._prior, self._mocap_only = PosePrior.load(split), split == "held_out"
        with np.load(LIFTED) as file:
            self._whole, self._upper = file["poses"][file["has_legs"]], file["poses"]

    def sample(self, rng: np.random.Generator) -> Float[np.ndarray, "24 3"]:
        """Draws one pose, in the convention of `PosePrior.sample`."""
        pose = self._prior.sample(rng)
        legs, arms = rng.random(2)
        if self._mocap_only:
            return pose
        if legs >= 0.42 or arms >= 0.55:
            pose = self._everyday(rng, pose, legs, arms)
        return _swayed(rng, pose) if rng.random() < _SWAYED else pose

    def _everyday(self, rng: np.random.Generator, pose: np.ndarray, legs: float, arms: float) -> np.ndarray:
        """Replaces the legs, the arms or both. `legs` and `arms` are uniform draws that choose from where."""
        if legs > 0.6:
            pose = _stance(rng, pose)
        elif legs > 0.42:
            pose = _pick(rng, self._whole)
        if arms > 0.7 or (legs > 0.6 and arms > 0.25):
            reach = _choose(rng, _REACHES)
            for _ in ("left", "right"):
                pose[_ARM] = _arm(rng, *reach)
                pose = mirrored(pose)
                reach = reach if rng.random() < 0.55 else _choose(rng, _REACHES)
        elif arms > 0.55 or legs > 0.6:
            pose[_ARMS] = _pick(rng, self._upper)[_ARMS]
        pose[1:] += rng.normal(0, 0.035, (len(pose) - 1, 3))
        pose[_NECK] += rng.normal(0, (0.1, 0.2, 0.05))
        return pose


def _pick(rng: np.random.Generator, poses: np.ndarray) -> np.ndarray:
    pose = poses[rng.integers(len(poses))].astype(np.float32)
    return mirrored(pose) if rng.random() < 0.5 else pose


def _choose(rng: np.random.Generator, table: dict) -> tuple:
    rows = list(table.values())
    cumulative = np.cumsum([row[0] for row in rows])
    return rows[cumulative.searchsorted(rng.random() * cumulative[-1])][1:]


def _stance(rng: np.random.Generator, mocap: np.ndarray) -> np.ndarray:
    """Returns a pose with the legs and trunk of a row of `_STANCES`."""
    flexion, spread, knee, lean = np.radians(_choose(rng, _STANCES))
    looseness = 0.07 + 0.12 * min(knee, 1.0)
    lean += rng.normal(0, 0.6 * looseness)
    pose = np.zeros_like(mocap)
    pose[0, 0] = 0.6 * lean
    pose[_SPINE] = rng.normal((0.13 * lean + 0.03 * flexion, 0, 0), (0.03, 0.6 * looseness, 0.025))
    pose[_NECK, 0] = 0.04 - 0.3 * lean
    for _ in ("left", "right"):
        bend = rng.normal(0, looseness)
        thigh = _matrix((-flexion - bend, 0, 0)) @ _matrix((0, rng.normal(0.08, 0.12), spread + rng.normal(0, 0.06)))
        shin = max(knee + bend + rng.normal(0, looseness), 0)
        ankle = np.clip(flexion + bend - shin - 0.6 * lean, -0.45, 0.3)
        pose[_LEG] = _rotvec(thigh), (shin, 0, 0), (ankle, 0, 0)
        pose = mirrored(pose)
    return pose


def _swayed(rng: np.random.Generator, pose: np.ndarray) -> np.ndarray:
    """Leans the trunk to one side over parted legs, as in most sports."""
    tilt, pose = rng.normal(0, 0.3), pose.copy()
    pose[0] = _rotvec(_matrix(pose[0]) @ _matrix((0, 0, tilt)))
    pose[_SPINE, 2] += tilt * rng.uniform(0, 0.4)
    for hip, outwards in ((_LEG[0], 1), (_MIRROR[_LEG[0]], -1)):
        turn = outwards * abs(rng.normal(0, 0.25)) - tilt * rng.uniform(0, 1) * (outwards * tilt < 0)
        pose[hip] = _rotvec(_matrix((0, 0, turn)) @ _matrix(pose[hip]))
    return pose


def _arm(rng: np.random.Generator, upper: tuple, fore: tuple) -> np.ndarray:
    """Returns the left collar, shoulder, elbow and wrist rotations that point the arm's bones roughly these ways."""
    along, onwards = (bone / np.linalg.norm(bone) for bone in rng.normal((upper, fore), ((0.09,), (0.16,))))
    cosine = along @ onwards
    inside = (onwards - cosine * along) / np.sqrt(1 - cosine**2)  # at rest, the elbow bends towards +z
    collar = (0, -0.15 * along[2], 0.05 + 0.22 * along[1])
    shoulder = _matrix(collar).T @ np.array([along, np.cross(inside, along), inside]).T
    elbow = _matrix((0, -min(np.arccos(cosine), 2.5), 0)) @ _matrix((rng.normal(0.1, 0.35), 0, 0))
    return np.array([collar, _rotvec(shoulder), _rotvec(elbow), rng.normal(0, (0.3, 0.12, 0.22))])


def _matrix(rotvec: tuple) -> np.ndarray:
    return cv2.Rodrigues(np.array(rotvec, float))[0]


def _rotvec(matrix: np.ndarray) -> np.ndarray:
    return cv2.Rodrigues(matrix)[0].ravel()
