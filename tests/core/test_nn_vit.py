import dataclasses

import jax
import numpy as np
import pytest

from hmr_core.nn import landmarks
from hmr_core.nn.compute import Compute
from hmr_core.nn.dinov2 import FOLDER_VARIABLE, load_pretrained, signature, with_pretrained
from hmr_core.nn.vit import VitConfig, layer_outputs
from smpl_jax import InputError
from tests.dinov2 import CHANNELS, LAYERS, SIDE, write_dinov2

IMAGES = np.random.default_rng(0).normal(size=(2, 42, 98, 3)).astype(np.float32)
run = jax.jit(lambda vit, adapters: layer_outputs(vit, IMAGES, Compute(), adapters)[-1])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dinov2")
    return VitConfig(str(folder), LAYERS, CHANNELS), write_dinov2(folder)


def test_the_backbone_equals_pytorchs_layers(model):
    torch = pytest.importorskip("torch")
    functional, (config, tensors) = torch.nn.functional, model

    def of(prefix):
        return {name.removeprefix(prefix): torch.tensor(own) for name, own in tensors.items() if prefix in name}

    own, patch = of("embeddings."), of("embeddings.patch_embeddings.projection.")
    positions = own["position_embeddings"][:, 1:].mT.reshape(1, CHANNELS, SIDE, SIDE)
    x = functional.conv2d(torch.tensor(IMAGES).permute(0, 3, 1, 2), **patch, stride=14)
    x = (x + functional.interpolate(positions, x.shape[2:], mode="bicubic")).flatten(2).mT
    x = torch.cat([(own["cls_token"] + own["position_embeddings"][:, :1]).expand(2, 1, -1), x], 1)
    for layer in (f"encoder.layer.{n}." for n in range(LAYERS)):
        y = functional.layer_norm(x, (CHANNELS,), **of(f"{layer}norm1."), eps=1e-6)
        heads = [functional.linear(y, **of(f"{layer}attention.attention.{n}.")) for n in ("query", "key", "value")]
        y = functional.scaled_dot_product_attention(*(head.unflatten(2, (2, 64)).transpose(1, 2) for head in heads))
        y = functional.linear(y.transpose(1, 2).flatten(2), **of(f"{layer}attention.output.dense."))
        x = x + of(layer)["layer_scale1.lambda1"] * y
        y = functional.layer_norm(x, (CHANNELS,), **of(f"{layer}norm2."), eps=1e-6)
        y = functional.gelu(functional.linear(y, **of(f"{layer}mlp.fc1.")))
        x = x + of(layer)["layer_scale2.lambda1"] * functional.linear(y, **of(f"{layer}mlp.fc2."))
    np.testing.assert_allclose(run(load_pretrained(config)["pretrained"]["vit"], {}), x, atol=5e-4)


def test_an_adapter_is_a_change_of_its_matrix(model):
    vit, rng = load_pretrained(model[0])["pretrained"]["vit"], np.random.default_rng(1)
    down, up = (rng.normal(0, 0.1, (LAYERS, *shape)).astype(np.float32) for shape in ((CHANNELS, 3), (3, 3 * CHANNELS)))
    merged = vit | {"layers": vit["layers"] | {"qkv": vit["layers"]["qkv"] + down @ up}}
    adapted = run(vit, {"qkv_down": down, "qkv_up": up})
    np.testing.assert_allclose(adapted, run(merged, {}), atol=5e-4)
    assert np.abs(adapted - run(vit, {})).max() > 0.1


def test_a_folder_stands_in_for_a_name_but_only_with_the_same_model(model, tmp_path, monkeypatch):
    config, named = model[0], dataclasses.replace(model[0], pretrained="some/name")
    variables = {"constants": signature(load_pretrained(config))}
    monkeypatch.setenv(FOLDER_VARIABLE, config.pretrained)
    assert "pretrained" in with_pretrained(named, variables)
    with pytest.raises(InputError, match=f"has {LAYERS} layers of {CHANNELS} channels"):
        load_pretrained(dataclasses.replace(named, layers=12))
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))
    with pytest.raises(InputError, match=r"There is no .*model\.safetensors"):
        with_pretrained(named, variables)
    write_dinov2(tmp_path, seed=1)
    with pytest.raises(InputError, match="not the backbone that these weights were trained on"):
        with_pretrained(named, variables)


def log_gaussians(pixels, spread):
    """Normalised maps over a crop of 224x168, whose cells are 3.5 pixels wide."""
    cells = np.stack(np.meshgrid(np.arange(64), np.arange(48)), -1)[:, :, None] * 3.5 + 1.25
    return jax.nn.log_softmax(-np.square(cells - pixels).sum(-1) / (2 * spread**2), (0, 1))[None]


def test_a_peak_is_the_centre_of_the_higher_mode_and_its_mass_gives_its_spread():
    first = np.random.default_rng(2).uniform((25, 25), (85, 140), (24, 2))
    pixels, mass = landmarks.find_peaks(log_gaussians(first, 5.0))
    np.testing.assert_allclose(pixels[0], first, atol=0.1)
    np.testing.assert_allclose(landmarks.deviation(mass), 5.0, rtol=0.01)
    both = np.logaddexp(
        log_gaussians(first, 5.0) + np.log(0.7), log_gaussians(first + 110 * np.eye(2)[0], 5.0) + np.log(0.3)
    )
    pixels, less = landmarks.find_peaks(both)
    np.testing.assert_allclose(pixels[0], first, atol=0.1)
    np.testing.assert_allclose(less, 0.7 * mass, rtol=0.01)


def test_the_heatmap_loss_is_least_at_the_label_and_flat_for_a_keypoint_outside():
    pixels = np.random.default_rng(3).uniform(30, 130, (24, 2))
    loss, known = jax.jit(landmarks.heatmap_loss), np.ones((1, 24), bool)
    at_label = loss(log_gaussians(pixels, 3.5), pixels[None], known)
    np.testing.assert_allclose(at_label, 1 + np.log(2 * np.pi), rtol=1e-3)  # a unit Gaussian's entropy
    assert at_label < loss(log_gaussians(pixels + 1, 3.5), pixels[None], known)
    outside = pixels[None] + (0, 150)
    assert (
        abs(loss(log_gaussians(pixels, 1e6), outside, known)) < 1e-3 < loss(log_gaussians(pixels, 3.5), outside, known)
    )
    assert loss(log_gaussians(pixels, 3.5), outside, ~known) == 0
