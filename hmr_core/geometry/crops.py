"""Square crops as cameras of their own, which stand where the real one does and have no lens."""

import dataclasses

import cv2
import numpy as np
from jaxtyping import Float

from hmr_core.geometry.affine import Affine, Image
from hmr_core.geometry.camera import Camera, project

Box = Float[np.ndarray, " 4"]

# The source is averaged down to this many pixels for each of the crop's, so that bilinear taps skip none.
_OVERSAMPLING = 1.4


def box_camera(camera: Camera, box: Box, side: int) -> Camera:
    """Returns the camera of a box, made square, in the undistorted image."""
    outline = camera.undistort(_outline(box))
    lowest, highest = outline.min(0), outline.max(0)
    scale = side / (highest - lowest).max()
    shift = (side - 1) / 2 - scale * (lowest + highest) / 2
    affine = Affine(np.array([[scale, 0, shift[0]], [0, scale, shift[1]], [0, 0, 1]]))
    return dataclasses.replace(camera.warped(affine, (side, side)), lens=None)


def aimed_camera(camera: Camera, box: Box, side: int, up: Float[np.ndarray, " 3"]) -> Camera:
    """Returns a camera that is turned towards a box and held upright.

    A person then looks the same at the edge of a wide lens, or in a camera on its side, as anywhere else.
    """
    rays = camera.rays(_outline(box))
    forward = _unit(_unit(rays).mean(0))
    x, y, z = forward.tolist()
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    # The image's own up decides for a camera that looks straight down.
    right = _unit(cross @ (camera.rotation @ up - (0, 1e-6, 0)))
    turn = np.array([right, cross @ right, forward])
    focal = side / 2 / np.abs(project(rays @ turn.T, np.eye(3))).max()
    intrinsics = np.array([[focal, 0, (side - 1) / 2], [0, focal, (side - 1) / 2], [0, 0, 1]])
    return Camera(intrinsics, (side, side), turn @ camera.rotation, turn @ camera.translation)


def move_pixels(pixels: Float[np.ndarray, "n 2"], source: Camera, target: Camera) -> Float[np.ndarray, "n 2"]:
    """Maps pixels between two cameras that stand in one place."""
    return project(source.rays(pixels) @ (source.rotation @ target.rotation.T), target.intrinsics, target.lens)


def resample(image: Image, source: Camera, target: Camera) -> Image:
    """Returns what `target`, which has no lens, sees of `source`'s image. Whatever lies outside it is black."""
    width, height = target.size
    to_rays = source.rotation @ target.rotation.T @ np.linalg.inv(target.intrinsics)
    rays = np.arange(width)[:, None] * to_rays[:, 0] + np.arange(height)[:, None, None] * to_rays[:, 1] + to_rays[:, 2]
    taps = project(rays, source.intrinsics, source.lens)
    step = float(np.linalg.norm(taps[height // 2, width // 2] - taps[height // 2, width // 2 - 1]))
    if step > _OVERSAMPLING:
        edge = np.concatenate([taps[0], taps[-1], taps[:, 0], taps[:, -1]])
        left, top = (edge.min(0) - 2 * step).clip(0, np.subtract(source.size, 1)).astype(int)
        right, bottom = (edge.max(0) + 2 * step).clip((left + 1, top + 1), source.size).astype(int)
        region = (right - left, bottom - top)
        across, down = (max(round(extent * _OVERSAMPLING / step), 1) for extent in region)
        image = cv2.resize(image[top:bottom, left:right], (across, down), interpolation=cv2.INTER_AREA)
        taps = Affine.shift(-left, -top).then(Affine.resize(region, (across, down))).apply(taps)
    return cv2.remap(image, taps.astype(np.float32), None, cv2.INTER_LINEAR)  # type: ignore[call-overload]


def _outline(box: Box) -> Float[np.ndarray, "4 2"]:
    return box[[[0, 1], [2, 1], [0, 3], [2, 3]]]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
