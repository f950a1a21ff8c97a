"""The loss terms of LMT's three stages. Each is a mean over what is labelled, and zero where nothing is."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from hmr_core.geometry.triangulation import triangulate
from lmt_jax.algebraic import Sighted, view_weights
from lmt_jax.examples import Example
from lmt_jax.network import NetworkConfig, heatmap_position

_SQUARES_UP_TO = 400.0  # square centimetres
_SIGMA_SHARE, _MIN_SIGMA = 1 / 32, 0.6  # of a heatmap's side; in cells


def point_loss(predicted: Float[Array, "batch points 3"], true: Array, labelled: Bool[Array, "batch #points"]) -> Array:
    """The paper's loss: the mean L1 distance."""
    return _masked_mean(jnp.abs(predicted - true).sum(-1), labelled)


def heatmap_loss(config: NetworkConfig, sighted: Sighted, batch: Example) -> Array:
    """The squared distance to a Gaussian of height 1 about each joint, as a mean over the cells."""
    errors = jnp.square(sighted.heatmaps - _gaussians(config, sighted, batch))
    return _masked_mean(errors.mean((2, 3)), batch.has_pixels)


def heatmap_entropy(config: NetworkConfig, sighted: Sighted, batch: Example) -> Array:
    """The cross-entropy of the distributions that the soft-argmax averages, against those Gaussians."""
    targets = _gaussians(config, sighted, batch)
    logs = jax.nn.log_softmax(config.heatmap_gain * sighted.heatmaps, axis=(2, 3))
    return _masked_mean(-(targets * logs).sum((2, 3)) / jnp.maximum(targets.sum((2, 3)), 1e-6), batch.has_pixels)


def algebraic_joints(sighted: Sighted, batch: Example) -> Float[Array, "batch 17 3"]:
    """Triangulates the 2D joints by their confidences. An example without a rig gives zeros, and no gradient."""
    on_rig = batch.has_joints.any(-1)[:, None, None]
    weights = view_weights(sighted.confidences, batch.present)
    weights = jnp.where(on_rig, weights, jax.lax.stop_gradient(weights))
    pixels = jnp.where(on_rig[..., None], sighted.pixels, jax.lax.stop_gradient(sighted.pixels))
    return jnp.where(on_rig, triangulate(batch.projections, pixels, weights), 0)


def triangulation_loss(joints: Float[Array, "batch 17 3"], batch: Example) -> Array:
    """Learnable Triangulation's: squared centimetres on each axis, which grow only slowly past 20 cm."""
    squares = jnp.square(100 * (joints - batch.joints))
    softened = jnp.maximum(squares, _SQUARES_UP_TO) ** 0.1 * _SQUARES_UP_TO**0.9
    return _masked_mean(jnp.where(squares > _SQUARES_UP_TO, softened, squares).mean(-1), batch.has_joints)


def _gaussians(config: NetworkConfig, sighted: Sighted, batch: Example) -> Float[Array, "batch views _ _ 17"]:
    height, width = sighted.heatmaps.shape[2:4]
    sigma = max(_SIGMA_SHARE * width, _MIN_SIGMA)
    centres = heatmap_position(config, batch.pixels)[:, :, None]
    across, down = (
        jnp.exp(-0.5 * jnp.square((np.arange(side, dtype=np.float32)[:, None] - centres[..., axis]) / sigma))
        for axis, side in enumerate((width, height))
    )
    return down[:, :, :, None] * across[:, :, None]


def _masked_mean(values: Array, mask: Array) -> Array:
    mask = jnp.broadcast_to(mask, values.shape)
    return jnp.where(mask, values, 0).sum() / jnp.maximum(mask.sum(), 1)
