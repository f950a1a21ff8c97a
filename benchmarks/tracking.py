"""Scores one camera's tracks by IDF1, on people who cross, seen through noisy detections with gaps.

python benchmarks/tracking.py [--mocap ../shared/data/mocap] [--seeds 1000 1060] [--noise 1] [--motmetrics]

Seeds under 100 served to choose the tracker's settings.
"""

import argparse
import time
from pathlib import Path

import crossings
import numpy as np

import smpl_jax
from hmr_core.capture.steadying import steadied
from hmr_core.capture.tracks import Tracks
from hmr_core.evaluation.posing import Poser
from hmr_core.geometry.camera import Camera
from hmr_core.io.journal import Columns, some_rows

SECONDS = 6
CAMERA = Camera.from_focal(1300, (1280, 720)).looking_at(np.array([0, 0.9, 0]), position=np.array([0, 1.5, 6.0]))


def by_motmetrics(truth: Columns, found: Columns) -> np.ndarray:
    """The same counts from py-motmetrics, with pycocotools' overlaps."""
    import motmetrics
    from pycocotools import mask

    record = motmetrics.MOTAccumulator(auto_id=True)
    corners = [crossings.boxes(rows) for rows in (truth, found)]
    theirs, ours = (np.column_stack([each[:, :2], each[:, 2:] - each[:, :2]]) for each in corners)
    for frame in range(int(SECONDS * crossings.RATE)):
        true, mine = truth["frame"] == frame, found["frame"] == frame
        overlap = np.reshape(mask.iou(ours[mine], theirs[true], [0] * true.sum()), (mine.sum(), true.sum())).T
        record.update(truth["track"][true], found["track"][mine], np.where(overlap >= 0.5, 1 - overlap, np.nan))
    names = ["idtp", "idfp", "idfn"]
    hits, false, missed = motmetrics.metrics.create().compute(record, metrics=names)[names].iloc[0]
    return np.array([2 * hits, 2 * hits + false + missed])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mocap", type=Path, help="the CMU clips; made-up walks otherwise")
    parser.add_argument("--seeds", type=int, nargs=2, default=(1000, 1060))
    parser.add_argument("--noise", type=float, default=1.0, help="scales the detections' errors")
    parser.add_argument("--motmetrics", action="store_true", help="count with that package too")
    args = parser.parse_args()
    poser = Poser(smpl_jax.load("open"))
    clips = crossings.read_clips(args.mocap) if args.mocap else crossings.made_up_clips(40)
    counts: dict[str, list[np.ndarray]] = {}
    rows, spent, missed = 0, 0.0, []
    for seed in range(*args.seeds):
        rng = np.random.default_rng(seed)
        truth = crossings.stage(rng, clips, poser, CAMERA, rng.integers(2, 6), SECONDS, room=1.5)
        found = crossings.detections(rng, truth, poser, CAMERA, args.noise)
        entries, started = crossings.entries_of(found, int(SECONDS * crossings.RATE)), time.process_time()
        tracks = Tracks(entries, one_camera=True)
        rows, spent = rows + len(found["who"]), spent + time.process_time() - started
        shapes = tracks.shapes()
        saved = crossings.table(steadied(tracks.without_flickers(), poser.body, shapes))
        pairs = set(zip(found["frame"].tolist(), found["who"].tolist(), strict=True))
        seen = np.array([pair in pairs for pair in zip(truth["frame"].tolist(), truth["track"].tolist(), strict=True)])
        missed.append(1 - seen.mean())
        scores = {}
        for name, rows_counted in (("in sight", ~crossings.hidden(truth)), ("hidden too", np.ones_like(seen))):
            counted = some_rows(truth, rows_counted)
            scores[f"{name}: saved tracks"] = crossings.identity_counts(counted, saved)
            scores[f"{name}: a perfect tracker"] = np.array([2 * seen.sum(), seen.sum() + rows_counted.sum()])
            if args.motmetrics:
                scores[f"{name}: saved tracks, by motmetrics"] = by_motmetrics(counted, saved)
        scores["detected only: saved tracks"] = crossings.identity_counts(some_rows(truth, seen), saved)
        for name, count in scores.items():
            counts.setdefault(name, []).append(count)
    print(f"{len(missed)} videos, {rows} detections, {np.mean(missed):.0%} of people missed")
    for name, each in counts.items():
        hits, totals = np.transpose(each)
        print(f"IDF1 {hits.sum() / totals.sum():.4f}, worst video {(hits / totals).min():.3f}. People {name}")
    print(f"Tracking: {1000 * spent / rows:.2f} ms of processor time for each detection")


if __name__ == "__main__":
    main()
