"""The kinds of synthetic scene."""

import dataclasses

from hmr_core.geometry.affine import Size

VERSION = 1
"""Raised whenever a seed's scenes change, because scores on different versions do not compare."""


@dataclasses.dataclass(frozen=True)
class Level:
    """The ranges that a scene is drawn from.

    Attributes:
        height_share: The share of the image's height that a standing adult would fill at a person's depth.
        focal_share: The focal length over the image's long side.
        camera_height: In metres above the floor.
        spread: How far from the image's centre a person may stand; 1 is its edge.
        max_overlap: The share of the narrower person's width that two people may have in common in the first view.
        huddle: The chance that a person is put in front of or behind another.
        obstacles: The chance that an object stands in front of a person.
        lifelike: Whether `lifelike.studio` draws the scene.
        candid: Whether `lifelike.staging` chooses the people, their everyday poses, their places and the first camera.
    """

    description: str
    size: Size
    people: tuple[int, int]
    height_share: tuple[float, float]
    focal_share: tuple[float, float]
    camera_height: tuple[float, float]
    spread: float
    max_overlap: float
    huddle: float
    fixed_outfit: bool
    obstacles: float = 0.0
    lifelike: bool = False
    candid: bool = False


LEVELS = {
    "easy": Level(
        description="one to three large people at any heading, in one fixed outfit whose colours tell the limbs apart",
        size=(256, 256),
        people=(1, 3),
        height_share=(0.62, 0.88),
        focal_share=(1.1, 1.6),
        camera_height=(0.8, 1.6),
        spread=0.72,
        max_overlap=0.3,
        huddle=0.0,
        fixed_outfit=True,
    ),
    "full": Level(
        description="one to five overlapping people at any heading, in random colours that do not give the limb away",
        size=(640, 480),
        people=(1, 5),
        height_share=(0.22, 0.95),
        focal_share=(0.8, 1.7),
        camera_height=(0.6, 2.2),
        spread=0.9,
        max_overlap=1.0,
        huddle=0.5,
        fixed_outfit=False,
    ),
    "solo": Level(
        description="one person at any heading, in the easy level's outfit; meant for several views",
        size=(256, 256),
        people=(1, 1),
        height_share=(0.6, 0.82),
        focal_share=(0.9, 2.0),
        camera_height=(0.6, 2.4),
        spread=0.3,
        max_overlap=0.0,
        huddle=0.0,
        fixed_outfit=True,
    ),
    "crowd": Level(
        description="three to six overlapping people, near and far, in the easy level's outfit",
        size=(384, 256),
        people=(3, 6),
        height_share=(0.36, 0.92),
        focal_share=(0.8, 1.2),
        camera_height=(0.6, 2.2),
        spread=0.85,
        max_overlap=0.9,
        huddle=0.4,
        fixed_outfit=True,
    ),
    "lifelike": Level(
        description="up to twelve clothed people in everyday poses, among things, lit and framed as in photos",
        size=(448, 448),
        people=(0, 12),
        height_share=(0.5, 0.85),
        focal_share=(0.75, 3.0),
        camera_height=(0.4, 2.4),
        spread=1.05,
        max_overlap=1.0,
        huddle=0.5,
        fixed_outfit=False,
        lifelike=True,
        candid=True,
    ),
}
LEVELS["obstructed"] = dataclasses.replace(
    LEVELS["crowd"], description="the crowd level, with a post, crate or board in front of most people", obstacles=0.7
)
LEVELS["gathering"] = dataclasses.replace(
    LEVELS["crowd"],
    description="the crowd level, clothed and lit as in photos, among things that hide feet",
    size=(576, 384),
    fixed_outfit=False,
    lifelike=True,
)
