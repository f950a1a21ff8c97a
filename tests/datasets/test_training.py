"""From the datasets to the methods' batches."""

import collections
import dataclasses
import functools
import json

import jax
import numpy as np
import pytest

import smpl_jax
from hmr_cli.config_files import read_config
from hmr_cli.methods import build_task, typed_config
from hmr_core import bodies
from hmr_core.data.datasets import NAMES
from hmr_core.data.pinhole import pinhole_view
from hmr_core.data.sources import DataConfig, Mixture
from hmr_core.geometry.camera import project
from hmr_core.settings import from_dict
from hmr_core.training.run_folder import open_run
from hmr_core.training.step import build_step, new_state, shardings
from smpl_jax import InputError, MissingFileError
from smpl_jax.skeletons import SUPERSET
from tests.cli.test_end_to_end import TINY as TINY_BMP
from tests.datasets.layouts import h36m, mpi, own, panoptic, photos, pw3d
from tests.lmt.test_end_to_end import TINY as TINY_LMT

pytestmark = pytest.mark.filterwarnings("ignore:.*parameters of another body")

# The options that narrow each dataset to what `folder` holds.
OPTIONS = {
    "h36m": {"subjects": ("S1",)},
    "3dhp": {"subjects": ("S1",), "cameras": (0, 2)},
    "mupots": {"sequences": ("TS6",)},
    "panoptic": {"sequences": ("160906_pizza1",), "stride": 1},
}


@pytest.fixture(scope="module")
def body(stand_in_file):
    return smpl_jax.load(stand_in_file)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, body):
    """Every dataset, in its usual place."""
    folder = tmp_path_factory.mktemp("data")
    written = h36m.write_h36m_lt(folder / "h36m", body, subjects=("S1",))
    h36m.write_substitute_fits(folder / "h36m" / "annotations", written)
    mpi.write_3dhp(folder / "3dhp", body, subjects=("S1",), cameras=(0, 2), frames=1)
    mpi.write_muco(folder / "muco", body)
    mpi.write_mupots(folder / "mupots", body, sequences=[6])
    panoptic.write_panoptic(folder / "panoptic", body, sequences=OPTIONS["panoptic"]["sequences"])
    pw3d.write_3dpw(folder / "3dpw", body, "train", frames=1)
    own.write_own(folder / "own", body)
    for name in ("coco", "mpii", "lsp", "lspet", "posetrack"):
        getattr(photos, f"write_{name}")(folder / name, body)
    photos.write_spin(folder / "prepared" / "h36m", body)
    photos.write_crmh(folder / "prepared" / "muco", body, roots=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HMR_DATA", str(folder))
        patch.setattr(bodies, "_load", functools.cache(bodies._load))  # dozens of tasks share one body
        yield folder


@pytest.fixture
def task(folder, stand_in_file):
    def build(method, name, **overrides):
        settings = {"bmp": TINY_BMP, "lmt": TINY_LMT}[method] | {"body.model": stand_in_file}
        settings |= {"data.synthetic.weight": 0, "data.coco.split": "train", "data.coco.weight": 0}
        settings |= {f"data.{name}.{key}": value for key, value in {"weight": 1, **OPTIONS.get(name, {})}.items()}
        flags = [f"--config.{key}={value}" for key, value in (settings | overrides).items()]
        return build_task(typed_config(read_config(f"{method}:demo", flags)))

    return build


def batch_of(task, size=2):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *(task.example(0, 1, slot) for slot in range(size)))


def stepper(task):
    """Returns a function that takes a training step from random weights, on any task's batch, and gives its metrics."""
    rng, shapes = np.random.default_rng(0), jax.eval_shape(task.init, jax.random.key(0))
    variables = jax.tree.map(lambda like: rng.uniform(0.01, 0.1, like.shape).astype(like.dtype), shapes)
    groups = task.groups(variables["params"])
    start = jax.eval_shape(functools.partial(new_state, groups=groups), variables)
    state = dataclasses.replace(jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), start), variables=variables)
    step = build_step(task, groups, shardings(1)[0]).lower(state, task.constants, batch_of(task), np.int32(1))
    step = step.compile({"xla_backend_optimization_level": 0})

    def take(other):
        _, metrics = step(state, task.constants, batch_of(other), np.int32(1))
        assert all(np.isfinite(value) for value in metrics.values()) and metrics["network_gradient_norm"] > 0
        return metrics

    return take


def test_bmp_takes_a_step_on_every_dataset_with_the_terms_that_its_labels_allow(task, folder, monkeypatch):
    take = stepper(task("bmp", "coco"))

    def terms(*arguments, **overrides):
        metrics = take(task("bmp", *arguments, **overrides))
        assert metrics["person"] > 0 and metrics["keypoints_2d"] > 0
        return {name for name in ("keypoints_3d", "depth", "pose") if metrics[name] > 0}

    expected = dict.fromkeys(("coco", "mpii", "lsp", "lspet", "posetrack"), frozenset())
    expected |= dict.fromkeys(("3dhp", "muco", "mupots", "panoptic", "3dpw"), frozenset({"keypoints_3d", "depth"}))
    expected |= dict.fromkeys(("h36m", "own"), frozenset({"keypoints_3d", "depth", "pose"}))
    assert {name: terms(name) for name in NAMES} == expected

    # Neither holds a camera, so even MuCo's absolute pelvis says nothing of the network's depth.
    monkeypatch.setenv("HMR_DATA", str(folder / "prepared"))
    assert terms("h36m", **{"data.h36m.prepared": "train.npz"}) == {"keypoints_3d", "pose"}
    assert terms("muco", **{"data.muco.prepared": "rcnn/train.pkl"}) == {"keypoints_3d", "pose"}


def test_lmt_takes_a_step_on_every_rig(task):
    joints = {"model.predicts": "joints", "model.network.points": 17, "model.network.visibility": False}
    joints |= {"model.network.shared_backbone": False, "loss.heatmap_entropy": 0, "loss.triangulation": 0}
    take = stepper(task("lmt", "own", **joints))
    assert all(take(task("lmt", name, **joints))["points"] > 0 for name in ("h36m", "3dhp", "panoptic", "own"))


def test_bmps_labels_and_pixels_agree_through_a_lens_and_a_mirror(task, body):
    trainer = task("bmp", "own", **{"augment.flip": 0.5, "model.canvas": (128, 128), "model.scales": (48,)})
    batch = batch_of(trainer, 8)
    points, labelled = batch.keypoints3d, batch.labelled3d
    np.testing.assert_allclose(
        project(points, batch.intrinsics[:, None])[labelled], batch.keypoints2d[labelled], atol=0.01
    )
    hips = points[:, :, [SUPERSET.index("left_hip"), SUPERSET.index("right_hip")], 2].mean(-1)
    np.testing.assert_allclose(batch.depth, hips * 80 / batch.intrinsics[:, :1, 0], rtol=1e-5)
    posed = np.asarray(trainer.constants[1].pose(batch.rotations, batch.betas).vertices) - points
    assert np.abs(posed - posed[:, :, :1])[labelled].max() < 0.04  # the stand-in is not quite symmetric
    assert batch.has_body.all() and batch.has_depth.all()


def test_a_view_loses_its_lens_in_its_pixels_as_in_its_labels(task):
    scene = task("bmp", "own")._scenes.sources[0][0]
    view, spot = scene.views[0], np.array([118, 84])
    image = np.zeros((96, 128, 3), np.uint8)
    image[spot[1], spot[0]] = 255
    marked = dataclasses.replace(scene, views=(dataclasses.replace(view, load=lambda: image),))
    pixels = pinhole_view(marked, 0).views[0].load()[..., 0]
    centre = (np.indices(pixels.shape)[::-1] * pixels).sum((1, 2)) / pixels.sum()
    assert np.abs(centre - spot).min() > 3
    np.testing.assert_allclose(centre, view.camera.undistort(spot), atol=0.2)


def test_another_bodys_parameters_are_not_trained_on(task):
    with pytest.warns(UserWarning, match="h36m has parameters of another body .*neutral SMPL"):
        batch = batch_of(task("bmp", "h36m", **{"body.model": "open"}))
    assert batch.labelled3d.any() and not batch.has_body.any()


def test_lmt_gets_true_meshes_or_refuses_the_run(task):
    batch = batch_of(task("lmt", "h36m"))
    assert batch.has_vertices.all()
    assert np.linalg.norm(batch.vertices[:, None] - batch.joints[:, :, None], axis=-1).min(-1).max() < 0.15
    for name, overrides, message in [
        ("3dhp", {}, "needs meshes.*hmr fit"),
        ("3dhp", {"data.3dhp.bodies": "fitted"}, r"fits-train.npz is not there. Make it with `hmr fit 3dhp`"),
        ("muco", {}, "several cameras"),
        ("h36m", {"data.h36m.cameras": 60457274}, "several cameras"),
        ("h36m", {"body.model": "open"}, "SMPL_NEUTRAL"),
    ]:
        with pytest.raises(InputError, match=message):
            task("lmt", name, **overrides)


def test_the_mixture_follows_its_weights_and_knows_whom_it_saw(folder, body):
    data = {"synthetic": {"weight": 0}, "mpii": {"weight": 3}, "3dhp": {"weight": 1, **OPTIONS["3dhp"]}}
    mixture = Mixture(from_dict(DataConfig, data), body)
    assert mixture.seen == {"3dhp": ["S1"], "mpii": []} and mixture.has_rigs and len(mixture.sources) == 2
    drawn = collections.Counter(mixture.draw(0, 1, slot)[0].key.dataset for slot in range(400))
    assert drawn["mpii"] == pytest.approx(300, abs=30)
    assert from_dict(DataConfig, json.loads(json.dumps(dataclasses.asdict(mixture.record)))) == mixture.record


def test_labels_frames_and_bodies_that_are_missing_are_listed_together(task, body, tmp_path, monkeypatch):
    monkeypatch.setenv("HMR_DATA", str(tmp_path))
    mpi.write_3dhp(tmp_path / "3dhp", body, subjects=("S1",), cameras=(0,), frames=1)
    photos.write_spin(tmp_path / "3dpw", body, keypoints=False, gender=["m"] * 5)
    more = {"data.3dpw.weight": 1, "data.3dpw.prepared": "train.npz", "data.lsp.weight": 1, "body.mean_params": "x.h5"}
    with pytest.raises(MissingFileError, match=r"x\.h5.*\n.*video_2.*hmr extract.*\n.*lsp.*Leeds.*\n.*SMPL_MALE"):
        task("bmp", "3dhp", **more)


def test_a_resume_names_changed_data(task, body, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("HMR_DATA", str(tmp_path))
    own.write_own(tmp_path / "own", body)
    with open_run(tmp_path / "run", task("bmp", "own").provenance) as run:
        run.save(1, new_state({"params": {"weight": np.zeros(1)}}, {}))
    lines = (tmp_path / "own/train.jsonl").read_text().splitlines()
    for kept, changed in ((lines, False), (lines[:1], True)):
        (tmp_path / "own/train.jsonl").write_text("\n".join(kept))
        with open_run(tmp_path / "run", task("bmp", "own").provenance):
            assert ("data.own.contents from '2 scenes" in caplog.text) == changed
