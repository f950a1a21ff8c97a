"""Convolutions, residual blocks and the ResNet. Tensors are indexed channels first and stored channels last."""

from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

Norm = Literal["folded", "frozen", "live"]
"""BatchNorm for inference, with stored statistics but a trained scale and bias, or with the batch's statistics."""

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_EPSILON = 1e-5


def tensor(array: Any, device: str = "cpu") -> Tensor:
    return torch.tensor(np.asarray(array), device=device)


def channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=_CHANNELS_LAST[x.ndim])


def by_layer(variables: Any) -> dict[str, Any]:
    """Joins Flax's collections into one tree, in which each layer holds all of its arrays."""

    def joined(trees: list[Any]) -> Any:
        if not isinstance(trees[0], dict):
            return trees[0]
        names = dict.fromkeys(name for tree in trees for name in tree)
        return {name: joined([tree[name] for tree in trees if name in tree]) for name in names}

    return joined(list(variables.values()))


def numbered(layers: dict[str, Any], prefix: str) -> list[Any]:
    """Returns the layers named by the prefix and a number, in order."""
    numbers = [name.removeprefix(prefix) for name in layers if name.startswith(prefix)]
    return [layers[f"{prefix}{number}"] for number in sorted(filter(str.isdigit, numbers), key=int)]


class Conv(nn.Module):
    """A convolution of maps or volumes, with its BatchNorm if it has one. One of even size is transposed."""

    def __init__(self, layer: dict[str, Any], norm: Norm = "folded", stride: int = 1) -> None:
        super().__init__()
        kernel, bias = tensor(layer["kernel"]), tensor(layer["bias"]) if "bias" in layer else None
        self.norm = norm if "var" in layer else "folded"
        if "var" in layer:
            scale, mean, var = (tensor(layer[name]) for name in ("scale", "mean", "var"))
            if norm == "folded":
                gain = scale * torch.rsqrt(var + _EPSILON)
                kernel, bias = kernel * gain, bias - gain * mean
            else:
                self.scale, self.mean, self.var = nn.Parameter(scale), nn.Buffer(mean), nn.Buffer(var)
        transposed, volume = len(kernel) % 2 == 0, kernel.ndim == 5
        self.weight = nn.Parameter(channels_last(kernel.movedim((-2, -1), (0, 1) if transposed else (1, 0))))
        self.bias = None if bias is None else nn.Parameter(bias)
        self.stride, self.padding = 2 if transposed else stride, (len(kernel) - 1) // 2
        self.convolve = getattr(functional, f"conv{'_transpose' * transposed}{2 + volume}d")

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if self.norm == "live":
            y = self.convolve(x, weight, None, self.stride, self.padding)
            return functional.batch_norm(y, self.mean, self.var, self.scale, bias, training=True, eps=_EPSILON)
        if self.norm == "frozen":  # Scaling the kernel is quicker and leaner than scaling the map.
            gain = self.scale * torch.rsqrt(self.var + _EPSILON)
            weight, bias = weight * gain[:, None, None, None], bias - gain * self.mean
        return self.convolve(x, weight, bias, self.stride, self.padding)


class Block(nn.Module):
    """A residual block of two or three layers, whose 3×3 one has the stride."""

    def __init__(self, layers: dict[str, Any], norm: Norm, stride: int = 1) -> None:
        super().__init__()
        branch = numbered(layers, "conv")
        strided = len(branch) - 2
        self.branch = nn.ModuleList(Conv(layer, norm, stride if i == strided else 1) for i, layer in enumerate(branch))
        self.shortcut = Conv(layers["shortcut"], norm, stride) if "shortcut" in layers else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for index, conv in enumerate(self.branch):
            y = conv(y.relu_() if index else y)
        return y.add_(self.shortcut(x)).relu_()


class ResNet(nn.Module):
    """Returns the outputs of all stages."""

    def __init__(self, layers: dict[str, Any], norm: Norm) -> None:
        super().__init__()
        self.stem, self.stages = Conv(layers["stem"], norm, 2), nn.ModuleList()
        for stage in range(1, 1 + max(int(name[5]) for name in layers if name.startswith("layer"))):
            blocks = enumerate(numbered(layers, f"layer{stage}_"))
            self.stages.append(nn.Sequential(*(Block(b, norm, 2 if stage > 1 and not i else 1) for i, b in blocks)))

    def forward(self, x: Tensor) -> list[Tensor]:
        x = functional.max_pool2d(self.stem(x.to(self.stem.weight.dtype)), 3, 2, 1).relu_()
        features = []
        for stage in self.stages:
            x = stage(x)
            features.append(x)
        return features
