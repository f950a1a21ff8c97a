"""The frames that a dataset's index uses, from its videos.

A frame gets its name only once it is whole, so whatever stops a run, the next one does just what is left.
"""

import collections
import dataclasses
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import filelock

from hmr_core.data.datasets import h36m, mpi3dhp, panoptic
from hmr_core.data.datasets.dataset import Dataset
from hmr_core.geometry.affine import Size
from hmr_core.io.atomic import replacing
from hmr_core.io.images import write_image
from hmr_core.io.text import listing
from hmr_core.io.video import Video
from smpl_jax.errors import InputError, MissingFileError

VIDEOS: dict[str, Callable[[Path, str], Path]] = {
    "h36m": h36m.video_of,
    "3dhp": mpi3dhp.video_of,
    "panoptic": panoptic.video_of,
}
"""For each dataset that comes as video: the video, given the root and a frame's name up to its last underscore."""

_LOCK = ".extract.lock"


@dataclasses.dataclass(frozen=True)
class Job:
    """The frames that are still to be taken from one video: their files' names from the root, by number from 0."""

    video: Path
    size: Size
    frames: dict[int, str]


def find_jobs(dataset: Dataset) -> list[Job]:
    """Returns what is left to extract, after listing together every video that is needed and absent."""
    views = dataset.table.views
    if views.file is not None or dataset.name not in VIDEOS:
        raise InputError(f"These frames of {dataset.name} do not come from videos. Extract {listing(VIDEOS)}.")
    wanted: dict[str, dict[int, str]] = collections.defaultdict(dict)
    sizes, numbers = {}, dataset.table.scenes.frame[views.scene].tolist()
    for row, name in enumerate(map(bytes.decode, views.source.tolist())):
        if not _is_there(dataset.root / name):
            if (stem := name.rpartition("_")[0]) not in sizes:
                sizes[stem] = tuple(views.size[row].tolist())
            wanted[stem][numbers[row]] = name
    jobs = [Job(VIDEOS[dataset.name](dataset.root, stem), sizes[stem], frames) for stem, frames in wanted.items()]
    if absent := [job.video for job in jobs if not job.video.is_file()]:
        raise MissingFileError(f"These videos of {dataset.name} are missing: {listing(absent)}. Download them.")
    return jobs


def extract(root: Path, jobs: Sequence[Job], workers: int, on_frame: Callable[[], Any] = lambda: None) -> None:
    """Decodes several videos at once. One that is damaged or short is reported after all the others are done."""
    stop = threading.Event()

    def attempt(job: Job) -> str | None:
        try:
            if not stop.is_set():
                _extract_video(root, job, stop, on_frame)
        except InputError as error:
            return str(error)
        return None

    try:
        with filelock.FileLock(root / _LOCK, timeout=0), ThreadPoolExecutor(workers) as pool:
            try:
                problems = list(filter(None, pool.map(attempt, jobs)))
            finally:
                stop.set()
    except filelock.Timeout:
        raise InputError(f"Frames are already being extracted into {root}. Wait for that run to end.") from None
    except OSError as error:
        raise InputError(f"Frames cannot be written in {root} ({error}). Put that right, and run this again.") from None
    if problems:
        raise InputError("\n  ".join(["All other frames were extracted, but not those of these videos:", *problems]))


def _extract_video(root: Path, job: Job, stop: threading.Event, on_frame: Callable[[], Any]) -> None:
    video, numbers = Video.open(job.video), sorted(job.frames)
    if video.size != job.size:
        raise InputError(f"{job.video} is {video.size}, not {job.size} as calibrated. Use the original video.")
    within = [number for number in numbers if number in video.numbers]
    for number, image in zip(within, video.read(within), strict=True):
        if stop.is_set():
            return
        if isinstance(image, InputError):
            raise image
        with replacing(root / job.frames[number]) as partial:
            write_image(partial, image)
        on_frame()
    if within != numbers:
        raise InputError(
            f"{job.video} has {len(video.numbers)} frames, but frame {numbers[-1]} is labelled. Download it again."
        )


def _is_there(frame: Path) -> bool:
    # A power cut can leave an empty file under its final name.
    return frame.is_file() and frame.stat().st_size > 0
