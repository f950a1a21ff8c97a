"""What lies behind synthetic people: a drawn room, or a crop of the user's photos."""

import functools
from pathlib import Path

import cv2
import numpy as np

from hmr_core.geometry.affine import Affine, Image, Size
from hmr_core.geometry.camera import Camera
from hmr_core.io.images import find_images, read_image
from smpl_jax.errors import InputError

_WALL_DISTANCE = 25.0
_TILES = 8


def procedural(rng: np.random.Generator, camera: Camera) -> Image:
    """Draws a cluttered wall and a tiled floor in the camera's perspective."""
    width, height = camera.size
    tones = rng.uniform(40, 215, (3, 1)) + rng.uniform(-40, 40, (3, 3))
    blotches = (tones[0] + rng.normal(0, 18, (4, 4, 3))).clip(0, 255).astype(np.uint8)
    image = cv2.resize(blotches, camera.size, interpolation=cv2.INTER_LINEAR)

    ahead = camera.rotation[2] * (1, 0, 1)
    far_floor = camera.position * (1, 0, 1) + _WALL_DISTANCE * ahead
    skirting = int(np.clip(camera.project(far_floor[None])[0, 1], 0, height - 1))
    # The floor is drawn at half size, which is four times as quick and softens its far tiles.
    floor_size = (width, height - skirting)
    drawn_size = ((width + 1) // 2, (floor_size[1] + 1) // 2)
    tiles = (tones[1] + rng.random((_TILES, _TILES, 1)) * 0.6 * (tones[2] - tones[1])).astype(np.uint8)
    angle, side = rng.uniform(0, np.pi), rng.uniform(0.3, 1.2)
    across, along = side * np.cos(angle), side * np.sin(angle)
    world_from_tiles = np.array([[across, -along, 0], [0, 0, 0], [along, across, 0], [0, 0, 1]])
    drawn = camera.warped(Affine.shift(0, -skirting).then(Affine.resize(floor_size, drawn_size)), drawn_size)
    floor = cv2.warpPerspective(
        tiles, drawn.projection @ world_from_tiles, drawn_size, flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_WRAP
    )
    image[skirting:] = cv2.resize(floor, floor_size, interpolation=cv2.INTER_LINEAR)

    count = rng.integers(3, 10)
    centres = (rng.random((count, 2)) * (width, 0.7 * height)).astype(int)
    halves = (rng.uniform(0.01, 0.15, (count, 2)) * height).astype(int) + 1
    colours = rng.uniform(40, 215, (count, 1)) + rng.uniform(-40, 40, (count, 3))
    for index, ((x, y), (dx, dy), colour) in enumerate(
        zip(centres.tolist(), halves.tolist(), colours.tolist(), strict=True)
    ):
        if index % 3 == 0:
            cv2.rectangle(image, (x - dx, y - dy), (x + dx, y + dy), colour, cv2.FILLED)
        elif index % 3 == 1:
            cv2.line(image, (x - dx, y - 2 * dy), (x + dx, y + 2 * dy), colour, 1 + dx // 6)
        else:
            cv2.ellipse(image, (x, y), (dx, dy), 0, 0, 360, colour, cv2.FILLED)
    return image


class PhotoBackgrounds:
    """Random crops of some photos, or of those in a folder. They should show no people."""

    def __init__(self, photos: Path | list[Path]) -> None:
        self._paths = photos if isinstance(photos, list) else find_images(photos)
        if not self._paths:
            raise InputError(f"{photos} holds no background photos. Name a folder of JPEG or PNG files, or none.")

    def __call__(self, rng: np.random.Generator, camera: Camera) -> Image:
        return random_crop(rng, read_shrunk(self._paths[rng.integers(len(self._paths))], camera.size), camera.size)


def random_crop(rng: np.random.Generator, photo: Image, size: Size) -> Image:
    """Returns a part of a photo, at up to twice the zoom that would fill `size`, and mirrored half of the time."""
    (width, height), (photo_height, photo_width) = size, photo.shape[:2]
    zoom = max(width / photo_width, height / photo_height) * rng.uniform(1, 2)
    crop_width, crop_height = max(int(width / zoom), 1), max(int(height / zoom), 1)
    left, top = rng.integers((photo_width - crop_width + 1, photo_height - crop_height + 1))
    image = cv2.resize(photo[top : top + crop_height, left : left + crop_width], size)
    return cv2.flip(image, 1) if rng.random() < 0.5 else image


@functools.lru_cache(maxsize=128)
def read_shrunk(path: Path, size: Size) -> Image:
    """Reads a photo at no more than the detail that the tightest crop shows."""
    photo = read_image(path)
    factor = 2 * max(size[0] / photo.shape[1], size[1] / photo.shape[0])
    return cv2.resize(photo, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA) if factor < 1 else photo
