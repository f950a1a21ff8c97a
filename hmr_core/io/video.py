"""Videos, decoded in order and a frame at a time, upright and as 8-bit RGB."""

from __future__ import annotations

import contextlib
import dataclasses
import struct
import warnings
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from jaxtyping import Float

from hmr_core.geometry.affine import Image, Size
from smpl_jax.errors import InputError, MissingFileError

SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".m2ts", ".wmv"})
_EDITABLE = (".mp4", ".m4v", ".mov")
_SOUND_OVERRUN = 0.5  # seconds


def is_video(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


@dataclasses.dataclass(frozen=True, eq=False)
class Video:
    """A video file, whose frames are numbered from 0 as they are shown.

    Attributes:
        size: Of the frames that are read, with any rotation tag applied.
        frame_rate: Frames a second, not counting any that were dropped.
        times: When each frame is shown, in seconds from the first.
        truncated: Whether the frames end before its header says.
    """

    path: Path
    size: Size
    frame_rate: float
    times: Float[np.ndarray, " frames"]
    truncated: bool = False

    @classmethod
    def open(cls, path: Path, *, square_pixels: bool = False) -> Video:
        """Decodes the first frame, and reads the times of the others, since headers misstate their count.

        Args:
            square_pixels: Whether to stretch an anamorphic picture as players do. A calibration expects it as stored.
        """
        with _capture(path) as capture:
            stated_rate, stated_count = capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_COUNT)
            decoded, first = capture.read()
            across, down = _stretch(capture) if square_pixels else (1, 1)
        if not decoded or not stated_rate > 0:
            raise InputError(f"{path} has no frame that can be decoded. Export it again, as H.264 in MP4.")
        stamps = _stamps(path)
        # An MP4's count takes in frames that were trimmed off. Others but AVI state only a duration, maybe the sound's.
        truncated, duration = _outline(path) if path.suffix.lower() in _EDITABLE else (False, 0.0)
        slack = 1.5 / stated_rate if path.suffix.lower() == ".avi" else _SOUND_OVERRUN
        if len(stamps) < stated_count:
            truncated |= bool(np.ptp(stamps) + slack < (duration or stated_count / stated_rate))
        rate, times = _timing(_shown(stamps, path, truncated), stated_rate)
        if truncated:
            warnings.warn(
                f"{path} is truncated or damaged: it ends after {len(times)} frames, before its header says. Those are "
                "used. Copy it again for the rest.",
                stacklevel=1,
            )
        return cls(path, (round(across * first.shape[1]), round(down * first.shape[0])), rate, times, truncated)

    @property
    def numbers(self) -> range:
        return range(len(self.times))

    def read(self, numbers: Iterable[int]) -> Generator[Image | InputError, None, None]:
        """Yields the frames of these ascending numbers, or for each that cannot be decoded, the error."""
        with _capture(self.path) as capture:
            passed, sound = 0, True
            for number in numbers:
                # Seeking is not exact to the frame, so those between are decoded too.
                while sound and passed <= number:
                    sound = capture.grab()  # past a frame that fails, the others' numbers are unknown
                    passed += sound
                decoded, pixels = capture.retrieve() if sound else (False, None)
                if decoded and pixels is not None:
                    if pixels.shape[1::-1] != self.size:
                        pixels = cv2.resize(pixels, self.size)
                    yield cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
                else:
                    yield InputError(f"{self.path} is damaged: {passed} of its {len(self.times)} frames were decoded.")


@contextlib.contextmanager
def _capture(path: Path, *options: int) -> Iterator[cv2.VideoCapture]:
    if not path.is_file():
        raise MissingFileError(f"{path} does not exist. Check the path.")
    # FFmpeg would take the start of a relative name such as `cam:1.mp4` for a protocol.
    capture = cv2.VideoCapture(str(path.resolve()), cv2.CAP_FFMPEG, options)
    try:
        if not capture.isOpened():
            raise InputError(
                f"{path} is not a video that can be read, or was truncated before its index. Copy it again, or "
                "export it as H.264 in MP4."
            )
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        yield capture
    finally:
        capture.release()


def _stretch(capture: cv2.VideoCapture) -> tuple[float, float]:
    """Returns the factors for the upright picture's width and height that make its pixels square."""
    wide, tall = capture.get(cv2.CAP_PROP_SAR_NUM), capture.get(cv2.CAP_PROP_SAR_DEN)
    if min(wide, tall) <= 0 or abs(wide / tall - 1) < 0.01:  # encoders record even the rounding of a size
        return 1, 1
    return (1, wide / tall) if capture.get(cv2.CAP_PROP_ORIENTATION_META) % 180 else (wide / tall, 1)


def _outline(path: Path) -> tuple[bool, float]:
    """Returns whether an MP4 file ends inside the box that holds its frames, and its stated seconds, or else 0."""
    end, place, duration = path.stat().st_size, 0, 0.0
    with path.open("rb") as file:
        while place + 16 <= end:
            file.seek(place)
            size, kind, long_size = struct.unpack(">I4sQ", file.read(16))
            size = long_size if size == 1 else size
            if size < 8 or place + size > end:
                return size >= 8 and kind in (b"mdat", b"moof"), duration
            if kind == b"mvhd":
                duration = _stated_seconds(file, place)
            place += 8 if kind == b"moov" else size  # whose own boxes are walked too
    return False, duration


def _stated_seconds(file: BinaryIO, header: int) -> float:
    file.seek(header + 8)
    layout = struct.Struct(">19xIQ" if file.read(1) == b"\1" else ">11xIi")
    ticks_a_second, ticks = layout.unpack(file.read(layout.size).ljust(layout.size, b"\0"))
    return max(ticks, 0) / ticks_a_second if ticks_a_second else 0.0


def _stamps(path: Path) -> Float[np.ndarray, " frames"]:
    """Returns the sorted times of a video's packets, without decoding them."""
    milliseconds = []
    with _capture(path, cv2.CAP_PROP_FORMAT, -1) as capture:
        while capture.grab():
            milliseconds.append(capture.get(cv2.CAP_PROP_POS_MSEC))
    return np.sort(milliseconds) / 1000


def _shown(stamps: Float[np.ndarray, " packets"], path: Path, truncated: bool) -> Float[np.ndarray, " frames"]:
    if path.suffix.lower() not in _EDITABLE or len(stamps) < 2:
        return stamps
    # A video trimmed without re-encoding keeps earlier packets that it never shows. Only decoding tells how many.
    span = _last_shown(path, len(stamps)) + np.median(np.diff(stamps)) / 2
    return stamps[stamps <= stamps[0] + span] if truncated else stamps[stamps >= stamps[-1] - span]


def _last_shown(path: Path, packets: int) -> float:
    """Returns the time of the last frame, decoding as little as it can."""
    before_end, last = 4, -1.0
    with _capture(path) as capture:
        while last < 0 and before_end < 4 * packets:
            capture.set(cv2.CAP_PROP_POS_FRAMES, max(packets - before_end, 0))
            while capture.grab():
                last = max(last, capture.get(cv2.CAP_PROP_POS_MSEC) / 1000)
            before_end *= 4
    return last if last > 0 else np.inf


def _timing(stamps: Float[np.ndarray, " frames"], stated_rate: float) -> tuple[float, Float[np.ndarray, " frames"]]:
    steady, steps = np.arange(len(stamps)) / stated_rate, np.diff(stamps)
    # Some containers, such as AVI, give packets no times of their own.
    untimed = not len(steps) or steps[0] <= 0 or np.mean(steps <= 0) > 0.05
    if untimed or np.abs(stamps - stamps[0] - steady).max() < 0.25 / stated_rate:
        return stated_rate, steady
    times = stamps - stamps[0] + 1e-6 * np.append(0, steps <= 0).cumsum()  # the odd frame repeats another's time
    usual = np.quantile(steps, 0.5, method="lower")
    return float(1 / steps[np.abs(steps - usual) < usual / 2].mean()), times
