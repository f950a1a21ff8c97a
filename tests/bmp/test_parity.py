"""The network against the authors' outputs, through a checkpoint in their layout."""

import functools
import runpy

import jax
import numpy as np
import pytest

import bmp_jax
from bmp_jax import authors
from bmp_jax.discriminator import Discriminator
from bmp_jax.network import Network
from hmr_core.nn import convolution
from smpl_jax.errors import InputError

torch = pytest.importorskip("torch")

EXTRA_REGRESSOR = np.random.default_rng(0).multinomial(8, np.full(6890, 1 / 6890), 9).astype(np.float32) / 8


@pytest.fixture(scope="module")
def seeded(shared_data):
    return runpy.run_path(str(shared_data / "parity" / "seeded.py"))


@pytest.fixture(scope="module")
def tensors(seeded, shared_data):
    return seeded["state_dict"](shared_data / "parity" / "bmp.json", 1)


@pytest.fixture(scope="module")
def image(seeded):
    return seeded["inputs"](1)["bmp_image"]


@pytest.fixture(scope="module")
def expected(shared_data):
    return np.load(shared_data / "parity" / "bmp.npz")


@pytest.fixture(scope="module")
def checkpoint(tensors, tmp_path_factory):
    """A file as PyTorch 1.1 wrote them, from a model wrapped for several GPUs."""
    path = tmp_path_factory.mktemp("authors") / "epoch_50.pth"
    arrays = {**tensors, "smpl_head.smpl.J_regressor_extra": EXTRA_REGRESSOR}
    state_dict = {f"module.{name}": torch.from_numpy(array) for name, array in arrays.items()}
    contents = {"meta": {"epoch": 50}, "state_dict": state_dict, "optimizer": {"state": {}}}
    torch.save(contents, path, _use_new_zipfile_serialization=False)
    return path


@pytest.fixture(scope="module")
def imported(checkpoint):
    return authors.import_checkpoint(checkpoint)


@pytest.fixture
def plain_convolutions(monkeypatch):
    """Makes the CPU run the forms that GPUs and TPUs get."""
    monkeypatch.setattr(convolution, "per_back_end", lambda *arguments, cpu, plain: plain(*arguments))
    jax.clear_caches()
    yield
    jax.clear_caches()


def assert_maps_match(maps, expected):
    for level, person, mesh in zip(range(2, 7), *maps, strict=True):
        np.testing.assert_allclose(person[0, ..., 0], expected[f"person_p{level}"], atol=5e-4, rtol=0)
        np.testing.assert_allclose(mesh[0], expected[f"mesh_p{level}"], atol=5e-4, rtol=0)


def test_the_tuned_path_matches_the_authors_and_needs_no_body(checkpoint, image, expected):
    bmp = bmp_jax.load(checkpoint)
    assert_maps_match(bmp.maps(image), expected)
    with pytest.raises(InputError, match="trained with SMPL"):
        bmp(np.zeros((64, 64, 3), np.uint8))


def test_meshes_from_an_import_need_smpl(checkpoint, stand_in_file):
    with pytest.raises(InputError, match="Body mismatch"):
        bmp_jax.load(checkpoint, "open")
    assert "superset" in bmp_jax.load(checkpoint, stand_in_file).body.supplied_regressors


def test_the_plain_path_matches_the_authors(imported, image, expected, plain_convolutions):
    config, variables, _ = imported
    apply = functools.partial(
        Network(config).apply, capture_intermediates=lambda module, _: module.name == "backbone", mutable=True
    )
    maps, state = jax.jit(apply)(variables, image)
    assert_maps_match(maps, expected)
    (features,) = state["intermediates"]["backbone"]["__call__"]
    for level in range(2, 6):
        np.testing.assert_allclose(features[2**level][0, ..., ::32], expected[f"backbone_c{level}"], atol=1e-4, rtol=0)


def test_the_benchmarks_peer_matches_the_authors(imported, image, expected):
    config, variables, _ = imported
    peer = pytest.importorskip("benchmarks.pytorch.bmp").Network(variables, config.grids).requires_grad_(False)
    assert_maps_match(peer(torch.tensor(image)), expected)


def test_the_discriminator_matches_the_authors(seeded, shared_data, expected):
    tensors, inputs = seeded["state_dict"](shared_data / "parity" / "bmp_discriminator.json", 1), seeded["inputs"](1)

    def dense(name):
        weight = tensors[f"{name}.weight"]
        return {"kernel": weight.reshape(len(weight), -1).T, "bias": tensors[f"{name}.bias"]}

    params = {f"joint{i}": dense(f"pose_discriminator.conv_blocks.conv_{i}") for i in range(2)}
    params |= {f"pose{i}": dense(f"full_pose_discriminator.fc_blocks.regressor_fc_{i}") for i in range(3)}
    params |= {f"shape{i}": dense(f"shape_discriminator.fc_blocks.regressor_fc_{i}") for i in range(2)}
    joints = [dense(f"pose_discriminator.fc_layer.{i}") for i in range(23)]
    params |= {f"joint_{name}": np.array([joint[name].squeeze() for joint in joints]) for name in ("kernel", "bias")}
    scores = jax.jit(Discriminator().apply)({"params": params}, inputs["bmp_rotations"][:, 1:], inputs["bmp_betas"])
    np.testing.assert_allclose(scores, expected["discriminator"], atol=2e-5, rtol=0)


def test_the_extra_regressor_comes_along(imported):
    np.testing.assert_array_equal(imported[2], EXTRA_REGRESSOR)


@pytest.mark.parametrize(
    ("name", "tensor", "complaint"),
    [
        ("smpl_head.cate_convs.3.gn.bias", None, "has no tensor"),
        ("smpl_head.init_cam", None, "has no tensor"),
        ("neck.fpn_convs.2.conv.weight", np.zeros((256, 256, 1, 1)), "has shape"),
        ("backbone.layer2.0.downsample.1.running_var", np.full(512, np.nan), "NaN"),
    ],
)
def test_a_bad_tensor_is_refused_by_name(tensors, monkeypatch, name, tensor, complaint):
    monkeypatch.setattr(authors, "read_state_dict", lambda path: {**tensors, name: tensor})
    with pytest.raises(InputError, match=name) as error:
        authors.import_checkpoint("epoch_1.pth")
    assert complaint in str(error.value)


def test_a_file_without_a_state_dict_is_refused(tmp_path):
    torch.save([torch.zeros(3)], tmp_path / "list.pth")
    with pytest.raises(InputError, match=r"list\.pth holds no state dict"):
        authors.import_checkpoint(tmp_path / "list.pth")
