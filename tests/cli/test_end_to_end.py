"""Train, evaluate and predict from the command line, on the open body and on an awkward stand-in for SMPL."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import bmp_jax
import smpl_jax
from hmr_cli.main import main
from hmr_core import load_results, read_image
from hmr_core.bodies import BodyConfig, body_for_weights
from hmr_core.io.images import write_image

ROOT = Path(__file__).parents[2]
TINY = {
    "model.canvas": "(64,64)",
    "model.focal": 80,
    "model.scales": "(32,)",
    "model.network.levels": "(3,)",
    "model.network.grids": "(4,)",
    "model.network.backbone.blocks": "(0,1)",
    "model.network.backbone.widths": "(8,16)",
    "model.network.backbone.bottleneck": False,
    "model.network.backbone.stem": "patch",
    "model.network.backbone.frozen_stages": 0,
    "model.network.pyramid_channels": 16,
    "model.network.person_depth": 0,
    "model.network.mesh_depth": 1,
    "model.network.mesh_channels": 16,
    "imagenet": "",
    "data.synthetic.size": "(64,64)",
    "loss.max_cells": 2,
    "optimiser.name": "adam",
    "optimiser.learning_rate": 0.003,
    "optimiser.warmup_steps": 0,
    "train.steps": 30,
    "train.batch_size": 4,
    "train.log_every": 10,
}

pytestmark = pytest.mark.filterwarnings("ignore:.*may hold more people", "ignore:.*left out")


def hmr(*arguments):
    return main([str(argument) for argument in arguments])


def flags(settings):
    return [f"--config.{key}={value}" for key, value in settings.items()]


def licensed_files(model):
    names = {"extra_regressor": "J_regressor_extra.npy", "h36m_regressor": "J_regressor_h36m.npy"}
    names |= {"model": model.name, "mean_params": "smpl_mean_params.npz"}
    return {f"body.{key}": model.with_name(name) for key, name in names.items()}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    assert hmr("synth", "--out", folder, "--scenes", 3, "--size", 150, 100) == 0
    return folder


@pytest.fixture(scope="module")
def runs(tmp_path_factory, stand_in_file, photos):
    """The demo variant on the open body, and the paper variant on the stand-in, both made tiny."""
    folder, settings = tmp_path_factory.mktemp("runs"), TINY | {"data.coco.annotations": photos / "annotations.json"}
    assert hmr("train", "--config", "bmp:demo", "--workdir", folder / "open", *flags(settings)) == 0
    paper = flags(settings | licensed_files(stand_in_file))
    assert hmr("train", "--config", f"{ROOT}/configs/bmp.py:paper_synthetic", "--workdir", folder / "smpl", *paper) == 0
    return folder


@pytest.fixture(params=["open", "smpl"])
def run(request, runs):
    return runs / request.param


def test_training_learns_and_leaves_a_run_folder(run):
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert [row["step"] for row in rows] == [10, 20, 30]
    assert rows[-1]["loss"] < rows[0]["loss"]
    assert json.loads((run / "config.json").read_text())["train"]["steps"] == 30
    assert (run / "checkpoints" / "30").is_dir()
    assert b"overlays/0" in next((run / "tensorboard").iterdir()).read_bytes()


@pytest.mark.slow
def test_four_devices_take_the_same_steps_as_one(runs, photos, tmp_path):
    settings = TINY | {"data.coco.annotations": photos / "annotations.json"}
    command = [sys.executable, "train.py", "--config", "bmp:demo", "--workdir", tmp_path, *flags(settings)]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}, check=True)
    four, one = (json.loads((run / "metrics.jsonl").read_text().splitlines()[0]) for run in (tmp_path, runs / "open"))
    for name in ("loss", "person", "pose", "keypoints_2d", "network_gradient_norm"):
        assert four[name] == pytest.approx(one[name], rel=2e-3)


def test_both_benchmarks_write_reports(run, photos, tmp_path):
    assert hmr("evaluate", run, "--benchmark", "synthetic", "--scenes", 3, "--threshold", 0, "--out", tmp_path) == 0
    report = json.loads((tmp_path / "report.json").read_text())
    assert {"recall", "precision", "mpjpe", "pa_mpjpe", "pve", "mean_pose_mpjpe"} <= {
        *report["metrics"],
        *report["undefined"],
    }
    level = "easy" if run.name == "open" else "full"
    assert (report["protocol"]["level"], report["protocol"]["version"]) == (level, 1)
    assert report["protocol"]["detections"] > 0 and "depth_order" in {*report["metrics"], *report["undefined"]}
    assert report["model"]["decoding"]["flip"] == ("flip" in report["speed"]) == (run.name == "smpl")
    assert f"level {level}" in (tmp_path / "report.html").read_text()
    assert len(list(tmp_path.glob("overlays/*.png"))) == 3

    coco = ("evaluate", run, "--benchmark", "coco", "--data", photos / "annotations.json", "--out", tmp_path)
    assert hmr(*coco) == 2
    assert hmr(*coco, "--overwrite", "--no-flip") == 0
    assert "flip" not in json.loads((tmp_path / "report.json").read_text())["speed"]
    assert 0 <= json.loads((tmp_path / "report.json").read_text())["metrics"]["ap"] <= 1


@pytest.mark.parametrize("focal", [[], ["--focal", 333]])
def test_saved_parameters_alone_give_the_saved_keypoints(run, photos, tmp_path, stand_in_file, focal):
    assert hmr("predict", photos, "--weights", run, "--threshold", 0, "--out", tmp_path, *focal) == 0
    with np.load(tmp_path / "results.npz", allow_pickle=False) as file:
        rows, meta = dict(file), json.loads(file["meta"].item())
    extra = stand_in_file.with_name("J_regressor_extra.npy")
    body = smpl_jax.load("open") if run.name == "open" else smpl_jax.load(stand_in_file, extra_regressor=extra)
    output = body(**{name: rows[name] for name in ("betas", "global_orient", "body_pose", "transl")})
    np.testing.assert_allclose(body.keypoints(output, "coco"), rows["keypoints3d"], atol=1e-4)
    projected = rows["keypoints3d"] @ rows["intrinsics"].mT
    np.testing.assert_allclose(projected[..., :2] / projected[..., 2:], rows["keypoints2d"], atol=1e-2)

    sources = [f"images/{index:06d}.png" for index in range(3)]
    assert sorted(set(rows["source"])) == [frame["source"] for frame in meta["frames"]] == sources
    assert len(set(rows["track"])) == len(rows["track"])
    assert meta["fingerprint"]["shape_space"] == body.fingerprint.shape_space
    assert meta["cameras"][sources[0]]["assumed"] == (not focal)
    assert (rows["intrinsics"][:, 0, 0] == 333).all() == bool(focal)
    assert (read_image(tmp_path / "overlays" / sources[0]) != read_image(photos / sources[0])).any()
    if not focal:
        people = bmp_jax.load(run, threshold=0)(read_image(photos / sources[0]))
        np.testing.assert_allclose(people.transl, rows["transl"][rows["source"] == sources[0]], atol=1e-5)


def test_an_unreadable_photo_is_named_and_the_rest_are_done(runs, tmp_path, capsys):
    for name in ("1.png", "3.JPG"):
        write_image(tmp_path / name, np.full((40, 60, 3), 128, np.uint8))
    (tmp_path / "2.jpg").write_text("not a photo")
    assert hmr("predict", tmp_path, "--weights", runs / "open", "--out", tmp_path / "out") == 2
    assert "2.jpg" in capsys.readouterr().err
    people, meta = load_results(tmp_path / "out" / "results.npz")
    assert (len(people), people.keypoints3d.shape) == (0, (0, 17, 3))
    assert ([frame["source"] for frame in meta["frames"]], meta["unreadable"]) == (["1.png", "3.JPG"], ["2.jpg"])


def test_moved_regressors_are_found_beside_the_body_and_others_are_refused(runs, stand_in_file):
    moved = BodyConfig("gone/SMPL.pkl", "gone/J_regressor_extra.npy", "gone/J_regressor_h36m.npy")
    assert bmp_jax.load(runs / "smpl", body_for_weights(moved, stand_in_file)).body.supplied_regressors >= {"h36m"}
    with pytest.raises(smpl_jax.InputError, match="Regressor mismatch"):
        bmp_jax.load(runs / "smpl", smpl_jax.load(stand_in_file))


def test_a_mistyped_key_in_a_config_file_is_named_with_its_line(tmp_path, capsys):
    text = (ROOT / "configs" / "bmp.py").read_text()
    (tmp_path / "mine.py").write_text(text.replace("loss.max_cells = 6", "loss.max_cell = 6"))
    assert hmr("train", "--config", f"{tmp_path}/mine.py:demo", "--workdir", tmp_path / "run") == 2
    assert re.search(r"mine\.py, line \d+: .*max_cell\b", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict {photos}/absent.jpg --weights {runs}/open --out {out}", "absent.jpg"),
        ("predict {photos} --weights {runs}/absent --out {out}", "absent"),
        ("predict {photos} --weights {photos}/annotations.json --out {out}", "not an hmr-jax weights file"),
        ("predict {photos} --weights {runs}/smpl --body open --out {out}", "Body mismatch"),
        ("predict {photos} --weights {runs}/open --focal 24 --out {out}", "in pixels"),
        ("evaluate {runs}/open --benchmark coco --out {out}", "--data"),
        ("evaluate {runs}/open --benchmark coco --data absent.json --out {out}", "absent.json"),
        ("evaluate {runs}/open --benchmark synthetic --data a.json --out {out}", "--benchmark coco"),
        ("train --config absent.py --workdir {out}", "absent.py"),
        ("train --config bmp:dmeo --workdir {out}", "demo"),
        ("train --config bmp:demo --workdir {out} --config.train.stepz=2", "Did you mean train.steps"),
        ("train --config bmp:demo --workdir {out} --config.train.steps=many", "train.steps"),
        ("train --config bmp:demo --workdir {out} --config.train.batch_size 0", "train.batch_size"),
        ("train --config bmp:demo --workdir {out} --config.model.canvas=100,100", "multiples of 32"),
        ("train --config bmp:paper_synthetic --workdir {out} --config.body.model={smpl}", "J_regressor_h36m"),
        ("train --config bmp:paper_synthetic --workdir {out} --config.body.model=open", "body.model"),
        ("train --config bmp:demo --workdir {runs}/open", "another model"),
    ],
)
def test_a_mistake_gives_a_short_message_and_status_2(command, message, runs, photos, stand_in_file, tmp_path, capsys):
    names = {"runs": runs, "photos": photos, "smpl": stand_in_file, "out": tmp_path / "out"}
    assert hmr(*(word.format(**names) for word in command.split())) == 2
    error = capsys.readouterr().err
    assert message in error
    assert len(error.splitlines()) <= 6
    assert not (tmp_path / "out").exists()


def test_photos_of_new_sizes_compile_nothing(runs, tmp_path):
    rng, compiled = np.random.default_rng(0), []
    for size in [(48, 64), (1, 1), (33, 47), (479, 641), (900, 31), (20, 1500)]:
        write_image(tmp_path / "mixed" / f"{size[0]}.jpg", rng.integers(0, 256, (*size, 3), np.uint8))
    options = "--weights", runs / "open", "--threshold", 0, "--overwrite", "--out", tmp_path / "out"
    assert hmr("predict", tmp_path / "mixed" / "48.jpg", *options) == 0

    def listen(event, *_, **__):
        compiled.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        assert hmr("predict", tmp_path / "mixed", *options) == 0
        assert not compiled
        jax.jit(lambda x: x + 1)(0)
        assert len(compiled) == 1
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert len(set(load_results(tmp_path / "out" / "results.npz")[0].source)) > 1


def test_bfloat16_is_recorded_and_moves_the_people_little(runs, photos, tmp_path, capsys):
    given = runs / "open", "--threshold", 0, "--precision", "bfloat16"
    assert hmr("evaluate", *given, "--benchmark", "synthetic", "--scenes", 1, "--out", tmp_path) == 0
    assert json.loads((tmp_path / "report.json").read_text())["model"]["precision"] == "bfloat16"
    scores = []
    for name, options in (("narrow", given), ("wide", given[:3])):
        assert hmr("predict", photos, "--weights", *options, "--no-overlays", "--out", tmp_path / name) == 0
        scores.append(load_results(tmp_path / name / "results.npz")[0].score.max())
    assert 0 < abs(scores[0] - scores[1]) < 0.05 * scores[1]
    assert (
        hmr("evaluate", tmp_path / "results.npz", *given[3:], "--benchmark", "synthetic", "--out", tmp_path / "x") == 2
    )
    assert "--precision is for weights" in capsys.readouterr().err


def test_predicting_from_photos_imports_no_other_feature():
    heavy = {"numba", "optax", "orbax", "jinja2", "h5py", "trimesh", "scipy.optimize", "scipy.spatial", "scipy.ndimage"}
    code = f"import sys, hmr_cli.camera_predict; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split() == []


def test_help_needs_no_jax():
    code = "import sys, hmr_cli.main; assert not {'jax', 'numpy'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=False).returncode == 0
