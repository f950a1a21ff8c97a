import contextlib
import dataclasses
import json
import re
import shutil

import jax
import numpy as np
import pytest

from hmr_core.training.planning import collectives
from hmr_core.training.recorder import first_state, layout
from hmr_core.training.step import loss_and_gradients
from hmr_core.training.task import TrainConfig
from hmr_core.training.trainer import train
from hmr_core.training.validation import Scores
from hmr_core.weights import load_weights
from smpl_jax import InputError
from tests.core.test_trainer import CONFIG, Rivals
from tests.training.toy import TRAIN, Toy, bits, hmr_train, logged, start, statuses


@contextlib.contextmanager
def compilations():
    """Lists the functions that are lowered, which the persistent cache does not hide."""
    names = []

    def note(event, seconds, fun_name="", **_):
        names.extend([fun_name] if event.endswith("jaxpr_to_mlir_module_duration") else [])

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(note)


@pytest.mark.slow
def test_accumulation_averages_strided_passes_and_updates_statistics_in_turn():
    task, key = Toy(), jax.random.key(3)
    groups = layout(task)[0]
    variables = first_state(task, groups, 0).variables
    batch = jax.tree.map(lambda *leaves: np.stack(leaves), *(task.example(0, 1, slot) for slot in range(12)))

    @jax.jit
    @jax.value_and_grad
    def total(params, variables, part, key):
        terms, _ = task.loss(variables | {"params": params}, task.constants, part, key)
        return terms["masked"] + 0.1 * terms["noisy"]

    terms, gradients, after = jax.jit(lambda: loss_and_gradients(task.loss, groups, variables, 2.0, batch, key, 3))()
    passes, statistics = [], variables["batch_stats"]
    for index in range(3):
        part, own = [leaf[index::3] for leaf in batch], jax.random.fold_in(key, index)
        passes.append(total(variables["params"], variables, part, own))
        statistics = jax.jit(task.loss)(variables | {"batch_stats": statistics}, 2.0, part, own)[1]["batch_stats"]
    expected = jax.tree.map(lambda *values: np.mean(values, 0), *passes), statistics
    found = terms["masked"] + 0.1 * terms["noisy"], gradients, after["batch_stats"]
    for one, other in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-5)
    with pytest.raises(ValueError, match="does not divide"):
        TrainConfig(batch_size=8, accumulate=3)


def test_the_average_may_start_at_a_resume_and_leaves_training_alone(tmp_path):
    def counter():
        return load_weights(tmp_path, "rivals").variables["state"]["steps"]

    config = TrainConfig(steps=4, batch_size=2, checkpoint_every=100)
    train(Rivals(), config, tmp_path)
    expected = 4.0
    for step in range(5, 31):
        expected += max(0.3, 9 / (10 + step)) * (step - expected)
    for steps in (10, 30):
        train(Rivals(), dataclasses.replace(config, steps=steps, average_decay=0.7), tmp_path)
    assert counter() == pytest.approx(expected, rel=1e-6)
    train(Rivals(), dataclasses.replace(config, steps=31), tmp_path)
    assert counter() == 31


def test_validation_keeps_the_best_through_a_resume_and_changes_no_weight(tmp_path, alone):
    errors, trials = {2: 5.0, 4: 1.0, 6: 3.0, 10: 2.0, 12: 4.0}, []

    def validate(weights, trial):
        trials.extend([weights.step] * trial)
        values = {"error": errors[weights.step]} if weights.step in errors else {}
        return Scores(values, "error", higher_is_better=False, test_subjects={"h36m": ["S9"]})

    for steps in (6, 12):
        train(Toy(), dataclasses.replace(TRAIN, steps=steps, validate_every=2), tmp_path, validate=validate)
    assert trials == [0, 6] and bits(tmp_path) == bits(alone)
    assert logged(tmp_path, "validation/error") == [5, 1, 3, None, 2, 4]
    assert {path.name for path in (tmp_path / "checkpoints").iterdir()} == {"4", "8", "10", "12"}
    best, record = load_weights(tmp_path / "best", "toy"), json.loads((tmp_path / "best/validation.json").read_text())
    assert best.step == record["step"] == 4 and record["chosen_on_a_test_split"]
    assert (best.provenance.seen, load_weights(tmp_path, "toy").provenance.seen) == ({"h36m": ["S9"]}, {})


def test_a_validation_that_fails_loses_no_step(tmp_path):
    def validate(weights, trial):
        if not trial:
            raise InputError("9.jpg")

    with pytest.raises(InputError, match=r"9\.jpg"):
        train(Rivals(), dataclasses.replace(CONFIG, validate_every=3), tmp_path, validate=validate)
    assert load_weights(tmp_path, "rivals").step == 3


def test_scores_under_another_protocol_do_not_compete():
    best = Scores({"ap": 0.9}, "ap", True, {"scenes": 5}).record(1)
    assert not Scores({"ap": 0.5}, "ap", True, {"scenes": 5}).beats(best)
    assert Scores({"ap": 0.5}, "ap", True, {"scenes": 500}).beats(best)


@pytest.mark.slow
def test_the_step_compiles_once_and_the_seed_is_an_argument(tmp_path, alone, monkeypatch):
    from hmr_core.training import trainer

    build, programs = trainer.build_step, []

    def recording(*settings):
        step = build(*settings)

        def take(*arguments):
            programs.extend([step.lower(*arguments).as_text()] if arguments[3] == 1 else [])
            return step(*arguments)

        return take

    monkeypatch.setattr(trainer, "build_step", recording)
    for seed in (0, 1):
        with compilations() as names:
            train(Toy(), dataclasses.replace(TRAIN, steps=5, seed=seed), tmp_path / str(seed))
        assert names.count("jit(step)") == 1
    assert programs[0] == programs[1]
    assert logged(tmp_path / "0", "noisy")[0] == logged(alone, "noisy")[0] != logged(tmp_path / "1", "noisy")[0]


def test_the_log_has_the_pace_and_the_profiler_leaves_a_trace(tmp_path, alone):
    run = shutil.copytree(alone, tmp_path / "run")
    assert hmr_train(run, "--profile", "--config.train.steps=20", "--config.pause=0.002") == 0
    row = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])
    assert row["images_per_second"] == pytest.approx(2 * row["examples_per_second"])
    assert all(0 <= share <= 1 for share in logged(run, "data_wait_share")) and row["skipped_images"] == 0
    (trace,) = run.glob("tensorboard/plugins/profile/*/*.xplane.pb")
    assert b"jit_step" in trace.read_bytes()


def printing(path, *arguments):
    with path.open("w") as file, contextlib.redirect_stdout(file):
        return hmr_train(*arguments)


def test_a_dry_run_plans_for_other_devices_and_accumulation_gathers_nothing(tmp_path):
    flags = "--dry-run", "--virtual-devices=4", "--config.train.batch_size=24", "--config.train.accumulate=2"
    assert statuses(start(printing, tmp_path / "out", tmp_path / "run", *flags)) == [0]
    text = (tmp_path / "out").read_text()
    assert "4 (cpu), each with 3 of the batch of 24 in each of 2 passes" in text
    assert f"{24 * 4 + 8 + 5}, of which {24 * 4 + 8 + 5} are trained" in text
    assert re.search(r"Communication +[\d.]+\w*B in \d+ all-reduce in each of 2 passes\n", text)
    assert not (tmp_path / "run").exists()


def test_collectives_are_read_from_a_program_in_either_form():
    program = """
      %a = (f32[2,3]{1,0}, /*index=1*/bf16[]) all-reduce(%x, %y), channel_id=1
      %b = (f32[1], f32[4]) all-gather-start(%x)
      %c = f32[4]{0:T(128)} all-gather-done(%b)
      %d = pred[5]{0} all-reduce(%z)
      %e = f32[9] add(%all-reduce.1, %all-reduce.2)
    """
    assert collectives(program) == {"all-reduce": (2, 31), "all-gather": (1, 16)}


@pytest.mark.slow
@pytest.mark.parametrize(("method", "metric"), [("bmp", "pck_all"), ("lmt", "mpjpe")])
def test_both_methods_validate_on_held_out_scenes_without_compiling_again(method, metric):
    from hmr_cli.config_files import read_config
    from hmr_cli.methods import build_task, typed_config
    from hmr_cli.validation import Validator
    from hmr_core.weights import Weights

    config = typed_config(read_config(f"{method}:demo", ["--config.train.validation.scenes=2"]))
    task, validate = build_task(config), Validator(config)
    first, second = (first_state(task, layout(task)[0], seed).variables for seed in (0, 1))
    scores = validate(Weights(first, task.provenance, 1))
    with compilations() as names:
        later = validate(Weights(second, task.provenance, 2))
    assert not names
    assert scores.metric == metric and metric in later.values and not scores.test_subjects
    assert method == "bmp" or later.values[metric] != scores.values[metric]


@pytest.mark.parametrize(
    ("settings", "message"),
    [(["benchmark=h36m"], "Name the split of h36m"), (["split=val"], "are a dataset's"), (["benchmark=x"], "one of")],
)
def test_validation_takes_no_split_by_default(settings, message):
    from hmr_cli.config_files import read_config
    from hmr_cli.methods import typed_config
    from hmr_cli.validation import Validator

    def validator(*settings):
        return Validator(typed_config(read_config("bmp:demo", [f"--config.train.validation.{s}" for s in settings])))

    with pytest.raises(InputError, match=message):
        validator(*settings)
    with pytest.warns(UserWarning, match="h36m's test split"):
        validator("benchmark=h36m", "split=test")
