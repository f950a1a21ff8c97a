import dataclasses

import jax
import numpy as np
import pytest
from jax.tree_util import Partial

from bmp_jax.config import BmpConfig, CacheConfig
from bmp_jax.look import hints_of
from bmp_jax.predictor import Bmp, normalise
from bmp_jax.second_look import _apart
from bmp_jax.task import BmpTask
from hmr_cli.config_files import read_config
from hmr_core.geometry.camera import project
from hmr_core.nn.dinov2 import load_pretrained, signature
from hmr_core.nn.landmarks import NO_HINT
from hmr_core.nn.vit import Vit
from hmr_core.settings import from_dict
from hmr_core.weights import Weights
from smpl_jax.errors import InputError
from smpl_jax.fitting.aligning import align
from smpl_jax.rotations import matrix_from_rotvec
from smpl_jax.skeletons import SUPERSET
from tests.dinov2 import CHANNELS, LAYERS, write_dinov2


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    """The starter's recipe, on a tiny backbone and plain scenes."""
    write_dinov2(folder := tmp_path_factory.mktemp("dinov2"))
    vit = {"pretrained": folder, "layers": LAYERS, "channels": CHANNELS}
    settings = {f"model.network.vit.{name}": value for name, value in vit.items()}
    settings |= {"data.synthetic.level": "full", "data.synthetic.other_levels": "('easy',)", "look_augment.turn": 40}
    settings |= dict.fromkeys(("data.synthetic.backgrounds", "data.coco.annotations", "occlusion.objects"), "")
    settings |= {"data.coco.weight": 0}
    return BmpTask(
        from_dict(BmpConfig, read_config("bmp:starter_gpu", [f"--config.{k}={v}" for k, v in settings.items()]))
    )


@pytest.fixture(scope="module")
def crops(task):
    return jax.tree.map(lambda *fields: np.concatenate(fields), *(task.example(0, 0, n).looks for n in range(8)))


def test_a_turned_and_mirrored_crops_body_projects_onto_its_keypoints(task, crops):
    own = jax.tree.map(lambda field: field[crops.positive[:, 0]], crops)
    points = task.constants[1].pose(own.rotations[:, 0], own.betas[:, 0]).vertices
    points += (own.keypoints3d[:, 0] - points).mean(1, keepdims=True)
    np.testing.assert_allclose(project(points, own.intrinsics), own.keypoints2d[:, 0], atol=1.0)
    np.testing.assert_allclose(own.intrinsics[:, [0, 1], [1, 0]], 0, atol=1e-3)
    spine = np.diff(own.keypoints2d[:, 0, [SUPERSET.index("neck"), SUPERSET.index("pelvis")]], axis=1)[:, 0]
    assert np.degrees(np.arctan2(*spine.T)).std() > 25


def test_hints_lie_near_their_person_and_some_crops_show_nobody(crops):
    positive = crops.positive[:, 0]
    assert (crops.counted[:, 0] & ~positive).any() and not crops.labelled2d[~positive].any()
    offsets = (crops.hints - hints_of(crops.keypoints2d[:, 0], crops.labelled2d[:, 0]))[positive]
    given = crops.hints[positive, :, 0] > NO_HINT / 2
    assert 0.4 < given.mean() < 0.95 and 2 < np.median(np.abs(offsets[given])) < 10


def test_the_backbone_is_in_no_variable_and_its_adapters_have_their_own_rate(task):
    variables = jax.eval_shape(task.init, jax.random.key(0))
    assert set(variables) == {"params", "constants"}
    members = jax.tree.leaves_with_path(task.groups(variables["params"])["backbone"].members)
    assert {path[-2].key for path, member in members if member} == {"adapters"}
    batch = jax.tree.map(lambda field: field[None], task.example(0, 1, 0))
    terms, _ = jax.eval_shape(task.loss, variables, task.constants, batch, jax.random.key(0))
    weights = task.groups(variables["params"])["network"].weights
    assert {"look_heatmaps", "look_pose", "pose"} < set(terms) and all(weights[name] for name in terms)


def test_a_vits_maps_take_whole_patches_and_at_least_one_image(task):
    variables = jax.tree.map(
        lambda leaf: np.zeros(leaf.shape, leaf.dtype), jax.eval_shape(task.init, jax.random.key(0))
    )
    variables["constants"] |= signature(load_pretrained(task.config.model.network.vit))
    bmp = Bmp(task.config, Weights(variables, task.provenance, 0), lambda: None)
    person, _ = bmp.maps(np.zeros((1, 28, 42, 3), np.float32))
    assert tuple(level.shape[1] for level in person) == task.config.model.network.grids
    for shape in ((1, 32, 32, 3), (0, 28, 28, 3)):
        with pytest.raises(InputError, match="not empty, with sides that are multiples of 14"):
            bmp.maps(np.zeros(shape, np.float32))


def test_a_second_look_needs_a_vit(task):
    with pytest.raises(ValueError, match="a second look needs"):
        dataclasses.replace(BmpConfig().model, look=task.config.model.look)


def test_alignment_meets_sure_keypoints_and_discounts_the_others(task):
    skeleton, rng = task.constants[1], np.random.default_rng(0)
    camera = Partial(lambda points: project(points, np.diag([500, 500, 1]).astype(np.float32))[None])
    pose, betas, transl = rng.normal(0, 0.2, (24, 3)), np.zeros(10, np.float32), np.float32([0.3, 0.1, 4])
    start = matrix_from_rotvec(pose + rng.normal(0, 0.08, pose.shape)), betas, transl + 0.05

    def pixels(body):
        return np.asarray(camera(skeleton.pose(*body).vertices)[0])

    true = pixels((matrix_from_rotvec(pose), betas, transl))
    aligned = jax.jit(lambda targets, deviations: align(skeleton, start, targets, deviations, camera))
    before, after = (np.linalg.norm(pixels(body) - true, axis=1) for body in (start, aligned(true, np.ones(24))))
    assert before.mean() > 5 and after.mean() < 0.5
    np.testing.assert_allclose(pixels(aligned(true, np.full(24, np.inf))), pixels(start), atol=1e-2)
    wrong = true + 80 * (np.arange(24) == SUPERSET.index("thorax"))[:, None]
    assert np.linalg.norm(pixels(aligned(wrong, np.ones(24))) - true, axis=1).mean() < 1


def test_a_further_look_goes_only_to_someone_who_is_apart_from_all_before():
    hints = np.array([5.0, 30, 35, 70])[:, None, None] * np.tile([1, 0], (3, 1))
    assert _apart(np.arange(4), hints, np.array([10, 10, 10, 50]), np.zeros((1, 3, 2))).tolist() == [1]


def test_stored_features_give_what_the_images_give_and_are_made_once(task, monkeypatch):
    config = task.config
    model = dataclasses.replace(config.model, look=dataclasses.replace(config.model.look, rank=0, width=64, depth=0))
    loss, cache = dataclasses.replace(config.loss, looks=1), CacheConfig(examples=1, scenes=2)
    cached = BmpTask(dataclasses.replace(config, model=model, loss=loss, cache=cache))
    stored, fresh = cached.example(3, 5, 1), cached._new_example(0, 0, 0)
    np.testing.assert_array_equal(stored.keypoints2d, fresh.keypoints2d)
    assert stored.image.shape[:2] == (32, 32) and len(stored.looks.image) == 2

    vit = Vit(dataclasses.replace(model.network.vit, width=64, depth=0))
    images = normalise(fresh.looks.image)
    variables = jax.jit(vit.init)(jax.random.key(0), images) | task.constants[2]
    both = jax.jit(lambda *inputs: [vit.apply(variables, own) for own in inputs])(
        images, np.float32(stored.looks.image[:1])
    )
    np.testing.assert_allclose(*both, atol=5e-3)
    monkeypatch.setattr(cached.cache, "_build", None)
    again = cached.example(4, 6, 0)
    np.testing.assert_array_equal(again.image, stored.image)
    assert (again.looks.hints != stored.looks.hints).any()
    with pytest.raises(ValueError, match="ranks are 0"):
        dataclasses.replace(config, cache=cache)
