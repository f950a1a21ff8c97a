"""The flip at test time: an image's maps averaged with those of its mirror image."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from bmp_jax.config import ModelConfig
from bmp_jax.meshes import CAMERA, POSE, SHAPE, paper_depth
from smpl_jax import PointModel
from smpl_jax.rotations import matrix_from_6d, sixd_from_matrix
from smpl_jax.skeletons import SMPL

_MIRROR_6D = np.array([1, -1, -1, 1, -1, 1], np.float32)


def mirror(model: ModelConfig, body: PointModel, mesh: Float[Array, "grid grid channels"]) -> Array:
    """Turns a mesh map into that of the mirrored canvas. The grids are symmetric, so cells stay in register."""
    mesh = mesh[:, ::-1]
    pose = mesh[..., POSE].reshape(*mesh.shape[:2], 24, 6)[..., SMPL.mirror, :] * _MIRROR_6D
    x = mesh[..., CAMERA.start + 1]
    if model.camera == "absolute":
        # It is the pelvis that mirrors, and about an axis half a pixel left of the paper's principal point.
        rest = body.rest_joints(mesh[..., SHAPE])[..., 0, :]
        x += 2 * rest[..., 0] + (paper_depth(model, mesh[..., CAMERA.start]) + rest[..., 2]) / model.focal
    return mesh.at[..., POSE].set(pose.reshape(*mesh.shape[:2], -1)).at[..., CAMERA.start + 1].set(-x)


def average_with_mirror(
    model: ModelConfig, body: PointModel, person: Float[Array, "2 grid grid 1"], mesh: Float[Array, "2 grid grid _"]
) -> tuple[Float[Array, "grid grid 1"], Float[Array, "grid grid _"]]:
    """Joins one level's maps of a canvas and of its mirror image.

    Mesh vectors count by their probability, since one from a cell that saw background was never trained.
    """
    logits = jnp.stack([person[0], person[1, :, ::-1]])
    vectors = jnp.stack([mesh[0], mirror(model, body, mesh[1])])
    sixd = vectors[..., POSE].reshape(*vectors.shape[:-1], 24, 6)
    vectors = vectors.at[..., POSE].set(sixd_from_matrix(matrix_from_6d(sixd)).reshape(*vectors.shape[:-1], -1))
    there, absent = jax.nn.log_sigmoid(logits), jax.nn.log_sigmoid(-logits)
    return jnp.logaddexp(*there) - jnp.logaddexp(*absent), (jax.nn.softmax(there, axis=0) * vectors).sum(0)
