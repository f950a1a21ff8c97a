"""Prediction and evaluation on several devices and hosts give what one gives."""

import dataclasses
import json
import warnings
from unittest import mock

import jax
import numpy as np
import pytest

import bmp_jax
import lmt_jax
from hmr_cli.main import main
from hmr_core import load_results
from hmr_core.data.synthetic import SyntheticScenes
from hmr_core.data.truth import true_hints
from hmr_core.devices import Copies, scenes_at_once, spread
from hmr_core.evaluation import progress, sharing
from hmr_core.pipeline import Prediction
from smpl_jax import InputError
from tests.devices.tiny import on_devices, save_untrained, tiny_task
from tests.evaluation.oracle import Oracle
from tests.training.toy import loopback, start, statuses

EVERYONE = {"decode.min_probability": 0, "decode.min_confidence": 0, "decode.min_score": 0, "decode.max_people": 3}


@pytest.fixture(scope="module")
def bmp_run(tmp_path_factory):
    return save_untrained(tiny_task("bmp:demo", EVERYONE), tmp_path_factory.mktemp("bmp"))


@pytest.fixture(scope="module")
def lmt_run(tmp_path_factory):
    return save_untrained(tiny_task("lmt:demo"), tmp_path_factory.mktemp("lmt"))


def check_spreading():
    weights = Copies(np.float32(10))

    def where(items):
        return [(int(found), found.device.id) for found in (weights.here * item for item in items)]

    assert spread(where, range(6)) == [(0, 0), (10, 1), (20, 2), (30, 3), (40, 0), (50, 1)]
    assert spread(where, []) == [] and scenes_at_once() == 8
    nested = spread(lambda share: [spread(where, [1, 2]) for _ in share], range(2))
    assert nested == [[(10, 0), (20, 0)], [(10, 1), (20, 1)]]
    with jax.default_device(jax.devices()[2]):
        assert spread(where, [1, 2]) == [(10, 2), (20, 2)] and scenes_at_once() == 1
    with pytest.raises(ZeroDivisionError):
        spread(lambda share: [1 / item for item in share], [2, 1, 0])


def test_work_is_dealt_out_in_order_unless_a_device_was_chosen():
    on_devices(4, check_spreading)


def check_predictor(method, run):
    warnings.simplefilter("ignore", UserWarning)  # the networks are untrained
    predictor = {"bmp": bmp_jax, "lmt": lmt_jax}[method].load(run)
    source = SyntheticScenes(predictor.body, "easy", size=(64, 64), count=5, views=1 if method == "bmp" else 3)
    scenes = [dataclasses.replace(scene.without_labels(), hints=true_hints(scene)) for scene in source]
    found, compiled = predictor.predict(scenes), []
    prepared = predictor._prepared if method == "bmp" else predictor._stages._prepared
    assert len(prepared._copies) == jax.device_count() and sum(map(len, found)) > len(scenes)

    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: compiled.append(event))
    for count in range(len(scenes)):
        assert len(predictor.predict(scenes[:count])) == count
    assert not any("backend_compile" in event for event in compiled)

    with jax.default_device(jax.devices()[0]):
        expected = predictor.predict(scenes)
    for people, alone in zip(found, expected, strict=True):
        np.testing.assert_equal(people.columns(), alone.columns())


def test_bmp_gives_one_devices_people_and_compiles_no_more_for_other_counts(bmp_run):
    on_devices(2, check_predictor, "bmp", bmp_run)


@pytest.mark.slow
def test_lmt_gives_one_devices_people_and_compiles_no_more_for_other_counts(lmt_run):
    on_devices(2, check_predictor, "lmt", lmt_run)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_predictors_in_bfloat16_come_near_float32_and_say_so(bmp_run, lmt_run):
    inputs = np.random.default_rng(0).normal(size=(1, 64, 64, 3)).astype(np.float32)
    exact, narrow = (bmp_jax.load(bmp_run, precision=precision) for precision in ("float32", "bfloat16"))
    for found, expected in zip(*(jax.tree.leaves(bmp.maps(inputs)) for bmp in (narrow, exact)), strict=True):
        assert found.dtype == np.float32 and 0 < np.linalg.norm(found - expected) < 0.03 * np.linalg.norm(expected)
    assert narrow.describe()["precision"] == "bfloat16" and "precision" not in exact.describe()

    exact, narrow = (lmt_jax.load(lmt_run, precision=precision) for precision in ("float32", "bfloat16"))
    scene = SyntheticScenes(exact.body, "solo", size=(64, 64), count=1, views=3)[0]
    scene = dataclasses.replace(scene.without_labels(), hints=true_hints(scene))
    assert 0 < np.abs(narrow.predict([scene])[0].points - exact.predict([scene])[0].points).mean() < 0.01
    assert narrow.describe()["precision"] == "bfloat16"


def test_people_cross_between_hosts_unchanged_but_for_their_meshes(open_body):
    scene = SyntheticScenes(open_body, "easy", size=(64, 64), count=1)[0]
    (people,) = Oracle(open_body, [scene]).predict([scene.without_labels()])
    nobody = type(people)(**{name: column[:0] for name, column in people.columns().items()})
    sent = [Prediction(scene, nobody, 0.5), Prediction(scene, people, 2.0)]
    (message,) = sharing._exchanged(sharing._packed(sent))
    for (found, seconds), expected in zip(sharing._unpacked(message), sent, strict=True):
        np.testing.assert_equal(found.columns(), dataclasses.replace(expected.people, vertices=None).columns())
        assert seconds == expected.seconds
    assert sharing._unpacked(sharing._packed([])) == []


def evaluate(run, out, *flags):
    warnings.simplefilter("ignore", UserWarning)
    words = ["evaluate", run, "--benchmark=synthetic", "--scenes=19", "--overlays=2", "--out", out, *flags]
    return main([str(word) for word in words])


def evaluate_failing(*arguments):
    """Cannot read its sixth scene."""
    predict, calls = bmp_jax.predictor.Bmp.predict, iter(range(99))

    def failing(self, scenes):
        if next(calls) == 5:
            raise InputError("11.jpg is cut short.")
        return predict(self, scenes)

    with mock.patch.object(bmp_jax.predictor.Bmp, "predict", failing), mock.patch.object(progress, "SAVE_SECONDS", 0):
        return evaluate(*arguments)


def lasting(folder):
    """A report and its results, but for the timings."""
    report = json.loads((folder / "report.json").read_text())
    report["model"] = {
        name: value for name, value in report["model"].items() if name not in ("seconds", "resumed_after")
    }
    rows = load_results(folder / "results.npz")[0].columns()
    overlays = {path.name: path.read_bytes() for path in (folder / "overlays").rglob("*.*")}
    return report | {"speed": None}, rows, overlays


@pytest.mark.slow
def test_two_hosts_stop_together_go_on_and_write_the_report_of_one(bmp_run, tmp_path):
    outs, logs = (tmp_path / "first", tmp_path / "second"), (tmp_path / "0.log", tmp_path / "1.log")
    both = zip((evaluate, evaluate_failing), outs, loopback(), logs, strict=True)
    assert statuses(*(start(run, bmp_run, out, *flags, log=log) for run, out, flags, log in both)) == [2, 2]
    assert "Process 1 stopped the run: 11.jpg is cut short." in logs[0].read_text()

    both = zip(outs, loopback(), strict=True)
    assert statuses(*(start(evaluate, bmp_run, out, *flags, "--virtual-devices=2") for out, flags in both)) == [0, 0]
    report = json.loads((outs[0] / "report.json").read_text())
    assert report["model"]["resumed_after"] == "8 scenes" and not outs[1].exists()
    assert (report["speed"]["hosts"], report["speed"]["devices_per_host"]) == (2, 2)
    assert statuses(start(evaluate, bmp_run, tmp_path / "alone")) == [0]
    np.testing.assert_equal(lasting(outs[0]), lasting(tmp_path / "alone"))

    both = zip(outs, loopback(), logs, strict=True)
    assert statuses(*(start(evaluate, bmp_run, out, *flags, log=log) for out, flags, log in both)) == [2, 2]
    assert all("--overwrite" in log.read_text() for log in logs)


def test_hosts_do_not_share_a_comparison(tmp_path, capsys):
    words = ["evaluate", "a", "b", "--benchmark=synthetic", f"--out={tmp_path}", *map(str, loopback()[0])]
    assert main(words) == 2 and "in a single process" in capsys.readouterr().err
