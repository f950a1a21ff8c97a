"""Times `predict.py --keypoints` on the Pose2Sim demo take, played back and forth to any length, and scores it.

python benchmarks/rig_take.py ../shared/data/real/multiview [--frames 32] [options of predict.py]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from hmr_core.capture.anatomy import LIMBS

PREDICT = Path(__file__).parents[1] / "predict.py"


def write_take(source: Path, folder: Path, labels: dict[str, np.ndarray], rows: np.ndarray) -> None:
    for view, camera in enumerate(sorted((source / "single").resolve().iterdir())):
        frames, keypoints = folder / "take" / camera.name, folder / "keypoints" / camera.name
        frames.mkdir(parents=True)
        keypoints.mkdir(parents=True)
        for number, row in enumerate(rows):
            (frames / f"{2 * number}.jpg").symlink_to(camera / f"{labels['frames'][row]:03d}.jpg")
            person = {"pose_keypoints_2d": labels["keypoints2d"][row, view].ravel().tolist()}
            (keypoints / f"{2 * number}.json").write_text(json.dumps({"people": [person]}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--frames", type=int, default=32)
    args, options = parser.parse_known_args()
    labels = dict(np.load(args.source / "model_labelled.npz"))
    count = len(labels["frames"])
    rows = np.resize([*range(count), *range(count - 2, 0, -1)], args.frames)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_take(args.source, folder, labels, rows)
        command = [sys.executable, PREDICT, folder / "take", "--calibration", args.source / "cameras.json"]
        command += ["--keypoints", folder / "keypoints", "--out", folder / "out", "--overwrite", *options]
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / "compiled")}
        for run in ("first", "warm"):
            start = time.perf_counter()
            _, status, usage = os.wait4(subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL).pid, 0)
            if status:
                sys.exit("predict.py failed.")
            wall, processor = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
            print(f"{run}: {wall:.1f} s, {processor:.1f} s of processor time, {usage.ru_maxrss / 1024:.0f} MB")
        with np.load(folder / "out" / "results.npz") as results:
            offsets = results["keypoints3d"] - labels["keypoints3d"][rows[results["frame"] // 2]]
        error = 1000 * np.nanmean(np.linalg.norm(offsets[:, LIMBS], axis=-1))
        print(f"{len(offsets)} bodies; limb joints {error:.1f} mm from the model-labelled triangulation")


if __name__ == "__main__":
    main()
