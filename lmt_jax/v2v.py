"""The voxel-to-voxel network of Moon et al. (2018), as Learnable Triangulation adapts it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
from jaxtyping import Array, Float

from hmr_core.nn.compute import Compute, widened
from hmr_core.nn.layers import Conv, ConvNorm
from hmr_core.nn.pooling import max_pool
from hmr_core.nn.resnet import Block
from smpl_jax.errors import InputError


@dataclasses.dataclass(frozen=True)
class V2VConfig:
    """The shape of the 3D network. The defaults are the paper's.

    Attributes:
        front_size: Side of the first convolution's kernel.
        front_width: Its channels.
        front_blocks: Residual blocks between it and the first pool.
        widths: Channels at full resolution, then at each pooled level.
        skip_blocks: Whether each skip connection passes through a residual block.
        back_blocks: Residual blocks after the decoder.
        back_layers: Pointwise layers between those and the output layer.
    """

    front_size: int = 7
    front_width: int = 16
    front_blocks: int = 3
    widths: tuple[int, ...] = (32, 64, 128, 128, 128, 128)
    skip_blocks: bool = True
    back_blocks: int = 1
    back_layers: int = 2

    def __post_init__(self) -> None:
        if self.front_size < 1 or self.front_size % 2 == 0:
            raise InputError(f"v2v front_size {self.front_size}: choose a positive odd size.")
        if not self.widths or min(self.front_width, *self.widths) < 1:
            raise InputError(f"v2v front_width {self.front_width} and widths {self.widths}: give positive widths.")
        if min(self.front_blocks, self.back_blocks, self.back_layers) < 0:
            raise InputError("v2v front_blocks, back_blocks and back_layers must not be negative.")
        if not self.front_blocks and self.front_width != self.widths[0]:
            raise InputError(
                f"v2v front_width {self.front_width}: without front_blocks it must equal widths[0], {self.widths[0]}."
            )


class V2V(nn.Module):
    """A volume of features to a volume of logits for each point."""

    config: V2VConfig
    points: int
    compute: Compute = Compute()

    @nn.compact
    def __call__(
        self, volume: Float[Array, "batch x y z channels"], train: bool = False
    ) -> Float[Array, "batch x y z points"]:
        config, widths = self.config, self.config.widths

        def made(kind: Callable[..., nn.Module], *fields: Any, **named: Any) -> Callable[[Array], Array]:
            return functools.partial(self.compute.run, kind(*fields, live=train, **named))

        block, layer = functools.partial(made, Block), functools.partial(made, ConvNorm, relu=True)

        x = layer(config.front_width, config.front_size, name="front")(self.compute.cast(volume))
        for index in range(config.front_blocks):
            x = block(widths[0], name=f"front_block{index}")(x)

        skips = []
        for level in range(1, len(widths)):
            skips.append(block(widths[level - 1], name=f"skip{level}")(x) if config.skip_blocks else x)
            x = block(widths[level], name=f"encoder{level}")(max_pool(x))
        x = block(widths[-1], name="middle")(x)
        for level in range(len(widths) - 1, 0, -1):
            x = block(widths[level], name=f"decoder{level}")(x)
            x = layer(widths[level - 1], 2, transposed=True, name=f"up{level}")(x) + skips.pop()

        for index in range(config.back_blocks):
            x = block(widths[0], name=f"back_block{index}")(x)
        for index in range(config.back_layers):
            x = layer(widths[0], 1, name=f"back_layer{index}")(x)
        return Conv(self.points, 1, name="output")(widened(x))
