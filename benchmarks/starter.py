"""Scores the starter weights on real images, beside MediaPipe Pose.

python -m benchmarks.starter photos people/restricted.json [--mediapipe mediapipe.npz]
python -m benchmarks.starter empty data/starter
python -m benchmarks.starter views multiview
python -m benchmarks.starter rig multiview [options of predict.py]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import bmp_jax
from hmr_core import People, load_calibration
from hmr_core.capture.anatomy import LIMBS
from hmr_core.data.synthetic.lifelike.scenery import background_photos
from hmr_core.evaluation.coco import CocoBenchmark
from hmr_core.evaluation.metrics import procrustes
from hmr_core.io.images import read_image
from hmr_core.scene import View

PREDICT = Path(__file__).parents[1] / "predict.py"
_SHAPES = {"frame": (), "track": (), "betas": (10,), "global_orient": (3,), "body_pose": (69,), "transl": (3,)}


def photos(args: argparse.Namespace) -> None:
    bmp, seconds = bmp_jax.load(args.weights, threshold=args.threshold, precision=args.precision), []

    def ours(view: View) -> People:
        image, start = view.load(), time.perf_counter()
        people = bmp(image)
        seconds.append(time.perf_counter() - start)
        return people

    print("| | AP | AP50 | Recall | Precision | Fully labelled: AP | AP50 | s a photo |")
    print(f"| {args.weights} | {_scored(args.data, ours)} | {np.mean(seconds[1:]):.2f} |")
    if args.mediapipe:
        stored = dict(np.load(args.mediapipe))

        def theirs(view: View) -> People:
            rows = {name: stored[name][stored["source"] == view.source] for name in ("source", "score", "keypoints2d")}
            shapes = _SHAPES | {"keypoints3d": (17, 3)}
            return People(**rows, **{name: np.zeros((len(rows["score"]), *own)) for name, own in shapes.items()})

        print(f"| MediaPipe Pose | {_scored(args.data, theirs)} | {stored['seconds']:.2f} |")


def _scored(labels: Path, find: Callable[[View], People]) -> str:
    every, full = CocoBenchmark(labels), CocoBenchmark(labels)
    for scene in map(every.scenes.__getitem__, range(len(every.scenes))):
        people = find(scene.views[0])
        for benchmark in (every, full)[: 1 + scene.views[0].all_people_listed]:
            benchmark.add(scene, people)
    every_score, full_score = every.metrics(), full.metrics()
    values = [every_score[name] for name in ("ap", "ap50", "recall", "precision")]
    return " | ".join(f"{value:.3f}" for value in (*values, full_score["ap"], full_score["ap50"]))


def empty(args: argparse.Namespace) -> None:
    bmp = bmp_jax.load(args.weights, threshold=args.threshold)
    blank = [len(bmp(np.full((480, 640, 3), level, np.uint8))) for level in (0, 128, 255)]
    print(f"People in a black, a grey and a white image: {blank}")
    found = {path.name: bmp(read_image(path)).score for path in background_photos(args.data, "held_out")}
    wrong = {name: scores.round(2).tolist() for name, scores in found.items() if len(scores)}
    print(f"Nobody in {len(found) - len(wrong)} of {len(found)} held-out backgrounds. The others: {json.dumps(wrong)}")


def _take_labels(folder: Path) -> tuple[dict[str, np.ndarray], np.ndarray]:
    labels = dict(np.load(folder / "model_labelled.npz"))
    return labels, np.where(labels["valid3d"][..., None], labels["keypoints3d"], np.nan)[:, LIMBS]


def views(args: argparse.Namespace) -> None:
    (labels, true), bmp = _take_labels(args.data), bmp_jax.load(args.weights)
    cameras, alone = load_calibration(args.data / "cameras.json"), np.full_like(labels["monocular3d"], np.nan)
    for row, frame in enumerate(labels["frames"]):
        for view, (name, camera) in enumerate(cameras.items()):
            if people := bmp(read_image(args.data / "single" / name / f"{frame:03d}.jpg"), camera):
                nearest = np.abs(people.pixels - labels["keypoints2d"][row, view, :, :2]).sum((1, 2)).argmin()
                alone[row, view] = people.keypoints3d[nearest]
    for name, joints in {"BMP": alone, "MediaPipe": labels["monocular3d"]}.items():
        targets = np.broadcast_to(true[:, None], joints[:, :, LIMBS].shape)
        error = _millimetres(procrustes(joints[:, :, LIMBS], targets), targets)
        print(f"{name}, one view, after Procrustes: {error:.1f} mm in {np.isfinite(joints[..., 0, 0]).sum()} images")


def rig(args: argparse.Namespace) -> None:
    """Scores the body nearest to the labelled man, since a bystander is found too."""
    labels, true = _take_labels(args.data)
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, PREDICT, args.data / "single", "--calibration", args.data / "cameras.json"]
        subprocess.run([*command, "--out", out, *args.options], check=True, stdout=subprocess.DEVNULL)
        with np.load(Path(out, "results.npz")) as results:
            frames, joints = results["frame"], results["keypoints3d"][:, LIMBS]
    errors = [
        min((_millimetres(person, own) for person in joints[frames == frame]), default=np.nan)
        for frame, own in zip(labels["frames"], true, strict=True)
    ]
    print(f"By frame: {np.round(errors).tolist()}")
    print(f"LMT: {np.nanmean(errors):.1f} mm in {np.isfinite(errors).sum()} frames, among {len(frames)} bodies")


def _millimetres(found: np.ndarray, true: np.ndarray) -> float:
    return 1000 * float(np.nanmean(np.linalg.norm(found - true, axis=-1)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    checks = {check.__name__: check for check in (photos, empty, views, rig)}
    parser.add_argument("check", choices=checks)
    parser.add_argument("data", type=Path)
    parser.add_argument("--weights", default="starter", help="BMP's")
    parser.add_argument("--threshold", type=float)
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--mediapipe", type=Path, help="what benchmarks/mediapipe_pose.py wrote")
    args, options = parser.parse_known_args()
    checks[args.check](argparse.Namespace(**vars(args), options=options))


if __name__ == "__main__":
    main()
