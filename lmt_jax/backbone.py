"""The 2D backbone of Xiao et al. (2018): a ResNet, and transposed convolutions that enlarge its last map.

The starter weights have the ViT and the heatmaps of BMP's second look in its place.
"""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8

from hmr_core.nn.compute import Compute, widened
from hmr_core.nn.landmarks import LANDMARKS, STRIDE, Enlarge, Landmarks
from hmr_core.nn.layers import ConvNorm
from hmr_core.nn.resnet import ResNet, ResNetConfig
from hmr_core.nn.vit import PATCH, VitConfig
from smpl_jax.errors import InputError
from smpl_jax.skeletons import H36M, SUPERSET

_LEARNT_CHANNELS = 16
_TEMPERATURE = 4.0  # widens each peak twofold, so that it cannot fall between two voxels


@dataclasses.dataclass(frozen=True)
class BackboneConfig:
    """The shape of a backbone. The defaults are the paper's.

    Attributes:
        resnet: The trunk.
        deconvolutions: Channels of the transposed convolutions after it, each of which halves the stride.
        vit: If it names a model, the features are `Landmarks`' heatmaps and a few learnt channels, with no ResNet.
    """

    resnet: ResNetConfig = dataclasses.field(default=ResNetConfig((3, 8, 36, 3), norm="batch", frozen_stages=0))
    deconvolutions: tuple[int, ...] = (256, 256, 256)
    vit: VitConfig = dataclasses.field(default_factory=VitConfig)

    def __post_init__(self) -> None:
        if self.stride < 1 or min(self.deconvolutions, default=1) < 1:
            most = self.resnet.strides[-1].bit_length() - 1
            raise InputError(f"backbone deconvolutions {self.deconvolutions}: give at most {most} positive widths.")

    @property
    def stride(self) -> float:
        """Crop pixels along the side of one cell of the features."""
        return STRIDE if self.vit.pretrained else self.coarsest >> len(self.deconvolutions)

    @property
    def coarsest(self) -> int:
        """The stride of the trunk's last map."""
        return PATCH if self.vit.pretrained else self.resnet.strides[-1]


class Backbone(nn.Module):
    """Crops to features. Its "constants" hold the "mean" and "std" of the RGB values that its weights expect."""

    config: BackboneConfig
    compute: Compute = Compute()

    @nn.compact
    def __call__(
        self, crops: UInt8[Array, "batch views height width 3"], train: bool = False, hints: Array | None = None
    ) -> tuple[Float[Array, "images _ _ _"], Float[Array, "images _ _ _"]]:
        """Returns the trunk's last map and the features, with the views folded into the batch.

        `hints` are those of `Landmarks`, for each of the folded views. A ResNet takes no notice of them.
        """
        coarsest = self.config.coarsest
        # Any other size would be rounded on the way down, and the features would no longer line up with the crop.
        if crops.ndim != 5 or crops.shape[-1] != 3 or crops.shape[2] % coarsest or crops.shape[3] % coarsest:
            raise InputError(
                f"Crops of shape {crops.shape}: give (batch, views, height, width, 3), "
                f"with sides that are multiples of {coarsest}."
            )
        images = crops.reshape(-1, *crops.shape[2:])
        if self.config.vit.pretrained:
            tokens, logs = Landmarks(self.config.vit, self.compute, name=LANDMARKS)(images, hints)
            learnt = Enlarge(_LEARNT_CHANNELS, name="learnt")(tokens)
            return tokens, self.compute.cast(jnp.concatenate([2 * jnp.exp(logs / _TEMPERATURE), learnt / 4], -1))
        mean = self.variable("constants", "mean", jnp.array, ResNet.mean).value
        std = self.variable("constants", "std", jnp.array, ResNet.std).value
        inputs = (images.astype(mean.dtype) - mean) / std
        x = trunk = ResNet(self.config.resnet, self.compute, name="resnet")(inputs, train)[coarsest]
        for index, width in enumerate(self.config.deconvolutions):
            layer = ConvNorm(width, 4, live=train, transposed=True, relu=True, name=f"deconvolution{index}")
            x = self.compute.run(layer, x)
        return trunk, x


def landmark_maps(features: Float[Array, "*cells channels"]) -> Float[Array, "*cells 17"]:
    """Returns the probabilities of Human3.6M's joints that a ViT's features hold."""
    return (widened(features)[..., H36M.slots_in(SUPERSET)] / 2) ** _TEMPERATURE
