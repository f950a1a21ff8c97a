"""`tools/run_demos.py` finds the demos' scores in the docs, and judges by them."""

import sys

import pytest

from tools import run_demos


@pytest.mark.parametrize(
    ("changed", "status"), [({}, 0), ({"pve": 0.5}, 0), ({"pve": 1.2}, 1), ({"recall": 0.9}, 1), ({"mpjpe": None}, 1)]
)
def test_only_a_worse_or_missing_score_fails(monkeypatch, capsys, changed, status):
    def measure(method, *_):
        factors = {name: changed.get(name, 1) for name in run_demos.DEMOS[method].metrics.values()}
        return {
            name: score * factors[name] for name, score in run_demos.DEMOS[method].stated().items() if factors[name]
        }

    monkeypatch.setattr(run_demos, "measure", measure)
    monkeypatch.setattr(sys, "argv", ["run_demos.py", "runs"])
    assert run_demos.main() == status
    assert ("falls short" in capsys.readouterr().out) == bool(status)
