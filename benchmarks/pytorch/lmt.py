"""LMT's volumetric network and its training step: the paper's layers at any depth and width."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.pytorch.forms import Form
from benchmarks.pytorch.layers import Block, Conv, Norm, ResNet, by_layer, channels_last, numbered, tensor
from benchmarks.pytorch.training import Trainer
from lmt_jax.config import LmtConfig
from lmt_jax.network import NetworkConfig


class V2V(nn.Module):
    def __init__(self, layers: dict[str, Any], norm: Norm) -> None:
        super().__init__()

        def blocks(name: str) -> nn.ModuleList:
            return nn.ModuleList(Block(block, norm) for block in numbered(layers, name))

        def rectified(layer: dict[str, Any]) -> nn.Module:
            return nn.Sequential(Conv(layer, norm), nn.ReLU(inplace=True))

        self.front = nn.Sequential(rectified(layers["front"]), *blocks("front_block"))
        self.skips, self.encoders, self.decoders = blocks("skip"), blocks("encoder"), blocks("decoder")
        self.middle, self.ups = Block(layers["middle"], norm), nn.ModuleList(map(rectified, numbered(layers, "up")))
        pointwise = map(rectified, numbered(layers, "back_layer"))
        self.back = nn.Sequential(*blocks("back_block"), *pointwise, Conv(layers["output"]))

    def forward(self, volume: Tensor) -> Tensor:
        x, skips = self.front(volume.to(self.back[-1].weight.dtype)), []
        for skip, encoder in zip(self.skips, self.encoders, strict=True):
            skips.append(skip(x))
            x = encoder(channels_last(functional.max_pool3d(x, 2)))
        x = self.middle(x)
        for level in reversed(range(len(skips))):
            x = self.ups[level](self.decoders[level](x)) + skips[level]
        return self.back(x)


class Network(nn.Module):
    """Crops, visibility and projections to points. As in the paper, a view that misses a voxel counts as zero.

    The unprojection and the soft-argmax are float32 whatever the layers' type.
    """

    def __init__(
        self, config: NetworkConfig, variables: Any, norm: Norm = "folded", dtype: torch.dtype = torch.float32
    ) -> None:
        super().__init__()
        layers = by_layer(variables)
        backbone, kernel, width = layers["backbone"], layers["fusion"]["kernel"], config.backbone.deconvolutions[-1]
        self.resnet, self.v2v = ResNet(backbone["resnet"], norm), V2V(layers["v2v"], norm)
        self.deconvolutions = nn.ModuleList(Conv(layer, norm) for layer in numbered(backbone, "deconvolution"))
        self.fusion = Conv(layers["fusion"] | {"kernel": kernel[:, :, :width]})
        self.to(dtype)
        self.on_visibility = nn.Parameter(tensor(kernel[0, 0, width:]))
        self.mean, self.std = nn.Buffer(tensor(backbone["mean"])), nn.Buffer(tensor(backbone["std"]))
        axis = torch.linspace(-config.side / 2, config.side / 2, config.grid)
        self.voxels = nn.Buffer(torch.cartesian_prod(axis, axis, axis))
        self.grid, self.stride, self.exact = config.grid, config.backbone.stride, config.geometry == "exact"

    def forward(self, crops: Tensor, visibility: Tensor, projections: Tensor) -> Tensor:
        return self.soft_argmax(self.v2v(self.unproject(self.features(crops), visibility, projections)))

    def features(self, crops: Tensor) -> Tensor:
        """Takes (batch, views, side, side, 3), and folds the views into the batch."""
        x = self.resnet(((crops.flatten(0, 1) - self.mean) / self.std).permute(0, 3, 1, 2))[-1]
        for deconvolution in self.deconvolutions:
            x = deconvolution(x).relu_()
        return x

    def unproject(self, features: Tensor, visibility: Tensor, projections: Tensor) -> Tensor:
        """Fuses the features with the visibility, and lifts them into the cuboid."""
        maps = self.fusion(features).float() + (visibility.flatten(0, 1) @ self.on_visibility)[..., None, None]
        x, y, z, shift = projections.flatten(0, 1)[:, None].unbind(-1)
        # Sums of products, because a GPU would round a matrix product.
        image = shift + x * self.voxels[:, :1] + y * self.voxels[:, 1:2] + z * self.voxels[:, 2:]
        pixels, depth = image[..., :2] / image[..., 2:] + 0.5 * self.exact, image[..., 2:]
        across, down = (2 / (self.stride * side) for side in maps.shape[:1:-1])
        grid = (torch.stack([across * pixels[..., 0], down * pixels[..., 1]], -1) - 1).masked_fill(depth <= 0, -2)
        samples = functional.grid_sample(maps, grid[:, None], align_corners=not self.exact)
        samples = samples.unflatten(0, projections.shape[:2])
        volume = (samples.softmax(1) * samples).sum(1)
        return channels_last(volume.reshape(len(volume), -1, self.grid, self.grid, self.grid))

    def soft_argmax(self, logits: Tensor) -> Tensor:
        cells = logits.movedim(1, -1).float()
        weights = (cells - cells.detach().amax((1, 2, 3), keepdim=True)).exp_()
        plane = weights.sum(1)
        margins = torch.stack([weights.sum((2, 3)), plane.sum(2), plane.sum(1)], -1)
        return (margins * self.voxels[: self.grid, 2:, None]).sum(1) / margins.sum(1)


class LmtTrainer(Trainer):
    """`batch` holds the network's three inputs and the true "points". As in the paper, visibility is made ahead."""

    def __init__(
        self, config: LmtConfig, variables: Any, batch: Mapping[str, np.ndarray], form: Form, device: str
    ) -> None:
        network = Network(config.model.network, variables, "live").to(device)
        self._network = form.compiled(network)
        backbone = [*network.resnet.parameters(), *network.deconvolutions.parameters()]
        others = [*network.fusion.parameters(), network.on_visibility, *network.v2v.parameters()]
        slower = dataclasses.replace(config.optimiser, learning_rate=config.backbone_rate)
        super().__init__(
            {name: tensor(array, device) for name, array in batch.items()},
            {"network": (others, config.optimiser), "backbone": (backbone, slower)},
        )

    def differentiate(self) -> dict[str, Tensor]:
        points = self._network(*(self.batch[name] for name in ("crops", "visibility", "projections")))
        loss = (points - self.batch["points"]).abs().sum(-1).mean()
        loss.backward()
        return {"loss": loss}
