"""The loops over vertices and pixels that `shading` needs, compiled by Numba."""

import math

import numpy as np

from hmr_core.data.synthetic.lifelike.fabrics import FOLDS_SIDE
from hmr_core.render.rasteriser import compiled, edge_weights

NOBODY, THING = -1, -2
_FOLDS_PER_METRE = 300.0


@compiled
def cast_shadows(sunlit: np.ndarray, screen: np.ndarray, inverse_depth: np.ndarray) -> None:
    """Dims the vertices that lie some centimetres behind what a camera at the light sees."""
    for i in range(len(screen)):
        x, y = int(screen[i, 0]), int(screen[i, 1])
        if 0 <= x < inverse_depth.shape[1] - 1 and 0 <= y < inverse_depth.shape[0] - 1:
            for row in range(y, y + 2):
                for column in range(x, x + 2):
                    gap = (inverse_depth[row, column] - screen[i, 2]) / screen[i, 2] ** 2
                    weight = (1 - abs(screen[i, 0] - column)) * (1 - abs(screen[i, 1] - row))
                    sunlit[i] -= weight * min(max(gap / 0.04 - 0.8, 0.0), 0.99)


@compiled
def illuminate(
    points: np.ndarray,
    normals: np.ndarray,
    sunlit: np.ndarray,
    eye: np.ndarray,
    towards: np.ndarray,
    colours: np.ndarray,
) -> np.ndarray:
    """Returns each vertex's diffuse light, and its sheen."""
    light = np.zeros((len(points), 4), np.float32)
    for i in range(len(points)):
        x, y, z = normals[i, 0], normals[i, 1], normals[i, 2]
        ex, ey, ez = eye[0] - points[i, 0], eye[1] - points[i, 1], eye[2] - points[i, 2]
        unit, near = 1 / math.sqrt(x * x + y * y + z * z + 1e-30), 1 / math.sqrt(ex * ex + ey * ey + ez * ez)
        ex, ey, ez = ex * near, ey * near, ez * near
        facing = (x * ex + y * ey + z * ez) * unit
        turn = 2 * min(facing, 0.0)  # the inside of a skirt is lit like an outside
        x, y, z = x * unit - turn * ex, y * unit - turn * ey, z * unit - turn * ez
        for source in range(4):
            cosine = x * towards[source, 0] + y * towards[source, 1] + z * towards[source, 2]
            amount = max(cosine, 0.0) if source < 2 else 0.5 + 0.5 * cosine
            if source == 0:
                amount *= sunlit[i]
                mirror = 2 * cosine * abs(facing) - ex * towards[0, 0] - ey * towards[0, 1] - ez * towards[0, 2]
                light[i, 3] = amount * colours[0, 1] * max(mirror, 0.0) ** 10
            for channel in range(3):
                light[i, channel] += amount * colours[source, channel]
    return light


@compiled
def apply_texture(
    triangle: np.ndarray,
    screen: np.ndarray,
    faces: np.ndarray,
    corners: np.ndarray,
    light: np.ndarray,
    texture: np.ndarray,
    folds: np.ndarray,
    shift: float,
    hollow: np.ndarray,
) -> np.ndarray:
    """Returns a mesh's colours and opacity."""
    layer = np.zeros((triangle.shape[0], triangle.shape[1], 4), np.uint8)
    for y in range(triangle.shape[0]):
        for x in range(triangle.shape[1]):
            if triangle[y, x] < 0:
                continue
            face = np.uint32(triangle[y, x])
            a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
            wa, wb, wc = edge_weights(screen, a, b, c, x, y)
            wa, wb, wc = wa * screen[a, 2], wb * screen[b, 2], wc * screen[c, 2]
            scale = 1 / (wa + wb + wc)
            wa, wb, wc = wa * scale, wb * scale, wc * scale
            u = wa * corners[face, 0, 0] + wb * corners[face, 1, 0] + wc * corners[face, 2, 0]
            v = wa * corners[face, 0, 1] + wb * corners[face, 1, 1] + wc * corners[face, 2, 1]
            s = wa * corners[face, 0, 2] + wb * corners[face, 1, 2] + wc * corners[face, 2, 2] + shift + 4
            t = wa * corners[face, 0, 3] + wb * corners[face, 1, 3] + wc * corners[face, 2, 3] + 7 * shift + 4
            column, row = np.uint32(max(u, 0.0)), np.uint32(max(v, 0.0))
            right, below, du, dv = column + np.uint32(1), row + np.uint32(1), u - column, v - row
            loose = min(texture[row, column, 3] / 110, 1.3)
            down, across = np.uint32(t * _FOLDS_PER_METRE), np.uint32(s * _FOLDS_PER_METRE)
            fold = loose * folds[down % FOLDS_SIDE, across % FOLDS_SIDE]
            open_air = 1 - min(max(hollow[y, x], 0.0), 0.5)
            sheen = (wa * light[a, 3] + wb * light[b, 3] + wc * light[c, 3]) * (30 - 18 * loose)
            for k in range(3):
                upper = (1 - du) * texture[row, column, k] + du * texture[row, right, k]
                lower = (1 - du) * texture[below, column, k] + du * texture[below, right, k]
                albedo = upper + dv * (lower - upper)
                lit = (albedo + fold * (0.6 * albedo + 32)) * (wa * light[a, k] + wb * light[b, k] + wc * light[c, k])
                lit = max(lit + sheen, 0.0) * open_air
                layer[y, x, k] = min(lit, 120 + 0.4 * lit, 255.0)  # highlights roll off, as a camera's do
            layer[y, x, 3] = 255
    return layer


@compiled
def lay_over(
    image: np.ndarray,
    inverse_depth: np.ndarray,
    owners: np.ndarray,
    layer: np.ndarray,
    nearest: np.ndarray,
    left: int,
    top: int,
    owner: int,
) -> None:
    """Blends a layer, whose colours are premultiplied, wherever it is the nearest."""
    for y in range(max(top, 0), min(top + layer.shape[0], image.shape[0])):
        for x in range(max(left, 0), min(left + layer.shape[1], image.shape[1])):
            opacity = layer[y - top, x - left, 3] / 255
            if opacity > 0 and nearest[y - top, x - left] > inverse_depth[y, x]:
                for k in range(3):
                    image[y, x, k] = min(layer[y - top, x - left, k] + (1 - opacity) * image[y, x, k], 255.0)
                if opacity > 0.5:
                    inverse_depth[y, x], owners[y, x] = nearest[y - top, x - left], owner


@compiled
def hide_covered(
    triangle: np.ndarray, nearest: np.ndarray, areas: np.ndarray, faces: int, owners: np.ndarray, drawn: np.ndarray
) -> None:
    """Takes from each body the pixels at which anything but its own clothes was drawn nearer."""
    for y in range(triangle.shape[0]):
        for x in range(triangle.shape[1]):
            if drawn[y, x] > nearest[y, x]:
                body = triangle[y, x] // faces
                if body != owners[y, x] and (body >= 0 or owners[y, x] == THING):
                    triangle[y, x], nearest[y, x] = -1, drawn[y, x]
                    if body >= 0:
                        areas[body] -= 1
