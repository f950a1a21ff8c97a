"""The networks against the outputs of Learnable Triangulation's code, through the importer."""

import dataclasses
import functools
import json
import runpy
from unittest import mock

import jax
import numpy as np
import pytest

from hmr_core.geometry.triangulation import triangulate
from lmt_jax import authors
from lmt_jax.algebraic import Confidences, view_weights
from lmt_jax.network import Network, prepare
from lmt_jax.v2v import V2V
from lmt_jax.volume import cuboid_axes, soft_argmax, unproject

# Where each of LT's joints lies among H36M's.
LT_ORDER = [6, 5, 4, 1, 2, 3, 0, 7, 8, 10, 16, 15, 14, 11, 12, 13, 9]
EVERY_THIRD = np.s_[0, ::3, ::3, ::3]


@pytest.fixture(scope="module")
def seeded(shared_data):
    return runpy.run_path(str(shared_data / "parity" / "seeded.py"))


@pytest.fixture(scope="module")
def inputs(seeded):
    return seeded["inputs"](1)


@pytest.fixture(scope="module")
def crops(inputs):
    """The RGB pixels that LT's preprocessing would have turned into the seeded images."""
    bgr = 255 * (inputs["lt_images"] * [0.229, 0.224, 0.225] + [0.485, 0.456, 0.406])
    return bgr[None, ..., ::-1].astype(np.float32)


@pytest.fixture(scope="module")
def expected(shared_data):
    return dict(np.load(shared_data / "parity" / "lt.npz"))


@pytest.fixture(scope="module")
def imported(seeded, shared_data, tmp_path_factory):
    """Both models' configs and variables. Equal names hold equal tensors, so their backbone is drawn once."""
    manifests = {
        kind: json.loads((shared_data / "parity" / f"lt_{kind}.json").read_text())
        for kind in ("algebraic", "volumetric")
    }
    union = tmp_path_factory.mktemp("lt") / "union.json"
    union.write_text(json.dumps(manifests["algebraic"] | manifests["volumetric"]))
    tensors = seeded["state_dict"](union, 1)
    models = {}
    for kind, names in manifests.items():
        with mock.patch.object(authors, "read_state_dict", return_value={name: tensors[name] for name in names}):
            models[kind] = authors.import_checkpoint(kind)
    return models


@pytest.fixture(scope="module")
def check(expected):
    def check(name, actual, tolerance):
        np.testing.assert_allclose(actual, expected[name], atol=tolerance, rtol=0, err_msg=name)

    return check


def run(module, variables, *arguments, method=None, capture=()):
    """Returns the result, and the outputs of the named submodules. Without `jit`, equal layers compile only once."""
    options = {"method": method, "capture_intermediates": lambda module, _: module.name in capture}
    result, state = jax.device_get(module.apply(variables, *arguments, mutable="intermediates", **options))
    return result, state.get("intermediates")


def part_of(variables, *path):
    return {name: functools.reduce(dict.get, path, variables[name]) for name in ("params", "batch_stats")}


def world_from_cuboid(expected, angle=0.0):
    """From metres about the pelvis to the reference's millimetres."""
    cos, sin = np.cos(angle), np.sin(angle)
    turn = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    return np.block([[1000 * turn, expected["pelvis"][:, None]], [np.eye(4)[3]]])


def to_world(points, expected, angle=0.0):
    matrix = world_from_cuboid(expected, angle)
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def test_the_algebraic_model(imported, crops, expected, check):
    config, variables = imported["algebraic"]
    sighted, inner = run(Network(config), variables, crops, method="keypoints", capture=["resnet"])
    check("trunk", inner["pelvis"]["backbone"]["resnet"]["__call__"][0][32][..., ::8], 2e-4)
    check("deconv", sighted.features[0, ..., ::16], 2e-4)
    check("heatmaps", sighted.heatmaps[0][..., LT_ORDER], 1e-5)
    pixels, confidences = sighted.pixels[0][:, LT_ORDER], sighted.confidences[0][:, LT_ORDER]
    check("alg_points2d", pixels, 0.01)
    check("confidences", confidences, 3e-5)
    weights = np.asarray(view_weights(confidences, np.ones(2, bool)))
    check("alg_weights", weights, 3e-5)
    check("alg_points3d", triangulate(expected["projections"][:2], pixels, weights), 1)


def test_the_confidence_head(imported, inputs, check):
    config, variables = imported["algebraic"]
    head = Confidences(config.confidence_widths, config.confidence_hidden)
    confidences, _ = run(head, prepare(part_of(variables, "pelvis", "confidences")), inputs["lt_trunk"])
    check("head_confidences", confidences[:, LT_ORDER], 3e-5)


def test_the_volumetric_model_with_prepared_variables(imported, crops, expected, check):
    config, variables = imported["volumetric"]
    projections = (expected["projections"][None, :2] @ world_from_cuboid(expected)).astype(np.float32)

    def forward(network):
        return network.points(network.features(crops), None, projections, np.ones((1, 2), bool))

    network = Network(dataclasses.replace(config, grid=32))
    with mock.patch("lmt_jax.network.unproject", wraps=unproject) as spy:
        points, inner = run(network, prepare(variables), method=forward, capture=["fusion", "v2v"])
    check("vol_features", inner["fusion"]["__call__"][0][0, ..., ::4], 3e-4)
    check("vol_volume", unproject(*spy.call_args.args)[EVERY_THIRD], 3e-4)
    check("vol_logits", inner["v2v"]["__call__"][0][EVERY_THIRD][..., LT_ORDER], 5e-3)
    check("vol_points3d", to_world(points[0, LT_ORDER], expected), 1)


def test_the_benchmarks_peer(imported, crops, expected, check):
    torch, (config, variables) = pytest.importorskip("torch"), imported["volumetric"]
    peer = pytest.importorskip("benchmarks.pytorch.lmt").Network(dataclasses.replace(config, grid=32), variables)
    projections = torch.tensor(expected["projections"][None, :2] @ world_from_cuboid(expected)).float()
    with torch.no_grad():
        volume = peer.unproject(peer.features(torch.tensor(crops.copy())), torch.zeros(1, 2, 0), projections)
        logits = peer.v2v(volume)
    check("vol_volume", volume.movedim(1, -1)[EVERY_THIRD], 3e-4)
    check("vol_logits", logits.movedim(1, -1)[EVERY_THIRD][..., LT_ORDER], 5e-3)
    check("vol_points3d", to_world(peer.soft_argmax(logits).numpy()[0, LT_ORDER], expected), 1)


def test_v2v(imported, inputs, check):
    config, variables = imported["volumetric"]
    v2v = V2V(config.v2v, config.points)
    logits, inner = run(v2v, part_of(variables, "v2v"), inputs["lt_volume"], capture=["front_block2", "middle"])
    check("v2v_front", inner["front_block2"]["__call__"][0][EVERY_THIRD], 1e-4)
    check("v2v_middle", inner["middle"]["__call__"][0].ravel(), 1e-4)
    check("v2v_logits", logits[EVERY_THIRD][..., LT_ORDER], 2e-3)


def test_triangulation(expected, check):
    check(
        "dlt_points3d", triangulate(*(expected[name] for name in ("projections", "dlt_points2d", "dlt_weights"))), 0.5
    )


def test_the_cuboid_its_unprojection_and_soft_argmax(inputs, expected, check):
    axes, angle = cuboid_axes(16, 2.5), 0.6
    check("grid", to_world(np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1), expected, angle), 1e-3)

    projections = (
        np.diag([23 / 24, 23 / 24, 1]) @ expected["unproject_projections"] @ world_from_cuboid(expected, angle)
    )
    sample = jax.jit(functools.partial(unproject, axes=axes, mask_views=False))
    check("unprojected", sample(inputs["lt_features"][None], projections[None], np.ones((1, 4), bool))[0], 3e-4)

    points = jax.jit(functools.partial(soft_argmax, axes=axes))(inputs["lt_logits"])
    check("softargmax_points3d", to_world(np.asarray(points[0]), expected, angle), 0.05)
