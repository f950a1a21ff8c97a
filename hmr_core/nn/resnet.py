"""ResNets (He et al., 2016) with the stride on the 3×3 convolution, as in torchvision."""

import dataclasses
import functools
from typing import ClassVar, Literal

import flax.linen as nn
import jax
from jaxtyping import Array, Float

from hmr_core.nn.back_ends import computed_once
from hmr_core.nn.compute import Compute
from hmr_core.nn.layers import ConvNorm
from hmr_core.nn.pooling import overlapping_max_pool
from smpl_jax.errors import InputError

_EXPANSION = 4


@dataclasses.dataclass(frozen=True)
class ResNetConfig:
    """The shape of a ResNet. The defaults are ResNet-50 as BMP trains it.

    Attributes:
        blocks: Residual blocks in each stage, from stride 4 down. Only the first stage may have none.
        widths: Channels of each stage's 3×3 convolutions. The stem is as wide as the first.
        bottleneck: Three-layer blocks that put out four times their width, or else two-layer blocks.
        stem: "standard" is a 7×7 convolution and a max-pool; "patch" is one 4×4 convolution of stride 4.
        norm: "frozen" keeps the stored statistics and trains scale and bias; "batch" is live BatchNorm.
        frozen_stages: The stem and this many stages get no gradient. 0 trains everything.
    """

    blocks: tuple[int, ...] = (3, 4, 6, 3)
    widths: tuple[int, ...] = (64, 128, 256, 512)
    bottleneck: bool = True
    stem: Literal["standard", "patch"] = "standard"
    norm: Literal["frozen", "batch"] = "frozen"
    frozen_stages: int = 1

    def __post_init__(self) -> None:
        if not self.blocks or self.blocks[0] < 0 or min(self.blocks[1:], default=1) < 1:
            raise InputError(f"backbone blocks {self.blocks}: every stage but the first needs at least one block.")
        if len(self.widths) < len(self.blocks) or min(self.widths) < 1:
            raise InputError(f"backbone widths {self.widths}: give a positive width for each of {self.blocks}.")
        if self.stem not in ("standard", "patch"):
            raise InputError(f"backbone stem {self.stem!r}: choose 'standard' or 'patch'.")
        if self.norm not in ("frozen", "batch"):
            raise InputError(f"backbone norm {self.norm!r}: choose 'frozen' or 'batch'.")
        if not 0 <= self.frozen_stages <= len(self.blocks):
            raise InputError(f"backbone frozen_stages {self.frozen_stages}: choose from 0 to {len(self.blocks)}.")

    @property
    def strides(self) -> tuple[int, ...]:
        """The stride of each stage's output."""
        return tuple(4 << stage for stage in range(len(self.blocks)))

    @property
    def frozen_modules(self) -> frozenset[str]:
        """The top-level keys of the parameters that get no gradient."""
        names = [_block_name(stage, i) for stage in range(self.frozen_stages) for i in range(self.blocks[stage])]
        return frozenset(["stem", *names] if self.frozen_stages else [])


class ResNet(nn.Module):
    """A backbone. Its inputs are `(rgb - ResNet.mean) / ResNet.std`, with RGB from 0 to 255."""

    config: ResNetConfig
    compute: Compute = Compute()
    mean: ClassVar[tuple[float, float, float]] = (123.675, 116.28, 103.53)
    std: ClassVar[tuple[float, float, float]] = (58.395, 57.12, 57.375)

    @nn.compact
    def __call__(
        self, inputs: Float[Array, "batch height width 3"], train: bool = False
    ) -> dict[int, Float[Array, "batch _ _ _"]]:
        """Returns each stage's output in the activations' precision, keyed by its stride."""
        config, run = self.config, self.compute.run
        live = train and config.norm == "batch"
        size, stride = (4, 4) if config.stem == "patch" else (7, 2)
        x = self.compute.cast(inputs)
        x = ConvNorm(config.widths[0], size, stride, live and not config.frozen_stages, name="stem")(x)
        if config.stem == "standard":
            x = overlapping_max_pool(x)
        x = nn.relu(x)  # Commutes with the pool, after which there is a quarter as much to do.

        features = {}
        for stage, count in enumerate(config.blocks):
            frozen = stage < config.frozen_stages
            for index in range(count):
                stride = 2 if stage > 0 and index == 0 else 1
                name = _block_name(stage, index)
                x = run(Block(config.widths[stage], stride, config.bottleneck, live and not frozen, name=name), x)
            if frozen:
                x = jax.lax.stop_gradient(x)
            features[config.strides[stage]] = x
        return features


class Block(nn.Module):
    """A residual block, for maps or volumes."""

    width: int
    stride: int = 1
    bottleneck: bool = False
    live: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        layer = functools.partial(ConvNorm, live=self.live, relu=True)
        if self.bottleneck:
            y = layer(self.width, 3, self.stride, name="conv2")(layer(self.width, 1, name="conv1")(x))
            outputs, size, name = _EXPANSION * self.width, 1, "conv3"
        else:
            y = layer(self.width, 3, self.stride, name="conv1")(x)
            outputs, size, name = self.width, 3, "conv2"
        if self.stride > 1 or x.shape[-1] != outputs:
            x = layer(outputs, 1, self.stride, relu=False, name="shortcut")(x)
        # The branch starts small, so that an untrained network stays of order one even under frozen statistics.
        return computed_once(layer(outputs, size, initial_scale=0.25, name=name)(y, x))


def _block_name(stage: int, index: int) -> str:
    return f"layer{stage + 1}_{index}"
