"""Artefacts and portable weights give what the runs themselves give."""

import dataclasses

import jax
import numpy as np
import pytest

import bmp_jax
import smpl_jax
from bmp_jax import config as bmp_config
from bmp_jax import network as bmp_network
from hmr_core.bodies import BodyConfig, rest_keypoints
from hmr_core.nn.resnet import ResNetConfig
from hmr_core.weights import Provenance, Weights, load_weights
from lmt_jax import config as lmt_config
from lmt_jax.network import Network
from tests.export.recordings import export
from tests.lmt.test_network import PROJECTIONS, TINY

BACKBONE = ResNetConfig((0, 1), (8, 8), bottleneck=False, stem="patch", norm="batch", frozen_stages=0)
NETWORK = bmp_network.NetworkConfig(
    BACKBONE, (3,), (4,), pyramid_channels=8, person_depth=0, mesh_channels=8, mesh_depth=1
)
BMP = bmp_config.ModelConfig(NETWORK, canvas=(64, 32), scales=(32.0,), camera="cell")
INPUTS = np.random.default_rng(0).normal(size=(3, 32, 64, 3)).astype(np.float32)


def random_variables(network, inputs):
    rng = np.random.default_rng(0)

    def draw(path, shape):
        spread = np.prod(shape.shape[:-1], initial=4) ** -0.5
        return np.float32(rng.normal(0, spread, shape.shape) + 3 * (path[-1].key in ("var", "scale")))

    return jax.tree.map_with_path(draw, jax.eval_shape(network.init, jax.random.key(0), inputs))


@pytest.fixture(scope="module")
def bmp_run(tmp_path_factory, stand_in_file):
    """A run with SMPL, its mean parameters, a discriminator and paths of its own machine."""
    run, body = tmp_path_factory.mktemp("run"), smpl_jax.load(stand_in_file)
    files = BodyConfig(str(stand_in_file), mean_params=str(stand_in_file.with_name("smpl_mean_params.npz")))
    config = dataclasses.asdict(bmp_config.BmpConfig(model=BMP, body=files))
    config["data"]["coco"] |= {"annotations": "C:\\Users\\kim\\labels.json", "images": "~/kim/photos"}
    variables = random_variables(bmp_network.Network(BMP.network), INPUTS)
    variables["params"]["discriminator"] = {"kernel": np.ones((3, 3), np.float32)}
    provenance = Provenance(config, body.fingerprint, {"labels.json": []}, rest_keypoints(body))
    Weights(variables, provenance, 7).save(run / "weights.safetensors")
    return run


@pytest.fixture(scope="module")
def bmp_maps(bmp_run):
    return bmp_jax.load(bmp_run).maps(INPUTS)


def assert_same(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for mine, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=1e-4, atol=1e-4)


def test_portable_weights_predict_the_same_and_name_nothing_private(bmp_run, bmp_maps, stand_in_file, tmp_path):
    path = tmp_path / "bmp.safetensors"
    assert export(bmp_run, "weights", path) == 0
    for secret in (str(stand_in_file.parent), "kim", "discriminator/"):
        assert secret.encode() in (bmp_run / "weights.safetensors").read_bytes()
        assert secret.encode() not in path.read_bytes()
    stored = load_weights(path, "bmp")
    assert not stored.variables["constants"]["mean"].any() and stored.provenance.keypoints is None
    assert (stored.step, stored.provenance.config["imagenet"]) == (7, "timm/resnet50.tv_in1k")
    assert_same(bmp_jax.load(path, stand_in_file).maps(INPUTS), bmp_maps)
    with pytest.raises(smpl_jax.InputError, match="mismatch"):
        bmp_jax.load(path, "open")


def test_bmps_artefact_takes_any_batch_on_any_platform(bmp_run, bmp_maps, tmp_path):
    assert export(bmp_run, "jax", tmp_path / "bmp.jax") == 0
    data = (tmp_path / "bmp.jax").read_bytes()
    assert b"network.py" not in data
    artefact = jax.export.deserialize(bytearray(data))
    assert artefact.platforms == ("cpu", "cuda", "tpu") and str(artefact.in_avals[0]) == "float32[batch,32,64,3]"
    assert_same(artefact.call(INPUTS), bmp_maps)


@pytest.mark.slow
def test_lmts_artefacts_are_its_two_networks(open_body, tmp_path):
    rng, network = np.random.default_rng(0), Network(TINY)
    crops = rng.integers(0, 256, (3, 2, 16, 16, 3), np.uint8)
    variables = random_variables(network, crops)
    variables["constants"] = jax.tree.map(lambda own: np.full_like(own, 100), variables["constants"])
    variables["constants"]["sub_vertices"] = {"indices": np.arange(5, dtype=np.int32) * 9}
    config = dataclasses.asdict(lmt_config.LmtConfig(model=lmt_config.ModelConfig(TINY, crop=16)))
    Weights(variables, Provenance(config, open_body.fingerprint, {}), 1).save(tmp_path / "weights.safetensors")
    assert export(tmp_path, "jax", tmp_path / "out", "--views", 2) == 0
    keypoints, points = (
        jax.export.deserialize(bytearray((tmp_path / "out" / f"{name}.jax").read_bytes()))
        for name in ("keypoints", "points")
    )
    apply = jax.jit(network.apply, static_argnames="method")
    sighted = apply(variables, crops, method="keypoints")
    assert_same(keypoints.call(crops[:, 1]), {"pixels": sighted.pixels[:, 1], "confidences": sighted.confidences[:, 1]})
    projections, present = PROJECTIONS.repeat(3, 0), np.array([[True, True], [True, False], [True, True]])
    seen, features = rng.random((3, 2, 5), np.float32), apply(variables, crops, method="features")
    expected = apply(variables, features, seen, projections, present, method="points")
    assert np.ptp(expected, axis=0).max() > 2e-3  # well over the tolerance
    found = points.call(crops, projections, present, seen)
    assert_same(found, {"points": expected, "indices": np.tile(np.arange(5) * 9, (3, 1))})
