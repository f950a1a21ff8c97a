"""The network of algebraic triangulation (Iskakov et al., 2019): 2D keypoints, and how far to trust each view."""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, UInt8

from hmr_core.nn.compute import Compute, widened
from hmr_core.nn.initialisers import uniform
from hmr_core.nn.layers import Conv, ConvNorm
from hmr_core.nn.pooling import max_pool
from lmt_jax.backbone import Backbone, BackboneConfig
from smpl_jax.skeletons import H36M

KEYPOINTS = len(H36M)
_LEAST_WEIGHT = 1e-5


class Sighted(NamedTuple):
    """What each view shows of the keypoints of `smpl_jax.skeletons.H36M`.

    Attributes:
        features: The output of the pelvis network's backbone.
        heatmaps: Logits, before the gain.
        pixels: Each keypoint's (x, y) in the crop.
        confidences: From 0 to 1.
    """

    features: Float[Array, "batch views height width channels"]
    heatmaps: Float[Array, "batch views height width 17"]
    pixels: Float[Array, "batch views 17 2"]
    confidences: Float[Array, "batch views 17"]


class Confidences(nn.Module):
    """A ResNet's last map to one confidence for each keypoint."""

    widths: tuple[int, ...]
    hidden: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Float[Array, "images _ _ _"], train: bool = False) -> Float[Array, "images 17"]:
        for index, width in enumerate(self.widths):
            x = ConvNorm(width, 3, live=train, name=f"conv{index}")(x)
            x = nn.relu(max_pool(x) if min(x.shape[1:3]) > 1 else x)
        x = widened(x).mean((1, 2))
        dense = functools.partial(nn.Dense, kernel_init=_dense_kernel, param_dtype=x.dtype)
        for index, width in enumerate(self.hidden):
            x = nn.relu(dense(width, name=f"hidden{index}")(x))
        return nn.sigmoid(dense(KEYPOINTS, name="output")(x))


class Algebraic(nn.Module):
    """A backbone with a head for heatmaps and one for confidences."""

    config: BackboneConfig
    confidence_widths: tuple[int, ...]
    confidence_hidden: tuple[int, ...]
    compute: Compute = Compute()

    def setup(self) -> None:
        self.backbone = Backbone(self.config, self.compute)
        # The heatmaps start nearly flat, since a gain of 100 follows.
        self.heatmaps = Conv(KEYPOINTS, 1, 0.001)
        self.confidences = Confidences(self.confidence_widths, self.confidence_hidden)

    def __call__(
        self, crops: UInt8[Array, "batch views _ _ 3"], train: bool = False, hints: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """Returns features, heatmaps and confidences, with the views folded into the batch."""
        trunk, features = self.backbone(crops, train, hints)
        return features, self.heatmaps(widened(features)), self.confidences(trunk, train)


def view_weights(
    confidences: Float[Array, "*batch views points"], present: Bool[Array, "*batch views"]
) -> Float[Array, "*batch views points"]:
    """Returns each view's share of a keypoint's confidence, plus 1e-5 so that none drops out. Absent views get 0."""
    confidences = jnp.where(present[..., None], confidences, 0)
    total = jnp.maximum(confidences.sum(-2, keepdims=True), 1e-12)
    return jnp.where(present[..., None], confidences / total + _LEAST_WEIGHT, 0)


def _dense_kernel(key: Array, shape: tuple[int, ...], dtype: object = None) -> Array:
    return uniform(shape[0] ** -0.5)(key, shape)
