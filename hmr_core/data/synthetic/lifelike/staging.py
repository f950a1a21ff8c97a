"""How many people there are, where they and the things around them stand, and how the camera frames them.

The numbers follow the people of COCO's photos. The floor is the plane y = 0, and the camera looks along -z.
"""

import dataclasses

import cv2
import numpy as np
from jaxtyping import Float

from hmr_core.data.occluders import CutOut
from hmr_core.data.synthetic.levels import Level
from hmr_core.data.synthetic.lifelike.scenery import SWATCH, Scenery
from hmr_core.data.synthetic.lifelike.shapes import Figure, ball, cube, joined, sheet
from hmr_core.geometry.affine import Size
from hmr_core.geometry.camera import Camera
from smpl_jax.skeletons import SUPERSET

_COUNTS = np.array([5, 34, 20, 12, 10, 5, 3, 2, 2, 2, 2, 1.5, 1.5]) / 100
_ADULT_HEIGHT = 1.7
_CLEARANCE = 0.7  # metres between the camera and the nearest body
_ATTEMPTS = 20
_WHOLE = (0, 0, SWATCH, SWATCH)
_PELVIS = SUPERSET.index("pelvis")
_KNEES, _ELBOWS, _WRISTS = (
    [SUPERSET.index(f"{side}_{joint}") for side in ("left", "right")] for joint in ("knee", "elbow", "wrist")
)

Board = tuple[CutOut, Float[np.ndarray, " 3"], float]
"""A cut-out, its centre in the world, and its longer side in metres."""


def head_count(rng: np.random.Generator, rig: bool) -> int:
    """A rig films one to four people."""
    count = int(rng.choice(len(_COUNTS), p=_COUNTS))
    return count if not rig or 1 <= count <= 4 else 1


def headings(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """People in photos mostly face the camera."""
    return np.where(rng.random(shape) < 0.5, rng.normal(0, 0.7, shape), rng.uniform(-np.pi, np.pi, shape))


def frame(
    rng: np.random.Generator, level: Level, size: Size, bounds: Float[np.ndarray, "people 2 3"], rig: bool
) -> tuple[Camera, dict[int, Float[np.ndarray, " 3"]]]:
    """Returns a camera that frames the first person, and the translation of each person for whom there was room."""
    count, (width, height) = max(len(bounds), 1), size
    lowest, highest = bounds[0] if len(bounds) else np.array([[-0.3, 0, -0.2], [0.3, _ADULT_HEIGHT, 0.2]])
    extent = highest - lowest
    close_up = not rig and rng.random() < 0.42 / count**0.4
    stature = rng.uniform(0.5, 0.85) if rig else np.exp(rng.normal(0.5, 0.42) if close_up else rng.normal(-0.62, 0.45))
    per_metre = max(stature / count**0.1, 0.12) * height / _ADULT_HEIGHT
    focal = level.focal_share[0] * (level.focal_share[1] / level.focal_share[0]) ** rng.random() ** 1.5 * max(size)
    distance = max(focal / per_metre, _CLEARANCE + extent[2] / 2 + 0.2)
    span = height * distance / focal  # metres from the image's top to its bottom

    spare = span - extent[1]
    headroom = spare * rng.beta(2.5, 2) if spare > 0.1 * span else span * rng.uniform(0.0, 0.25)
    if not rig and rng.random() < 0.16:  # framed carelessly, or for something else
        headroom = span * rng.uniform(-0.2, 0.7)
    target = np.array([0, extent[1] + headroom - span / 2, -distance])
    eye = rng.uniform(*level.camera_height) if rng.random() < 0.4 else rng.normal(1.45, 0.15)
    eye += distance * rng.uniform(0.1, 0.6) * (rng.random() < 0.15)
    camera = Camera.from_focal(focal, size).looking_at(target, position=np.array([0, eye, 0]))
    roll = cv2.Rodrigues(np.array([0, 0, rng.normal(0, 0.2 if rng.random() < 0.1 else 0.025)]))[0]
    camera = dataclasses.replace(camera, rotation=roll @ camera.rotation, translation=roll @ camera.translation)
    return camera, _gather(rng, bounds, distance, width / 2 / focal, rig)


def _gather(rng: np.random.Generator, bounds: np.ndarray, distance: float, half_view: float, rig: bool) -> dict:
    """Stands people beside each other or scattered in depth. Only the outer parts of their bounding boxes may meet."""
    placed, sociable = {}, 1.0 if rig else rng.random()
    taken: list[np.ndarray] = []  # x, depth, and half the room needed along each
    for person, (lowest, highest) in enumerate(bounds):
        half = (highest - lowest)[::2] / 2
        for _ in range(_ATTEMPTS):
            if not taken:
                spot = np.array([np.clip(rng.normal(0, 0.3), -0.8, 0.8) * half_view * distance, distance])
            elif rng.random() < sociable:
                spot = taken[rng.integers(len(taken))][:2] + rng.normal((0, 0.15), (0.8, 0.55))
            else:
                spot = distance * np.exp(rng.normal(0.4, 0.45)) * np.array([rng.uniform(-1, 1) * half_view, 1])
            in_view = spot[1] >= half[1] + _CLEARANCE and abs(spot[0]) < 1.05 * half_view * spot[1]
            if in_view and all((np.abs(spot - other[:2]) > 0.8 * half + other[2:]).any() for other in taken):
                taken.append(np.concatenate([spot, 0.8 * half]))
                placed[person] = np.array([spot[0] - lowest[0] - half[0], -lowest[1], -spot[1] - lowest[2] - half[1]])
                break
    return placed


def furnish(
    rng: np.random.Generator, scenery: Scenery, camera: Camera, keypoints: Float[np.ndarray, "people joints 3"]
) -> tuple[list[Figure], list[Board]]:
    """Returns seats, things in hands, and things that hide legs from the camera."""
    things, boards = [], []
    for points in keypoints:
        pelvis, chance = points[_PELVIS], rng.random(4) * max(len(keypoints) / 5, 1)
        thighs = points[_KNEES].mean(0) - pelvis
        seated = thighs[1] > -0.3 and pelvis[1] > 0.35
        if seated and chance[0] < 0.65:
            half = np.array([rng.uniform(0.22, 0.6), (pelvis[1] - 0.16) / 2, 0.15])
            things.append(_box(rng, scenery, pelvis * (1, 0, 1), half, np.arctan2(thighs[0], thighs[2])))
        towards = (camera.position - pelvis) * (1, 0, 1)
        before = pelvis * (1, 0, 1) + towards * min(rng.uniform(0.6, 1.0) / np.linalg.norm(towards), 0.5)
        if chance[1] < (0.4 if seated else 0.22):
            half = rng.uniform((0.3, 0.2, 0.03), (1.2, 0.2 + 0.4 * min(pelvis[1], 1.0), 0.35))
            if (np.abs(keypoints[:, _PELVIS] - before) > half + 0.1)[:, ::2].any(1).all():
                things.append(_box(rng, scenery, before, half, rng.normal(0, 0.2), table=rng.random() < 0.5))
        elif chance[1] < 0.55:
            side = rng.uniform(0.35, 1.2)
            up = side * 0.4 if rng.random() < 0.6 else rng.uniform(0.4, 1.1)
            boards.append((scenery.cut_out(rng), before + np.array([rng.normal(0, 0.22), up, 0]), side))
        hand = rng.integers(2)
        forearm = points[_WRISTS[hand]] - points[_ELBOWS[hand]]
        grip = points[_WRISTS[hand]] + 0.45 * forearm
        if chance[2] < 0.17:
            things.append(_held(rng, scenery, grip, forearm))
        elif chance[2] < 0.3:
            boards.append((scenery.cut_out(rng), grip, rng.uniform(0.12, 0.4)))
    return things, boards


def clutter(
    rng: np.random.Generator, scenery: Scenery, camera: Camera, depth: float
) -> tuple[list[Figure], list[Board]]:
    """Returns things that stand beyond `depth` with or without people, so that being drawn does not mean a person."""
    things, boards = [], []
    view_width = camera.size[0] / camera.intrinsics[0, 0]
    for _ in range(rng.integers(4)):
        spot = (depth + rng.uniform(0.8, 3)) * np.array([rng.uniform(-0.5, 0.5) * view_width, 0, -1])
        if rng.random() < 0.5:
            spot[1] = rng.uniform(0.2, 1.2)
            boards.append((scenery.cut_out(rng), spot, rng.uniform(0.4, 1.5)))
        else:
            half = rng.uniform((0.04, 0.2, 0.04), (0.4, 1.0, 0.3))
            things.append(_box(rng, scenery, spot, half, rng.uniform(0, np.pi), rounded=rng.random() < 0.5))
    return things, boards


def _box(
    rng: np.random.Generator,
    scenery: Scenery,
    foot: np.ndarray,
    half: np.ndarray,
    yaw: float,
    *,
    table: bool = False,
    rounded: bool = False,
) -> Figure:
    """Returns a block, or a table of its size, that stands on the floor."""
    unit = sheet(ball(0.7), _WHOLE) if rounded else cube(_WHOLE)
    pieces = [unit.vertices * half]
    if table:
        legs = [(unit.vertices * (0.06, 1, 0.06) + (x, 0, z)) * half for x in (-0.9, 0.9) for z in (-0.9, 0.9)]
        pieces = [(unit.vertices * (1, 0.1, 1) + (0, 0.92, 0)) * half, *legs]
    turn = cv2.Rodrigues(np.array([0, -yaw, 0], float))[0]
    mesh = joined([unit._replace(vertices=piece @ turn + foot + (0, half[1], 0)) for piece in pieces])
    return Figure(mesh, scenery.surface(rng), len(mesh.faces))


def _held(rng: np.random.Generator, scenery: Scenery, grip: np.ndarray, forearm: np.ndarray) -> Figure:
    """Returns a bat or pole, or something the size of a phone, cup or plate."""
    axes = np.linalg.qr(np.column_stack([forearm + rng.normal(0, 0.25, 3), rng.normal(size=(3, 2))]))[0].T
    axes[0] *= np.sign(axes[0] @ forearm)
    if rng.random() < 0.5:
        points = (ball(0.5) + np.array([0.8, 0, 0])) * rng.uniform((0.25, 0.01, 0.01), (0.55, 0.035, 0.035))
    else:
        points = ball(0.5) * rng.uniform((0.04, 0.03, 0.008), (0.12, 0.12, 0.04))
    return Figure(joined([sheet(points @ axes + grip, _WHOLE)]), scenery.surface(rng))
