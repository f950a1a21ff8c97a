"""A tiny Task with live BatchNorm, a masked mean and noise. This file is also its config, for the real command."""

import dataclasses
import json
import multiprocessing
import os
import signal
import socket
import sys
import time

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from hmr_cli import methods
from hmr_cli.main import main
from hmr_core.training.optimisers import OptimiserConfig, build_optimiser
from hmr_core.training.task import Group, TrainConfig
from hmr_core.weights import Provenance, load_weights
from smpl_jax import InputError

TRAIN = TrainConfig(steps=12, batch_size=12, checkpoint_every=4, log_every=2, loader_threads=1)
METHOD = "tests.training.toy:ToyConfig", "tests.training.toy:Toy"


@dataclasses.dataclass(frozen=True)
class ToyConfig:
    """`fault` strikes when the example of step 7 and slot 11 is made."""

    method: str = "toy"
    train: TrainConfig = TRAIN
    fault: str = ""
    pause: float = 0.0


def get_config():
    return ConfigDict(dataclasses.asdict(ToyConfig()))


class Network(nn.Module):
    @nn.compact
    def __call__(self, image):
        features = nn.Dense(4, use_bias=False)(image.reshape(len(image), -1) / 255)
        return nn.Dense(1)(jnp.tanh(nn.BatchNorm(use_running_average=False, momentum=0.9)(features)))[:, 0]


class Toy:
    constants = np.float32(2)

    def __init__(self, config=None):
        self.config, self.slots = config or ToyConfig(), set()
        self.provenance = Provenance({"method": "toy"}, None, {})

    def example(self, seed, step, slot):
        self.slots.add(slot)
        if (step, slot) == (7, 11) and self.config.fault:
            FAULTS[self.config.fault]()
        time.sleep(self.config.pause)
        rng = np.random.default_rng([seed, step, slot])
        return rng.integers(256, size=(2, 2, 2, 3), dtype=np.uint8), np.float32(rng.normal()), rng.random() < 0.6

    def init(self, key):
        return dict(Network().init(key, np.zeros((1, 2, 2, 2, 3))))

    def warm_start(self, variables):
        return variables

    def groups(self, params):
        optimiser = build_optimiser(OptimiserConfig("adam", 0.01, warmup_steps=0), 100)
        return {"all": Group(jax.tree.map(lambda _: True, params), optimiser, {"masked": 1.0, "noisy": 0.1})}

    def loss(self, variables, constants, batch, key):
        image, target, labelled = batch
        found, state = Network().apply(variables, image, mutable="batch_stats")
        masked = ((found - constants * target) ** 2 * labelled).sum() / labelled.sum().clip(1)
        return {"masked": masked, "noisy": (found * jax.random.normal(key, found.shape)).mean()}, dict(state)

    def pictures(self, variables):
        return {}


def _bad_file():
    raise InputError("7.jpg is cut short.")


FAULTS = {
    "bad file": _bad_file,
    "sigterm": lambda: os.kill(os.getpid(), signal.SIGTERM),
    "ctrl-c": lambda: os.kill(os.getpid(), signal.SIGINT),
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
}


def hmr_train(workdir, *arguments):
    methods._METHODS["toy"] = METHOD
    try:
        return main(["train", "--config", __file__, "--workdir", str(workdir), *map(str, arguments)])
    finally:
        del methods._METHODS["toy"]


def start(function, *arguments, log=None):
    """Calls a function in a process that has imported JAX but not started it. Its result is the exit status."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["hmr_core.training.trainer", "hmr_cli.methods", "flax.linen", "tqdm"])
    process = context.Process(target=_call, args=(function, arguments, log))
    process.start()
    return process


def _call(function, arguments, log):
    if log:
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), sys.stderr.fileno())
    status = function(*arguments)
    jax.distributed.shutdown()  # as JAX does at a normal exit, which these processes skip
    sys.exit(status)


def statuses(*processes, seconds=300):
    """Waits for processes, and gives None for one that hangs."""
    for process in processes:
        process.join(seconds)
    found = [process.exitcode for process in processes]
    for process in processes:
        process.kill()
    return found


def loopback(count=2):
    """Returns each process's flags for a cluster on this machine."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    return [("--cpu", "--coordinator", address, "--processes", count, "--process-id", rank) for rank in range(count)]


def arrays(folder):
    return jax.tree.leaves(load_weights(folder, "toy").variables)


def bits(folder):
    return [array.tobytes() for array in arrays(folder)]


def logged(folder, name):
    return [json.loads(line).get(name) for line in (folder / "metrics.jsonl").read_text().splitlines()]
