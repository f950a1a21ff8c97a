"""The comparison with PyTorch: its verdicts, how it survives failures, and that both sides do the same work."""

import dataclasses
import json
import time

import numpy as np
import pytest

from benchmarks.versus import report
from benchmarks.versus.rows import EAGER, OURS, ROWS, Result, Settings, Stage


def verdict(result):
    return report.line(result).split(" | ")[6]


def test_a_target_is_met_only_against_the_fastest_form_and_with_agreement():
    def result(row, agree=True, memory=None, **peers):
        return Result(row, best={OURS: 1.0, **peers}, differences={EAGER: 0.0}, agree=agree, memory=memory or {})

    assert verdict(result("bmp-maps", eager=2.5)) == "yes"
    assert verdict(result("bmp-maps", eager=2.5, compiled=1.9)) == "no"
    assert verdict(result("bmp-maps", agree=False, eager=2.5)) == "they disagree"
    assert verdict(result("lmt-training", memory={OURS: 2, EAGER: 2}, eager=1.1)) == "yes"
    assert verdict(result("lmt-training", memory={OURS: 3, EAGER: 2}, eager=1.1)) == "not in memory"
    assert "busy" in verdict(dataclasses.replace(result("bmp-maps", eager=2.5), busy=0.5))
    assert verdict(result("bmp-maps")) == verdict(Result("bmp-1")) == "failed"


def test_a_stage_is_measured_against_the_whole_and_the_limit():
    best, stages = {OURS: 2.0, EAGER: 3.0}, {"backbone": Stage(0.5, 1.0, 25 * 10**9)}
    result = Result("bmp-maps", best=best, median=best, differences={EAGER: 0.0}, stages=stages, limit=1e11)
    assert "| backbone | 25% | 500 | 1,000 | 25.0 | 2.00 |" in report.page([result, Result("bmp-1", notes=["died"])])


@pytest.mark.parametrize(("factor", "agree"), [(1.0001, True), (1.01, False), (np.nan, False)])
def test_forms_that_fail_or_are_late_leave_notes_and_the_rest_are_compared_and_timed(factor, agree):
    torch = pytest.importorskip("torch")
    from benchmarks.pytorch.forms import Form
    from benchmarks.versus.contest import Contest
    from benchmarks.versus.match import Match

    def theirs(form):
        if form.records:
            raise RuntimeError("no graph")
        time.sleep(30 * form.compiles)
        return lambda: {"x": factor * torch.ones(3)}

    match = Match(
        "bmp-maps", Contest(lambda: lambda: {"x": np.ones(3)}, theirs, counted=False), Settings("toy", seconds=0)
    )
    match.start_ours()
    for form in (Form(), Form(records=True), Form(compiles=True)):
        match.start_theirs(form, time.time() + 0.05)
    match.compare()
    assert match.result.agree == agree
    assert match.result.notes[:2] == ["CUDA graphs: failed with RuntimeError: no graph", "compiled: not ready in time"]
    if agree:
        match.measure()
        assert set(match.result.best) == {OURS, EAGER}


@pytest.mark.slow
def test_both_sides_agree_in_every_row(tmp_path):
    pytest.importorskip("torch")
    from benchmarks.versus.__main__ import main

    file = tmp_path / "figures.json"
    status = main(["--size", "toy", "--patience", "0", "--seconds", "0", "--json", str(file)])
    results = json.loads(file.read_text())["results"]
    assert [(result["row"], result["notes"]) for result in results] == [(row, []) for row in ROWS]
    assert status == 0
