"""Times `evaluate.py results.npz --benchmark 3dpw`, with PVE, from start to exit.

    python -m benchmarks.scoring [PEOPLE ...]

The labels are random poses in 3DPW's layout: 24 sequences, half of them with two actors, on a stand-in for SMPL. The
predictions are those with noise. Each size runs with a cold index, and the first with a cold compile cache too.
"""

import argparse
import json
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import smpl_jax
from hmr_core.evaluation.posing import Poser, rotations_of
from hmr_core.geometry.camera import project
from tests.bodies import write_stand_in_smpl

INTRINSICS = np.array([[1960.0, 0, 960], [0, 1960, 540], [0, 0, 1]])
SEQUENCES = 24


def write_sequence(path: Path, poser: Poser, actors: int, frames: int, rng: np.random.Generator) -> dict:
    """Writes the labels, and returns the predictions."""
    count = actors * frames
    poses = rng.normal(0, 0.2, (count, 72)) + np.pi * np.eye(72)[0]
    betas = np.repeat(rng.normal(0, 1, (actors, 10)), frames, axis=0)
    transl = rng.normal((0, 0, 5), 0.1, (count, 3)) + np.repeat(np.arange(actors), frames)[:, None] * (1.2, 0, 0)
    joints = poser.keypoints("coco", (rotations_of(poses[:, :3], poses[:, 3:]), betas))[1] + transl[:, None]
    by_actor = {"poses": poses, "trans": transl, "jointPositions": joints.reshape(count, 72)}
    record = {name: np.split(values, actors) for name, values in by_actor.items()}
    record |= {"betas": list(betas[::frames]), "genders": ["m", "f"][:actors], "cam_intrinsics": INTRINSICS}
    record |= {"campose_valid": [np.ones(frames)] * actors, "poses2d": [np.zeros((frames, 3, 18))] * actors}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps(record | {"cam_poses": np.tile(np.eye(4), (frames, 1, 1))}, 2))

    found = np.split(poses + rng.normal(0, 0.05, poses.shape), [3], axis=1)
    keypoints = poser.keypoints("coco", (rotations_of(*found), betas))[0] + transl[:, None]
    rows = {"score": np.ones(count), "betas": betas, "global_orient": found[0], "body_pose": found[1], "transl": transl}
    rows |= {"keypoints3d": keypoints, "keypoints2d": project(keypoints, INTRINSICS)}
    sources = [f"imageFiles/{path.stem}/image_{frame:05d}.jpg" for frame in range(frames)] * actors
    return {"source": np.array(sources)} | {name: values.astype(np.float32) for name, values in rows.items()}


def prepare(folder: Path, people: int) -> None:
    model, rng = write_stand_in_smpl(folder), np.random.default_rng(0)
    for gender in ("MALE", "FEMALE"):
        shutil.copy(model, folder / f"SMPL_{gender}.pkl")
    poser = Poser(smpl_jax.load(model, extra_regressor=folder / "J_regressor_extra.npy"))
    frames, labels = -(-people * 2 // (3 * SEQUENCES)), folder / "3dpw/sequenceFiles/test"
    parts = [write_sequence(labels / f"clip_{n:02d}.pkl", poser, 1 + n % 2, frames, rng) for n in range(SEQUENCES)]
    np.savez(folder / "found.npz", **{name: np.concatenate([part[name] for part in parts]) for name in parts[0]})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("people", type=int, nargs="*", default=[35_000, 350_000])
    parser.add_argument("--prepare", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.prepare:
        return prepare(args.prepare, *args.people)
    print("| People | Seconds | Processor seconds | Peak memory, MB | PVE, mm |\n| ---: | ---: | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as scratch:
        for people in args.people:
            folder = Path(scratch, str(people))
            # In a process of its own, since a child starts with its parent's peak of memory.
            subprocess.run([sys.executable, "-m", __spec__.name, str(people), "--prepare", folder], check=True)
            places = {"HMR_DATA": folder, "HMR_CACHE": folder, "JAX_COMPILATION_CACHE_DIR": Path(scratch, "compiled")}
            command = [
                sys.executable,
                "evaluate.py",
                folder / "found.npz",
                "--benchmark",
                "3dpw",
                "--out",
                folder / "a",
            ]
            started = time.perf_counter()
            child = subprocess.Popen(command, env=os.environ | places, stdout=subprocess.DEVNULL)
            _, status, used = os.wait4(child.pid, 0)
            seconds = time.perf_counter() - started
            assert status == 0
            report = json.loads((folder / "a/report.json").read_text())
            cells = seconds, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024, report["metrics"]["pve"]
            print(f"| {report['protocol']['people']:,} | {' | '.join(f'{cell:.1f}' for cell in cells)} |", flush=True)
    return None


if __name__ == "__main__":
    main()
