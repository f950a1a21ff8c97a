"""A scene as one of its cameras would see it without lens distortion."""

import dataclasses
import functools
from collections.abc import Callable

import cv2
import numpy as np

from hmr_core.geometry.affine import Image, Size
from hmr_core.geometry.camera import Camera, project
from hmr_core.geometry.lens import Lens
from hmr_core.scene import Scene, Sighting

# A box's corners and the middles of its sides, as shares of it.
_OUTLINE = np.array([(x, y) for x in (0, 0.5, 1) for y in (0, 0.5, 1) if (x, y) != (0.5, 0.5)])


def pinhole_view(scene: Scene, index: int) -> Scene:
    """Returns the scene with one view alone, whose intrinsics project its 3D labels onto its 2D ones and its pixels."""
    view = scene.views[index]
    seen = [person.sightings[index] for person in scene.people]
    if (camera := view.camera) and camera.lens:
        view = dataclasses.replace(
            view,
            load=functools.partial(_straightened_image, view.load, camera),
            camera=dataclasses.replace(camera, lens=None),
            ignore=tuple(_straightened(region, camera) for region in view.ignore),
        )
        seen = [sighting and _straightened(sighting, camera) for sighting in seen]
    people = (dataclasses.replace(person, sightings=(own,)) for person, own in zip(scene.people, seen, strict=True))
    return dataclasses.replace(scene, views=(view,), people=tuple(people))


def _straightened(sighting: Sighting, camera: Camera) -> Sighting:
    box, keypoints = sighting.box, sighting.keypoints
    pixels = box[:2] + _OUTLINE * (box[2:] - box[:2])
    moved = camera.undistort(np.concatenate([pixels, keypoints.points]) if keypoints else pixels)
    outline, points = np.split(moved, [len(_OUTLINE)])
    keypoints = keypoints and dataclasses.replace(keypoints, points=points)
    return dataclasses.replace(sighting, box=np.concatenate([outline.min(0), outline.max(0)]), keypoints=keypoints)


def _straightened_image(load: Callable[[], Image], camera: Camera) -> Image:
    taps = _taps(camera.lens, tuple(camera.intrinsics.ravel()), camera.size)
    return cv2.remap(load(), taps, None, cv2.INTER_LINEAR)  # type: ignore[call-overload]


@functools.lru_cache(maxsize=32)  # a dataset has few cameras, and this costs several times what decoding an image does
def _taps(lens: Lens, entries: tuple[float, ...], size: Size) -> np.ndarray:
    intrinsics = np.reshape(entries, (3, 3))
    rays = Camera(intrinsics, size).rays(np.indices(size).T.astype(float))
    return np.ascontiguousarray(project(rays, intrinsics, lens), np.float32)
