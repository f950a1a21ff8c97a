"""Biovision hierarchy (BVH) files, and their motion carried onto SMPL's 24 joints."""

import dataclasses
from pathlib import Path

import numpy as np
from jaxtyping import Float

from smpl_jax.errors import InputError, MissingFileError

_AXES = {"xrotation": 0, "yrotation": 1, "zrotation": 2}
_PARENTS = (0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19, 20, 21)  # of joints 1 to 23
_CHEST = 9
_ARMS = ((13, 16, 1.0), (14, 17, -1.0))  # collar, shoulder, and the sign of x on that side

# For each of SMPL's joints, the joint whose world rotation it takes; "a+b" takes the rotation halfway between two.
_RIGS = {
    "CMU": "Hips LeftUpLeg RightUpLeg LowerBack LeftLeg RightLeg Spine LeftFoot RightFoot Spine1 LeftToeBase "
    "RightToeBase Neck+Neck1 LeftShoulder RightShoulder Head LeftArm RightArm LeftForeArm RightForeArm "
    "LeftFingerBase RightFingerBase LeftFingerBase RightFingerBase",
    "ACCAD": "Hips LeftUpLeg RightUpLeg ToSpine LeftLeg RightLeg Spine LeftFoot RightFoot Spine1 LeftToeBase "
    "RightToeBase Neck LeftShoulder RightShoulder Head LeftArm RightArm LeftForeArm RightForeArm "
    "LeftHand RightHand LeftHand RightHand",
    "Daz": "hip lThigh rThigh abdomen lShin rShin abdomen+chest lFoot rFoot chest lFoot rFoot neck lCollar rCollar "
    "head lShldr rShldr lForeArm rForeArm lHand rHand lHand rHand",
}
_ELBOW_BEND_IN_T_POSE = {"Daz": 17.0}  # degrees forwards; the other skeletons hold their arms straight
# Pairs of SMPL's joints, and the direction from the first to the second in a T pose.
_T_POSE = {
    "left upper arm": (16, 18, (1, 0, 0)),
    "right upper arm": (17, 19, (-1, 0, 0)),
    "left forearm": (18, 20, (1, 0, 0)),
    "right forearm": (19, 21, (-1, 0, 0)),
    "left thigh": (1, 4, (0, -1, 0)),
    "right thigh": (2, 5, (0, -1, 0)),
    "left shin": (4, 7, (0, -1, 0)),
    "right shin": (5, 8, (0, -1, 0)),
}
_T_POSE_TOLERANCE = 25  # degrees


@dataclasses.dataclass(frozen=True)
class BvhClip:
    """The rotations of a BVH file on its own skeleton.

    Attributes:
        source: The file's name, for messages.
        names: The joints, parents before children.
        world_rotations: Each joint's rotation in the world.
        first_positions: The joints in the first frame, in the file's unit, from their offsets and rotations.
        fps: Frames per second.
    """

    source: str
    names: tuple[str, ...]
    world_rotations: Float[np.ndarray, "frames joints 3 3"]
    first_positions: Float[np.ndarray, "joints 3"]
    fps: float


def read_bvh(path: str | Path) -> BvhClip:
    """Reads a BVH file."""
    if not Path(path).is_file():
        raise MissingFileError(f"No BVH file at {path}.")
    return parse_bvh(Path(path).read_text(encoding="latin-1"), str(path))


def parse_bvh(text: str, source: str) -> BvhClip:
    """Parses the text of a BVH file; `source` names it in messages."""
    try:
        hierarchy, motion = text.rsplit("MOTION", 1)
        names, parents, channels, offsets = _parse_hierarchy(hierarchy.split())
        _, frames, _, _, frame_time, *numbers = motion.replace(":", " ").split()  # "Frames: N Frame Time: T ..."
        values = np.array(numbers, float).reshape(int(frames), sum(map(len, channels)))
        fps = 1 / float(frame_time)
    except (ValueError, LookupError, ZeroDivisionError, StopIteration) as error:
        raise InputError(f"{source} is not a complete BVH file ({error}). Export it again.") from None
    if not np.isfinite(values).all():
        raise InputError(f"{source} holds values that are not finite. Export it again.")
    if not (len(values) and 0 < fps < np.inf):
        raise InputError(f"{source} has no frames, or its frame time is not positive. Export it again.")

    columns = iter(np.radians(values.T))
    world = np.empty((len(values), len(names), 3, 3))
    positions = np.zeros((len(names), 3))
    for joint, parent in enumerate(parents):
        rotation = np.eye(3)
        if parent >= 0:
            rotation = world[:, parent]
            positions[joint] = positions[parent] + rotation[0] @ offsets[joint]
        for channel, angles in zip(channels[joint], columns, strict=False):
            if channel in _AXES:
                rotation = rotation @ _about_axis(_AXES[channel], angles)
        world[:, joint] = rotation
    return BvhClip(source, names, world, positions, fps)


def retarget(clip: BvhClip) -> Float[np.ndarray, "frames 24 3 3"]:
    """Returns the clip's motion as rotations of SMPL's joints, each relative to its parent.

    The first frame must be a T pose, Y up and facing +Z, as in the CMU conversions of cgspeed.com. It calibrates the
    skeleton and is left out of the result; any other first frame is refused. Collars that the capture never moves
    are made to follow the arms.
    """
    rig = _matching_rig(clip)
    sources = [[clip.names.index(name) for name in entry.split("+")] for entry in _RIGS[rig].split()]
    if len(clip.world_rotations) < 2:
        raise InputError(f"{clip.source} needs a T pose as its first frame, and motion after it.")
    _check_t_pose(clip.first_positions[[joints[0] for joints in sources]], clip.source)
    moved = clip.world_rotations[1:] @ clip.world_rotations[0].mT
    world = np.stack([_mean_rotation(moved[:, joints]) for joints in sources], axis=1)
    for collar, shoulder, side in _ARMS:
        forearm_and_hand = slice(shoulder + 2, None, 2)
        world[:, forearm_and_hand] @= _about_axis(1, np.radians([-side * _ELBOW_BEND_IN_T_POSE.get(rig, 0)]))[0]
        if np.ptp(world[:, _CHEST].mT @ world[:, collar], axis=0).max() < 1e-3:
            arm_direction = side * (world[:, _CHEST].mT @ world[:, shoulder])[..., 0]
            world[:, collar] = world[:, _CHEST] @ _collar_following(arm_direction, side)
    return np.concatenate([world[:, :1], world[:, _PARENTS].mT @ world[:, 1:]], axis=1)


def _parse_hierarchy(words: list[str]) -> tuple[tuple[str, ...], list[int], list[list[str]], list[np.ndarray]]:
    names: list[str] = []
    parents: list[int] = []
    channels: list[list[str]] = []
    offsets: dict[int, np.ndarray] = {}
    open_joints = [-1]
    stream = iter(words)
    for word in stream:
        if word in ("ROOT", "JOINT"):
            names.append(next(stream))
            parents.append(open_joints[-1])
            channels.append([])
        elif word == "CHANNELS":
            channels[-1] = [next(stream).lower() for _ in range(int(next(stream)))]
        elif word == "OFFSET":  # An end site's comes after its joint's own.
            offsets.setdefault(len(names) - 1, np.array([next(stream) for _ in range(3)], float))
        elif word == "{":
            open_joints.append(len(names) - 1)
        elif word == "}":
            open_joints.pop()
    return tuple(names), parents, channels, [offsets[joint] for joint in range(len(names))]


def _matching_rig(clip: BvhClip) -> str:
    for rig, joints in _RIGS.items():
        if set(joints.replace("+", " ").split()) <= set(clip.names):
            return rig
    raise InputError(f"{clip.source} has an unknown skeleton. Name its joints as one of: {', '.join(_RIGS)}.")


def _check_t_pose(positions: Float[np.ndarray, "24 3"], source: str) -> None:
    """Every frame is read relative to the first, so another first pose would bend them all without a sign."""
    for limb, (start, end, direction) in _T_POSE.items():
        bone = positions[end] - positions[start]
        degrees = np.degrees(np.arctan2(np.linalg.norm(np.cross(bone, direction)), bone @ direction))
        if not degrees < _T_POSE_TOLERANCE:
            raise InputError(
                f"{source} does not start with a T pose: its {limb} is {degrees:.0f} degrees off. "
                "Export it with a T pose as the first frame, facing +Z with Y up."
            )


def _about_axis(axis: int, angles: np.ndarray) -> np.ndarray:
    first, second = (axis + 1) % 3, (axis + 2) % 3
    rotations = np.zeros((len(angles), 3, 3))
    rotations[:, axis, axis] = 1
    rotations[:, first, first] = rotations[:, second, second] = np.cos(angles)
    rotations[:, second, first] = np.sin(angles)
    rotations[:, first, second] = -np.sin(angles)
    return rotations


def _mean_rotation(rotations: np.ndarray) -> np.ndarray:
    if rotations.shape[1] == 1:
        return rotations[:, 0]
    left, _, right = np.linalg.svd(rotations.sum(axis=1))
    return left @ right


def _collar_following(arm_direction: np.ndarray, side: float) -> np.ndarray:
    """The shoulder girdle drops under a hanging arm, lifts under a raised one and swings with a reach."""
    lift = np.interp(arm_direction[:, 1], [-1, 0, 1], np.radians([-10, 0, 25]))
    reach = np.radians(12) * arm_direction[:, 2]
    return _about_axis(1, -side * reach) @ _about_axis(2, side * lift)
