"""Finds where one shot of a video ends and the next begins, from a tiny picture of each frame."""

from collections.abc import Iterable

import cv2
import numpy as np
import scipy

from hmr_core.geometry.affine import Image

_SIZE = (16, 12)
_LEAST_CHANGE = 12.0  # levels of 255, on average over the picture
_SUDDEN = 2.5
_NEIGHBOURS = np.array([1, 1, 1, 0, 1, 1, 1], bool)


def thumbnail(image: Image) -> str:
    """Returns what `find_cuts` needs of a frame."""
    stride = max(min(image.shape[:2]) // 96, 1)
    return cv2.resize(image[::stride, ::stride], _SIZE, interpolation=cv2.INTER_AREA).tobytes().hex()


def find_cuts(frames: Iterable[tuple[int, float, str]]) -> list[int]:
    """Returns the frames that begin a new shot, from each frame's number, time and thumbnail.

    A cut changes the picture far more than any of the three frames before and after it do. Pans and flashes do not.
    """
    steps, last = [], None
    for number, time, text in frames:
        picture = np.frombuffer(bytes.fromhex(text), np.uint8).astype(int)
        if last:
            steps.append((number, time - last[0], float(np.abs(picture - last[1]).mean())))
        last = time, picture
    if not steps:
        return []
    numbers, elapsed, changes = np.transpose(steps)
    rates = changes / np.sqrt(elapsed)  # more changes over dropped frames
    usual = scipy.ndimage.maximum_filter(rates, footprint=_NEIGHBOURS, mode="constant")
    return numbers[(changes > _LEAST_CHANGE) & (rates > _SUDDEN * usual)].astype(int).tolist()
