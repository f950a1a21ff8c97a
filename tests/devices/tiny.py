"""Both methods at the smallest size that still takes each path, and processes with several devices."""

import jax
import numpy as np

from hmr_cli.config_files import read_config
from hmr_cli.methods import build_task, typed_config
from hmr_core.weights import FILE_NAME, Weights
from tests.training.toy import start, statuses

OPEN = {"body.model": "open", "body.licensed": False, "body.h36m_regressor": ""}
SMALLER = {
    "bmp": {
        "model.canvas": (64, 64),
        "model.network.backbone.blocks": (0, 1),
        "model.network.backbone.widths": (8, 8),
        "model.network.levels": (3,),
        "model.network.pyramid_channels": 8,
        "model.network.person_channels": 8,
        "model.network.mesh_channels": 8,
        "model.network.mesh_depth": 1,
        "data.synthetic.size": (64, 64),
    },
    "lmt": {
        "model.crop": 16,
        "model.network.backbone.resnet.blocks": (0,),
        "model.network.backbone.resnet.widths": (8,),
        "model.network.backbone.deconvolutions": (),
        "model.network.channels": 8,
        "model.network.grid": 4,
        "model.network.v2v.widths": (8,),
        "model.network.v2v.front_size": 3,
        "model.network.v2v.front_width": 8,
        "model.network.v2v.back_blocks": 0,
        "data.synthetic.size": (64, 64),
    },
}


def task_of(name, settings):
    return build_task(typed_config(read_config(name, [f"--config.{key}={value}" for key, value in settings.items()])))


def tiny_task(name, settings=()):
    return task_of(name, SMALLER[name[:3]] | {"optimiser.name": "adam", "train.batch_size": 4} | dict(settings))


def random_variables(task):
    """Drawn on the host, which is quicker than compiling `init`. Kernels are small, and scales and variances 1."""
    rng = np.random.default_rng(0)

    def draw(path, leaf):
        if path[-1].key == "kernel":
            return rng.normal(0, np.prod(leaf.shape[:-1]) ** -0.5, leaf.shape).astype(leaf.dtype)
        return np.full(leaf.shape, path[-1].key in ("scale", "var"), leaf.dtype)

    variables = jax.tree.map_with_path(draw, jax.eval_shape(task.init, jax.random.key(0)))
    constants = jax.device_get(jax.jit(lambda: task.init(jax.random.key(0))["constants"])())
    if "sub_vertices" in constants:
        constants["sub_vertices"]["indices"] = np.arange(108, dtype=np.int32) * 60
    if head := variables["params"].get("head"):
        head["mesh_output"]["kernel"] *= 0.05  # so that bodies stay near the mean
    return variables | {"constants": constants}


def save_untrained(task, folder):
    Weights(random_variables(task), task.provenance, 0).save(folder / FILE_NAME)
    return folder


def on_devices(count, check, *arguments):
    """Runs a check in a process of its own, since JAX's devices are fixed once it has started."""
    assert statuses(start(_checked, count, check, arguments), seconds=3000) == [0]


def _checked(count, check, arguments):
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", count)
    check(*arguments)
