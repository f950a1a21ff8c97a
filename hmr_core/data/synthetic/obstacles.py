"""Posts, crates and boards that stand on the floor between the camera and people."""

import cv2
import numpy as np
from jaxtyping import Float

from hmr_core.geometry.affine import Image
from hmr_core.geometry.camera import NEAR, Camera
from hmr_core.render.rasteriser import Fragments

# The ranges of each kind's width, lower edge and height, in metres.
_KINDS = np.array(
    [
        [(0.08, 0.25), (0.0, 0.0), (1.2, 2.5)],
        [(0.4, 1.0), (0.0, 0.0), (0.3, 0.8)],
        [(0.25, 0.6), (0.5, 1.3), (0.2, 0.5)],
    ]
)
_SQUARE = np.array([(-0.5, 0), (0.5, 0), (0.5, 1), (-0.5, 1)])

Obstacle = tuple[Float[np.ndarray, "4 3"], Float[np.ndarray, " 3"]]
"""An upright rectangle's corners, and its colour."""


def place_obstacles(
    rng: np.random.Generator, chance: float, camera: Camera, bounds: Float[np.ndarray, "people 2 3"]
) -> list[Obstacle]:
    """Puts an obstacle near the line from the camera to each of some people, whatever their pose."""
    obstacles = []
    for lowest, highest in bounds[rng.random(len(bounds)) < chance]:
        width, lower_edge, height = rng.uniform(*_KINDS[rng.integers(len(_KINDS))].T)
        depth = highest[2] + rng.uniform(0.1, 0.6)
        sight = (lowest + highest) / 2 - camera.position
        middle = camera.position[0] + sight[0] / sight[2] * (depth - camera.position[2]) + rng.uniform(-0.35, 0.35)
        corners = np.column_stack([_SQUARE * (width, height) + (middle, lower_edge), np.full(4, depth)])
        obstacles.append((corners, rng.uniform(30, 225) + rng.uniform(-60, 60, 3)))
    return obstacles


def paint_obstacles(image: Image, fragments: Fragments, camera: Camera, obstacles: list[Obstacle]) -> None:
    """Draws them wherever they are nearest, and takes those pixels from the people in `fragments`."""
    for corners, colour in obstacles:
        points = camera.from_world(corners)
        if points[:, 2].min() > NEAR:
            outline = camera.project(corners).round().astype(np.int32)
            covered = cv2.fillConvexPoly(np.zeros(image.shape[:2], np.uint8), outline, (1,)) > 0
            covered &= fragments.inverse_depth < (inverse_depth := 1 / points[:, 2].mean())
            hidden = fragments.triangle[covered]
            lost = np.bincount(hidden[hidden >= 0] // len(fragments.faces), minlength=len(fragments.visible_area))
            fragments.visible_area[:] -= lost
            image[covered] = colour.clip(0, 255)
            fragments.inverse_depth[covered], fragments.triangle[covered] = inverse_depth, -1
