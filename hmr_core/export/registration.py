"""Finds which points of two bodies' surfaces are the same place, from their rest meshes alone.

Joints of one name are no guide to centimetres: two models put a hip or a collar at different places in the same flesh.
So they only give the start, from which one body is posed and shaped onto the other by iterating closest points.
"""

import dataclasses

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree

from smpl_jax import BodyModel, vertex_normals
from smpl_jax.fitting import BodyParams, Fit, GaussianPrior, LevenbergMarquardt, fit_vertices

SAMPLES = 400
_PROBES = 2000
_ROUNDS = 30
# Closest points pull only across the surface, so sliding along it is slow unless each pull is overshot.
_OVERSHOOT = 1.8
# Opposite normals count as twice this many metres apart, which keeps one thigh off the other.
_NORMAL_WEIGHT = 0.02
_CANDIDATE_FACES = 12
_POSE_SPREAD = 0.1  # radians
_ANGLES = 63


@dataclasses.dataclass(frozen=True, eq=False)
class Registration:
    """A target body laid onto a source body's rest mesh.

    Attributes:
        samples: The target, cut down to vertices that are spread evenly over it.
        corners: For each sample, the vertices of the source's triangle that it lies on.
        shares: Its barycentric coordinates there.
        params: What poses and shapes the target like the source's mean body at rest.
    """

    samples: BodyModel
    corners: Int[np.ndarray, "samples 3"]
    shares: Float[np.ndarray, "samples 3"]
    params: BodyParams


def register(source: BodyModel, target: BodyModel) -> Registration:
    """Matches two bodies of SMPL's skeleton that rest in roughly the same pose."""
    template, rest = np.asarray(target.template), np.asarray(source.template)
    probes = _spread_evenly(template, _PROBES)
    indices = probes[:SAMPLES]
    samples, at_rest = target.subset(indices), np.zeros(_ANGLES)
    if source.fingerprint.topology == target.fingerprint.topology:
        params = fit_near(samples, rest[indices], at_rest).params
        return Registration(samples, np.tile(indices[:, None], 3), np.full((len(indices), 3), 1 / 3), params)

    fixed = KDTree(_with_normals(rest, source.faces))
    fixed_probes = fixed.data[_spread_evenly(rest, _PROBES)]
    nearest_sample = KDTree(template[indices]).query(template)[1]
    joint_shifts = np.asarray(source.rest_joints()) - np.asarray(target.rest_joints())
    goals = template[indices] + np.asarray(samples.skinning_weights) @ joint_shifts
    for _ in range(_ROUNDS):
        params = fit_near(samples, goals, at_rest).params
        moving = _with_normals(np.asarray(target(**params).vertices), target.faces)  # type: ignore[arg-type]
        # Matching both ways keeps the target from shrinking into a part of the source.
        reached = KDTree(moving).query(fixed_probes)[1]
        ends = np.concatenate([fixed.data[fixed.query(moving[probes])[1]], fixed_probes])
        starts = np.concatenate([probes, reached])
        pulls = np.zeros((len(indices), 3))
        np.add.at(pulls, nearest_sample[starts], (ends - moving[starts])[:, :3])
        goals = moving[indices, :3] + _OVERSHOOT * pulls / np.bincount(nearest_sample[starts])[:, None]
    return Registration(samples, *_on_surface(moving[indices], fixed.data, np.asarray(source.faces)), params)


def fit_near(
    samples: BodyModel,
    goals: Float[np.ndarray, "samples 3"],
    pose: Float[np.ndarray, " angles"],
    betas: Float[np.ndarray, " betas"] | None = None,
) -> Fit:
    """Fits one body, starting from `pose` and leaning on it where the surface leaves a joint's angle open."""
    precision = np.eye(_ANGLES, dtype=np.float32) / _POSE_SPREAD**2
    prior = GaussianPrior(*(np.asarray(part, np.float32)[None] for part in (pose[:_ANGLES], precision, 0)))  # type: ignore[arg-type]
    return fit_vertices(samples, goals.astype(np.float32), betas=betas, solver=LevenbergMarquardt(prior))


def _spread_evenly(points: np.ndarray, count: int) -> np.ndarray:
    """Chooses each point as far as possible from those before it, so that any first few are spread evenly too."""
    axes, chosen, distances = np.ascontiguousarray(points.T), [0], np.full(len(points), np.inf)
    while len(chosen) < min(count, len(points)):
        distances = np.minimum(distances, np.square(axes - axes[:, chosen[-1], None]).sum(0))
        chosen.append(int(distances.argmax()))
    return np.array(chosen)


def _with_normals(vertices: np.ndarray, faces: np.ndarray) -> Float[np.ndarray, "vertices 6"]:
    return np.hstack([vertices, _NORMAL_WEIGHT * np.asarray(vertex_normals(vertices, faces))])


def _on_surface(points: np.ndarray, vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the corners and barycentric coordinates of the closest points. Both inputs come with their normals."""
    from trimesh import triangles  # slow to import

    candidates = faces[KDTree(vertices[faces].mean(1)).query(points, _CANDIDATE_FACES)[1]]
    repeated = np.repeat(points[:, :3], _CANDIDATE_FACES, axis=0)
    closest = triangles.closest_point(vertices[candidates.reshape(-1, 3), :3], repeated)
    distances = np.linalg.norm(closest - repeated, axis=1).reshape(len(points), -1)
    best = np.arange(len(points)), np.nanargmin(distances, axis=1)
    corners = candidates[best]
    return corners, triangles.points_to_barycentric(vertices[corners, :3], closest.reshape(len(points), -1, 3)[best])
