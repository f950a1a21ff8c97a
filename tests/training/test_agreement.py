"""One device, four virtual ones and two processes compute the same step, in float64."""

import argparse

import jax
import numpy as np
import pytest

import smpl_jax
from hmr_cli.cluster import add_device_options, set_up_devices
from hmr_core.training import hosts
from hmr_core.training.checkpoints import by_path
from hmr_core.training.step import loss_and_gradients, shardings
from tests.devices.tiny import on_devices, random_variables, tiny_task
from tests.training.toy import Toy, loopback, start, statuses

BATCH = 8
SETTINGS = {
    "bmp": {f"loss.weights.{term}": 1 for term in ("vertices", "ordinal", "adversarial")},
    "lmt": {"loss.heatmaps": 1},
}


def widened(tree):
    return jax.tree.map(lambda leaf: np.asarray(leaf, float if np.asarray(leaf).dtype.kind == "f" else None), tree)


def write_step(path, method, passes, flags):
    parser = argparse.ArgumentParser()
    add_device_options(parser)
    set_up_devices(parser.parse_args(map(str, flags)))
    replicated, sharded = shardings(BATCH, passes)
    assert sharded.num_devices == jax.device_count()

    task = Toy() if method == "toy" else tiny_task(f"{method}:demo", SETTINGS[method])
    variables = jax.jit(task.init)(jax.random.key(0)) if method == "toy" else random_variables(task)
    examples = [task.example(0, 1, slot) for slot in hosts.own_slots(sharded, BATCH)]
    groups = task.groups(variables["params"])
    jax.config.update("jax_enable_x64", True)
    batch = hosts.place(widened(jax.tree.map(lambda *leaves: np.stack(leaves), *examples)), sharded, BATCH)

    def step(*inputs):
        terms, gradients, after = loss_and_gradients(task.loss, groups, *inputs, jax.random.key(1), passes)
        moved = jax.tree.map(lambda new, old: new - old, after["batch_stats"], inputs[0]["batch_stats"])
        return {"terms": terms, "gradients": gradients, "statistics": moved}

    inputs = hosts.place(widened((variables, task.constants)), replicated)
    np.savez(path, **by_path(jax.device_get(jax.jit(step, out_shardings=replicated)(*inputs, batch))))


@pytest.mark.parametrize(
    ("method", "passes"),
    [("toy", 2), *(pytest.param(method, 1, marks=pytest.mark.slow) for method in ("bmp", "lmt"))],
)
def test_loss_gradients_and_statistics_do_not_depend_on_the_devices(tmp_path, method, passes):
    paths = [tmp_path / f"{name}.npz" for name in ("one", "four", "first", "second")]
    flags = [("--virtual-devices", 1), ("--virtual-devices", 4), *loopback()]
    jobs = [(write_step, path, method, passes, own) for path, own in zip(paths, flags, strict=True)]
    for together in (jobs[:1], jobs[1:2], jobs[2:]):
        assert not any(status != 0 for status in statuses(*(start(*job) for job in together), seconds=1000))

    expected, *others = (dict(np.load(path)) for path in paths)
    norms = {name: np.linalg.norm(array) for name, array in expected.items()}
    assert all(array.dtype == np.float64 for array in expected.values())
    assert all(norm > 0 for name, norm in norms.items() if name.startswith("statistics"))
    # A bias that BatchNorm or a softmax cancels has no gradient but rounding, which agrees with nothing.
    rounding = 1e-12 * max(norms.values())
    assert np.mean([norm > 1e5 * rounding for norm in norms.values()]) > 0.8
    for found in others:
        errors = {name: np.linalg.norm(found[name] - array) for name, array in expected.items()}
        print(method, max(errors[name] / norm for name, norm in norms.items() if norm > 1e5 * rounding))
        assert not [name for name, error in errors.items() if not error <= 1e-5 * norms[name] + rounding]


def check_many_bodies():
    body, betas = smpl_jax.load("open"), np.zeros((512, 10), np.float32)
    pose = jax.jit(lambda body, betas: body(betas=betas).vertices)
    placements = betas, jax.device_put(betas, shardings(512)[1])
    whole, sharded = (pose.lower(body, placed).as_text().count("stablehlo.while") for placed in placements)
    assert sharded == whole - 1


def test_a_sharded_batch_of_bodies_is_not_posed_in_a_loop_that_would_gather_it():
    on_devices(4, check_many_bodies)
