"""Skinning in float64 NumPy, for meshes that are not yet a body model."""

import numpy as np
from scipy.spatial.transform import Rotation

from smpl_jax.skeletons import SMPL

PARENTS = (-1, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19, 20, 21)
MIRRORED_JOINTS = SMPL.mirror
REFLECTION = np.array([-1.0, 1.0, 1.0])


def matrices(rotvecs: np.ndarray) -> np.ndarray:
    """Converts (..., 3) rotation vectors to (..., 3, 3) matrices."""
    return Rotation.from_rotvec(rotvecs.reshape(-1, 3)).as_matrix().reshape(*rotvecs.shape, 3)


def bone_transforms(rotations: np.ndarray, joints: np.ndarray) -> np.ndarray:
    """Returns the (batch, 24, 3, 4) maps from rest to posed space, for local rotations and rest joints."""
    shifts = joints[..., None] - rotations @ joints[..., None]
    transforms = np.concatenate([np.broadcast_to(rotations, (*shifts.shape[:-1], 3)), shifts], axis=-1)
    for joint, parent in enumerate(PARENTS[1:], start=1):
        transforms[:, joint] = transforms[:, parent, :, :3] @ transforms[:, joint]
        transforms[:, joint, :, 3] += transforms[:, parent, :, 3]
    return transforms


def blend(transforms: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Mixes bone transforms linearly into one (batch, vertices, 3, 4) transform per vertex."""
    return (weights @ transforms.reshape(-1, 24, 12)).reshape(len(transforms), -1, 3, 4)


def apply(transforms: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Moves each point by its own transform."""
    return np.einsum("...ij,...j->...i", transforms[..., :3], points) + transforms[..., 3]


def skin(
    rotations: np.ndarray, vertices: np.ndarray, joints: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Poses a batch of bodies, one at a time to bound memory, and returns their vertices and joints."""
    transforms = bone_transforms(rotations, joints)
    posed = [apply(blend(bones[None], weights)[0], mesh) for bones, mesh in zip(transforms, vertices, strict=True)]
    return np.stack(posed), apply(transforms, joints)
