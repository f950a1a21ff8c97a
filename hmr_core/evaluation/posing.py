"""Posing many bodies, always the same number at a time: one compilation serves, and no result depends on the count."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.spatial.transform import Rotation

from smpl_jax import BodyModel, PointModel
from smpl_jax.skeletons import SMPL

_CHUNK = 32
_Pose = tuple[Float[np.ndarray, "bodies 24 3 3"], Float[np.ndarray, "bodies betas"]]


class Poser:
    """A body, and the small models that give some of its points without the mesh."""

    def __init__(self, body: BodyModel) -> None:
        self.body = body
        self.mesh = _on_device(body)
        self._models: dict[str | bytes, PointModel] = {}

    def keypoints(self, name: str, pose: _Pose) -> tuple[Float[np.ndarray, "bodies k 3"], np.ndarray]:
        """Returns named keypoints and the kinematic joints, before any translation."""
        if name not in self._models:
            self._models[name] = _on_device(self.body.keypoint_model(name))
        return _in_chunks(_points, [self._models[name]], *self.padded(pose))

    def vertices(self, pose: _Pose, indices: np.ndarray | None = None) -> Float[np.ndarray, "bodies vertices 3"]:
        """Returns some or all of the vertices, before any translation."""
        if indices is not None and indices.tobytes() not in self._models:
            self._models[indices.tobytes()] = _on_device(self.body.subset(indices))
        model = self.mesh if indices is None else self._models[indices.tobytes()]
        return _in_chunks(_points, [model], *self.padded(pose))[0]

    def padded(self, pose: _Pose) -> _Pose:
        rotations, betas = pose
        return rotations, np.pad(betas, ((0, 0), (0, max(self.body.num_betas - betas.shape[1], 0))))


def vertex_distances(
    first: Poser, first_pose: _Pose, second: Poser, second_pose: _Pose, shifts: Float[np.ndarray, "bodies 3"]
) -> Float[np.ndarray, " bodies"]:
    """Returns the mean distance between two meshes' vertices, with the first one shifted."""
    poses = (*first.padded(first_pose), *second.padded(second_pose))
    return _in_chunks(_mean_distances, [first.mesh, second.mesh], *poses, shifts)


def rotations_of(global_orient: np.ndarray, body_pose: np.ndarray) -> Float[np.ndarray, "bodies 24 3 3"]:
    """Returns each joint's matrix; NaN for a body whose axis-angles are not all finite."""
    rotvecs = np.concatenate([global_orient, body_pose], axis=1, dtype=float)
    finite = np.isfinite(rotvecs).all(1)
    rotations = np.full((len(rotvecs), len(SMPL), 3, 3), np.nan)
    if finite.any():
        rotations[finite] = (
            Rotation.from_rotvec(rotvecs[finite].reshape(-1, 3)).as_matrix().reshape(-1, len(SMPL), 3, 3)
        )
    return rotations


def _on_device(model: PointModel) -> PointModel:
    return jax.device_put(PointModel(model.rig), jax.local_devices()[0])


def _in_chunks(function: Callable[..., Any], models: list[PointModel], *columns: np.ndarray) -> Any:
    count = len(columns[0])
    padding = -count % _CHUNK if count else _CHUNK
    padded = [np.pad(column.astype(np.float32), [(0, padding)] + [(0, 0)] * (column.ndim - 1)) for column in columns]
    starts = range(0, count + padding, _CHUNK)
    parts = [function(*models, *(column[start : start + _CHUNK] for column in padded)) for start in starts]
    return jax.tree.map(lambda *chunks: np.concatenate(chunks, dtype=float)[:count], *parts)


@jax.jit
def _points(model: PointModel, rotations: Array, betas: Array) -> tuple[Array, Array]:
    output = model.pose(rotations, betas)
    return output.vertices, output.joints


@jax.jit
def _mean_distances(first: PointModel, second: PointModel, *arrays: Array) -> Array:
    rotations, betas, other_rotations, other_betas, shifts = arrays
    # With the vertices on the last axis, as skinning has them, nothing is transposed.
    gaps = first.pose(rotations, betas, shifts).vertices.mT - second.pose(other_rotations, other_betas).vertices.mT
    return jnp.sqrt(gaps[:, 0] ** 2 + gaps[:, 1] ** 2 + gaps[:, 2] ** 2).mean(-1)
