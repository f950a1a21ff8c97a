"""Predicting with Learnable Triangulation's three kinds of checkpoint, here on tiny networks."""

import dataclasses

import jax
import numpy as np
import pytest

import lmt_jax
from hmr_core import Camera
from hmr_core.data.synthetic import SyntheticScenes
from hmr_core.data.truth import true_hints
from hmr_core.nn.resnet import ResNetConfig
from lmt_jax import checkpoints
from lmt_jax.backbone import BackboneConfig
from lmt_jax.config import ModelConfig
from lmt_jax.framing import as_network_sees, crop_camera
from lmt_jax.network import Network, NetworkConfig
from lmt_jax.v2v import V2VConfig
from smpl_jax import InputError

TINY = NetworkConfig(
    BackboneConfig(ResNetConfig((0,), (8,), bottleneck=False, stem="patch", frozen_stages=0), ()),
    V2VConfig(1, 8, 0, (8,), back_blocks=0, back_layers=0),
    confidence_widths=(),
    confidence_hidden=(),
    channels=8,
    points=17,
    visibility=False,
    grid=4,
    geometry="lt",
)


def tiny_checkpoint(path):
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(Network(TINY).init, jax.random.key(0), np.zeros((1, 1, 32, 32, 3), np.uint8))
    variables = jax.tree.map(lambda shape: rng.uniform(0.01, 0.1, shape.shape).astype(np.float32), shapes)
    volumetric = path.stem == "volumetric"
    kept = {name: {k: v for k, v in part.items() if (k != "pelvis") == volumetric} for name, part in variables.items()}
    if path.stem == "backbone":
        del kept["params"]["pelvis"]["confidences"]
    return dataclasses.replace(TINY, volumetric=volumetric), kept


def test_their_crops_scale_the_intrinsics_with_no_half_pixel_term():
    camera, model = Camera(np.array([[1145, 0, 512.5], [0, 1143, 515.4], [0, 0, 1]]), (1000, 1002)), ModelConfig()
    model = dataclasses.replace(model, network=NetworkConfig(geometry="lt"), framing="box")
    crop = crop_camera(model, camera, np.array([200, 100, 700, 600]) - 0.5, np.zeros(3))
    expected = (camera.intrinsics - [[0, 0, 200], [0, 0, 100], [0, 0, 0]]) * [[384 / 500], [384 / 500], [1]]
    np.testing.assert_allclose(as_network_sees(model, camera, crop).intrinsics, expected, atol=1e-9)


@pytest.mark.filterwarnings("ignore:A body")
def test_each_kind_predicts_joints_and_says_what_else_it_needs(open_body, stand_in_file, monkeypatch):
    monkeypatch.setattr(checkpoints, "import_checkpoint", tiny_checkpoint)
    scene = SyntheticScenes(open_body, "solo", views=3)[0]
    arguments = [view.load() for view in scene.views], scene.cameras(), true_hints(scene)[0].boxes
    for name, pelvis in (("backbone.pth", None), ("algebraic.pth", None), ("volumetric.pth", "algebraic.pth")):
        lmt = lmt_jax.load(name, stand_in_file, pelvis=pelvis)
        points = lmt(*arguments).points
        # Rays through the boxes meet near the person, whatever the weights.
        assert points.shape == (1, 17, 3) and np.abs(points - scene.people[0].vertices.mean(0)).max() < 2
        assert lmt.describe()["trained_on"]["h36m"] == ["S1", "S5", "S6", "S7", "S8"]
    with pytest.raises(InputError, match="--pelvis"):
        lmt_jax.load("volumetric.pth", stand_in_file)(*arguments)
    with pytest.raises(InputError, match="no pelvis network that goes with"):
        lmt_jax.load("volumetric.pth", stand_in_file, pelvis="volumetric.pth")
    for body in (None, "open"):
        with pytest.raises(InputError, match="trained with SMPL"):
            lmt_jax.load("algebraic.pth", body)
