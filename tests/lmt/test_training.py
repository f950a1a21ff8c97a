"""Examples, losses, variants and the start from other weights. Nothing here compiles a step."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from flax import traverse_util

from hmr_cli.config_files import read_config
from hmr_cli.methods import build_task, typed_config
from hmr_core.data.synthetic import SyntheticScenes, export
from hmr_core.training.step import build_step, new_state, shardings
from hmr_core.weights import Weights
from lmt_jax import losses
from lmt_jax.algebraic import Sighted
from lmt_jax.task import _recentred
from smpl_jax import InputError

OPEN = {"body.model": "open", "body.licensed": False, "body.h36m_regressor": "", "fit.vposer": ""}


def variant(name, **overrides):
    return typed_config(read_config(f"lmt:{name}", [f"--config.{key}={value}" for key, value in overrides.items()]))


def batch_of(task, size=2):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *(task.example(0, 1, slot) for slot in range(size)))


def projected(batch):
    points = np.einsum("bvij,bnj->bvni", batch.projections, np.insert(batch.joints, 3, 1, -1))
    return points[..., :2] / points[..., 2:]


def numbered(task, first):
    """Variables in which every entry of an array holds that array's number."""
    leaves, tree = jax.tree.flatten(jax.eval_shape(task.init, jax.random.key(0)))
    return tree.unflatten([np.full(leaf.shape, first + n, leaf.dtype) for n, leaf in enumerate(leaves)])


@pytest.fixture(scope="module")
def demo():
    return build_task(variant("demo"))


@pytest.mark.parametrize("framing", ["aimed", "box"])
def test_an_examples_labels_cameras_and_pixels_agree(framing):
    task = build_task(variant("demo", **{"model.framing": framing, "model.crop": 192, "sampling.drop_view": 0.5}))
    batch = batch_of(task, 8)
    np.testing.assert_allclose(projected(batch), batch.pixels, atol=0.01)
    assert batch.present[:, :2].all() and not batch.present.all() and not batch.has_pixels[~batch.present].any()
    assert np.abs(batch.joints[:, 0]).max() < 0.2 and (batch.joints[:, 10, 2] > batch.joints[:, 3, 2]).all()
    np.testing.assert_allclose(
        np.einsum("bvij,bvj->bvi", batch.projections, np.insert(batch.eyes, 3, 1, -1)), 0, atol=1e-3
    )
    # The outfit's left thigh is magenta, and is seldom hidden.
    x, y = np.rint(batch.pixels[:, :, 1:3].mean(2)).astype(int).clip(0, 191).transpose(2, 0, 1)
    red, green, blue = batch.crops[np.arange(8)[:, None], np.arange(4), y, x].T.astype(int)
    assert ((red > 3 * green) & (blue > 3 * green)).mean() > 0.6


def test_moving_the_cuboid_keeps_every_joint_on_its_pixel(demo):
    batch = batch_of(demo)
    moved = _recentred(batch, np.array([[0.1, -0.2, 0.05], [9, 0, np.nan]], np.float32))
    np.testing.assert_allclose(projected(moved), batch.pixels, atol=0.01)
    np.testing.assert_allclose((batch.vertices - moved.vertices)[:, 0], [[0.1, -0.2, 0.05], [0.3, 0, 0]], atol=1e-6)


def test_the_losses_have_their_worked_values(demo):
    batch, network = batch_of(demo), demo.config.model.network
    errors = np.array([[[0.1, -0.2, 0.3], [0, 0, 0.4]], [[9, 9, 9], [9, 9, 9]]])
    assert losses.point_loss(errors, 0 * errors, np.array([[True], [False]])) == pytest.approx(0.5)
    off = np.array([0.1, 0.2, 0.4], np.float32)
    assert losses.triangulation_loss(batch.joints + off, batch) == pytest.approx((500 + 400 * 4**0.1) / 3, rel=1e-4)

    cells = np.indices((16, 16))[::-1].transpose(1, 2, 0)[:, :, None] * 4 + 1.5
    logs = -np.square(cells - batch.pixels[:, :, None, None]).sum(-1) / (2 * (0.6 * 4) ** 2)
    perfect = Sighted(None, np.exp(logs), batch.pixels, np.full((2, 4, 17), 0.5, np.float32))
    assert losses.heatmap_loss(network, perfect, batch) == pytest.approx(0, abs=1e-10)
    flat = perfect._replace(heatmaps=0 * logs)
    with jax.enable_x64():  # In float32, the sum's rounding depends on the processor.
        assert losses.heatmap_entropy(network, flat, batch) == pytest.approx(np.log(256))
    np.testing.assert_allclose(losses.algebraic_joints(perfect, batch), batch.joints, atol=1e-4)


def test_photos_train_the_heatmaps_and_leave_the_3d_terms_and_their_gradients_at_zero(open_body, tmp_path):
    export.write_scenes(SyntheticScenes(open_body, "easy", count=2), tmp_path)
    photos = {"data.coco.annotations": tmp_path / "annotations.json"}
    batch = batch_of(build_task(variant("demo", **photos, **{"data.coco.weight": 1e9})))
    assert batch.has_pixels[:, 0].sum() > 12 and not (batch.has_joints.any() or batch.has_vertices.any())

    def loss(pixels, confidences):
        return losses.triangulation_loss(
            losses.algebraic_joints(Sighted(None, None, pixels, confidences), batch), batch
        )

    value, gradients = jax.jit(jax.value_and_grad(loss, (0, 1)))(batch.pixels, np.ones((2, 4, 17), np.float32))
    assert value == 0 and not any(np.any(gradient) for gradient in gradients)

    fixed = {**OPEN, **photos, "data.mpii.weight": 0, "augment.zoom": "(1,1)", "augment.shift": 0}
    plain, mirrored = (build_task(variant("paper_2d", **fixed, **{"augment.flip": f})).example(0, 1, 0) for f in (0, 1))
    np.testing.assert_allclose(mirrored.crops[:, :, ::-1], plain.crops, atol=1)
    np.testing.assert_allclose(mirrored.pixels[0, 1:4] * (-1, 1) + (383, 0), plain.pixels[0, 4:7], atol=1e-3)


def test_the_paper_variant_pins_the_papers_choices_and_lists_what_is_missing():
    config = variant("paper")
    network = config.model.network
    assert (network.backbone.resnet.blocks, config.model.crop) == ((3, 8, 36, 3), 384)
    assert (network.grid, network.side, network.points, network.channels, network.mask_views) == (64, 2, 108, 32, False)
    assert (config.optimiser.learning_rate, config.backbone_rate, config.train.batch_size) == (1e-3, 1e-4, 3)
    assert (config.fit.solver, config.find.boxes, config.find.pelvis, config.sampling.pelvis) == (
        "adam",
        "dataset",
        "algebraic",
        "algebraic",
    )
    assert dataclasses.astuple(config.loss) == (1, 0, 0, 0)
    assert dataclasses.astuple(config.augment) == (0, (1, 1), 0, 0, 0)
    with pytest.raises(
        InputError, match=r"(?s)SMPL_NEUTRAL.*J_regressor_h36m.*fit\.vposer.*single_view\.source.*h36m \("
    ):
        build_task(config)


def test_each_stage_has_the_papers_datasets_or_else_synthetic_scenes():
    stages = {"paper_2d": ["coco", "mpii"], "paper_pelvis": ["h36m"], "paper": ["h36m"], "paper_3dhp": ["3dhp"]}
    for stage, names in stages.items():
        real, stand_in = variant(stage).data, variant(f"{stage}+synthetic").data
        assert (list(real.datasets()), real.synthetic.weight) == (names, 0)
        assert (stand_in.datasets(), stand_in.synthetic.weight) == ({}, 1)
    tuning = real.datasets()["3dhp"]
    assert (tuning.split, tuning.cameras, tuning.bodies) == ("train", (0, 2, 7, 8), "fitted")


@pytest.mark.parametrize(
    ("row", "changes"),
    [
        ("softmax", {"visibility": False}),
        ("lt_fitting", {"visibility": False, "points": 17, "predicts": "joints"}),
        ("no_regularisers", {"regularised": False}),
        ("r50_224", {"crop": 224, "blocks": (3, 4, 6, 3), "start_from": ("runs/lmt_2d_r50", "runs/lmt_pelvis_r50")}),
        ("heatmap_64", {}),
        ("vertices_54+heatmap_64", {"points": 54}),
        ("heatmap_32", {"grid": 32}),
        *(
            (f"vertices_{n}", {"grid": 16, "widths": (32, 64, 128, 128, 128), "points": n})
            for n in (54, 216, 431, 6890)
        ),
        ("heatmap_16", {"grid": 16, "widths": (32, 64, 128, 128, 128)}),
    ],
)
def test_each_row_of_the_tables_changes_only_its_own_settings(row, changes):
    paper, changed = (traverse_util.flatten_dict(dataclasses.asdict(variant(name))) for name in ("paper", row))
    assert {key[-1]: value for key, value in changed.items() if value != paper[key]} == changes


def test_the_step_lowers_for_gpus_and_tpus(demo):
    variables = jax.eval_shape(demo.init, jax.random.key(0))
    groups = demo.groups(variables["params"])
    state = jax.eval_shape(functools.partial(new_state, groups=groups), variables)
    traced = build_step(demo, groups, shardings(1)[0]).trace(state, demo.constants, batch_of(demo), np.int32(1))
    for platform in ("cuda", "tpu"):
        assert "stablehlo.convolution" in traced.lower(lowering_platforms=(platform,)).as_text()


def test_a_joint_network_starts_lmt_with_new_outputs_and_visibility_of_no_effect(tmp_path, caplog):
    joints = build_task(variant("demo+lt_fitting"))
    given = numbered(joints, 1000)
    Weights(given, dataclasses.replace(joints.provenance, seen={"h36m": ["S1"]}), 1).save(tmp_path / "w")
    task = build_task(variant("demo", start_from=tmp_path / "w"))
    started = task.warm_start(numbered(task, 0))
    kernel = started["params"]["fusion"]["kernel"]
    assert (kernel[:, :, :32] == given["params"]["fusion"]["kernel"]).all() and not kernel[:, :, 32:].any()
    new = {key[1:3] for key, value in traverse_util.flatten_dict(started).items() if value.max() < 1000}
    assert new == {("v2v", "output")} and "v2v/output" in caplog.text
    assert len(set(started["constants"]["sub_vertices"]["indices"])) == 108
    assert task.provenance.seen["h36m"] == ["S1"] and "synthetic-v1-solo" in task.provenance.seen


def test_a_frozen_pelvis_network_must_come_from_somewhere_and_the_backbones_have_their_own_rate():
    apart = {"model.network.shared_backbone": False, "loss.heatmap_entropy": 0, "loss.triangulation": 0}
    task = build_task(variant("demo", **apart, backbone_rate=1e-4))
    variables = numbered(task, 0)
    moved = {
        name: {part for part, members in group.members.items() if any(jax.tree.leaves(members))}
        for name, group in task.groups(variables["params"]).items()
    }
    assert moved == {"network": {"fusion", "v2v"}, "backbone": {"backbone"}}
    with pytest.raises(InputError, match="does not train the pelvis network"):
        task.warm_start(variables)


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("demo+nothing", {}, "no variant 'nothing'"),
        ("demo", {"augment.flip": 0.5}, "flip must be 0"),
        ("demo", {"data.synthetic.views": 1}, "several cameras"),
        ("demo", {"single_view.withheld": 0}, "a first pass needs"),
        ("demo", {"model.crop": 70}, "multiple of 16"),
        ("demo", {"single_view.source": "nowhere.npz"}, "nowhere.npz"),
    ],
)
def test_impossible_settings_are_refused_by_name(name, overrides, message):
    with pytest.raises(InputError, match=message):
        build_task(variant(name, **overrides))
