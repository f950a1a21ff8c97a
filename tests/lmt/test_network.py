"""The networks' configs, variables and geometry, and what they compile to."""

import dataclasses
import functools
import re
from unittest import mock

import flax.linen as nn
import jax
import numpy as np
import pytest

from hmr_core.geometry.camera import Camera
from hmr_core.nn.resnet import ResNetConfig
from hmr_core.settings import from_dict
from lmt_jax.algebraic import Algebraic, view_weights
from lmt_jax.backbone import BackboneConfig
from lmt_jax.network import Network, NetworkConfig, heatmap_position, prepare
from lmt_jax.v2v import V2V, V2VConfig
from lmt_jax.volume import cuboid_axes
from smpl_jax.errors import InputError
from tests.gradients import normal

TINY = NetworkConfig(
    BackboneConfig(ResNetConfig((0, 1), (8, 4), True, "standard", "batch", 0), (8,)),
    V2VConfig(front_size=5, front_width=4, front_blocks=0, widths=(4, 4), back_blocks=0, back_layers=1),
    confidence_widths=(),
    confidence_hidden=(),
    channels=4,
    points=5,
    grid=4,
)
CROPS = np.random.default_rng(0).integers(0, 256, (1, 2, 16, 24, 3), np.uint8)
VISIBILITY = np.random.default_rng(0).random((1, 2, 5), np.float32)
PRESENT = np.ones((1, 2), bool)
CAMERAS = [
    Camera.from_focal(20, (24, 16)).looking_at(np.zeros(3), position=np.array(position))
    for position in ((1.0, 0.5, 6.0), (-6.0, 1.0, 2.0))
]
PROJECTIONS = np.float32([[camera.projection for camera in CAMERAS]])


@functools.cache
def shapes(config):
    return jax.eval_shape(Network(config).init, jax.random.key(0), CROPS)


@pytest.fixture(scope="module")
def variables():
    """Unlike initial ones, these leave no term at zero."""
    rng = np.random.default_rng(0)

    def draw(path, shape):
        if path[0].key == "constants":
            return np.full(3, 100, np.float32)
        if path[-1].key in ("var", "scale"):
            return rng.uniform(0.5, 1.5, shape.shape).astype(np.float32)
        return np.float32(rng.normal(0, np.prod(shape.shape[:-1], initial=1.5) ** -0.5, shape.shape))

    return jax.tree.map_with_path(draw, shapes(TINY))


def find_points(network, train=False):
    return network.points(network.features(CROPS, train), VISIBILITY, PROJECTIONS, PRESENT, train)


def replacing(module, replacement):
    """Makes `replacement(*arguments)` stand in for the calls of one kind of module."""

    def intercept(call, arguments, options, context):
        stands_in = isinstance(context.module, module) and context.method_name == "__call__"
        return replacement(*arguments) if stands_in else call(*arguments, **options)

    return nn.intercept_methods(intercept)


def test_the_defaults_are_the_papers_and_survive_plain_data():
    config = from_dict(NetworkConfig, dataclasses.asdict(NetworkConfig()))
    assert {config} == {NetworkConfig()}
    assert (config.backbone.stride, config.backbone.resnet.blocks, config.grid) == (4, (3, 8, 36, 3), 64)


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"grid": 16}, "multiple of 32"),
        ({"side": float("nan")}, "side"),
        ({"points": 0}, "points"),
        ({"confidence_hidden": [0]}, "confidence_hidden"),
        ({"geometry": "rough"}, "geometry"),
        ({"backbone": {"deconvolutions": [8] * 6}}, "at most 5"),
        ({"v2v": {"front_size": 4}}, "odd"),
        ({"v2v": {"front_blocks": 0}}, r"must equal widths\[0\]"),
        ({"v2v": {"widths": []}}, "positive widths"),
        ({"v2v": {"back_layers": -1}}, "negative"),
    ],
)
def test_impossible_configs_are_refused(values, complaint):
    with pytest.raises(InputError, match=complaint):
        from_dict(NetworkConfig, values)


@pytest.mark.parametrize(
    ("changes", "names"),
    [
        ({}, {"pelvis", "backbone", "fusion", "v2v"}),
        ({"shared_backbone": True}, {"pelvis", "fusion", "v2v"}),
        ({"volumetric": False}, {"pelvis"}),
    ],
)
def test_the_variables_names(changes, names):
    variables = shapes(dataclasses.replace(TINY, **changes))
    assert set(variables["params"]) == names
    assert set(variables["params"]["pelvis"]) == {"backbone", "heatmaps", "confidences"}
    assert set(variables["constants"]["pelvis"]["backbone"]) == {"mean", "std"}


def test_wrong_inputs_are_refused(variables):
    with pytest.raises(InputError, match="multiples of 8"):
        Network(TINY).apply(variables, CROPS[:, :, :12], method="keypoints")
    with pytest.raises(InputError, match=r"visibility of \(1, 2, 5\)"):
        Network(TINY).apply(variables, normal(1, 2, 4, 6, 8), None, PROJECTIONS, PRESENT, method="points")
    with pytest.raises(InputError, match="volumetric"):
        Network(dataclasses.replace(TINY, volumetric=False)).apply(variables, CROPS, method="features")


@pytest.mark.parametrize(("geometry", "pixel"), [("exact", (21.5, 9.5)), ("lt", (20, 8))])
def test_a_peak_gives_its_cells_pixel(geometry, pixel):
    config, heatmaps = dataclasses.replace(TINY, geometry=geometry), np.zeros((2, 4, 6, 17), np.float32)
    heatmaps[:, 2, 5] = 1
    with replacing(Algebraic, lambda *_: (heatmaps, heatmaps, heatmaps[:, 0, 0])):
        pixels = jax.jit(lambda: Network(config).apply({}, CROPS, method="keypoints").pixels)()
    np.testing.assert_allclose(pixels, np.broadcast_to(pixel, (1, 2, 17, 2)), atol=1e-5)
    np.testing.assert_allclose(heatmap_position(config, np.array(pixel)), (5, 2))


def test_a_voxel_reads_the_features_of_the_pixel_that_it_falls_on():
    """Each cell's features are the crop pixel at its centre, and the visibility is joined to them."""
    centres = np.stack(np.meshgrid(np.arange(6), np.arange(4)), axis=-1) * 4 + 1.5
    kernel, bias = normal(1, 1, 2 + 5, 4), normal(4)
    inputs = np.float32(centres)[None, None], VISIBILITY[:, :1], PROJECTIONS[:, :1], PRESENT[:, :1]
    apply = functools.partial(Network(TINY).apply, {"params": {"fusion": {"kernel": kernel, "bias": bias}}})
    with replacing(V2V, lambda volume, _: volume), mock.patch("lmt_jax.network.soft_argmax", lambda volume, _: volume):
        volume = jax.jit(functools.partial(apply, method="points"))(*inputs)

    pixels = CAMERAS[0].project(np.stack(np.meshgrid(*cuboid_axes(4, 2.0), indexing="ij"), axis=-1).reshape(-1, 3))
    joined = np.hstack([pixels, np.broadcast_to(VISIBILITY[0, 0], (64, 5))])
    np.testing.assert_allclose(volume.reshape(64, 4), joined @ kernel[0, 0] + bias, atol=1e-4)


def test_absent_views_get_no_weight():
    confidences = np.float32([[0.2, 0], [np.nan, 1], [0.6, 0]])
    weights = view_weights(confidences, np.array([True, False, True]))
    np.testing.assert_allclose(weights, [[0.25001, 1e-5], [0, 0], [0.75001, 1e-5]], rtol=1e-6)


def test_prepared_variables_and_the_benchmarks_peer_find_the_same_points(variables):
    torch, config = pytest.importorskip("torch"), dataclasses.replace(TINY, mask_views=False)
    peer = pytest.importorskip("benchmarks.pytorch.lmt").Network(config, variables).requires_grad_(False)
    expected = peer(*map(torch.tensor, (CROPS, VISIBILITY, PROJECTIONS))).numpy()
    assert expected.std() > 0.01
    actual = jax.jit(functools.partial(Network(config).apply, method=find_points))(prepare(variables))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_only_accelerators_get_xlas_convolution_of_volumes(variables):
    def loss(params):
        method = functools.partial(find_points, train=True)
        return Network(TINY).apply(variables | {"params": params}, method=method, mutable="batch_stats")[0].sum()

    step = jax.jit(jax.grad(loss)).trace(variables["params"])
    for platform in ("cpu", "cuda", "tpu"):
        program = step.lower(lowering_platforms=(platform,)).as_text()
        of_volumes = re.search(r"stablehlo\.convolution.*dim_numbers = \[(\w, ){4}\w\]", program)
        assert bool(of_volumes) == (platform != "cpu")
