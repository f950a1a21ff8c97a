"""`predict` for a calibrated take: find and track its people, give each one shape, and draw all views."""

import argparse
import collections
import warnings
from collections.abc import Container, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
from tqdm import tqdm

from hmr_cli.methods import load_lmt
from hmr_cli.options import LMT_OPTIONS, claim_results, first_given
from hmr_cli.rig_options import Rig, detect_sample, diagnose, open_rig
from hmr_cli.status import DONE
from hmr_core.bodies import BodyConfig, body_for_weights
from hmr_core.capture import footage
from hmr_core.capture.fitters import BAD_RESIDUAL, KeypointFitter, PointFitter, nobody, with_meshes
from hmr_core.capture.matching import Found
from hmr_core.capture.overlays import write_overlays
from hmr_core.capture.performance import Performance, split
from hmr_core.capture.reprojection import ReprojectionErrors
from hmr_core.capture.vertical import parse_up
from hmr_core.io import results
from hmr_core.io.photos import OVERLAYS
from hmr_core.scene import People, SceneKey
from smpl_jax import BodyModel
from smpl_jax.errors import InputError

Item = TypeVar("Item")
Frames = Iterator[tuple[int, People]]

_IF_NETWORK_FINDS_NOBODY = (
    "The weights may not suit this footage: lower --threshold to see their best guess. Or the calibration has a "
    "mistake, such as its unit or swapped cameras, which --keypoints DIR would name."
)
_DOUBTFUL_UP = 45.0  # degrees from the estimate


class _Record:
    """The results so far, with what is to be said of them."""

    def __init__(self, rig: Rig, body: BodyModel, method: dict[str, Any], up: np.ndarray) -> None:
        self._rig, self._errors = rig, ReprojectionErrors(rig.cameras)
        self.writer = results.RigResultsWriter(body, method, cameras=rig.cameras, up=up, frame_rate=rig.take.frame_rate)
        self.frames = self._empty_frames = 0
        self.tracks: set[int] = set()
        self.bad_fits: list[dict[str, int]] = []

    def keeping(self, frames: Frames) -> Frames:
        for frame, people in frames:
            self.writer.add(self._rig.take.name, frame, self._rig.take.time(frame), people)
            self.frames += 1
            self._empty_frames += not len(people)
            self.tracks.update(people.track.tolist())
            self._errors.add(people, (self._rig.detections or {}).get(frame, {}))
            if people.residual is not None:
                bad = people.track[~(people.residual < BAD_RESIDUAL)]
                self.bad_fits += [{"frame": int(frame), "track": track} for track in bad.tolist()]
            yield frame, people

    def write(self, args: argparse.Namespace) -> None:
        self.writer.write(
            args.out / results.FILE_NAME,
            complete=self.frames == len(self._rig.take.frames),
            calibration={"format": self._rig.calibration.format, "unit": self._rig.calibration.unit},
            offsets=dict(args.offset or []),
            up_estimated=args.up is None,
            reprojection_error=self._errors.summary(),
            bad_fits=self.bad_fits,
        )

    def report(self, threshold: float | None) -> None:
        if not self.writer.rows:
            advice = f"Lower --threshold from {threshold:g}, or run" if threshold else "Run"
            advice = _IF_NETWORK_FINDS_NOBODY if self._rig.detections is None else f"{advice} hmr check on this take."
            warnings.warn(f"Nobody was seen by two cameras at once. {advice}", stacklevel=1)
            return
        width = max(map(len, [*self._rig.cameras, "camera"]))
        print(f"Reprojection error, in pixels:\n  {'camera':{width}}  median    mean  matched")
        for name, error in self._errors.summary().items():
            median, mean = ("-" if error[key] is None else f"{error[key]:.1f}" for key in ("median", "mean"))
            print(f"  {name:{width}}  {median:>6}  {mean:>6}  {error['matched']} of {self.writer.rows}")
        if self._empty_frames:
            print(f"Nobody was found in {self._empty_frames} of {self.frames} frames.")
        if self.bad_fits:
            warnings.warn(
                f"{len(self.bad_fits)} of {self.writer.rows} bodies lie over {100 * BAD_RESIDUAL:.0f} cm from their "
                f"points, first in frame {self.bad_fits[0]['frame']}. The results list them as bad_fits.",
                stacklevel=1,
            )


def run(args: argparse.Namespace) -> int:
    _check_arguments(args)
    up = None if args.up is None else parse_up(args.up)
    rig = open_rig(args, args.inputs[0])
    network = None
    if args.weights or not args.keypoints:  # the threshold is for whichever finds the people
        network = load_lmt(args, None if args.keypoints else args.threshold)
    body = network.body if network else body_for_weights(BodyConfig(), args.body)
    up = _look_over(rig, network, up, args.skip_checks)
    record = _Record(rig, body, network.describe() if network else {"method": "keypoints"}, up)
    claim_results(args)

    performance: Performance[Any] = Performance(rig.take.name, rig.take.frame_rate, nobody(body))
    try:
        if network:
            kept = record.keeping(_by_network(rig, performance, network, up, args.threshold))
        else:
            kept = record.keeping(_by_keypoints(rig, performance, body, args.threshold))
        drawn = write_overlays(kept, rig.take, rig.cameras, body.faces, args.out / OVERLAYS)
        _exhaust(_progress(kept if args.no_overlays else drawn, rig, "fitting"))
    finally:  # whatever stopped the run, what was found is kept
        if network:
            _exhaust(record.keeping(performance.remaining()))
        if record.frames:
            record.write(args)

    record.report(args.threshold)
    if args.up is None:
        print(f"Up was estimated as {_as_option(up)}. Give --up if you know it.")
    print(f"People found: {len(record.tracks)}. Frames done: {record.frames}. The results are in {args.out}.")
    return DONE


def _look_over(rig: Rig, network: Any, up: np.ndarray | None, skip_checks: bool) -> np.ndarray:
    """Checks the rig before the long run, and returns the up axis."""
    if skip_checks and up is not None:
        return up
    if rig.detections is None and not skip_checks:
        first_look = diagnose(rig)
        if any(finding.is_error for finding in first_look.findings):  # no network can look through such cameras
            first_look.require_sound("add --skip-checks")
    sample = detect_sample(rig, network, up) if rig.detections is None else rig.detections
    if not skip_checks:
        diagnose(rig, sample).require_sound()
    estimate = footage.up_of(rig.cameras, sample)
    if up is not None and (angle := np.degrees(np.arccos(np.clip(up @ estimate, -1, 1)))) > _DOUBTFUL_UP:
        warnings.warn(
            f"--up is {angle:.0f} degrees from {_as_option(estimate)}, which the cameras and people suggest. "
            "It is used as given: check that it is in the calibration's axes.",
            stacklevel=1,
        )
    return estimate if up is None else up


def _as_option(up: np.ndarray) -> str:
    return ",".join(f"{part:.2f}" for part in up.round(2) + 0)


def _check_arguments(args: argparse.Namespace) -> None:
    if len(args.inputs) > 1:
        raise InputError("--calibration takes one input: the folder that holds a video or a folder for each camera.")
    if args.keypoints and not args.weights and (option := first_given(args, LMT_OPTIONS)):
        raise InputError(f"{option} serves LMT, which --keypoints alone does not run. Add --weights, or omit it.")
    if args.threshold is not None and not 0 <= args.threshold <= 1:
        raise InputError(f"--threshold is a score from 0 to 1; got {args.threshold}.")
    for given in filter(None, (args.inputs[0], args.keypoints, args.calibration)):
        if given.resolve().is_relative_to((args.out / OVERLAYS).resolve()):
            raise InputError(f"{given} lies where the overlays are to be written. Choose another --out.")


def _matched(rig: Rig, frame: int, views: Container[str], threshold: float | None) -> list[Found]:
    seen = {name: people for name, people in (rig.detections or {}).get(frame, {}).items() if name in views}
    return [person for person in footage.match(rig.cameras, seen) if person.score >= (threshold or 0)]


def _by_keypoints(rig: Rig, performance: Performance[Found], body: BodyModel, threshold: float | None) -> Frames:
    for frame in _progress(rig.take.frames, rig, "matching"):
        performance.add(frame, _matched(rig, frame, rig.cameras, threshold))
    return performance.bodies(KeypointFitter(body, list(rig.cameras.values())))


def _by_network(
    rig: Rig, performance: Performance[People], network: Any, up: np.ndarray, threshold: float | None
) -> Frames:
    for frame, images in _progress(rig.take.images(), rig, "predicting"):
        scene = footage.scene_of(SceneKey("take", sequence=rig.take.name, frame=frame), rig.cameras, images, up)
        found = None if rig.detections is None else _matched(rig, frame, images, threshold)
        in_sight = len(scene.views) > 1 and found != []
        performance.add(
            frame, split(footage.predict_scene(network, scene, list(rig.cameras), found)) if in_sight else []
        )
    if network.indices is None:
        return ((frame, with_meshes(network.body, people)) for frame, people in performance.remaining())
    return performance.bodies(PointFitter(network.body, network.indices, network.solver))


def _exhaust(items: Iterable[object]) -> None:
    collections.deque(items, maxlen=0)


def _progress(items: Iterable[Item], rig: Rig, stage: str) -> Iterable[Item]:
    return tqdm(items, stage, total=len(rig.take.frames), unit="frame", disable=None, leave=False)
