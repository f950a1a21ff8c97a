"""BMP's network in plain PyTorch at its best settings: channels last, BatchNorm folded, activations in place."""

from collections.abc import Mapping

import numpy as np
import torch
from torch.nn import functional

_BLOCKS = (3, 4, 6, 3)
_GRIDS = (40, 36, 24, 16, 12)
_TOWER_DEPTH = 7


class TorchBMP:
    """Inference from a state dict in the authors' layout."""

    def __init__(self, state_dict: Mapping[str, np.ndarray], device: str = "cpu") -> None:
        tensors = {name: torch.tensor(array, device=device) for name, array in state_dict.items()}
        for norm in [name.removesuffix(".running_var") for name in tensors if name.endswith(".running_var")]:
            conv = norm.replace(".bn", ".conv").replace("downsample.1", "downsample.0")
            gain = tensors[f"{norm}.weight"] * torch.rsqrt(tensors[f"{norm}.running_var"] + 1e-5)
            tensors[f"{conv}.weight"] *= gain[:, None, None, None]
            tensors[f"{conv}.bias"] = tensors[f"{norm}.bias"] - gain * tensors[f"{norm}.running_mean"]
        self._tensors = {name: _channels_last(t) if t.ndim == 4 else t for name, t in tensors.items()}
        means = [tensors[f"smpl_head.init_{name}"] for name in ("contrep", "shape", "cam")]
        self._mean = functional.pad(torch.cat(means), (0, 1))
        self._device = device

    @torch.inference_mode()
    def __call__(self, inputs: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Returns each level's person and mesh maps. Inputs and outputs are channels last."""
        person, mesh = self.forward(torch.as_tensor(inputs, device=self._device).permute(0, 3, 1, 2))
        return [x.cpu().numpy() for x in person], [x.cpu().numpy() for x in mesh]

    def forward(self, images: torch.Tensor) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        """The part that `torch.compile` can take."""
        person, mesh = [], []
        for level, grid in zip(self._pyramid(self._backbone(images)), _GRIDS, strict=True):
            x = _resize(level, (grid, grid))
            person.append(self._conv(self._tower(x, "cate_convs"), "smpl_head.solo_cate").permute(0, 2, 3, 1))
            axis = torch.linspace(-1, 1, grid, device=x.device)
            coordinates = torch.stack(torch.meshgrid(axis, axis, indexing="xy")).expand(len(x), -1, -1, -1)
            x = self._tower(_channels_last(torch.cat([x, coordinates], dim=1)), "smpl_convs")
            mesh.append(self._conv(x, "smpl_head.solo_smpl").permute(0, 2, 3, 1) + self._mean)
        return person, mesh

    def _conv(self, x: torch.Tensor, name: str, stride: int = 1) -> torch.Tensor:
        weight = self._tensors[f"{name}.weight"]
        return functional.conv2d(x, weight, self._tensors.get(f"{name}.bias"), stride, weight.shape[-1] // 2)

    def _backbone(self, x: torch.Tensor) -> list[torch.Tensor]:
        x = functional.max_pool2d(self._conv(x, "backbone.conv1", 2).relu_(), 3, 2, 1)
        features = []
        for stage, count in enumerate(_BLOCKS, start=1):
            for index in range(count):
                block, stride = f"backbone.layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1
                y = self._conv(x, f"{block}.conv1").relu_()
                y = self._conv(y, f"{block}.conv2", stride).relu_()
                shortcut = x if index else self._conv(x, f"{block}.downsample.0", stride)
                x = self._conv(y, f"{block}.conv3").add_(shortcut).relu_()
            features.append(x)
        return features

    def _pyramid(self, features: list[torch.Tensor]) -> list[torch.Tensor]:
        merged = [self._conv(x, f"neck.lateral_convs.{index}.conv") for index, x in enumerate(features)]
        for index in (2, 1, 0):
            merged[index] += functional.interpolate(merged[index + 1], scale_factor=2)
        p2, p3, p4, p5 = (self._conv(x, f"neck.fpn_convs.{index}.conv") for index, x in enumerate(merged))
        return [_resize(p2, p3.shape[2:]), p3, p4, p5, _resize(_channels_last(p5[..., ::2, ::2]), p5.shape[2:])]

    def _tower(self, x: torch.Tensor, name: str) -> torch.Tensor:
        for index in range(_TOWER_DEPTH):
            layer = f"smpl_head.{name}.{index}"
            scale, bias = self._tensors[f"{layer}.gn.weight"], self._tensors[f"{layer}.gn.bias"]
            x = functional.group_norm(self._conv(x, f"{layer}.conv"), 32, scale, bias).relu_()
        return x


def _channels_last(x: torch.Tensor) -> torch.Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def _resize(x: torch.Tensor, size: tuple[int, ...]) -> torch.Tensor:
    return functional.interpolate(x, size, mode="bilinear", align_corners=True)
