"""A person's skeleton and motion as a Biovision hierarchy, in centimetres and degrees."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from hmr_core.export.tracks import Track, bone_offsets
from smpl_jax import BodyModel

_CENTIMETRES = 100
_ROTATIONS = "Zrotation Xrotation Yrotation"


def write_bvh(path: Path, track: Track, body: BodyModel) -> None:
    """Writes a steady track. The root's offset is zero, since readers disagree on whether its position adds to it."""
    order: list[int] = []
    lines = ["HIERARCHY", *_hierarchy(body, _CENTIMETRES * bone_offsets(body, track.shape), 0, order)]
    lines += ["MOTION", f"Frames: {len(track)}", f"Frame Time: {1 / (track.rate or 1):.12f}"]
    values = np.hstack([_CENTIMETRES * track.pelvis, _euler_angles(track.rotvecs[:, order]).reshape(len(track), -1)])
    np.savetxt(path, values, "%.4f", header="\n".join(lines), comments="")


def _hierarchy(body: BodyModel, offsets: np.ndarray, joint: int, order: list[int]) -> Iterator[str]:
    """Yields a joint's lines, and adds the joints to `order` as their channels come."""

    def offset(vector: np.ndarray) -> str:
        return "OFFSET {:.4f} {:.4f} {:.4f}".format(*vector)

    order.append(joint)
    channels = f"3 {_ROTATIONS}" if joint else f"6 Xposition Yposition Zposition {_ROTATIONS}"
    inner = [offset(offsets[joint]), f"CHANNELS {channels}"]
    children = [child for child, parent in enumerate(body.parents) if parent == joint]
    for child in children:
        inner += _hierarchy(body, offsets, child, order)
    if not children:
        inner += ["End Site", "{", f"\t{offset(offsets[joint] / 2)}", "}"]
    yield from (f"{'JOINT' if joint else 'ROOT'} {body.skeleton.joints[joint]}", "{", *(f"\t{s}" for s in inner), "}")


def _euler_angles(rotvecs: Float[np.ndarray, "frames joints 3"]) -> Float[np.ndarray, "frames joints 3"]:
    """Returns degrees that change smoothly, since animation packages interpolate each angle by itself."""
    with warnings.catch_warnings(action="ignore"):  # In gimbal lock the angles are not unique, but still right.
        angles = Rotation.from_rotvec(rotvecs.reshape(-1, 3)).as_euler("ZXY").reshape(rotvecs.shape)
    twins = np.pi + angles * (1, -1, 1)
    swaps = np.cos(twins[1:] - angles[:-1]).sum(-1) > np.cos(angles[1:] - angles[:-1]).sum(-1)
    angles[1:] = np.where(swaps.cumsum(0)[..., None] % 2, twins[1:], angles[1:])
    return np.degrees(np.unwrap(angles, axis=0))
