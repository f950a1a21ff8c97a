"""Laws of the network at a tiny size; test_parity.py checks the paper's against the authors' outputs."""

import dataclasses
import functools
import math
import os
import re
import subprocess
import sys

import jax
import numpy as np
import pytest

from bmp_jax import network
from bmp_jax.network import Network, NetworkConfig, infer, prepare, trainable
from bmp_jax.pyramid import Pyramid
from hmr_core.nn.resnet import ResNetConfig
from smpl_jax.errors import InputError

BACKBONE = ResNetConfig((1, 1), (8, 16), bottleneck=False, stem="patch", norm="batch", frozen_stages=1)
CONFIG = NetworkConfig(BACKBONE, (3, 4), (9, 2), 8, 8, 1, 16, 1)
IMAGES = np.random.default_rng(0).standard_normal((4, 32, 56, 3), np.float32)
CELLS = np.random.default_rng(0).integers(0, 85, (4, 5), np.int32)


def loss(params, variables, images, cells):
    (person, mesh), state = Network(CONFIG).apply(
        {**variables, "params": params}, images, cells, train=True, method="at_cells", mutable=["batch_stats"]
    )
    return (person**2).mean() + (mesh**2).mean(), state


def shapes(config, inputs=IMAGES):
    return jax.eval_shape(Network(config).init_with_output, jax.random.key(0), inputs)


@pytest.fixture(scope="module")
def initial():
    return jax.device_get(jax.jit(Network(CONFIG).init)(jax.random.key(0), IMAGES))


@pytest.fixture(scope="module")
def variables(initial):
    """Nothing is left at zero or one, where a term could go missing unseen."""
    random = np.random.default_rng(1)
    return jax.tree.map(lambda x: x + random.uniform(-0.2, 0.2, x.shape).astype(np.float32), initial)


@pytest.fixture(scope="module")
def apply():
    return jax.jit(Network(CONFIG).apply)


def test_the_papers_network_has_the_papers_size():
    config = NetworkConfig(predicts_depth=False)
    _, variables = shapes(config)
    params = variables["params"]
    sizes = np.array([leaf.size for leaf in jax.tree.leaves(params)])
    assert sizes.sum() == 35_164_639
    assert sizes[~np.array(jax.tree.leaves(trainable(config, params)))].sum() == 225_344


@pytest.mark.parametrize(
    ("levels", "layers"),
    [((2,), {"lateral2", "lateral3", "output2"}), ((3,), {"lateral3", "output3"}), ((4,), {"lateral3", "output3"})],
)
def test_only_the_needed_pyramid_layers_exist(levels, layers):
    backbone = dataclasses.replace(BACKBONE, blocks=(0, 1))
    (person, mesh), variables = shapes(dataclasses.replace(CONFIG, backbone=backbone, levels=levels, grids=(5,)))
    assert [x.shape for x in person + mesh] == [(4, 5, 5, 1), (4, 5, 5, 159)]
    assert set(variables["params"]["pyramid"]) == layers


def test_first_outputs_are_near_the_mean_and_the_prior(initial, apply):
    mean = np.linspace(-1, 1, 157, dtype=np.float32)
    for person, mesh in zip(*apply({**initial, "constants": {"mean": mean}}, IMAGES), strict=True):
        assert np.abs(person + math.log(99)).max() < 0.5
        assert np.abs(mesh - np.append(mean, [0, 0])).max() < 0.05


def test_chosen_cells_equal_the_maps(variables, apply):
    person, mesh = (
        np.concatenate([x.reshape(4, -1, x.shape[-1]) for x in maps], 1) for maps in apply(variables, IMAGES)
    )
    logits, vectors = jax.jit(functools.partial(Network(CONFIG).apply, method="at_cells"))(variables, IMAGES, CELLS)
    np.testing.assert_allclose(logits, person[..., 0], atol=1e-4)
    np.testing.assert_allclose(vectors, np.take_along_axis(mesh, CELLS[..., None], 1), atol=1e-4)


def test_prepared_weights_give_the_same_maps_for_an_image_alone(variables, apply):
    alone = jax.jit(functools.partial(infer, CONFIG))(prepare(CONFIG, variables), IMAGES[2:3])
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b[2:3], atol=2e-4), alone, apply(variables, IMAGES))


def test_the_mesh_tower_leaves_out_the_finest_level_unless_someone_may_be_there(variables, apply, monkeypatch):
    monkeypatch.setattr(network, "_WORTH_SKIPPING", 0)
    person, mesh = apply(variables, IMAGES)
    likeliest = jax.nn.sigmoid(person[0].max())
    infer_above = jax.jit(functools.partial(network.infer_where_likely, CONFIG, variables, IMAGES, "float32"))
    assert_close = functools.partial(np.testing.assert_allclose, atol=2e-4)
    jax.tree.map(assert_close, infer_above(0.999 * likeliest), (person, mesh))
    same_person, (stand_ins, coarse) = infer_above(1.02 * likeliest)
    jax.tree.map(assert_close, (same_person, coarse), (person, mesh[1]))
    assert not np.ptp(stand_ins, axis=(1, 2)).any()


def test_training_reaches_exactly_the_trainable_layers(variables):
    gradients, state = jax.jit(jax.grad(loss, has_aux=True))(variables["params"], variables, IMAGES, CELLS)
    assert jax.tree.map(lambda x: bool(np.any(x)), jax.device_get(gradients)) == trainable(CONFIG, variables["params"])
    changed = jax.tree.map(lambda a, b: not np.array_equal(a, b), state["batch_stats"], variables["batch_stats"])
    moved = {name for name, flags in changed["backbone"].items() if any(jax.tree.leaves(flags))}
    assert moved == {"layer2_0"}


@pytest.mark.parametrize("grid", [3, 5, 11], ids=["resampled first", "between the layers", "convolved first"])
def test_the_pyramid_equals_pytorchs_layers_on_odd_sizes(grid):
    torch = pytest.importorskip("torch")
    functional, random = torch.nn.functional, np.random.default_rng(2)
    features = {4: random.random((2, 9, 13, 8), np.float32), 8: random.random((2, 5, 7, 8), np.float32)}
    pyramid = Pyramid((2, 3, 4), (grid,) * 3, 8)
    template = jax.eval_shape(pyramid.init, jax.random.key(0), features)["params"]
    params = jax.tree.map(lambda x: random.uniform(-0.2, 0.2, x.shape).astype(np.float32), template)

    def conv(x, name):
        kernel, bias = torch.tensor(params[name]["kernel"]), torch.tensor(params[name]["bias"])
        return functional.conv2d(x, kernel.permute(3, 2, 0, 1), bias, padding="same")

    resize = functools.partial(functional.interpolate, mode="bilinear", align_corners=True)
    fine, coarse = (conv(torch.tensor(features[2**n]).permute(0, 3, 1, 2), f"lateral{n}") for n in (2, 3))
    p2 = conv(fine + functional.interpolate(coarse, scale_factor=2)[..., :9, :13], "output2")
    p3 = conv(coarse, "output3")
    levels = [resize(p2, (4, 6)), p3, resize(p3[..., ::2, ::2], (5, 7))]
    for actual, level in zip(jax.jit(pyramid.apply)({"params": params}, features), levels, strict=True):
        np.testing.assert_allclose(actual, resize(level, (grid, grid)).permute(0, 2, 3, 1), atol=1e-4)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_accelerators_get_xlas_convolutions(variables, platform):
    traced = jax.jit(jax.grad(loss, has_aux=True)).trace(variables["params"], variables, IMAGES, CELLS)
    program, on_cpu = (traced.lower(lowering_platforms=(name,)).as_text() for name in (platform, "cpu"))
    winograd = re.compile("dot_general.*tensor<36x")
    assert "stablehlo.convolution" in program
    assert not winograd.search(program)
    assert winograd.search(on_cpu)


def test_a_sharded_batch_needs_only_sums_across_devices():
    program = f"""
import runpy, jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
jax.config.update("jax_num_cpu_devices", 2)
test = runpy.run_path({__file__!r})
whole, split = (NamedSharding(Mesh(jax.devices(), "data"), PartitionSpec(*axes)) for axes in ((), ("data",)))
_, variables = test["shapes"](test["CONFIG"])
step = jax.jit(jax.grad(test["loss"], has_aux=True), in_shardings=(whole, whole, split, split), out_shardings=whole)
print(step.lower(variables["params"], variables, test["IMAGES"], test["CELLS"]).compile().as_text())
"""
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(sys.path)}
    compiled = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    collectives = {
        name for name in ("all-reduce", "all-gather", "all-to-all", "collective-permute") if name in compiled
    }
    assert collectives == {"all-reduce"}


@pytest.mark.parametrize(
    ("config", "changes"),
    [
        (CONFIG, {"levels": (4, 3)}),
        (CONFIG, {"levels": (3, 5)}),
        (CONFIG, {"grids": (8,)}),
        (CONFIG, {"mesh_channels": 0}),
        (CONFIG, {"person_depth": -1}),
        (BACKBONE, {"blocks": (1, 0)}),
        (BACKBONE, {"widths": (8,)}),
        (BACKBONE, {"stem": "deep"}),
        (BACKBONE, {"norm": "group"}),
        (BACKBONE, {"frozen_stages": 3}),
    ],
)
def test_a_bad_config_is_refused_by_field(config, changes):
    with pytest.raises(InputError, match=next(iter(changes))):
        dataclasses.replace(config, **changes)
