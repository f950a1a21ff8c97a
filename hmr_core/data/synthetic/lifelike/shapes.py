"""Textured triangle meshes, and the simple ones that hair, hats and furniture are made of."""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt8, UInt32

Texture = UInt8[np.ndarray, "height width 4"]
"""Colours, and how loose the cloth is at each: 0 for skin and whatever else has no folds."""

Panel = tuple[int, int, int, int]
"""A part of a texture: left, top, width and height."""


class Mesh(NamedTuple):
    """A surface in the world, in metres.

    Attributes:
        corners: For each face's corners: the place in the texture, in pixels, then that in the folds, in metres.
    """

    vertices: Float[np.ndarray, "vertices 3"]
    faces: UInt32[np.ndarray, "faces 3"]
    corners: Float[np.ndarray, "faces 3 4"]


class Figure(NamedTuple):
    """A person or a thing, ready to draw. The first `closed` faces of its mesh enclose a solid."""

    mesh: Mesh
    texture: Texture
    closed: int = 0


def joined(meshes: list[Mesh]) -> Mesh:
    firsts = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes[:-1])], dtype=np.uint32)
    return Mesh(
        np.concatenate([mesh.vertices for mesh in meshes], dtype=np.float32),
        np.concatenate([mesh.faces + first for mesh, first in zip(meshes, firsts, strict=True)]),
        np.concatenate([mesh.corners for mesh in meshes]),
    )


def sheet(grid: Float[np.ndarray, "rows columns 3"], panel: Panel) -> Mesh:
    """Returns the surface through a grid of points, with a panel stretched over it."""
    return Mesh(grid.reshape(-1, 3), *_weave(grid.shape[0], grid.shape[1], panel))


@functools.cache
def _weave(rows: int, columns: int, panel: Panel) -> tuple[np.ndarray, np.ndarray]:
    number = np.arange(rows * columns, dtype=np.uint32).reshape(rows, columns)
    a, b, c, d = number[:-1, :-1], number[1:, :-1], number[1:, 1:], number[:-1, 1:]
    faces = np.stack([a, b, c, a, c, d], -1).reshape(-1, 3)
    across = np.stack(np.meshgrid(np.linspace(0, 1, columns), np.linspace(0, 1, rows)), -1).reshape(-1, 2)
    places = np.hstack([panel[:2] + across * np.subtract(panel[2:], 2), across * (0.9, 0.4)])
    return faces, places[faces].astype(np.float32)


@functools.cache
def ball(roundness: float = 1.0, reach: float = 1.0) -> Float[np.ndarray, "rows columns 3"]:
    """Returns a grid on the unit sphere, from the top down for a share `reach` of the way. Less round is boxier."""
    down, around = np.meshgrid(
        np.linspace(0.02, reach * np.pi - 0.02, 9), np.linspace(-np.pi, np.pi, 17), indexing="ij"
    )
    points = np.stack([np.sin(down) * np.sin(around), np.cos(down), np.sin(down) * np.cos(around)], -1)
    return points / np.linalg.norm(points, 2 / roundness, axis=-1, keepdims=True)


@functools.cache
def cube(panel: Panel) -> Mesh:
    """Returns the cube from -1 to 1. Its sides are divided, so that one which passes the camera loses only a part."""
    down, across = np.meshgrid(np.linspace(1, -1, 5), np.linspace(-1, 1, 5), indexing="ij")
    one = np.ones_like(down)
    sides = [(across, down, one), (one, down, -across), (across, one, -down)]
    grids = [np.stack(side, -1) for side in sides]
    return joined([sheet(grid, panel) for grid in (*grids, *(-grid[::-1] for grid in grids))])
