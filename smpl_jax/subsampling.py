"""Chooses the few vertices that best keep a mesh's shape, as Learnable human Mesh Triangulation does."""

import functools
import heapq
import itertools
import math
import operator

import numpy as np
from jaxtyping import Int

from smpl_jax.errors import InputError
from smpl_jax.model import BodyModel


def subsample(body: BodyModel, count: int) -> Int[np.ndarray, " count"]:
    """Returns `count` vertex indices, ascending, by collapsing the edges of least quadric error onto one end.

    Smaller counts are subsets of larger ones. For 6,890 vertices the paper's levels are 431, 216, 108 and 54.
    The choice depends on the template, so store the indices with anything that is trained on them.
    """
    if not isinstance(count, int | np.integer) or not 1 <= count <= body.num_vertices:
        raise InputError(f"Cannot keep {count!r} vertices. Give a whole number from 1 to {body.num_vertices}.")
    if not len(body.faces):
        raise InputError("This body has no faces to decimate. Subsample the whole body instead of a subset.")
    # Rounding first makes the choice the same whatever precision the body was loaded in.
    template, faces = np.asarray(body.template, np.float32), np.asarray(body.faces, np.int32)
    return np.sort(np.array(_removal_order(template.tobytes(), faces.tobytes())[-count:], np.int32))


@functools.lru_cache(maxsize=4)
def _removal_order(template_bytes: bytes, face_bytes: bytes) -> tuple[int, ...]:
    points = np.frombuffer(template_bytes, np.float32).reshape(-1, 3).astype(float)
    faces = np.frombuffer(face_bytes, np.int32).reshape(-1, 3)
    # Edges are tracked apart from faces, so that a limb that has thinned to a line can still collapse.
    edges = _distinct(faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2))
    everything = np.arange(len(points))
    order = np.setdiff1d(everything, edges).tolist()
    for factor in itertools.chain((4, 4), itertools.repeat(2)):
        if not len(edges):
            break
        remaining = len(points) - len(order)
        removed, merged_into = _collapse(points, faces, edges, remaining - math.ceil(remaining / factor))
        order += removed
        faces, edges = _distinct(merged_into[faces]), _distinct(merged_into[edges])
    return (*order, *np.setdiff1d(everything, order).tolist())


def _collapse(points: np.ndarray, faces: np.ndarray, edges: np.ndarray, count: int) -> tuple[list[int], np.ndarray]:
    """Collapses `count` edges. Returns the removed vertices in order, and the survivor that each vertex joined."""
    homogeneous = np.pad(points, [(0, 0), (0, 1)], constant_values=1)
    # As flat lists, a quadric's value at a point is one dot product, far cheaper than a NumPy call.
    monomials, quadrics = _outer(homogeneous).tolist(), _quadrics(points, faces).tolist()
    parent = list(range(len(points)))

    def survivor(vertex: int) -> int:
        while parent[vertex] != vertex:
            vertex = parent[vertex]
        return vertex

    def priced(a: int, b: int) -> tuple[float, int, int]:
        quadric = list(map(operator.add, quadrics[a], quadrics[b]))
        at_a, at_b = (math.fsum(map(operator.mul, quadric, monomials[end])) for end in (a, b))
        return (at_a, a, b) if at_a <= at_b else (at_b, b, a)

    queue = sorted(itertools.starmap(priced, edges.tolist()))
    removed: list[int] = []
    while queue and len(removed) < count:
        queued_cost, a, b = heapq.heappop(queue)
        a, b = survivor(a), survivor(b)
        if a == b:
            continue
        cost, kept, gone = priced(a, b)
        if cost > queued_cost:
            heapq.heappush(queue, (cost, kept, gone))
            continue
        quadrics[kept] = list(map(operator.add, quadrics[kept], quadrics[gone]))
        parent[gone] = kept
        removed.append(gone)
    return removed, np.array([survivor(vertex) for vertex in range(len(points))])


def _quadrics(points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Returns, per vertex, the form that sums squared distances to the planes of its faces."""
    first, second, third = points[faces.T]
    normals = np.cross(second - first, third - first)
    normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-30)
    planes = np.column_stack([normals, -np.sum(normals * first, axis=1)])
    quadrics = np.zeros((len(points), 16))
    np.add.at(quadrics, faces, _outer(planes)[:, None])
    return quadrics


def _outer(rows: np.ndarray) -> np.ndarray:
    return (rows[:, :, None] * rows[:, None]).reshape(len(rows), 16)


def _distinct(cells: np.ndarray) -> np.ndarray:
    """Drops the edges or faces that repeat a vertex, and duplicates."""
    cells = np.sort(cells, axis=1)
    return np.unique(cells[(np.diff(cells, axis=1) > 0).all(axis=1)], axis=0)
