"""Objects to paste over people: cut-outs from PASCAL VOC or any folder, or drawn shapes."""

import math
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
import PIL.Image
from jaxtyping import Float, UInt8

from hmr_core.geometry.affine import Image
from hmr_core.io.images import find_images, read_image
from hmr_core.prefetch import core_count, prefetch
from smpl_jax.errors import InputError, MissingFileError

CutOut = UInt8[np.ndarray, "height width 4"]

MAX_OBJECTS = 20_000
_MAX_SIDE = 256
_DRAWN_COUNT, _DRAWN_SIDE = 256, 64
_VOC_FOLDERS = (".", "VOC2012", "VOCdevkit/VOC2012")
_VOC_MIN_PIXELS, _VOC_RIM_ALPHA = 500, 192


def load_occluders(folder: Path | None) -> list[CutOut]:
    """Returns the objects of PASCAL VOC that are not people, or a folder's images with transparency.

    Without a folder they are drawn shapes, the same every time.
    """
    if folder is None:
        return [_drawn(np.random.default_rng(number)) for number in range(_DRAWN_COUNT)]
    if not folder.is_dir():
        raise MissingFileError(f"There is no folder {folder}. Name PASCAL VOC 2012, or a folder of RGBA cut-outs.")
    voc = next((folder / name for name in _VOC_FOLDERS if (folder / name / "SegmentationObject").is_dir()), None)
    paths = find_images(voc / "SegmentationObject" if voc else folder)
    if len(paths) > MAX_OBJECTS:
        raise InputError(f"{folder} holds {len(paths):,} images, and the limit is {MAX_OBJECTS:,}. Name a part of it.")
    read = prefetch(_from_voc if voc else _from_file, paths, threads=core_count(), ahead=4 * core_count())
    if not (objects := [cut_out for found in read for cut_out in found]):
        raise InputError(f"{folder} holds no objects. Name PASCAL VOC 2012, or a folder of RGBA cut-outs.")
    return objects


def paste(image: Image, cut_out: CutOut, centre: Float[np.ndarray, " 2"], area: float) -> None:
    """Blends an object onto an image in place, scaled so that its box covers `area` square pixels."""
    factor = math.sqrt(area / (cut_out.shape[0] * cut_out.shape[1]))
    height, width = (max(round(factor * side), 1) for side in cut_out.shape[:2])
    left, top = (round(middle - (side - 1) / 2) for middle, side in zip(centre.tolist(), (width, height), strict=True))
    below = image[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
    if below.size:
        sized = cv2.resize(cut_out, (width, height), interpolation=cv2.INTER_AREA if factor < 0.5 else cv2.INTER_LINEAR)
        sized = sized[max(-top, 0) :, max(-left, 0) :][: below.shape[0], : below.shape[1]]
        alpha = sized[..., 3] / np.float32(255)
        below[:] = cv2.blendLinear(cv2.cvtColor(sized, cv2.COLOR_RGBA2RGB), below, alpha, 1 - alpha)


def _from_file(path: Path) -> list[CutOut]:
    pixels = _pixels(path, "RGBA")
    left, top, width, height = cv2.boundingRect(pixels[..., 3].copy())
    if pixels[..., 3].min() == 255 or not width:
        raise InputError(f"{path} is not a cut-out. Save it with a transparent background, or take it out.")
    return [_shrunk(pixels[top : top + height, left : left + width], 1.0)]


def _from_voc(mask_path: Path) -> list[CutOut]:
    root, name = mask_path.parents[1], mask_path.stem
    try:
        entries = ElementTree.parse(path := root / "Annotations" / f"{name}.xml").findall("object")
    except (OSError, ElementTree.ParseError) as error:
        raise InputError(f"{path} cannot be read ({error}). Unpack PASCAL VOC again.") from None
    wanted = [
        number
        for number, entry in enumerate(entries, start=1)
        if entry.findtext("name") != "person" and "1" not in (entry.findtext("difficult"), entry.findtext("truncated"))
    ]
    if not wanted:
        return []
    photo, numbers = read_image(root / "JPEGImages" / f"{name}.jpg"), _pixels(mask_path, None)
    if numbers.shape != photo.shape[:2]:
        raise InputError(f"{mask_path} is not a palette image of its photo's size. Unpack PASCAL VOC again.")
    objects = []
    for mask in ((numbers == number).astype(np.uint8) for number in wanted):
        if mask.sum() >= _VOC_MIN_PIXELS:
            core = cv2.erode(mask, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (8, 8)))
            alpha = np.where(core, 255, _VOC_RIM_ALPHA * mask).astype(np.uint8)
            left, top, width, height = cv2.boundingRect(mask)
            objects.append(_shrunk(np.dstack([photo, alpha])[top : top + height, left : left + width], 0.5))
    return objects


def _pixels(path: Path, mode: str | None) -> np.ndarray:
    try:
        with PIL.Image.open(path) as file:
            return np.asarray(file.convert(mode) if mode else file)
    except (OSError, SyntaxError, ValueError, PIL.Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read ({error}). Copy it again, or take it out.") from None


def _shrunk(cut_out: CutOut, factor: float) -> CutOut:
    factor = min(factor, _MAX_SIDE / max(cut_out.shape[:2]))
    height, width = (max(round(factor * side), 1) for side in cut_out.shape[:2])
    return cv2.resize(cut_out, (width, height), interpolation=cv2.INTER_AREA)


def _drawn(rng: np.random.Generator) -> CutOut:
    """A blotchy, striped polygon."""
    colours = rng.uniform(0, 255, 3) + rng.normal(0, rng.uniform(5, 70), (*rng.integers(1, 9, 2), 3))
    size = (_DRAWN_SIDE, round(_DRAWN_SIDE * 2 ** rng.uniform(-1, 1)))
    blend = cv2.INTER_NEAREST if rng.random() < 0.5 else cv2.INTER_LINEAR
    texture = cv2.resize(colours.clip(0, 255).astype(np.uint8), size, interpolation=blend)
    corners = rng.integers(4, 14)
    angles = 2 * np.pi * (np.arange(corners) + rng.uniform(0, 0.8, corners)) / corners
    outline = rng.uniform(0.55, 1, (corners, 1)) * np.stack([np.cos(angles), np.sin(angles)], -1)
    outline = (outline - outline.min(0)) / np.ptp(outline, axis=0) * np.subtract(size, 1)
    alpha = cv2.fillPoly(np.zeros(size[::-1], np.uint8), [outline.round().astype(np.int32)], (255,), cv2.LINE_AA)
    return np.dstack([texture, alpha])
