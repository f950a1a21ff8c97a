"""A heatmap for each of the superset's keypoints, from one person's crop. Both methods build on it."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, UInt8

from hmr_core.nn.compute import Compute, widened
from hmr_core.nn.resnet import ResNet
from hmr_core.nn.vit import PATCH, Vit, VitConfig
from smpl_jax.skeletons import SUPERSET

LANDMARKS = "landmarks"
"""What both methods name this module, so that one can take it from the other's weights."""
CELLS = 4
"""Heatmap cells along the side of a patch."""
STRIDE = PATCH / CELLS

HINTS = (
    ("nose", "left_eye", "right_eye", "left_ear", "right_ear"),
    ("left_shoulder", "right_shoulder"),
    ("left_hip", "right_hip"),
)
"""A hint is the rough middle of one of these groups. Hints say which of the people in a crop is meant."""
NO_HINT = -1e4

# In crop pixels: the spread of a hint's mark, of a heatmap's target, and of the window in which a peak is averaged.
_HINT_SPREAD, _TARGET_SPREAD, _WINDOW = 22.0, 3.5, 10.0
_ABSENT_WEIGHT = 0.15


class Landmarks(nn.Module):
    """RGB crops, or DINOv2's stored features of them, to the ViT's vectors and the heatmaps' log-probabilities."""

    config: VitConfig
    compute: Compute = Compute()

    @nn.compact
    def __call__(
        self, crops: UInt8[Array, "batch height width 3"], hints: Float[Array, "batch 3 2"] | None = None
    ) -> tuple[Float[Array, "batch rows columns channels"], Float[Array, "batch _ _ 24"]]:
        inputs, grid = crops, np.array(crops.shape[1:3])
        if crops.shape[-1] == 3:
            inputs, grid = (jnp.asarray(crops, float) - jnp.array(ResNet.mean)) / jnp.array(ResNet.std), grid // PATCH
        hints = jnp.full((len(crops), len(HINTS), 2), NO_HINT) if hints is None else hints
        marks = _gaussians(hints, grid, PATCH, _HINT_SPREAD)
        tokens = Vit(self.config, self.compute, name="vit")(inputs, marks)
        dtype = self.compute.cast(tokens).dtype
        hidden = nn.gelu(nn.Dense(2 * self.config.width, dtype=dtype, name="hidden")(tokens))
        fine = Enlarge(len(SUPERSET), name="heatmaps")(widened(hidden))
        # A smooth map has a sixteenth of the weights, and is learnt from far fewer crops.
        coarse = nn.Dense(len(SUPERSET), name="coarse")(jnp.concatenate([tokens, widened(hidden)], -1))
        logits = jax.image.resize(coarse, fine.shape, "cubic") + fine / CELLS
        return tokens, jax.nn.log_softmax(logits, (1, 2))


class Enlarge(nn.Module):
    """Gives each of a patch's cells its own linear function of the patch's vector."""

    channels: int

    @nn.compact
    def __call__(self, tokens: Float[Array, "batch rows columns _"]) -> Float[Array, "batch _ _ channels"]:
        batch, rows, columns, _ = tokens.shape
        cells = nn.Dense(CELLS**2 * self.channels, name="cells")(tokens).reshape(batch, rows, columns, CELLS, CELLS, -1)
        return cells.swapaxes(2, 3).reshape(batch, rows * CELLS, columns * CELLS, self.channels)


def find_peaks(
    logs: Float[Array, "batch height width 24"],
) -> tuple[Float[Array, "batch 24 2"], Float[Array, "batch 24"]]:
    """Returns each keypoint's pixel, and the share of its probability that lies near there.

    It is the mean about the highest peak alone: the mean of a left and a right ankle would be neither.
    """
    probabilities, size = jnp.exp(logs), np.array(logs.shape[1:3])
    rows, columns = (_centres(side, STRIDE) for side in size)
    row, column = jnp.divmod(logs.reshape(len(logs), -1, logs.shape[-1]).argmax(1), logs.shape[2])
    pixels = jnp.stack([jnp.asarray(columns)[column], jnp.asarray(rows)[row]], -1)
    for _ in range(2):
        near = probabilities * _gaussians(pixels, size, STRIDE, _WINDOW)
        mass = near.sum((1, 2))
        moments = (near.sum(1) * columns[:, None]).sum(1), (near.sum(2) * rows[:, None]).sum(1)
        pixels = jnp.stack(moments, -1) / mass[..., None]
    return pixels, mass


def deviation(mass: Array) -> Array:
    """Returns the spread, in crop pixels, of a round Gaussian whose peak has this mass."""
    return _WINDOW * jnp.sqrt(1 / mass.clip(1e-4, 0.95) - 1)


def heatmap_loss(
    logs: Float[Array, "batch height width 24"], pixels: Float[Array, "batch 24 2"], known: Bool[Array, "batch 24"]
) -> Array:
    """The cross-entropy against a Gaussian about each known keypoint. One outside the crop is taught a flat map."""
    size = np.array(logs.shape[1:3])
    within = ((pixels > -0.5) & (pixels < size[::-1] * STRIDE - 0.5)).all(-1)
    targets = jnp.where(within[:, None, None], _gaussians(pixels, size, STRIDE, _TARGET_SPREAD), 1.0)
    each = -(targets * logs).sum((1, 2)) / targets.sum((1, 2))
    each = jnp.where(within, each, _ABSENT_WEIGHT * (each - np.log(size.prod())))
    return jnp.sum(each, where=known) / (known & within).sum().clip(min=1)


def _gaussians(
    pixels: Float[Array, "batch points 2"], size: np.ndarray, stride: float, spread: float
) -> Float[Array, "batch height width points"]:
    down, across = (
        jnp.exp(-0.5 * jnp.square((_centres(side, stride)[:, None] - pixels[:, None, :, axis]) / spread))
        for side, axis in zip(size, (1, 0), strict=True)
    )
    return down[:, :, None] * across[:, None]


def _centres(count: int, stride: float) -> np.ndarray:
    return (np.arange(count, dtype=np.float32) + 0.5) * stride - 0.5
