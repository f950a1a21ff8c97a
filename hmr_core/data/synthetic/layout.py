"""Where people stand and where cameras look, in a world whose floor is the plane y = 0."""

import numpy as np
from jaxtyping import Float

from hmr_core.data.synthetic.levels import Level
from hmr_core.geometry.affine import Size
from hmr_core.geometry.camera import Camera

_ADULT_HEIGHT = 1.7
_WAIST_HEIGHT = 0.85
_CLEARANCE = 1.0  # metres between a camera and the nearest body
_ATTEMPTS = 30


def arrange(
    rng: np.random.Generator, level: Level, size: Size, bounds: Float[np.ndarray, "people 2 3"]
) -> tuple[Camera, dict[int, Float[np.ndarray, " 3"]]]:
    """Stands people on the floor in front of a camera, with no two bounding boxes meeting.

    Args:
        rng: The scene's random stream.
        level: The ranges to draw from.
        size: Of the image.
        bounds: The lowest and highest corner of each posed body.

    Returns:
        The camera, and the translation of each person for whom there was room. The first always has some.
    """
    focal = rng.uniform(*level.focal_share) * max(size)
    low, high = level.height_share
    placed: dict[int, np.ndarray] = {}
    taken: list[tuple[float, float, float, float]] = []  # centre x, depth, half width, half thickness
    for person, (lowest, highest) in enumerate(bounds.tolist()):
        half_x, half_z = (highest[0] - lowest[0]) / 2, (highest[2] - lowest[2]) / 2
        for share, side, huddle, partner in rng.random((_ATTEMPTS, 4)).tolist():
            depth = focal * _ADULT_HEIGHT / (size[1] * low * (high / low) ** share)
            depth = max(depth, half_z + _CLEARANCE)
            reach = level.spread * size[0] / 2 / focal * depth
            x = (2 * side - 1) * reach
            if taken and huddle < level.huddle:
                other_x, other_depth, *_ = taken[int(partner * len(taken))]
                x = other_x / other_depth * depth + 1.2 * (side - 0.5)
            spot = (x, depth, half_x, half_z)
            if abs(x) <= reach and all(_apart(spot, other, level.max_overlap) for other in taken):
                taken.append(spot)
                placed[person] = np.array([x - lowest[0] - half_x, -lowest[1], -depth - lowest[2] - half_z])
                break
    aim_depth = len(taken) / sum(1 / depth for _, depth, *_ in taken)  # near people matter most to the framing
    target = np.array([0.0, _WAIST_HEIGHT + rng.normal(0, 0.03 * aim_depth * size[1] / focal), -aim_depth])
    position = np.array([0.0, rng.uniform(*level.camera_height), 0.0])
    return Camera.from_focal(focal, size).looking_at(target, position=position), placed


def _apart(a: tuple[float, float, float, float], b: tuple[float, float, float, float], max_overlap: float) -> bool:
    if abs(a[0] - b[0]) <= a[2] + b[2] and abs(a[1] - b[1]) <= a[3] + b[3]:
        return False
    half_a, half_b = a[2] / a[1], b[2] / b[1]
    shared = half_a + half_b - abs(a[0] / a[1] - b[0] / b[1])
    return min(shared / (2 * min(half_a, half_b)), 1.0) <= max_overlap


def surround(
    rng: np.random.Generator, level: Level, first: Camera, bounds: Float[np.ndarray, "people 2 3"], count: int
) -> list[Camera]:
    """Returns `count` cameras spread around the placed people, beginning with `first`."""
    cameras = [first]
    if count > 1:
        lowest, highest = bounds[:, 0].min(0), bounds[:, 1].max(0)
        centre = (lowest + highest) / 2 * (1, 0, 1) + (0, _WAIST_HEIGHT, 0)
        radius = np.hypot(*(highest - lowest)[::2]) / 2
        for view in range(1, count):
            focal = rng.uniform(*level.focal_share) * max(first.size)
            distance = radius + max(focal * _ADULT_HEIGHT / (first.size[1] * level.height_share[1]), _CLEARANCE)
            angle = 2 * np.pi * (view + rng.uniform(-0.25, 0.25)) / count
            position = centre + distance * np.array([np.sin(angle), 0, np.cos(angle)])
            position[1] = rng.uniform(*level.camera_height)
            cameras.append(Camera.from_focal(focal, first.size).looking_at(centre, position=position))
    return cameras
