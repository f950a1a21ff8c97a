"""A person's keypoints as markers in a TRC file, under the names that Pose2Sim's OpenSim models use."""

from pathlib import Path

import numpy as np
from jaxtyping import Int

from hmr_core.evaluation.posing import Poser, rotations_of
from hmr_core.export.tracks import Track
from smpl_jax import BodyModel
from smpl_jax.skeletons import COCO

_FEET = tuple(f"{side}_{point}" for side in ("left", "right") for point in ("big_toe", "small_toe", "heel"))
_MIDDLES = {"neck": "shoulder", "hip": "hip"}
MARKERS = tuple(
    name.title().replace("Left_", "L").replace("Right_", "R").replace("_", "")
    for name in (*COCO.joints, *_FEET, *_MIDDLES)
)
_SOLE = 0.04  # metres


def write_trc(path: Path, track: Track, poser: Poser, name: str) -> None:
    """Writes a steady track in metres. Its times and frames count from the source's start, so that people line up."""
    rotvecs = track.rotvecs.reshape(len(track), -1)
    pose = rotations_of(rotvecs[:, :3], rotvecs[:, 3:]), track.betas
    coco = poser.keypoints("coco", pose)[0]
    sides = [[COCO.index(f"{side}_{part}") for side in ("left", "right")] for part in _MIDDLES.values()]
    points = np.hstack([coco, poser.vertices(pose, foot_vertices(poser.body)), coco[:, sides].mean(2)])
    points += track.transl(poser.body)[:, None]

    rate, frames = f"{track.rate or 1:.10g}", track.frames + 1 if track.rate else [1]
    facts = {"DataRate": rate, "CameraRate": rate, "NumFrames": len(track), "NumMarkers": len(MARKERS), "Units": "m"}
    facts |= {"OrigDataRate": rate, "OrigDataStartFrame": frames[0], "OrigNumFrames": len(track)}
    header = [
        ["PathFileType", "4", "(X/Y/Z)", name],
        list(facts),
        list(map(str, facts.values())),
        ["Frame#", "Time", *(f"{marker}\t\t" for marker in MARKERS)],
        ["", "", *(f"{axis}{number + 1}" for number in range(len(MARKERS)) for axis in "XYZ")],
        [],
    ]
    table = np.column_stack([frames, track.times, points.reshape(len(track), -1)])
    forms = ["%d"] + ["%.6f"] * (table.shape[1] - 1)
    np.savetxt(path, table, forms, "\t", header="\n".join(map("\t".join, header)), comments="", encoding="utf-8")


def foot_vertices(body: BodyModel) -> Int[np.ndarray, " 6"]:
    """Finds the big toe, small toe and heel of the left foot and then the right, on the mean body's soles."""
    x, y, z = np.asarray(body.rig.basis)[0]
    found = []
    for side in (1, -1):
        sole = np.flatnonzero((y < y.min() + _SOLE) & (side * (x - x.mean()) > 0))
        outward, forward = side * x[sole], z[sole]
        found += [sole[reach.argmax()] for reach in (forward - outward / 2, forward / 2 + outward, -forward)]
    return np.array(found)
