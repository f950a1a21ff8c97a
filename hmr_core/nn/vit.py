"""A frozen DINOv2 (Oquab et al., 2023), with the layers that we train on it: low-rank adapters and a neck.

DINOv2's own arrays are in no run and no weights file. They arrive in a collection of their own: see `dinov2.py`.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import cv2
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hmr_core.nn.compute import Compute, widened
from smpl_jax.errors import InputError

PATCH = 14
PRETRAINED = "pretrained"
"""The collection whose "vit", at the root of the variables, holds DINOv2."""
ADAPTERS = "adapters"
"""The name of the modules that change what DINOv2 computes."""

_HEAD_WIDTH = 64
_TAPS = 4  # layers that the neck reads, evenly spaced through the second half
_Layer = Mapping[str, Array]


@dataclasses.dataclass(frozen=True)
class VitConfig:
    """The defaults suit DINOv2-small.

    Attributes:
        pretrained: A Hugging Face name, or a folder with its model.safetensors. Empty means that there is no ViT.
        layers: With `channels`, the shape of that model.
        rank: Of the adapter beside each of its matrices. With 0 no gradient passes through it, which is far cheaper.
        width: Of the neck.
        depth: The neck's number of transformer blocks.
    """

    pretrained: str = ""
    layers: int = 12
    channels: int = 384
    rank: int = 0
    width: int = 256
    depth: int = 2

    def __post_init__(self) -> None:
        if min(self.layers, self.channels, self.width) < 1 or self.channels % _HEAD_WIDTH or self.width % _HEAD_WIDTH:
            raise InputError(f"A ViT needs a layer, and channels and width that are multiples of {_HEAD_WIDTH}.")
        if min(self.rank, self.depth) < 0:
            raise InputError("A ViT's rank and depth must not be negative.")


class Vit(nn.Module):
    """Normalised images to a vector for each patch."""

    config: VitConfig
    compute: Compute = Compute()

    @nn.compact
    def __call__(
        self, inputs: Float[Array, "batch height width 3"], marks: Float[Array, "batch rows columns _"] | None = None
    ) -> Float[Array, "batch rows columns channels"]:
        """`marks` are further values for each patch, which both DINOv2 and the neck are told.

        Without adapters, `inputs` may be what `tapped` made of the images earlier.
        """
        config, (batch, height, width, channels) = self.config, inputs.shape
        adapters, nudge = _Adapters(config, name=ADAPTERS)(marks) if config.rank else ({}, None)
        if channels != 3:
            taps = inputs
        elif self.is_initializing():
            taps = jnp.zeros((batch, height // PATCH, width // PATCH, _TAPS * config.channels))
        else:
            assert self.scope
            taps = tapped(self.scope.root.get_variable(PRETRAINED, "vit"), inputs, self.compute, adapters, nudge)
        grid, taps = taps.shape[:3], taps.reshape(batch, -1, taps.shape[-1])
        dtype = self.compute.cast(taps).dtype
        tokens = widened(nn.Dense(config.width, dtype=dtype, name="taps")(taps))
        if marks is not None:
            tokens += nn.Dense(config.width, name="marks")(marks).reshape(tokens.shape)
        for index in range(config.depth):
            tokens = Block(self.compute, name=f"block{index}")(tokens)
        return _normalised(tokens).reshape(*grid, config.width)


class Block(nn.Module):
    """A transformer block like DINOv2's, trained from scratch."""

    compute: Compute = Compute()

    @nn.compact
    def __call__(self, tokens: Float[Array, "batch tokens width"]) -> Float[Array, "batch tokens width"]:
        width, layer = tokens.shape[-1], {}
        for name, shape in _matrices(width).items():
            layer[name] = self.param(name, nn.initializers.lecun_uniform(), shape)
            layer[f"{name}_bias"] = self.param(f"{name}_bias", nn.initializers.zeros, shape[1:])
        for half in ("attention", "mlp"):
            for name, value in {"scale": 1.0, "offset": 0.0, "gain": 0.5}.items():
                layer[f"{half}_{name}"] = self.param(f"{half}_{name}", nn.initializers.constant(value), (width,))
        return _block(tokens, layer, self.compute)


class _Adapters(nn.Module):
    """LoRA (Hu et al., 2021), stacked over the layers, and the marks' embedding. Both start without effect."""

    config: VitConfig

    @nn.compact
    def __call__(self, marks: Array | None) -> tuple[dict[str, Array], Array | None]:
        config, zeros, factors = self.config, nn.initializers.zeros, {}
        for name, (inputs, outputs) in _matrices(config.channels).items():
            down = nn.initializers.lecun_uniform(batch_axis=0)
            factors[f"{name}_down"] = self.param(f"{name}_down", down, (config.layers, inputs, config.rank))
            factors[f"{name}_up"] = self.param(f"{name}_up", zeros, (config.layers, config.rank, outputs))
        if marks is None:
            return factors, None
        return factors, 0.1 * marks @ self.param("marks", zeros, (marks.shape[-1], config.channels))


def tapped(
    vit: Mapping[str, Any],
    inputs: Float[Array, "batch height width 3"],
    compute: Compute,
    adapters: _Layer,
    nudge: Array | None = None,
) -> Float[Array, "batch rows columns channels"]:
    """Returns what the neck reads of DINOv2."""
    batch, height, width, _ = inputs.shape
    if height % PATCH or width % PATCH:
        raise InputError(f"A ViT needs sides that are multiples of {PATCH}, not {width}x{height}.")
    layers = layer_outputs(vit, inputs, compute, adapters, nudge)
    chosen = len(layers) - 1 - np.arange(_TAPS)[::-1] * len(layers) // (2 * _TAPS - 2)
    taps = jnp.concatenate([_normalised(layers[layer, :, 1:]) for layer in chosen], -1)
    return taps.reshape(batch, height // PATCH, width // PATCH, -1)


def layer_outputs(
    vit: Mapping[str, Any],
    inputs: Float[Array, "batch height width 3"],
    compute: Compute,
    adapters: _Layer,
    nudge: Float[Array, "batch rows columns channels"] | None = None,
) -> Float[Array, "layers batch tokens channels"]:
    """Runs DINOv2. The class token comes first, and then the patches, row by row."""
    batch, rows, columns = len(inputs), inputs.shape[1] // PATCH, inputs.shape[2] // PATCH
    patches = inputs.reshape(batch, rows, PATCH, columns, PATCH, 3).swapaxes(2, 3).reshape(batch, rows, columns, -1)
    down, across = (_bicubic(len(vit["positions"]), count) for count in (rows, columns))
    positions = jnp.einsum("rh,hwc,kw->rkc", down, vit["positions"], across)
    tokens = widened(_linear(patches, vit, "patch", compute)) + positions + (0 if nudge is None else nudge)
    first = jnp.broadcast_to(vit["class"], (batch, 1, tokens.shape[-1]))
    tokens = jnp.concatenate([first, tokens.reshape(batch, rows * columns, -1)], 1)

    def advance(tokens: Array, layer: _Layer) -> tuple[Array, Array]:
        tokens = _block(tokens, layer, compute)
        return tokens, tokens

    return jax.lax.scan(jax.checkpoint(advance) if compute.remat else advance, tokens, {**vit["layers"], **adapters})[1]


def _block(tokens: Array, layer: _Layer, compute: Compute) -> Array:
    """The stream between the halves stays float32: a few of DINOv2's values there are very large."""
    x = _normalised(tokens) * layer["attention_scale"] + layer["attention_offset"]
    heads = _linear(x, layer, "qkv", compute).reshape(*tokens.shape[:2], 3, -1, _HEAD_WIDTH)
    x = _attention(*heads.transpose(2, 0, 3, 1, 4)).swapaxes(1, 2).reshape(tokens.shape)
    tokens += layer["attention_gain"] * _linear(x, layer, "output", compute)
    x = _normalised(tokens) * layer["mlp_scale"] + layer["mlp_offset"]
    x = jax.nn.gelu(_linear(x, layer, "expand", compute), approximate=False)
    return tokens + layer["mlp_gain"] * _linear(x, layer, "reduce", compute)


def _attention(queries: Array, keys: Array, values: Array) -> Float[Array, "batch heads tokens width"]:
    logits = jnp.matmul(queries * _HEAD_WIDTH**-0.5, keys.mT, preferred_element_type=widened(keys).dtype)
    return jax.nn.softmax(logits).astype(values.dtype) @ values


def _linear(x: Array, layer: _Layer, name: str, compute: Compute) -> Array:
    rows, cast = compute.cast(x).reshape(-1, x.shape[-1]), compute.cast
    y = rows @ cast(layer[name]) + cast(layer[f"{name}_bias"])
    if f"{name}_down" in layer:
        y += rows @ cast(layer[f"{name}_down"]) @ cast(layer[f"{name}_up"])
    return y.reshape(*x.shape[:-1], -1)


def _normalised(x: Array) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + 1e-6)


def _matrices(width: int) -> dict[str, tuple[int, int]]:
    return {
        "qkv": (width, 3 * width),
        "output": (width, width),
        "expand": (width, 4 * width),
        "reduce": (4 * width, width),
    }


def _bicubic(old: int, new: int) -> Float[np.ndarray, "new old"]:
    """OpenCV's cubic is PyTorch's, and JAX's is another."""
    return cv2.resize(np.eye(old, dtype=np.float32), (old, new), interpolation=cv2.INTER_CUBIC)
