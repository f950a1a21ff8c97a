"""Loading backbones, with small files in each layout. The names here are spelled out apart from the loader's."""

import huggingface_hub
import jax
import numpy as np
import pytest
import safetensors.numpy

from hmr_core.nn.imagenet import load_imagenet
from hmr_core.nn.resnet import ResNet, ResNetConfig
from smpl_jax.errors import InputError, MissingFileError

CONFIG = ResNetConfig(blocks=(1, 1), widths=(8, 16), bottleneck=False)
STAGES = "resnet.encoder.stages"
# Kernel shape; torchvision's convolution and norm; transformers' layer.
LAYERS = [
    ((8, 3, 7, 7), "conv1", "bn1", "resnet.embedder.embedder"),
    ((8, 8, 3, 3), "layer1.0.conv1", "layer1.0.bn1", f"{STAGES}.0.layers.0.layer.0"),
    ((8, 8, 3, 3), "layer1.0.conv2", "layer1.0.bn2", f"{STAGES}.0.layers.0.layer.1"),
    ((16, 8, 3, 3), "layer2.0.conv1", "layer2.0.bn1", f"{STAGES}.1.layers.0.layer.0"),
    ((16, 16, 3, 3), "layer2.0.conv2", "layer2.0.bn2", f"{STAGES}.1.layers.0.layer.1"),
    ((16, 8, 1, 1), "layer2.0.downsample.0", "layer2.0.downsample.1", f"{STAGES}.1.layers.0.shortcut"),
]
NORM = ("running_mean", "running_var", "weight", "bias")


def make_tensors(transformers=False):
    random, tensors = np.random.default_rng(0), {}
    for shape, conv, norm, layer in LAYERS:
        if transformers:
            conv, norm = f"{layer}.convolution", f"{layer}.normalization"
        tensors[f"{conv}.weight"] = random.uniform(-0.2, 0.2, shape).astype(np.float32)
        tensors |= {f"{norm}.{name}": random.random(shape[0], np.float32) + 0.3 for name in NORM}
    return tensors


def write(folder, tensors):
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    return folder / "model.safetensors"


def test_a_pth_file_gives_pytorchs_features(tmp_path):
    torch = pytest.importorskip("torch")
    functional, tensors = torch.nn.functional, {name: torch.tensor(x) for name, x in make_tensors().items()}
    torch.save(tensors, tmp_path / "resnet.pth")

    def layer(x, index, stride=1):
        shape, conv, norm, _ = LAYERS[index]
        x = functional.conv2d(x, tensors[f"{conv}.weight"], None, stride, shape[-1] // 2)
        return functional.batch_norm(x, *(tensors[f"{norm}.{name}"] for name in NORM))

    images = np.random.default_rng(1).standard_normal((2, 37, 44, 3), np.float32)
    x = functional.max_pool2d(layer(torch.tensor(images).permute(0, 3, 1, 2), 0, 2).relu(), 3, 2, 1)
    c2 = (x + layer(layer(x, 1).relu(), 2)).relu()
    c3 = (layer(c2, 5, 2) + layer(layer(c2, 3, 2).relu(), 4)).relu()

    features = jax.jit(ResNet(CONFIG).apply)(load_imagenet(tmp_path / "resnet.pth", CONFIG), images)
    assert set(features) == {4, 8}
    np.testing.assert_allclose(features[4], c2.permute(0, 2, 3, 1), atol=1e-4)
    np.testing.assert_allclose(features[8], c3.permute(0, 2, 3, 1), atol=1e-4)


def test_a_hub_model_in_transformers_layout_equals_a_file_in_timms(tmp_path, monkeypatch):
    expected = load_imagenet(write(tmp_path, make_tensors()), CONFIG)
    hub = {("some/resnet", "model.safetensors"): write(tmp_path, make_tensors(transformers=True))}
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *address: hub[address])
    jax.tree.map(np.testing.assert_array_equal, load_imagenet("some/resnet", CONFIG), expected)


def test_the_last_stages_may_be_left_out(tmp_path):
    variables = load_imagenet(write(tmp_path, make_tensors()), ResNetConfig((1,), (8,), bottleneck=False))
    assert set(variables["params"]) == {"stem", "layer1_0"}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (ResNetConfig((1, 1), (8, 24), bottleneck=False), r"layer2\.0\.bn1\.running_mean has shape \(16,\)"),
        (ResNetConfig((1, 2), (8, 16), bottleneck=False), r"no tensor layer2\.1"),
        (ResNetConfig((0, 1), (8, 16), bottleneck=False), "more than 0 blocks in stage 1"),
    ],
)
def test_another_networks_weights_are_refused(tmp_path, config, message):
    with pytest.raises(InputError, match=message):
        load_imagenet(write(tmp_path, make_tensors()), config)


def test_missing_and_truncated_files_are_named(tmp_path):
    with pytest.raises(MissingFileError, match=r"absent\.pth"):
        load_imagenet(tmp_path / "absent.pth", CONFIG)
    path = write(tmp_path, make_tensors())
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"model\.safetensors is not a whole"):
        load_imagenet(path, CONFIG)


def test_a_malformed_name_is_refused():
    with pytest.raises(InputError, match="Check the name"):
        load_imagenet("not a/model/name", CONFIG)


def test_an_unreachable_hub_is_explained(monkeypatch):
    def offline(*_):
        raise huggingface_hub.errors.LocalEntryNotFoundError("no connection")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(InputError, match=r"timm/resnet18.*network connection"):
        load_imagenet("timm/resnet18.a1_in1k", CONFIG)
