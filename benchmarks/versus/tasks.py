"""The papers' configurations with the open body, and random weights and batches for them."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

import smpl_jax
from hmr_cli.config_files import read_config
from hmr_cli.methods import build_task, typed_config
from lmt_jax.checkpoints import SUB_VERTICES

_SHARED = {"body.model": "open", "body.licensed": False, "body.h36m_regressor": "", "imagenet": ""}
_SHARED |= {"optimiser.warmup_steps": 0}
_BMP = {"body.extra_regressor": "", "body.mean_params": "", "model.camera": "cell", "decode.flip": False}
_LMT = {"start_from": (), "fit.vposer": "", "sampling.pelvis": "noisy"}
_LMT |= {"single_view.required": False, "single_view.withheld": 1e-9}
_PAPER = {"bmp": ("bmp:paper_synthetic", _SHARED | _BMP), "lmt": ("lmt:paper+synthetic", _SHARED | _LMT)}
_TOY = {
    "bmp": {
        "model.canvas": (192, 128),
        "model.scales": (8, 16, 32, 64, 128),
        "model.focal": 230,
        "model.network.backbone.blocks": (1, 1, 1, 1),
        "model.network.backbone.widths": (8, 8, 16, 16),
        "model.network.grids": (16, 14, 12, 10, 8),
        "model.network.pyramid_channels": 32,
        "model.network.person_channels": 96,
        "model.network.person_depth": 1,
        "model.network.mesh_channels": 16,
        "model.network.mesh_depth": 1,
        "loss.max_cells": 16,
        "data.synthetic.size": (192, 128),
    },
    "lmt": {
        "model.crop": 64,
        "model.network.backbone.resnet.blocks": (1, 1, 1, 1),
        "model.network.backbone.resnet.widths": (8, 8, 16, 16),
        "model.network.backbone.deconvolutions": (16, 16),
        "model.network.confidence_widths": (),
        "model.network.channels": 8,
        "model.network.grid": 8,
        "model.network.v2v.front_size": 3,
        "model.network.v2v.front_width": 8,
        "model.network.v2v.front_blocks": 0,
        "model.network.v2v.widths": (8, 16),
        "model.network.v2v.back_blocks": 0,
        "model.network.v2v.back_layers": 1,
        "data.synthetic.size": (128, 128),
    },
}


def paper_task(method: str, size: str, changes: Mapping[str, Any] = {}) -> Any:
    """A "toy" has the paper's kinds of layer, but few and narrow ones."""
    name, settings = _PAPER[method]
    settings = settings | (_TOY[method] if size == "toy" else {}) | dict(changes)
    return build_task(typed_config(read_config(name, [f"--config.{key}={value}" for key, value in settings.items()])))


def random_variables(task: Any) -> dict[str, Any]:
    """Keeps activations of order one at any depth. Drawn on the host, which is quicker than compiling `init`."""
    rng, init = np.random.default_rng(0), jax.jit(task.init)

    def draw(path: Any, leaf: Any) -> np.ndarray:
        *layers, name = (entry.key for entry in path)
        noise = 2 * rng.random(leaf.shape, np.float32) - 1
        if name == "kernel":
            gain = 0.02 if layers[-1] == "mesh_output" else 1  # so that bodies stay near the mean
            return noise * float(gain * np.sqrt(6 / np.prod(leaf.shape[:-1])))
        ends_branch = layers[-1] == ("conv2" if "v2v" in layers else "conv3")
        return (0.1 * noise + (name in ("scale", "var"))) * (0.15 if ends_branch and name != "var" else 1)

    shapes = init.eval_shape(jax.random.key(0))
    variables = jax.tree.map_with_path(draw, {name: shapes[name] for name in ("params", "batch_stats")})
    constants = jax.device_get(jax.jit(lambda key: init(key)["constants"])(jax.random.key(0)))
    if SUB_VERTICES in constants:
        constants[SUB_VERTICES]["indices"] = smpl_jax.subsample(smpl_jax.load("open"), task.config.model.network.points)
    return variables | {"constants": constants}


def batch_of(task: Any, size: int) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *(task.example(0, 1, slot) for slot in range(size)))
