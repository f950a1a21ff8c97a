"""Reading the three kinds of file that Learnable Triangulation released. test_parity.py checks the values."""

import json
import re

import numpy as np
import pytest

from lmt_jax import authors
from smpl_jax.errors import InputError


@pytest.fixture(scope="module")
def models(shared_data):
    """Both models on ResNet-50. A tensor counts along its first axis, and takes no memory."""

    def tensors(kind):
        manifest = json.loads((shared_data / "parity" / f"lt_{kind}.json").read_text())
        deep = re.compile(r"layer2\.[4-7]\.|layer3\.([6-9]|\d\d)\.")
        return {name: counting(*shape) for name, shape in manifest.items() if shape and not deep.search(name)}

    return {kind: tensors(kind) for kind in ("algebraic", "volumetric")}


def counting(rows, *shape):
    return np.broadcast_to(np.arange(rows, dtype=np.float32), (*shape[::-1], rows)).T


def save(tensors, path, **options):
    torch = pytest.importorskip("torch")
    compact = {
        f"module.{name}": torch.arange(float(len(array))).expand(array.T.shape) for name, array in tensors.items()
    }
    state_dict = {name: tensor.permute(*reversed(range(tensor.ndim))) for name, tensor in compact.items()}
    torch.save({"state_dict": state_dict} if options else state_dict, path, **options)
    return path


def test_a_backbone_file_fills_the_pelvis_backbone_and_its_heatmaps(models, tmp_path):
    tensors = {name.removeprefix("backbone."): x for name, x in models["algebraic"].items() if "alg_" not in name}
    tensors |= {"final_layer.weight": counting(33, 256, 1, 1), "final_layer.bias": counting(33)}
    path = save(tensors, tmp_path / "pose_resnet.pth", _use_new_zipfile_serialization=False)
    config, variables = authors.import_checkpoint(path)
    assert (config.volumetric, config.backbone.resnet.blocks) == (False, (3, 4, 6, 3))
    assert {name: set(part) for name, part in variables["params"].items()} == {"pelvis": {"backbone", "heatmaps"}}
    heatmaps = variables["params"]["pelvis"]["heatmaps"]
    rows = [6, 3, 4, 5, 2, 1, 0, 7, 8, 16, 9, 13, 14, 15, 12, 11, 10]
    np.testing.assert_array_equal([heatmaps["bias"], heatmaps["kernel"][0, 0, 0]], [rows, rows])


def test_a_volumetric_file_has_no_pelvis_network(models, tmp_path):
    config, variables = authors.import_checkpoint(save(models["volumetric"], tmp_path / "weights.pth"))
    assert (config.geometry, config.mask_views, config.side, config.points) == ("lt", False, 2.5, 17)
    assert {name: set(collection) for name, collection in variables.items()} == {
        "params": {"backbone", "fusion", "v2v"},
        "batch_stats": {"backbone", "v2v"},
        "constants": {"backbone"},
    }


@pytest.mark.parametrize(
    ("name", "tensor", "complaint"),
    [
        ("backbone.alg_confidences.features.4.bias", None, "has no tensor"),
        ("backbone.deconv_layers.0.weight", counting(256, 2048, 4, 4), r"needs \(2048, 256, 4, 4\)"),
        ("backbone.final_layer.bias", counting(16), r"needs \(17,\)"),
    ],
)
def test_a_bad_tensor_is_refused_by_name(models, monkeypatch, name, tensor, complaint):
    monkeypatch.setattr(authors, "read_state_dict", lambda path: {**models["algebraic"], name: tensor})
    with pytest.raises(InputError, match=name) as error:
        authors.import_checkpoint("weights.pth")
    assert error.match(complaint)


@pytest.mark.parametrize(
    ("names", "complaint"),
    [
        (["conv1.weight", "fc.weight"], "not a checkpoint of Learnable Triangulation"),
        (["backbone.deconv_layers.0.weight", "backbone.vol_confidences.head.0.weight"], "uses the softmax"),
    ],
)
def test_other_networks_are_refused(tmp_path, names, complaint):
    with pytest.raises(InputError, match=complaint):
        authors.import_checkpoint(save(dict.fromkeys(names, counting(2)), tmp_path / "other.pth"))
