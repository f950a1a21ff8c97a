"""Symmetric quadric decimation onto a subset of the vertices."""

import heapq

import numpy as np

LENGTH_WEIGHT = 2e-3  # Evens out the triangles where the surface is flat.
MIN_NORMAL_COSINE = 0.5
MIN_QUALITY = 0.2  # 1 is equilateral.


def decimate(points: np.ndarray, faces: np.ndarray, mirror: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Collapses edges in mirrored pairs until `count` vertices remain; returns them and their renumbered faces."""
    mesh = _Mesh(points, faces, mirror)
    remaining = len(points)
    queue = [entry for vertex in range(len(points)) for entry in mesh.moves_from(vertex)]
    heapq.heapify(queue)
    while remaining > count:
        _, source, target, stamp = heapq.heappop(queue)
        moves = {(source, target), (mirror[source], mirror[target])}
        if stamp != mesh.stamps[source] or remaining - len(moves) < count or not mesh.may_collapse(source, target):
            continue
        for move in moves:
            mesh.collapse(*move)
        remaining -= len(moves)
        for vertex in mesh.neighbours(target) | {target}:
            mesh.stamps[vertex] += 1
            for entry in mesh.moves_from(vertex):
                heapq.heappush(queue, entry)
    kept, renumbered = np.unique(mesh.faces[sorted(set().union(*mesh.faces_at))], return_inverse=True)
    return kept, renumbered.reshape(-1, 3)


def _normals_and_quality(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    edges = corners - np.roll(corners, 1, axis=1)
    normals = np.cross(edges[:, 0], edges[:, 1])
    doubled_area = np.linalg.norm(normals, axis=1) + 1e-18
    return normals / doubled_area[:, None], 12**0.5 * doubled_area / np.sum(edges**2, axis=(1, 2))


class _Mesh:
    def __init__(self, points: np.ndarray, faces: np.ndarray, mirror: np.ndarray) -> None:
        self.points, self.faces = points, faces.copy()
        self.homogeneous = np.column_stack([points, np.ones(len(points))])
        self.on_midline = mirror == np.arange(len(points))
        self.stamps = [0] * len(points)
        self.faces_at: list[set[int]] = [set() for _ in points]
        for face, corners in enumerate(faces):
            for corner in corners:
                self.faces_at[corner].add(face)
        normals, _ = _normals_and_quality(points[faces])
        planes = np.column_stack([normals, -np.sum(normals * points[faces[:, 0]], axis=1)])
        self.quadrics = np.zeros((len(points), 4, 4))
        np.add.at(self.quadrics, faces, (planes[:, :, None] * planes[:, None])[:, None])

    def neighbours(self, vertex: int) -> set[int]:
        return set(self.faces[list(self.faces_at[vertex])].ravel().tolist()) - {vertex}

    def moves_from(self, source: int) -> list[tuple[float, int, int, int]]:
        """Lists costed collapses of a vertex. Only the left half is listed, and the midline stays on the midline."""
        if self.points[source, 0] < 0 and not self.on_midline[source]:
            return []
        targets = [other for other in self.neighbours(source) if self.on_midline[other] or not self.on_midline[source]]
        at = self.homogeneous[targets]
        costs = np.einsum("ti,tij,tj->t", at, self.quadrics[source] + self.quadrics[targets], at)
        costs += LENGTH_WEIGHT * self.quadrics[source, :3, :3].trace() * np.sum((at - self.homogeneous[source]) ** 2, 1)
        return [(cost, source, target, self.stamps[source]) for cost, target in zip(costs, targets, strict=True)]

    def may_collapse(self, source: int, target: int) -> bool:
        """Refuses what would pinch the surface, flip a triangle or leave a sliver."""
        around_source, around_target = self.neighbours(source), self.neighbours(target)
        if target not in around_source or len(around_source & around_target) != 2:
            return False
        gained = list(around_source - around_target - {target})
        if self.on_midline[target] and not self.on_midline[source] and self.on_midline[gained].any():
            return False  # Both halves would add the same edge.
        faces = self.faces[list(self.faces_at[source] - self.faces_at[target])]
        old_normals, old_quality = _normals_and_quality(self.points[faces])
        normals, quality = _normals_and_quality(self.points[np.where(faces == source, target, faces)])
        upright = np.sum(normals * old_normals, axis=1).min() > MIN_NORMAL_COSINE
        return bool(upright and quality.min() >= min(MIN_QUALITY, old_quality.min()))

    def collapse(self, source: int, target: int) -> None:
        for face in self.faces_at[source] & self.faces_at[target]:
            for corner in self.faces[face]:
                self.faces_at[corner].remove(face)
        for face in self.faces_at[source]:
            self.faces[face, self.faces[face] == source] = target
        self.faces_at[target] |= self.faces_at[source]
        self.faces_at[source] = set()
        self.quadrics[target] += self.quadrics[source]
