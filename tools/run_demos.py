"""Trains and scores both demos in full, and compares the scores with those that the docs state.

python tools/run_demos.py runs/demos [--only bmp]

It takes about a quarter of an hour on two cores, and the same line resumes. The status is 1 if a score falls short.
"""

import argparse
import dataclasses
import json
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SLACK = 0.1  # of an error, since other hardware rounds otherwise and so trains another network
SHARE_SLACK = 5.0  # percentage points of recall and precision
SHARES = ("recall", "precision")


@dataclasses.dataclass(frozen=True)
class Demo:
    """Where a demo's scores are stated: a page, the first cell of a table's row, and each column's metric."""

    page: str
    row: str
    metrics: dict[str, str]

    def stated(self) -> dict[str, float]:
        """Returns the scores by metric, in millimetres or percent."""
        for table in re.findall(r"(?:^\|.*\n)+", (ROOT / self.page).read_text(encoding="utf-8"), re.MULTILINE):
            heads, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
            for row in rows:
                if row[0] == self.row and self.metrics.keys() <= set(heads):
                    return {name: float(row[heads.index(head)].rstrip("%")) for head, name in self.metrics.items()}
        raise SystemExit(f"{self.page} has no table with the row {self.row} and the columns {', '.join(self.metrics)}.")


DEMOS = {
    "bmp": Demo(
        "docs/evaluation.md",
        "`demo`, `easy`",
        {"Recall": "recall", "Precision": "precision", "MPJPE, mm": "mpjpe", "PA-MPJPE": "pa_mpjpe", "PVE": "pve"},
    ),
    "lmt": Demo("docs/lmt.md", "`demo`", {"MPVE": "pve", "MPJPE": "mpjpe"}),
}


def holds(metric: str, measured: float | None, stated: float) -> bool:
    """Tells whether a score is nearly as good as stated. One that is undefined, as when nobody is found, is not."""
    if measured is None:
        return False
    return measured >= stated - SHARE_SLACK if metric in SHARES else measured <= stated * (1 + SLACK)


def measure(method: str, folder: Path, scenes: int | None, overrides: list[str]) -> dict[str, float]:
    def run(script: str, *arguments: object) -> None:
        if status := subprocess.run([sys.executable, ROOT / script, *map(str, arguments)], check=False).returncode:
            raise SystemExit(status)

    workdir, report = folder / method, folder / f"{method}-report"
    run("train.py", "--config", f"{method}:demo", "--workdir", workdir, *overrides)
    fewer = ["--scenes", scenes] if scenes else []
    run("evaluate.py", workdir, "--benchmark", "synthetic", "--out", report, "--overwrite", *fewer)
    metrics = json.loads((report / "report.json").read_text(encoding="utf-8"))["metrics"]
    return {name: value * (100 if name in SHARES else 1) for name, value in metrics.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="for the runs and their reports")
    parser.add_argument("--only", choices=DEMOS)
    parser.add_argument("--scenes", type=int, metavar="N", help="score on fewer scenes, to try the script")
    parser.epilog = "Settings such as --config.train.steps=2 are passed on to train.py."
    args, overrides = parser.parse_known_args()
    stated = {method: DEMOS[method].stated() for method in ([args.only] if args.only else DEMOS)}
    lines, all_hold = [f"{'demo':6}{'score':11}{'stated':>8}{'measured':>10}"], True
    for method, scores in stated.items():
        measured = measure(method, args.folder, args.scenes, overrides)
        for metric, score in scores.items():
            shown = f"{measured[metric]:.1f}" if metric in measured else "-"
            good = holds(metric, measured.get(metric), score)
            lines.append(f"{method:6}{metric:11}{score:8.1f}{shown:>10}{'' if good else '  falls short'}")
            all_hold &= good
    print("\n".join(lines))
    return int(not all_hold)


if __name__ == "__main__":
    sys.exit(main())
