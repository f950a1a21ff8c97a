import dataclasses
import json

import numpy as np
import pytest
import trimesh

from hmr_core.data.poses import PosePrior
from hmr_core.evaluation.matching import match_one_to_one
from hmr_core.evaluation.metrics import procrustes
from hmr_core.evaluation.report import Picture, Report
from hmr_core.evaluation.synthetic import SyntheticBenchmark
from tests.people import true_people


def everyone(scene):
    return range(len(scene.sighted(0)))


def score(body, predict, level="full"):
    benchmark = SyntheticBenchmark(body, level, count=8)
    for scene in benchmark.scenes:
        benchmark.add(scene, predict(scene))
    return benchmark.metrics() | benchmark.protocol()


def test_procrustes_agrees_with_trimesh_and_never_reflects():
    rng = np.random.default_rng(0)
    source = rng.normal(size=(14, 3))
    target = 1.7 * source[:, [1, 2, 0]] + 4 + rng.normal(0, 1e-2, (14, 3))
    _, expected, _ = trimesh.registration.procrustes(source, target, reflection=False)
    np.testing.assert_allclose(procrustes(source, target), expected, atol=1e-3)
    assert np.abs(procrustes(source, source * (-1, 1, 1)) - source * (-1, 1, 1)).mean() > 0.2


def test_matching_finds_the_most_pairs_where_greed_would_not():
    rows, columns = match_one_to_one(np.array([[0.99, 0.5], [0.5, 0.49], [0.1, 0.2]]), 0.5)
    assert (rows.tolist(), columns.tolist()) == ([0, 1], [1, 0])


def test_an_oracle_scores_no_error(either_body):
    metrics = score(either_body, lambda scene: true_people(scene, everyone(scene)))
    assert (metrics["recall"], metrics["precision"], metrics["ap"], metrics["pck_all"]) == (1, 1, 1, 1)
    assert max(metrics["mpjpe"], metrics["pa_mpjpe"], metrics["pve"]) < 0.01
    assert metrics["mean_pose_mpjpe"] > metrics["oriented_mean_pose_mpjpe"] > 50


def test_misses_and_duplicates_are_counted(open_body):
    metrics = score(open_body, lambda scene: true_people(scene, [0, 0]), "easy")
    assert metrics["people"] > 8
    assert (metrics["recall"], metrics["precision"]) == (8 / metrics["people"], 0.5)
    assert (metrics["pck_matched"], metrics["pck_all"]) == (1, metrics["recall"])


@pytest.mark.parametrize("baseline", ["mean_pose_mpjpe", "oriented_mean_pose_mpjpe"])
def test_predicting_the_mean_pose_scores_the_baseline(open_body, baseline):
    def predict(scene):
        people = true_people(scene, everyone(scene))
        facing = people.global_orient if baseline.startswith("oriented") else np.tile([np.pi, 0, 0], (len(people), 1))
        pose = np.tile(PosePrior.load("train").mean_pose[1:].ravel(), (len(people), 1))
        return dataclasses.replace(people, global_orient=facing, body_pose=pose, betas=0 * people.betas)

    metrics = score(open_body, predict)
    assert metrics["mpjpe"] == pytest.approx(metrics[baseline], rel=1e-5)


def test_finding_nobody_gives_no_error_figure_rather_than_zero(open_body):
    metrics = score(open_body, lambda scene: true_people(scene, []))
    assert (metrics["recall"], metrics["precision"], metrics["ap"], metrics["mpjpe"]) == (0, 0, 0, None)


def test_names_stay_text_in_the_page(tmp_path):
    name = '"><script>alert(1)</script>'
    model = {"weights": name, "trained_on": {name: [name]}}
    Report(name, {"recall": 0.5, "mpjpe": None}, {"data": name}, model, [Picture(name, "")]).write(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert json.loads((tmp_path / "report.json").read_text())["metrics"] == {"recall": 0.5}
