"""Seeded scenes of several people on a floor, with exact labels."""

import functools
import math
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hmr_core.data.poses import PosePrior
from hmr_core.data.synthetic import backgrounds as scenery
from hmr_core.data.synthetic.layout import arrange, surround
from hmr_core.data.synthetic.levels import LEVELS, VERSION
from hmr_core.data.synthetic.lifelike import staging
from hmr_core.data.synthetic.lifelike.postures import Postures
from hmr_core.data.synthetic.lifelike.scenery import background_photos, has_kinds
from hmr_core.data.synthetic.lifelike.studio import Studio
from hmr_core.data.synthetic.obstacles import paint_obstacles, place_obstacles
from hmr_core.data.synthetic.outfits import Wardrobe
from hmr_core.geometry.affine import Image, Size, frame_box, inside
from hmr_core.geometry.camera import Camera, project
from hmr_core.prefetch import core_count
from hmr_core.render.rasteriser import Fragments, rasterise
from hmr_core.scene import BodyLabel, Keypoints, Person, Scene, SceneKey, Sighting, View
from smpl_jax import BodyModel
from smpl_jax.errors import InputError
from smpl_jax.rotations import matrix_from_rotvec
from smpl_jax.skeletons import SMPL, SUPERSET

MIN_VISIBLE_SHARE = 0.25
"""A view does not count a person who shows less of their silhouette than this; their box is ignored there."""

MIN_VISIBLE_KEYPOINTS = 3
"""The same holds in lifelike scenes, whose frames cut people anywhere, for those who show fewer keypoints than this."""

BLOCK = 8
"""Bodies are posed for this many consecutive scenes at once, so reading in order is the quickest."""

_POSED_TOGETHER = 4  # lifelike scenes vary too much in their head count to be posed in blocks

# How far below the visible surface a keypoint may lie, in metres, and still not be hidden by it.
_DEPTH_UNDER_SKIN = {"nose": 0.04, "eye": 0.04, "ear": 0.05, "hip": 0.2, "pelvis": 0.25, "spine": 0.25, "thorax": 0.25}
_MARGINS = np.array([_DEPTH_UNDER_SKIN.get(joint.split("_")[-1], 0.13) for joint in SUPERSET.joints])


class _Cast(NamedTuple):
    """Posed bodies, a row each."""

    betas: Float[np.ndarray, "people betas"]
    rotations: Float[np.ndarray, "people joints 3 3"]
    transl: Float[np.ndarray, "people 3"]
    vertices: Float[np.ndarray, "people vertices 3"]
    keypoints: Float[np.ndarray, "people keypoints 3"]
    bounds: Float[np.ndarray, "people 2 3"]


class SyntheticScenes:
    """A scene for every index, the same whenever it is asked for.

    Args:
        body: Any body with SMPL's skeleton.
        level: A key of `LEVELS`.
        poses: Whose motion the poses follow. "held_out" is for benchmarks only.
        size: Of the images; the level's own by default.
        views: The number of cameras.
        backgrounds: A folder of photos to use instead of drawn rooms. It may instead hold the folders
            `backgrounds`, `panoramas`, `textures` and `occluders`. Then, and for any lifelike level, every fifth photo
            is kept for "held_out".
    """

    def __init__(
        self,
        body: BodyModel,
        level: str = "full",
        *,
        poses: Literal["train", "held_out"] = "train",
        seed: int = 0,
        count: int = sys.maxsize,
        size: Size | None = None,
        views: int = 1,
        backgrounds: Path | None = None,
    ) -> None:
        if level not in LEVELS:
            raise InputError(f"There is no synthetic level {level!r}. Choose from: {', '.join(LEVELS)}.")
        if len(body.parents) != len(SMPL):
            raise InputError(f"Synthetic scenes need SMPL's 24 joints; this body has {len(body.parents)}.")
        self.name = f"synthetic-v{VERSION}-{level}"
        self.prior = PosePrior.load(poses)
        self._level, self._poses, self._seed, self._count, self._views = LEVELS[level], poses, seed, count, views
        self._size = size or self._level.size
        if self._level.lifelike:
            self._postures, self._studio = Postures(poses), Studio(body, backgrounds, poses)
        else:
            photos = background_photos(backgrounds, poses) if backgrounds and has_kinds(backgrounds) else backgrounds
            self._background = scenery.PhotoBackgrounds(photos) if photos else scenery.procedural
            self._wardrobe = Wardrobe(body)
        self.fingerprint, self._faces = body.fingerprint, body.faces
        # Posing stays on the host, so that loader threads never wait for an accelerator.
        self._body = jax.device_put(body, jax.local_devices(backend="cpu")[0])
        self._cast = functools.lru_cache(2 * core_count())(self._pose_cast)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Scene:
        if not 0 <= index < self._count:
            raise IndexError(index)
        key = SceneKey(self.name, self._poses, str(self._seed), int(index))
        rng, level = self._stream("scene", index), self._level
        camera, cast = self._stage_candidly(rng) if level.candid else self._stage(rng, index)
        cameras = surround(rng, level, camera, cast.bounds, self._views)
        if level.lifelike:
            shots = self._studio.shoot(rng, cameras, cast.vertices, cast.keypoints, cast.betas)
        else:
            shots = self._shoot(rng, cameras, cast)

        views, sightings = [], []
        for number, (camera, (image, fragments)) in enumerate(zip(cameras, shots, strict=True)):
            seen, ignore = _sight(fragments, cast.keypoints, camera, MIN_VISIBLE_KEYPOINTS * level.lifelike)
            source = f"{index:06d}.png" if len(cameras) == 1 else f"cam{number:02d}/{index:06d}.png"
            views.append(View(source, camera.size, image.copy, camera, ignore))
            sightings.append(seen)

        people = tuple(
            Person(
                sightings=tuple(seen[row] for seen in sightings),
                keypoints3d=Keypoints(SUPERSET, cast.keypoints[row], np.ones(len(SUPERSET), bool)),
                body=BodyLabel(self.fingerprint, cast.betas[row], cast.rotations[row], cast.transl[row]),
                vertices=cast.vertices[row],
            )
            for row in range(len(cast.betas))
        )
        return Scene(key, tuple(views), people, up=(0.0, 1.0, 0.0))

    def _stage(self, rng: np.random.Generator, index: int) -> tuple[Camera, _Cast]:
        block, member = divmod(index, BLOCK)
        count = rng.integers(self._level.people[0], self._level.people[1] + 1)
        *posed, bounds = (field[member, :count] for field in self._cast(block))
        camera, placed = arrange(rng, self._level, self._size, bounds)
        return camera, _place(placed, *posed, bounds)

    def _stage_candidly(self, rng: np.random.Generator) -> tuple[Camera, _Cast]:
        count = staging.head_count(rng, rig=self._views > 1)
        shape = (max(math.ceil(count / _POSED_TOGETHER), 1), _POSED_TOGETHER)
        poses = np.resize([self._postures.sample(rng) for _ in range(max(count, 1))], (*shape, len(SMPL), 3))
        headings = staging.headings(rng, (*shape, 1)).astype(np.float32)
        betas = rng.standard_normal((*shape, self._body.num_betas), np.float32).clip(-2.5, 2.5)
        groups = [_pose(self._body, *group) for group in zip(poses, headings, betas, strict=True)]
        *posed, bounds = (np.concatenate(field)[:count] for field in zip(*groups, strict=True))
        camera, placed = staging.frame(rng, self._level, self._size, bounds, rig=self._views > 1)
        return camera, _place(placed, np.concatenate(betas), *posed, bounds)

    def _shoot(self, rng: np.random.Generator, cameras: list[Camera], cast: _Cast) -> Iterator[tuple[Image, Fragments]]:
        level, wardrobe = self._level, self._wardrobe
        colours = wardrobe.fixed if level.fixed_outfit else np.stack([wardrobe.random(rng) for _ in cast.betas])
        towards_light, ambient = rng.normal((0, 1, 0.7), 0.7), rng.uniform(0.45, 0.75)
        obstacles = place_obstacles(rng, level.obstacles, cameras[0], cast.bounds) if level.obstacles else []
        for camera in cameras:
            fragments = rasterise(cast.vertices, self._faces, camera)
            image = self._background(rng, camera)
            fragments.paint(image, colours, towards_light, ambient)
            paint_obstacles(image, fragments, camera, obstacles)
            yield image, fragments

    def _stream(self, purpose: str, number: int) -> np.random.Generator:
        return np.random.default_rng([zlib.crc32(f"{self.name}/{self._poses}/{purpose}".encode()), self._seed, number])

    def _pose_cast(self, block: int) -> tuple[np.ndarray, ...]:
        """Poses as many bodies as a block's scenes can need, all at once."""
        rng, shape = self._stream("cast", block), (BLOCK, self._level.people[1])
        poses = np.reshape([self.prior.sample(rng) for _ in range(math.prod(shape))], (*shape, -1, 3))
        headings = rng.uniform(-np.pi, np.pi, (*shape, 1)).astype(np.float32)
        betas = rng.standard_normal((*shape, self._body.num_betas), np.float32).clip(-2.5, 2.5)
        return betas, *map(np.asarray, _pose(self._body, poses, headings, betas))


@jax.jit
def _pose(
    body: BodyModel,
    rotvecs: Float[Array, "*batch joints 3"],
    headings: Float[Array, "*batch 1"],
    betas: Float[Array, "*batch betas"],
) -> tuple[Array, Array, Array, Array]:
    """Returns rotations, vertices (*batch, 3, V), keypoints and bounds of bodies turned about the vertical."""
    rotations = matrix_from_rotvec(rotvecs)
    turned = matrix_from_rotvec(headings * np.array([0, 1, 0], np.float32)) @ rotations[..., 0, :, :]
    rotations = rotations.at[..., 0, :, :].set(turned)
    output = body.pose(rotations, betas)
    by_axis = output.vertices.mT
    bounds = jnp.stack([by_axis.min(-1), by_axis.max(-1)], -2)
    return rotations, by_axis, body.keypoints(output, "superset"), bounds


def _place(placed: dict[int, np.ndarray], *posed: np.ndarray) -> _Cast:
    """Moves those bodies that have a place to it. `posed` are their betas, and then what `_pose` returns."""
    betas, rotations, by_axis, keypoints, bounds = (field[list(placed)] for field in posed)
    transl = np.array(list(placed.values()), np.float32).reshape(-1, 3)
    vertices = (by_axis + transl[..., None]).swapaxes(1, 2)
    return _Cast(betas, rotations, transl, vertices, keypoints + transl[:, None], bounds + transl[:, None])


def _sight(
    fragments: Fragments, keypoints: Float[np.ndarray, "people joints 3"], camera: Camera, fewest_keypoints: int
) -> tuple[list[Sighting | None], tuple[Sighting, ...]]:
    """Returns each person's labels in one view, and apart from them those of people too hidden to count."""
    frame = frame_box(camera.size)
    points = camera.from_world(keypoints)
    pixels = project(points, camera.intrinsics)
    x, y = np.rint(pixels).clip(0, np.subtract(camera.size, 1)).astype(int).transpose(2, 0, 1)
    mine = fragments.triangle[y, x] // len(fragments.faces) == np.arange(len(points))[:, None]
    hidden = fragments.inverse_depth[y, x] * (points[..., 2] - _MARGINS * mine) > 1
    visible = inside(pixels, frame) & ~hidden
    boxes = fragments.boxes.clip(frame[[0, 1, 0, 1]], frame[[2, 3, 2, 3]])
    counted = fragments.visible_area > MIN_VISIBLE_SHARE * fragments.silhouette_area
    counted &= visible.sum(1) >= fewest_keypoints
    labelled = np.ones(len(SUPERSET), bool)
    sightings = [
        Sighting(box, float(area), Keypoints(SUPERSET, pixels[row], labelled), visible[row])
        for row, (box, area) in enumerate(zip(boxes, fragments.silhouette_area, strict=True))
    ]
    ignored = tuple(sightings[row] for row in np.flatnonzero(~counted & (fragments.visible_area > 0)))
    return [sighting if counts else None for sighting, counts in zip(sightings, counted, strict=True)], ignored
