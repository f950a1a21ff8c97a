"""`predict` for one camera: any mix of photos, videos and folders of frames, or a live camera."""

import argparse
import collections
import contextlib
import dataclasses
import itertools
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import bmp_jax
from hmr_cli.camera_results import CameraResults, Recording
from hmr_cli.other_body import Refitted, Residuals, body_to_refit_to
from hmr_cli.progress import progress_bar, suggest_encoder
from hmr_cli.resuming import digest, footage_digest, progress_in
from hmr_cli.status import DONE, MISTAKE, complain
from hmr_core.capture.cuts import thumbnail
from hmr_core.capture.fitters import selected
from hmr_core.capture.overlays import Illustrator
from hmr_core.capture.tracks import ASSUMED_FRAME_RATE, seconds
from hmr_core.devices import scenes_at_once
from hmr_core.geometry.affine import Size
from hmr_core.geometry.camera import Camera
from hmr_core.io.clips import Clip, LiveCamera, Timed, overlay_name, sort_inputs
from hmr_core.io.footage import Frames
from hmr_core.io.images import read_size
from hmr_core.io.journal import Entry, Journal
from hmr_core.io.photos import OVERLAYS, check_focal, list_photos, read_photo
from hmr_core.io.results import describe_view
from hmr_core.io.video import Video
from hmr_core.pipeline import Prediction, run_predictor
from hmr_core.prefetch import prefetch
from hmr_core.render.overlay import load_kernels
from hmr_core.scene import Predictor, Scene, SceneKey, View
from hmr_core.tiling import Tiled
from hmr_core.weights import STARTER
from smpl_jax import BodyModel
from smpl_jax.errors import InputError

# Seconds, on a warm start. Loading the rasteriser any sooner would take the interpreter from loading the network.
_UNTIL_THE_NETWORK_RUNS = 0.35


def run(args: argparse.Namespace, open_body: BodyModel | None = None) -> int:
    """`open_body` is given if it is loaded already, and is the weights' own."""
    given, paths = sort_inputs(args.inputs, args.out, as_frames=args.fps is not None)
    photos, clips = list_photos(given, args.out), _open_clips(paths, args.fps)
    if paths and not (photos or clips):
        return MISTAKE
    with contextlib.ExitStack() as stack:
        live = None if args.camera is None else stack.enter_context(contextlib.closing(LiveCamera(args.camera)))
        sizes = {source: clip.size for source, clip in clips.items()} | ({"the camera": live.size} if live else {})
        if args.focal is not None:
            check_focal(args.focal, photos.values())
            _check_focal(args.focal, sizes, photos)
        if not args.no_overlays:
            threading.Timer(_UNTIL_THE_NETWORK_RUNS, load_kernels).start()
        predictor, residuals = _load(args, open_body)
        identity = {
            "the photos": digest(f"{source} {footage_digest(path)}" for source, path in photos.items()),
            "the list of clips": list(clips),
            **{source: footage_digest(clip.footage) for source, clip in clips.items()},
            "--body": predictor.body.fingerprint,
        }
        job = _Job(args, predictor, stack.enter_context(progress_in(args, identity)))
        written = CameraResults(predictor, args.smooth is not False, residuals)
        written.meta["unreadable"] += [source for source in paths if source not in clips]
        complete = False
        try:
            job.find(photos, clips, live)
            complete = True
        finally:  # whatever stopped the run, what was found is kept
            written.write(args.out, job.folder, job.photos, job.recordings, complete=complete)
        if not args.no_overlays:
            job.draw(written.meta["cameras"])
    _report(args, written, len(photos))
    return MISTAKE if written.meta["unreadable"] else DONE


class _Job:
    """Runs the network over whatever the journals in `folder` do not hold yet."""

    def __init__(self, args: argparse.Namespace, predictor: Predictor, folder: Path) -> None:
        self._args, self._predictor, self.folder = args, predictor, folder
        self.photos = Journal(folder / "photos")
        self.recordings: dict[str, Recording] = {}

    def find(self, photos: dict[str, Path], clips: dict[str, Clip], live: LiveCamera | None) -> None:
        for source, clip in clips.items():
            truncated = isinstance(clip.footage, Video) and clip.footage.truncated
            self._open(source, footage=clip.footage, frame_rate=clip.frame_rate, truncated=truncated)
        self._find_in_photos(photos)
        for source, clip in clips.items():
            done, total = len(self.recordings[source].found), len(clip.footage.numbers)
            self._find_in_frames(source, clip.frames(done), total)
        if live:
            self._watch(live)

    def draw(self, cameras: dict[str, dict]) -> None:
        args, folder = self._args, self._args.out / OVERLAYS
        for source, clip in self.recordings.items():
            if clip.footage and len(clip.saved) and not (folder / overlay_name(source)).exists():
                camera = Camera(np.array(cameras[source]["intrinsics"]), clip.footage.size)
                with progress_bar(f"drawing {source}", len(clip.saved)) as bar:
                    illustrator = Illustrator(self._predictor.body, folder, args.top_view, bar.update)
                    illustrator.draw_clip(clip.saved, clip.footage, camera, clip.frame_rate)

    def _open(self, source: str, **known: Any) -> Recording:
        found, saved = (Journal(self.folder / f"{len(self.recordings)}-{stage}") for stage in ("found", "saved"))
        self.recordings[source] = Recording(found, saved, **known)
        return self.recordings[source]

    def _find_in_photos(self, photos: dict[str, Path]) -> None:
        args, rest = self._args, list(photos)[len(self.photos) :]
        found = run_predictor(
            self._predictor,
            lambda source: read_photo(source, photos[source], args.focal),
            rest,
            args.out / OVERLAYS,
            0 if args.no_overlays else None,
            scenes_at_once(),
        )
        with progress_bar("photos", len(photos), len(self.photos), "photo") as bar:
            for source, result in zip(rest, found, strict=True):
                if isinstance(result, InputError):
                    complain(result)
                self.photos.append(self._entry(Entry(source, 0, None), result, source))
                bar.update()

    def _find_in_frames(self, source: str, frames: Timed, total: int | None) -> None:
        clip, focal = self.recordings[source], self._args.focal
        waiting: collections.deque[Entry] = collections.deque()

        def decode(_: object) -> Scene | InputError | None:
            if (frame := next(frames, None)) is None:
                return None
            number, time, image = frame
            if isinstance(image, InputError):
                waiting.append(Entry(source, number, time))
                return image
            waiting.append(Entry(source, number, time, notes={"thumbnail": thumbnail(image)}))
            camera = None if focal is None else Camera.from_focal(focal, (image.shape[1], image.shape[0]))
            return Scene(SceneKey("video", sequence=source, frame=number), (View.of(image, source, camera),))

        decoded = prefetch(decode, itertools.count(), threads=1, ahead=2)
        found = run_predictor(self._predictor, _raised, iter(decoded.__next__, None), Path(), 0, scenes_at_once())
        with (
            contextlib.closing(frames),
            contextlib.closing(decoded),
            progress_bar(source, total, len(clip.found)) as bar,
        ):
            for result in found:
                entry = waiting.popleft()
                if isinstance(result, InputError):
                    if isinstance(clip.footage, Video):
                        warnings.warn(f"{result} It is taken to be truncated there.", stacklevel=1)
                        clip.truncated = True
                        return
                    complain(result)
                clip.found.append(self._entry(entry, result, f"{source}/{entry.frame}"))
                bar.update()

    def _watch(self, live: LiveCamera) -> None:
        source, pictures = f"camera{self._args.camera}", None if self._args.no_overlays else self.folder / "frames"
        clip = self._open(source)
        try:
            if not len(clip.found):  # a recording that was killed cannot go on, but is finished
                print("Recording. Press Ctrl-C to finish.")
                with contextlib.suppress(KeyboardInterrupt):
                    self._find_in_frames(source, live.frames(self._args.seconds, pictures), None)
        finally:
            live.close()
            steps = np.diff([seconds(entry) for entry in clip])
            clip.frame_rate = float(1 / np.median(steps)) if len(steps) else ASSUMED_FRAME_RATE
            clip.footage = Frames.open(pictures) if pictures and len(clip.found) else None

    def _entry(self, entry: Entry, result: Prediction | InputError, name: str) -> Entry:
        if isinstance(result, InputError):
            return dataclasses.replace(entry, notes={"unreadable": name})
        people = dataclasses.replace(result.people, vertices=None)
        notes = entry.notes | {"camera": describe_view(result.scene.views[0], self._predictor)}
        finite = np.isfinite(people.keypoints3d).all((1, 2))
        return dataclasses.replace(entry, notes=notes).holding(selected(people, finite))


def _raised(scene: Scene | InputError) -> Scene:
    if isinstance(scene, InputError):
        raise scene
    return scene


def _open_clips(paths: dict[str, Path], rate: float | None) -> dict[str, Clip]:
    clips = {}
    for source, path in paths.items():
        try:
            clips[source] = Clip.open(path, rate)
        except InputError as error:
            complain(error)
    if rate and clips and all(isinstance(clip.footage, Video) for clip in clips.values()):
        warnings.warn("--fps is for folders of frames. Videos' own times are used.", stacklevel=1)
    return clips


def _check_focal(focal: float, sizes: dict[str, Size], photos: dict[str, Path]) -> None:
    for size in sizes.values():
        Camera.from_focal(focal, size)
    for source, size in itertools.islice(_photo_sizes(photos), 1):
        sizes = sizes | {source: size}
    named = {(max(size), min(size)): source for source, size in sizes.items()}
    if len(named) > 1:
        first, second, *_ = (f"{source} ({size[0]}x{size[1]})" for size, source in named.items())
        raise InputError(f"One --focal cannot suit inputs of different sizes: {first}, {second}. Run each size apart.")


def _photo_sizes(photos: dict[str, Path]) -> Iterator[tuple[str, Size]]:
    for source, path in photos.items():
        with contextlib.suppress(InputError):
            yield source, read_size(path)


def _load(args: argparse.Namespace, open_body: BodyModel | None) -> tuple[Predictor, Residuals | None]:
    weights = STARTER if args.weights is None else args.weights
    target = body_to_refit_to(weights, args.body)
    body = open_body or (None if target else args.body)
    precision: Any = args.precision or "float32"
    predictor: Predictor = bmp_jax.load(weights, body, threshold=args.threshold, precision=precision)
    predictor = Tiled(predictor, args.tiles) if args.tiles else predictor
    return (Refitted(predictor, target), Residuals(predictor.body)) if target else (predictor, None)


def _report(args: argparse.Namespace, written: CameraResults, photos: int) -> None:
    if not (written.photos or written.frames):
        return
    done = f" Photos done: {written.photos} of {photos}." * bool(photos)
    done += f" Frames done: {written.frames}." * bool(written.frames)
    print(f"People found: {written.people}.{done} The results are in {args.out}.")
    if written.residuals:
        written.residuals.report(args.body)
    height = written.meta["smallest_height"]
    smallest = "" if height is None else f"The smallest is {height:.0f} pixels tall. "
    print(f"{smallest}If small people were missed, try --tiles {2 * (args.tiles or 1)}.")
    if written.people and any(camera["assumed"] for camera in written.meta["cameras"].values()):
        print("Distances rest on an assumed focal length. Give --focal if you know it.")
    if written.frames and not args.no_overlays:
        suggest_encoder()
