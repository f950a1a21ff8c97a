"""Renders videos of people crossing, runs `predict.py` on them, and compares its smoothed results with its raw ones.

python benchmarks/smoothing.py --weights W [--mocap ../shared/data/mocap] [--seeds 4021 4031] [--keep DIR]
python benchmarks/smoothing.py --noise 0.5 [--mocap ...]   # no network: the tracking benchmark's detections
python benchmarks/smoothing.py --take ../shared/data/real/multiview   # the real take, by the keypoint route
python benchmarks/smoothing.py --take ../shared/data/real/multiview --from-images   # by the starter weights

People are dressed as the weights were trained to see them. Seeds under 4000 served to choose the smoother's settings.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import crossings
import cv2
import numpy as np
import rig_take
from scipy.optimize import linear_sum_assignment

import smpl_jax
from bmp_jax.checkpoints import read_weights
from hmr_cli.main import main as hmr
from hmr_core import Camera, load_results
from hmr_core.capture.anatomy import HIPS, LIMBS, length, sides
from hmr_core.capture.steadying import steadied
from hmr_core.capture.tracks import Tracks
from hmr_core.data.synthetic import LEVELS, backgrounds
from hmr_core.data.synthetic.lifelike.scenery import Scenery
from hmr_core.data.synthetic.lifelike.shading import Lighting, Picture
from hmr_core.data.synthetic.lifelike.tailoring import Tailor
from hmr_core.data.synthetic.outfits import Wardrobe
from hmr_core.evaluation.posing import Poser, rotations_of
from hmr_core.io.journal import Columns, some_rows
from hmr_core.render.rasteriser import rasterise
from hmr_core.weights import locate

SECONDS, FOCAL = 6, 340
CAMERA = Camera.from_focal(FOCAL, (256, 256)).looking_at(np.array([0, 0.85, 0]), position=np.array([0, 1.2, 3.2]))
FAST = 2.0  # metres a second, of a wrist or an ankle about the hips

Trio = tuple[Columns, Columns, Columns]  # the truth, and the raw and the smoothed results
Painter = Callable[[np.ndarray, Columns], np.ndarray]  # one frame's meshes and rows to its image


def in_easy_outfit(rng: np.random.Generator, body: smpl_jax.BodyModel) -> Painter:
    room, outfit = backgrounds.procedural(rng, CAMERA), Wardrobe(body).fixed

    def paint(meshes: np.ndarray, rows: Columns) -> np.ndarray:
        image, lens = room.copy(), Camera(CAMERA.intrinsics, CAMERA.size)
        rasterise(meshes, body.faces, lens).paint(image, outfit, np.array([0.2, -1, -0.7]), 0.6)
        return image

    return paint


def in_clothes(rng: np.random.Generator, body: smpl_jax.BodyModel) -> Painter:
    room, tailor, seed = Scenery(None, "held_out").background(rng, CAMERA, 8.0), Tailor(body), rng.integers(2**32)
    lighting = Lighting.random(rng).within(room, 1.0)

    def paint(meshes: np.ndarray, rows: Columns) -> np.ndarray:
        picture, in_world = Picture(room.copy(), CAMERA, lighting), (meshes - CAMERA.translation) @ CAMERA.rotation
        for row in np.argsort(-rows["pelvis"][:, 2]):
            own = np.random.default_rng([seed, track := rows["track"][row]])  # the same clothes in every frame
            picture.draw(own, tailor.dress(own, in_world[row].astype(np.float32), rows["betas"][row]), track)
        return picture.image

    return paint


def render(path: Path, truth: Columns, poser: Poser, paint: Painter) -> None:
    pose = rotations_of(truth["global_orient"], truth["body_pose"]), truth["betas"]
    meshes = poser.vertices(pose) + truth["transl"][:, None]
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), crossings.RATE, CAMERA.size)
    for frame in range(truth["frame"].max() + 1):
        there = truth["frame"] == frame
        video.write(cv2.cvtColor(paint(meshes[there], some_rows(truth, there)), cv2.COLOR_RGB2BGR))
    video.release()


def by_network(truths: list[Columns], poser: Poser, weights: str, folder: Path) -> list[Trio]:
    truths = [truth | {"frame": np.unique(truth["frame"], return_inverse=True)[1]} for truth in truths]  # none is empty
    videos = [folder / f"{number}.mp4" for number in range(len(truths))]
    painter = in_clothes if LEVELS[read_weights(locate(weights, "bmp"))[0].benchmark_level].lifelike else in_easy_outfit
    for number, truth in enumerate(truths):
        render(videos[number], truth, poser, painter(np.random.default_rng(number), poser.body))
    options = ["--weights", weights, "--focal", FOCAL, "--out", folder / "out", "--overwrite", "--no-overlays"]
    if hmr(["predict", *map(str, videos + options)]):
        raise SystemExit("predict.py failed.")
    files = [load_results(folder / "out" / name)[0] for name in ("results_raw.npz", "results.npz")]
    return [
        (truth, *(some_rows(people.columns(), people.source == video.name) for people in files))
        for truth, video in zip(truths, videos, strict=True)
    ]


def by_noise(truth: Columns, poser: Poser, noise: float) -> Trio:
    found = crossings.detections(np.random.default_rng(len(truth["frame"])), truth, poser, CAMERA, noise)
    tracks = Tracks(crossings.entries_of(found, int(SECONDS * crossings.RATE)), one_camera=True)
    saved = steadied(tracks.without_flickers(), poser.body, tracks.shapes())
    return truth, crossings.table(tracks), crossings.table(saved)


def aligned(truth: Columns, raw: Columns, saved: Columns) -> list[np.ndarray]:
    """Returns x, y, z and pixels as (3, frames, 17, 5) for each person and track that follows them; NaN if unmatched.

    Rows are matched to the truth by their raw boxes, and both results are scored on the same rows.
    """
    place = {key: row for row, key in enumerate(zip(raw["frame"].tolist(), raw["track"].tolist(), strict=True))}
    raw = some_rows(raw, [place[key] for key in zip(*(saved[n].tolist() for n in ("frame", "track")), strict=True)])
    overlap = crossings.overlaps(crossings.boxes(truth), crossings.boxes(raw)) * (
        truth["frame"][:, None] == raw["frame"]
    )
    series: dict[tuple[int, int], np.ndarray] = {}
    for true, mine in zip(*linear_sum_assignment(-overlap), strict=True):
        if overlap[true, mine] >= 0.4:
            blank = np.full((3, int(SECONDS * crossings.RATE), 17, 5), np.nan)
            rows = ((truth, true), (raw, mine), (saved, mine))
            points = [np.column_stack([each["keypoints3d"][row], each["keypoints2d"][row]]) for each, row in rows]
            series.setdefault((truth["track"][true], raw["track"][mine]), blank)[:, truth["frame"][true]] = points
    return list(series.values())


def report(trios: list[Trio]) -> None:
    gap = np.full((3, 4, 17, 5), np.nan)
    series = np.concatenate([part for trio in trios for each in aligned(*trio) for part in (each, gap)], 1)
    placed, pixels = 1000 * series[..., :3], series[..., 3:]
    about_hips = placed - placed[:, :, HIPS].mean(2, keepdims=True)
    print(f"{np.isfinite(series[0, :, 0, 0]).sum()} bodies matched, of {sum(len(t['frame']) for t, *_ in trios)}")
    print(f"{'':48}{'raw':>8}{'smoothed':>10}{'ratio':>7}")
    for name, values in {
        "Acceleration error about the hips, mm/frame²": np.diff(about_hips, 2, axis=1),
        "Acceleration error in the camera, mm/frame²": np.diff(placed, 2, axis=1),
        "MPJPE, mm": about_hips,
        "Error in the camera, mm": placed,
        "Error in the image, pixels": pixels,
    }.items():
        raw, saved = np.nanmean(length(values[1:] - values[0])[..., LIMBS], axis=(1, 2))
        print(f"{name:48}{raw:8.1f}{saved:10.1f}{raw / saved:7.2f}")

    # Speed along the true direction, since jitter would pass for speed otherwise.
    ends = about_hips[:, :, sides("wrist", "ankle")] / 1000
    velocities = (ends[:, 2:] - ends[:, :-2]) * crossings.RATE / 2
    speeds = length(velocities[0])
    peaks = (speeds > FAST) & (speeds >= np.roll(speeds, 1, 0)) & (speeds > np.roll(speeds, -1, 0))
    true, raw, saved = (np.sum(velocities[:, peaks] * velocities[0, peaks], -1) / speeds[peaks]).mean(1)
    print(f"At {peaks.sum()} peaks over {FAST:g} m/s: true {true:.2f}, raw {raw:.2f}, smoothed {saved:.2f} m/s")
    print(f"Peak speed kept: {saved / raw:.1%} of the raw, {saved / true:.1%} of the true")


def report_take(source: Path, folder: Path, from_images: bool) -> None:
    """The take has no truth, so its jitter is the acceleration itself, of which some is real."""
    labels = dict(np.load(source / "model_labelled.npz"))
    rig_take.write_take(source, folder, labels, np.arange(len(labels["frames"])))
    options = ["--calibration", source / "cameras.json", "--fps", 60, "--out", folder / "out"]
    options += [] if from_images else ["--keypoints", folder / "keypoints"]
    if hmr(["predict", *map(str, [folder / "take", *options]), "--smooth", "--no-overlays"]):
        raise SystemExit("predict.py failed.")
    for name in ("results_raw.npz", "results.npz"):
        people, meta = load_results(folder / "out" / name)
        gaps = np.nanmean(length(people.keypoints3d - np.nanmean(labels["keypoints3d"], 0)), 1)
        points = people.keypoints3d[people.track == people.track[gaps.argmin()]][:, LIMBS]  # not the bystander
        times = np.array([frame["time"] for frame in meta["frames"]])
        jitter, jerk = (1000 * length(np.diff(points, order, axis=0)).mean() for order in (2, 3))
        peak = (length(points[2:] - points[:-2]) / (times[2:] - times[:-2])[:, None]).max()
        away = 1000 * np.nanmean(length(points - labels["keypoints3d"][:, LIMBS]))
        print(
            f"{name}: acceleration {jitter:.1f} mm/frame², jerk {jerk:.1f} mm/frame³, peak speed {peak:.2f} m/s, "
            f"{away:.1f} mm from the model-labelled triangulation"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--weights", help="BMP's")
    source.add_argument("--noise", type=float, help="scales the made-up detections' errors")
    source.add_argument("--take", type=Path, help="Pose2Sim's demo take")
    parser.add_argument("--from-images", action="store_true", help="the take by the starter weights, not by keypoints")
    parser.add_argument("--mocap", type=Path, help="the CMU clips; made-up walks otherwise")
    parser.add_argument("--seeds", type=int, nargs=2, default=(4021, 4031))
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the videos and results")
    args = parser.parse_args()
    if args.take:
        with tempfile.TemporaryDirectory() as name:
            report_take(args.take, args.keep or Path(name), args.from_images)
        return
    poser = Poser(smpl_jax.load("open"))
    clips = crossings.read_clips(args.mocap) if args.mocap else crossings.made_up_clips(40)
    generators = map(np.random.default_rng, range(*args.seeds))
    truths = [crossings.stage(rng, clips, poser, CAMERA, 2, SECONDS, room=0.5) for rng in generators]
    if args.noise is not None:
        report([by_noise(truth, poser, args.noise) for truth in truths])
        return
    with tempfile.TemporaryDirectory() as name:
        (args.keep or Path(name)).mkdir(parents=True, exist_ok=True)
        trios = by_network(truths, poser, args.weights, args.keep or Path(name))
    report(trios)
    hits, total = sum(crossings.identity_counts(truth, saved) for truth, _, saved in trios if len(saved["frame"]))
    print(f"IDF1, counting the network's misses: {hits / total:.3f}")


if __name__ == "__main__":
    main()
