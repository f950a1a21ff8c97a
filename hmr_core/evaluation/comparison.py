"""Several runs' reports, side by side."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hmr_core.evaluation.charts import PckChart
from hmr_core.evaluation.folder import write_report
from hmr_core.evaluation.papers import Difference
from hmr_core.evaluation.report import FORMAT_VERSION, Report
from hmr_core.evaluation.tables import Cell, Row, Table

# What makes two runs' scores mean different things. The last three show that the labels differ.
_PROTOCOL = ("version", "level", "scenes", "seed", "views", "split", "dataset_options", "hints", "images", "people")


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Reports of one benchmark, by the names that the user gave them."""

    runs: Mapping[str, Report]

    @property
    def title(self) -> str:
        titles = {report.title for report in self.runs.values()} - {""}
        benchmark = titles.pop() if len(titles) == 1 else self._first.protocol.get("benchmark")
        return f"{benchmark}: {len(self.runs)} runs compared"

    @property
    def flags(self) -> list[str]:
        own = [f"{name}: {flag}" for name, report in self.runs.items() for flag in report.flags]
        return [*self._mismatches(), *own]

    def table(self) -> Table:
        quoting = self._quoting()
        quoted = quoting.quoted.overall if quoting.quoted else {}
        rows, alike = [], not self._mismatches()
        for name in dict.fromkeys(name for report in self.runs.values() for name in report.metrics):
            cells = [report.cell(name) for report in self.runs.values()]
            if measured := [cell for cell in cells if cell and cell.value is not None]:
                cells = _with_best(cells, measured) if alike and "mean_pose" not in name else cells
                metric = measured[0].metric
                rows.append(Row(metric.heading, cells + quoting.quoted_cells(quoted, quoted, name)))
        notes = ["The best of each row is bold. Where intervals overlap, the difference may be chance."] * alike
        notes += dict.fromkeys(note for report in self.runs.values() for note in report.interval_notes())
        notes += [f"{name}: {note}" for name, report in self.runs.items() for note in report.left_out_notes()]
        headings = ["Metric", *self.runs, *(f"{method}, quoted" for method in quoted)]
        return Table("Scores", headings, rows, notes + quoting.quote_notes())

    def write(self, folder: Path) -> None:
        record = {"format_version": FORMAT_VERSION, "title": self.title, "flags": self.flags}
        record["runs"] = {name: report.record() for name, report in self.runs.items()}
        curves = {name: next(iter(run.pck_curves.values())) for name, run in self.runs.items() if run.pck_curves}
        chart = PckChart(curves, self._first.pck_threshold) if curves else None
        tables = [self.table()]
        write_report(folder, self.title, self.flags, tables, record, "comparison.html", comparison=self, chart=chart)

    @property
    def _first(self) -> Report:
        return next(iter(self.runs.values()))

    def _mismatches(self) -> list[str]:
        facts: dict[str, dict[str, Any]] = {name: dict(report.protocol) for name, report in self.runs.items()}
        keys = list(_PROTOCOL)
        if self._first.protocol.get("benchmark") == "synthetic":  # its scenes are made with each run's own body
            facts = {name: own | {"body": self.runs[name].model.get("body")} for name, own in facts.items()}
            keys.append("body")
        else:  # which joints are scored, and what the reader says of the labels
            for own in facts.values():
                own |= {f"labels' {key}": note for key, note in own.get("labels_and_exclusions", {}).items()}
            keys += ["joints", *sorted({key for own in facts.values() for key in own if key.startswith("labels' ")})]
        return [
            f"These runs do not compare: they differ in {key.replace('_', ' ')} ("
            + "; ".join(f"{name}: {own.get(key, 'none')}" for name, own in facts.items())
            + ")."
            for key in keys
            if len({str(own.get(key)) for own in facts.values()}) > 1
        ]

    def _quoting(self) -> Report:
        """Returns a report with the paper's table that all runs share, and with every run's differences from it."""
        tables = {name: report.quoted for name, report in self.runs.items() if report.quoted}
        if not self._first.quoted or any(own.overall != self._first.quoted.overall for own in tables.values()):
            return dataclasses.replace(self._first, quoted=None)
        runs: dict[Difference, list[str]] = {}
        for name, own in tables.items():
            for difference in own.differences:
                runs.setdefault(difference, []).append(name)
        differences = tuple(
            one if len(names) == len(self.runs) else Difference(f"{one.reason} ({', '.join(names)})", one.metrics)
            for one, names in runs.items()
        )
        return dataclasses.replace(self._first, quoted=dataclasses.replace(self._first.quoted, differences=differences))


def _with_best(cells: list[Cell | None], measured: list[Cell]) -> list[Cell | None]:
    values = {cell.text: cell.value or 0 for cell in measured}
    best = (max if measured[0].metric.higher_is_better else min)(values, key=values.__getitem__)
    return [cell and dataclasses.replace(cell, best=cell.text == best and len(values) > 1) for cell in cells]
