"""Lifts photos' keypoints to the poses of the `lifelike` level: python -m tools.lift_poses people/open.json.

One view leaves depth to the fitter's prior, so these poses are plausible rather than true.
"""

import argparse
import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.spatial.transform import Rotation

import smpl_jax
from hmr_core.data.poses import FORMAT_VERSION
from hmr_core.data.synthetic.lifelike.postures import LIFTED, is_validation_photo
from smpl_jax.fitting import fit_keypoints

DISTANCE, FOCAL = 5.0, 1000.0
MAX_RESIDUAL = 8.0  # pixels, which are 5 mm each at that distance
MAX_TILT = np.radians(60)
SHOULDERS, ARMS, HIPS, LEGS, ANKLES = slice(5, 7), slice(7, 11), slice(11, 13), slice(13, 17), slice(15, 17)
BONES = {(5, 11): 0.53, (6, 12): 0.53, (5, 6): 0.32, (11, 13): 0.39, (12, 14): 0.39, (13, 15): 0.39, (14, 16): 0.39}
# Annotations whose fits meet the keypoints, but would topple as seen from the side. Only their arms are used.
OFF_BALANCE = (200887, 209396, *(10**13 + n for n in (247300, 948300, 17706500, 19905500, 23985700, 51159900)))


def project(points: Array) -> Array:
    """A level camera on the z axis whose pixels' y points up, and a view of each point's depth behind the hips."""
    depths = FOCAL / DISTANCE * (points[:, 2:] - points[HIPS, 2].mean())
    return jnp.stack([FOCAL * points[:, :2] / (DISTANCE - points[:, 2:]), depths * np.array([[1, 0]], np.float32)])


def centred(keypoints: np.ndarray) -> np.ndarray:
    """Moves and scales one person's keypoints to where `project` would show an adult at the origin."""
    points = np.where(keypoints[:, 2:] > 0, keypoints[:, :2] * (1, -1), np.nan)
    per_metre = np.nanmax([np.linalg.norm(points[a] - points[b]) / length for (a, b), length in BONES.items()])
    return (points - points[HIPS].mean(0)) * FOCAL / DISTANCE / per_metre


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations", type=Path, help="a COCO keypoint file")
    people = json.loads(parser.parse_args().annotations.read_text(encoding="utf-8-sig"))["annotations"]
    people = [person for person in people if not is_validation_photo(person["image_id"])]
    keypoints = np.reshape([person["keypoints"] for person in people], (-1, 17, 3))
    labelled = keypoints[..., 2] > 0
    usable = labelled[:, SHOULDERS].all(1) & labelled[:, HIPS].all(1) & (labelled[:, ARMS].sum(1) >= 2)
    ids = np.array([(person["image_id"], person["id"]) for person in people])[usable]
    targets = np.array([centred(person) for person in keypoints[usable]], np.float32)

    # Left alone, the fitter explains every short trunk by a lean towards the camera. A weak pull keeps people upright.
    weights = np.ones((2, 17))
    weights[0, HIPS], weights[1] = 0.3, 0
    weights[1, SHOULDERS], weights[1, ANKLES] = 0.03, 0.01
    targets = np.stack([targets, np.zeros_like(targets)], 1)
    fit = fit_keypoints(smpl_jax.load("open"), targets, project, near=np.zeros(3), weights=weights, robust=False)
    root = Rotation.from_rotvec(np.array(fit.params.global_orient))
    _, pitch, roll = root.as_euler("YXZ").T
    tilt = Rotation.from_euler("XZ", np.column_stack([pitch, roll])).as_rotvec()
    poses = np.concatenate([tilt, np.asarray(fit.params.body_pose)], 1).reshape(-1, 24, 3)
    good = (np.asarray(fit.residual) < MAX_RESIDUAL) & (np.linalg.norm(tilt, axis=1) < MAX_TILT)
    has_legs = (labelled[usable][:, LEGS].sum(1) >= 3) & ~np.isin(ids[:, 1], OFF_BALANCE)
    np.savez_compressed(
        LIFTED,
        format_version=FORMAT_VERSION,
        poses=poses[good].astype(np.float16),
        has_legs=has_legs[good],
        image_ids=ids[good, 0],
        annotation_ids=ids[good, 1],
    )
    print(f"{LIFTED.name}: {good.sum()} of {len(good)} fits, {has_legs[good].sum()} with legs")


if __name__ == "__main__":
    main()
