"""What a cell's mesh vector means: a posed body in front of a camera."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from bmp_jax.canvas import canvas_intrinsics, cells_of
from bmp_jax.config import ModelConfig
from hmr_core.geometry.camera import NEAR, project
from smpl_jax import PointModel
from smpl_jax.rotations import matrix_from_6d

POSE, SHAPE, CAMERA, CONFIDENCE, DEPTH = slice(0, 144), slice(144, 154), slice(154, 157), 157, 158

_UPRIGHT = (1, 0, 0, -1, 0, 0)  # half a turn about x, in 6D: the body's y axis points up, and the camera's down
_OFFSET_UNIT = 0.25  # of the level's scale
_MAX_LOG_SIZE = 4.0


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Placed:
    """Body parameters in the camera's frame."""

    rotations: Float[Array, "*batch people 24 3 3"]
    betas: Float[Array, "*batch people 10"]
    transl: Float[Array, "*batch people 3"]


def mean_vector(model: ModelConfig, pose: Float[np.ndarray, "24 6"], shape: Float[np.ndarray, " 10"]) -> np.ndarray:
    """Returns what the network adds to its pose, shape and camera channels."""
    camera = (0.5, 0, 0) if model.camera == "absolute" else (0, 0, 0)
    return np.concatenate([_UPRIGHT, pose[1:].ravel(), shape, camera]).astype(np.float32)


def place(
    model: ModelConfig,
    body: PointModel,
    vectors: Float[Array, "*batch people channels"],
    cells: Int[ArrayLike, "*batch people"],
    intrinsics: Float[ArrayLike, "*batch 3 3"],
) -> Placed:
    """Reads the vectors of the given cells, for a camera whose intrinsics are in canvas pixels.

    Either kind of camera channel fixes the pelvis's pixel, the person's apparent size and the side from which they
    are seen. Those hold for any intrinsics, and give the distance and the orientation.
    """
    rotations = matrix_from_6d(vectors[..., POSE].reshape(*vectors.shape[:-1], 24, 6))
    betas, size, offset = vectors[..., SHAPE], vectors[..., CAMERA][..., :1], vectors[..., CAMERA][..., 1:]
    root, rest_pelvis = rotations[..., 0, :, :], body.rest_joints(betas)[..., 0, :]
    if model.camera == "absolute":
        pelvis = rest_pelvis + jnp.concatenate([offset, paper_depth(model, size)], -1)
        pixel = project(pelvis, jnp.asarray(canvas_intrinsics(model), pelvis.dtype))
        pixels_per_metre = model.focal / pelvis[..., 2:].clip(min=NEAR)
        root = _compose(_towards(pelvis).mT, root)
    else:
        grid = cells_of(model)
        scale = jnp.asarray(grid.scales)[cells, None]
        pixel = jnp.asarray(grid.centres)[cells] + _OFFSET_UNIT * scale * offset
        pixels_per_metre = scale * jnp.exp(size.clip(-_MAX_LOG_SIZE, _MAX_LOG_SIZE))

    k = jnp.asarray(intrinsics)[..., None, :, :]
    y = (pixel[..., 1] - k[..., 1, 2]) / k[..., 1, 1]
    x = (pixel[..., 0] - k[..., 0, 2] - k[..., 0, 1] * y) / k[..., 0, 0]
    pelvis = jnp.stack([x, y, jnp.ones_like(x)], -1) * k[..., 0, :1] / pixels_per_metre
    rotations = jnp.concatenate([_compose(_towards(pelvis), root)[..., None, :, :], rotations[..., 1:, :, :]], -3)
    return Placed(rotations, betas, pelvis - rest_pelvis)


def paper_depth(model: ModelConfig, scale: Array) -> Array:
    """The paper's z = 2f / (s * long side). Its s is unconstrained, so it is kept from crossing zero."""
    return 2 * model.focal / (max(model.canvas) * _at_least(scale, 0.01))


def _at_least(value: Array, floor: float) -> Array:
    """Clips a value but keeps its gradient, so that training can bring it back."""
    return jnp.where(value > floor, value, floor + (value - jax.lax.stop_gradient(value)))


def _towards(point: Float[Array, "*batch 3"]) -> Float[Array, "*batch 3 3"]:
    """Returns the shortest rotation from the optical axis to a point's line of sight."""
    x, y, z = jnp.moveaxis(point / jnp.linalg.norm(point, axis=-1, keepdims=True), -1, 0)
    h = 1 / (1 + z)
    rows = [1 - h * x * x, -h * x * y, x, -h * x * y, 1 - h * y * y, y, -x, -y, z]
    return jnp.stack(rows, -1).reshape(*x.shape, 3, 3)


def _compose(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision="highest")
