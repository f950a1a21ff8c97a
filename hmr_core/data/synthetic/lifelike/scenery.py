"""The pictures that scenes are made from: the user's files, or drawn stand-ins for any kind that they lack."""

import functools
from pathlib import Path

import cv2
import numpy as np

from hmr_core.data.occluders import CutOut, load_occluders
from hmr_core.data.synthetic.backgrounds import random_crop, read_shrunk
from hmr_core.data.synthetic.lifelike import fabrics
from hmr_core.data.synthetic.lifelike.shapes import Texture
from hmr_core.geometry.affine import Affine, Image
from hmr_core.geometry.camera import Camera
from hmr_core.io.images import find_images
from smpl_jax.errors import InputError

KINDS = ("backgrounds", "panoramas", "textures", "occluders")
SWATCH = 128
_HELD_OUT_EVERY = 5
_STAND_INS = 64
_GROUNDS = np.array([(105, 128, 70), (90, 90, 92), (200, 180, 145), (120, 120, 122), (232, 235, 242), (150, 105, 70)])


def has_kinds(folder: Path) -> bool:
    return any((folder / kind).is_dir() for kind in KINDS)


def background_photos(folder: Path, split: str) -> list[Path]:
    """Returns the photos of a split: "held_out" has every fifth, in the order of their paths, and "train" the rest."""
    paths = find_images(folder / "backgrounds" if has_kinds(folder) else folder)
    if not paths and not has_kinds(folder):
        raise InputError(f"{folder} holds no background photos. Name a folder of JPEG or PNG files, or none.")
    return [path for number, path in enumerate(paths, 1) if (number % _HELD_OUT_EVERY == 0) == (split == "held_out")]


class Scenery:
    """Backgrounds, surfaces and cut-outs.

    Args:
        folder: Has any of `KINDS` as folders, and nothing else in it is read; or it is a folder of photos.
        split: Whose photos to use.
    """

    def __init__(self, folder: Path | None, split: str) -> None:
        self._photos = background_photos(folder, split) if folder else []
        self._panoramas, self._textures = (find_images(folder / kind) if folder else [] for kind in KINDS[1:3])
        self._cut_outs = load_occluders(folder / "occluders" if folder and (folder / "occluders").is_dir() else None)
        self._first_stand_in = _STAND_INS * (split == "held_out")

    def background(self, rng: np.random.Generator, camera: Camera, wall: float) -> Image:
        """Returns a photo or a panorama, often with a floor that ends `wall` metres ahead."""
        if self._panoramas and rng.random() < 0.12:
            image = _look_around(
                rng, read_shrunk(self._panoramas[rng.integers(len(self._panoramas))], (1024, 512)), camera
            )
        else:
            image = random_crop(rng, self._photo(rng), camera.size)
            if rng.random() < 0.08:  # a bare wall or the sky
                image = cv2.resize(cv2.resize(image[: len(image) // 3 + 1], (2, 3)), camera.size)
        if rng.random() < 0.3:
            image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.6, 2.2))
        if rng.random() < 0.35:
            self._floor(rng, image, camera, wall)
        return image

    def surface(self, rng: np.random.Generator) -> Texture:
        """Returns a square for a thing to be covered in. Some are cloth, so that cloth alone does not mean a person."""
        if rng.random() < 0.3:
            return fabrics.cloth(rng, fabrics.dye(rng), rng.uniform(0, 150), 0.4)[:SWATCH, :SWATCH].copy()
        colours = random_crop(rng, self._photo(rng), (SWATCH, SWATCH)) if rng.random() < 0.6 else self._ground(rng)
        return np.dstack([cv2.resize(colours, (SWATCH, SWATCH)), np.zeros((SWATCH, SWATCH), np.uint8)])

    def cut_out(self, rng: np.random.Generator) -> CutOut:
        cut_out = self._cut_outs[rng.integers(len(self._cut_outs))]
        return cv2.flip(cut_out, 1) if rng.random() < 0.5 else cut_out

    def _photo(self, rng: np.random.Generator) -> Image:
        if self._photos:
            return read_shrunk(self._photos[rng.integers(len(self._photos))], (448, 448))
        return _clutter(self._first_stand_in + int(rng.integers(_STAND_INS)))

    def _ground(self, rng: np.random.Generator) -> Image:
        if self._textures and rng.random() < 0.5:
            grain = read_shrunk(self._textures[rng.integers(len(self._textures))], (128, 128))[..., 1]
        else:
            grain = _grain(int(rng.integers(12)))
        colour = rng.choice(_GROUNDS) * rng.normal(1, 0.05, 3) if rng.random() < 0.85 else fabrics.dye(rng)
        contrast = rng.uniform(0.08, 0.45)
        ground = fabrics.dyed(grain, [colour * (1 - contrast), colour * (1 + contrast)])
        return cv2.cvtColor(ground, cv2.COLOR_RGBA2RGB)

    def _floor(self, rng: np.random.Generator, image: Image, camera: Camera, wall: float) -> None:
        ground = self._ground(rng)
        angle, side = rng.uniform(0, np.pi), rng.uniform(1, 4) / len(ground)
        across, along = side * np.cos(angle), side * np.sin(angle)
        to_image = camera.projection @ np.array([[across, -along, 0], [0, 0, 0], [along, across, 0], [0, 0, 1]])
        # The floor's inverse depth is linear in the pixel.
        (width, height), slope = camera.size, np.linalg.inv(to_image)[2].astype(np.float32)
        nearness = (
            slope[0] * np.arange(width, dtype=np.float32),
            slope[1] * np.arange(height, dtype=np.float32) + slope[2],
        )
        rows = np.flatnonzero(nearness[1] + nearness[0].max() > 1 / wall)
        if len(rows):
            top = int(rows[0])
            share = ((nearness[1][top:, None] + nearness[0] - 1 / wall) / abs(slope[1] * rng.uniform(1, 25))).clip(0, 1)
            to_strip = Affine.shift(0, -top).matrix @ to_image
            floor = cv2.warpPerspective(ground, to_strip, (width, height - top), borderMode=cv2.BORDER_WRAP)
            image[top:] = cv2.blendLinear(floor, image[top:], share, 1 - share)


def _look_around(rng: np.random.Generator, panorama: Image, camera: Camera) -> Image:
    """Returns what a camera sees of an equirectangular panorama, which is turned about the vertical at random."""
    size = max(camera.size[0] // 2, 1), max(camera.size[1] // 2, 1)
    to_world = camera.rotation.T @ np.linalg.inv(Affine.resize(camera.size, size).matrix @ camera.intrinsics)
    rows, columns = np.arange(size[1], dtype=np.float32)[:, None], np.arange(size[0], dtype=np.float32)
    x, y, z = (a * columns + b * rows + c for a, b, c in to_world.tolist())
    height, width = panorama.shape[:2]
    across = (np.arctan2(x, -z) / (2 * np.pi) + rng.random()) * width
    down = ((0.5 - np.arctan2(y, np.sqrt(x * x + z * z)) / np.pi) * height - 0.5).clip(0, height - 1)
    return cv2.resize(cv2.remap(panorama, across, down, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP), camera.size)


@functools.cache
def _grain(number: int) -> np.ndarray:
    """Returns a grey tile of uneven ground. Every third has a pale line along two edges, as a court or paving has."""
    rng = np.random.default_rng(number)
    values = 128 + np.sum([rng.uniform(5, 25) * fabrics.noise(rng, 256, blob, blob) for blob in (2, 8, 30, 100)], 0)
    if number % 3 == 0:
        values[:5] = values[:, :5] = 255
    return values.clip(0, 255).astype(np.uint8)


@functools.cache
def _clutter(number: int) -> Image:
    """Returns overlapping shapes of every size, whose edges and colours have roughly a photo's statistics."""
    rng, side = np.random.default_rng(number), 2 * fabrics.SIDE
    palette = np.array([fabrics.dye(rng) for _ in range(5)])
    image = cv2.resize(palette[:4].reshape(2, 2, 3).astype(np.uint8), (side, side))
    for radius in np.sort(5 / rng.uniform(0.001, 1, rng.integers(30, 400)) ** 0.6)[::-1]:
        centre, half = rng.uniform(0, side, 2), radius * 3 ** rng.uniform(-1, 1, 2)
        outline = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) if rng.random() < 0.6 else rng.normal(0, 1, (5, 2))
        colour = rng.dirichlet(np.full(5, 0.3)) @ palette * rng.uniform(0.6, 1.2)
        cv2.fillPoly(image, [(centre + outline * half).astype(np.int32)], colour.tolist(), cv2.LINE_AA)
    grain = cv2.cvtColor(cv2.resize(_grain(3 * (number % 4) + 1), (side, side)), cv2.COLOR_GRAY2RGB)
    return cv2.addWeighted(image, 0.8, grain, 0.2, 0)
