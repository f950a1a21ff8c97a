"""LMT's volumetric network in plain PyTorch at its best settings: channels last, BatchNorm folded, work in place."""

from typing import Any

import numpy as np
import torch
from flax import traverse_util
from torch.nn import functional

from lmt_jax.network import NetworkConfig

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


class TorchLMT:
    """The stages of inference, from the variables of `lmt_jax.network.Network`.

    It has the paper's layers at any depth and width, and the default geometry. Tensors are indexed channels first.
    """

    def __init__(self, config: NetworkConfig, variables: Any, device: str = "cpu") -> None:
        flat = traverse_util.flatten_dict(variables, sep="/")
        tensors = {name: torch.tensor(np.asarray(array), device=device) for name, array in flat.items()}
        self._layers = {}
        for name in [name[7:-7] for name in tensors if name.endswith("/kernel") and "/pelvis/" not in name]:
            kernel, bias = tensors[f"params/{name}/kernel"], tensors[f"params/{name}/bias"]
            if f"batch_stats/{name}/var" in tensors:
                gain = tensors[f"params/{name}/scale"] * torch.rsqrt(tensors[f"batch_stats/{name}/var"] + 1e-5)
                kernel, bias = kernel * gain, bias - gain * tensors[f"batch_stats/{name}/mean"]
            transposed = len(kernel) % 2 == 0
            self._layers[name] = _channels_last(kernel.movedim((-2, -1), (0, 1) if transposed else (1, 0))), bias
        self._mean, self._std = tensors["constants/backbone/mean"], tensors["constants/backbone/std"]
        self._config = config
        axis = torch.linspace(-config.side / 2, config.side / 2, config.grid, device=device)
        self._voxels = torch.cartesian_prod(axis, axis, axis)

    def backbone(self, crops: torch.Tensor, visibility: torch.Tensor) -> torch.Tensor:
        """One sample's (views, side, side, 3) crops to the maps that are unprojected."""
        x = ((crops - self._mean) / self._std).permute(0, 3, 1, 2)
        x = functional.max_pool2d(self._conv(x, "backbone/resnet/stem", 2), 3, 2, 1).relu_()
        for stage, count in enumerate(self._config.backbone.resnet.blocks):
            for index in range(count):
                x = self._block(x, f"backbone/resnet/layer{stage + 1}_{index}", 2 if stage and not index else 1)
        for index in range(len(self._config.backbone.deconvolutions)):
            x = functional.conv_transpose2d(x, *self._layers[f"backbone/deconvolution{index}"], 2, 1).relu_()
        kernel, bias = self._layers["fusion"]
        seen = functional.conv2d(visibility[..., None, None], kernel[:, x.shape[1] :], bias)
        return functional.conv2d(x, kernel[:, : x.shape[1]]).add_(seen)

    def unproject(self, maps: torch.Tensor, projections: torch.Tensor) -> torch.Tensor:
        """`projections` lead to the maps' cells."""
        image = self._voxels @ projections[:, :, :3].mT + projections[:, None, :, 3]
        grid = (2 * image[..., :2] / image[..., 2:] + 1) / maps.new_tensor(maps.shape[:1:-1]) - 1
        missed = ((grid.abs() >= 1).any(-1) | (image[..., 2] <= 0))[:, None]
        samples = functional.grid_sample(maps, grid[:, None], padding_mode="border", align_corners=False)[:, :, 0]
        weights = samples.masked_fill(missed, -1e30).softmax(0)
        volume = weights.mul_(samples).sum(0).masked_fill_(missed.all(0), 0)
        return _channels_last(volume.reshape(1, -1, *[self._config.grid] * 3))

    def v2v(self, x: torch.Tensor) -> torch.Tensor:
        config, skips = self._config.v2v, []
        x = self._conv(x, "v2v/front").relu_()
        for index in range(config.front_blocks):
            x = self._block(x, f"v2v/front_block{index}")
        for level in range(1, len(config.widths)):
            skips.append(self._block(x, f"v2v/skip{level}"))
            x = self._block(functional.max_pool3d(x, 2), f"v2v/encoder{level}")
        x = self._block(x, "v2v/middle")
        for level in reversed(range(1, len(config.widths))):
            x = self._block(x, f"v2v/decoder{level}")
            x = functional.conv_transpose3d(x, *self._layers[f"v2v/up{level}"], 2).relu_().add_(skips.pop())
        for index in range(config.back_blocks):
            x = self._block(x, f"v2v/back_block{index}")
        for index in range(config.back_layers):
            x = self._conv(x, f"v2v/back_layer{index}").relu_()
        return self._conv(x, "v2v/output")

    def soft_argmax(self, logits: torch.Tensor) -> torch.Tensor:
        cells = logits.movedim(1, -1).flatten(1, 3)
        weights = (cells - cells.amax(1, keepdim=True)).exp_()
        return (self._voxels.T @ weights / weights.sum(1, keepdim=True)).mT

    def _conv(self, x: torch.Tensor, name: str, stride: int = 1) -> torch.Tensor:
        kernel, bias = self._layers[name]
        convolve = functional.conv2d if x.ndim == 4 else functional.conv3d
        return convolve(x, kernel, bias, stride, kernel.shape[-1] // 2)

    def _block(self, x: torch.Tensor, name: str, stride: int = 1) -> torch.Tensor:
        y = self._conv(self._conv(x, f"{name}/conv1").relu_(), f"{name}/conv2", stride)
        if f"{name}/conv3" in self._layers:
            y = self._conv(y.relu_(), f"{name}/conv3")
        return y.add_(self._conv(x, f"{name}/shortcut", stride) if f"{name}/shortcut" in self._layers else x).relu_()


def _channels_last(x: torch.Tensor) -> torch.Tensor:
    return x.contiguous(memory_format=_CHANNELS_LAST[x.ndim])
