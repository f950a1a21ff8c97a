"""Times BMP and LMT beside their PyTorch versions, on the GPU if there is one, and prints Markdown tables.

The status is 1 if a row failed or its two sides disagreed. docs/performance.md describes the method.
"""

import argparse
import dataclasses
import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from pydantic import TypeAdapter

from benchmarks.versus import report
from benchmarks.versus.processes import results
from benchmarks.versus.rows import ROWS, Result, Settings


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.versus", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=ROWS, default=list(ROWS), metavar="ROW", help=f"from: {', '.join(ROWS)}")
    add("--json", type=Path, metavar="FILE", help="every figure, written again after each row")
    add("--size", choices=("paper", "toy"), default="paper", help="toy networks only check that everything runs")
    add("--jobs", type=int, default=1, help="processes that compile at once, of the six; timing never overlaps")
    add(
        "--patience", type=float, metavar="S", help="give up torch.compile this long after a process starts; 0 skips it"
    )
    add("--seconds", type=float, metavar="S", help="of timing for each row (2 on a GPU, else 10), or two rounds")
    add("--batch", type=int, help="in training: the papers' 32 and 3 on a GPU, else 2 and 1")
    add("--no-stages", dest="stages", action="store_false", help="time only whole rows")
    add("--show", type=Path, metavar="FILE", help="run nothing, and print the tables of an earlier --json")
    options = vars(parser.parse_args(arguments))
    if earlier := options.pop("show"):
        print(report.page(TypeAdapter(list[Result]).validate_python(json.loads(earlier.read_text())["results"])))
        return 0
    rows, file, settings = options.pop("only"), options.pop("json"), Settings(**options)
    if settings.jobs < 1 or (settings.batch is not None and settings.batch < 1):
        parser.error("--jobs and --batch must be at least 1")
    if file and (file.is_dir() or not file.parent.is_dir()):
        parser.error(f"--json {file}: name a file in a folder that exists")

    start = time.monotonic()
    found: list[Result] = []
    for result in results(rows, settings):
        found.append(result)
        print(f"{time.monotonic() - start:4.0f} s {report.line(result)}", file=sys.stderr, flush=True)
        if file:
            record = {"settings": dataclasses.asdict(settings), "results": list(map(dataclasses.asdict, found))}
            file.write_text(json.dumps(record, indent=1))
    print(report.page(found))
    return int(not all(result.skipped or (result.agree and result.best) for result in found))


if __name__ == "__main__":
    sys.exit(main())
