"""A differentiable body layer for SMPL, SMPL-H, SMPL-X, MANO and an openly licensed body."""

from smpl_jax import frames, motion, rotations, skeletons
from smpl_jax.errors import InputError, MissingFileError
from smpl_jax.fingerprint import Fingerprint
from smpl_jax.loading import load
from smpl_jax.meshes import to_trimesh, vertex_normals
from smpl_jax.model import BodyModel
from smpl_jax.posing import PointModel
from smpl_jax.rig import BodyOutput
from smpl_jax.subsampling import subsample

__all__ = [
    "BodyModel",
    "BodyOutput",
    "Fingerprint",
    "InputError",
    "MissingFileError",
    "PointModel",
    "frames",
    "load",
    "motion",
    "rotations",
    "skeletons",
    "subsample",
    "to_trimesh",
    "vertex_normals",
]
