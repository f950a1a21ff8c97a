"""Tables of scores, and their CSV, Markdown and LaTeX forms. Names that users chose stay plain text in each."""

import csv
import dataclasses
import io
import re
from collections.abc import Sequence

from hmr_core.evaluation.wording import Metric

NOT_COMPARABLE = "†"
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "°": r"$^\circ$", "²": "$^2$", "³": "$^3$", "†": r"\dag{}"}
_LATEX |= {sign: f"\\{sign}" for sign in "&%$#_{}"} | {sign: f"{{{sign}}}" for sign in "[]*"}


@dataclasses.dataclass(frozen=True)
class Cell:
    """One figure.

    Attributes:
        name: Its metric's, as in `report.json`.
        quoted: Whose figure it is, if it comes from a paper.
        best: Whether it is the best of the runs compared.
    """

    name: str
    metric: Metric
    value: float | None
    interval: tuple[float, float] | None = None
    quoted: str = ""
    comparable: bool = True
    best: bool = False

    @property
    def text(self) -> str:
        if self.value is None:
            return "n/a"
        if self.quoted:  # with all the digits that the paper prints
            return str(round(self.metric.scaled(self.value), 2)) + NOT_COMPARABLE * (not self.comparable)
        return self.metric.digits(self.value)

    @property
    def span(self) -> str:
        return "[{}, {}]".format(*map(self.metric.digits, self.interval)) if self.interval else ""


@dataclasses.dataclass(frozen=True)
class Row:
    """`meaning` is for the page alone."""

    label: str
    cells: Sequence[Cell | None]
    meaning: str = ""


@dataclasses.dataclass(frozen=True)
class Table:
    """`headings` starts with that of the rows' labels."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Row]
    notes: Sequence[str] = ()


def as_csv(tables: Sequence[Table]) -> str:
    """Returns one line for each figure, at full precision."""
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(["table", "row", "column", "metric", "value", "low", "high", "unit", "origin"])
    for table in tables:
        for row in table.rows:
            for heading, cell in zip(table.headings[1:], row.cells, strict=True):
                if cell and cell.value is not None:
                    names = map(_no_formula, (table.title, row.label, heading, cell.name))
                    ends = map(cell.metric.scaled, cell.interval) if cell.interval else ("", "")
                    origin = (
                        "measured" if not cell.quoted else "quoted" if cell.comparable else "quoted, not comparable"
                    )
                    writer.writerow([*names, cell.metric.scaled(cell.value), *ends, cell.metric.unit, origin])
    return stream.getvalue()


def as_markdown(title: str, remarks: Sequence[str], tables: Sequence[Table]) -> str:
    def figure(cell: Cell | None) -> str:
        if not cell:
            return ""
        mark = "**" if cell.best else "*" if cell.quoted else ""
        return f"{mark}{cell.text}{mark} {cell.span}".strip()

    parts = [f"# {_markdown(title)}", *map(_markdown, remarks)]
    for table in tables:
        lines = [list(map(_markdown, table.headings)), ["---", *["---:"] * (len(table.headings) - 1)]]
        lines += [[_markdown(row.label), *map(figure, row.cells)] for row in table.rows]
        parts += [f"## {_markdown(table.title)}", "\n".join(f"| {' | '.join(line)} |" for line in lines)]
        parts += map(_markdown, table.notes)
    return "\n\n".join(parts) + "\n"


def as_latex(title: str, remarks: Sequence[str], tables: Sequence[Table]) -> str:
    def figure(cell: Cell | None) -> str:
        if not cell:
            return ""
        text = _latex(cell.text)
        text = rf"\textbf{{{text}}}" if cell.best else rf"\textit{{{text}}}" if cell.quoted else text
        return rf"{text} {{\scriptsize {cell.span}}}" if cell.span else text

    parts = [r"% Needs \usepackage{booktabs}."]
    for number, table in enumerate(tables):
        caption = " ".join([f"{title}: {table.title.lower()}.", *(() if number else remarks), *table.notes])
        lines = [r"\begin{table}", r"\centering\small", rf"\caption{{{_latex(caption)}}}"]
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(table.headings) - 1)}}}", r"\toprule"]
        lines += [" & ".join(map(_latex, table.headings)) + r" \\", r"\midrule"]
        lines += [" & ".join([_latex(row.label), *map(figure, row.cells)]) + r" \\" for row in table.rows]
        parts.append("\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}"]))
    return "\n\n".join(parts) + "\n"


def _one_line(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f]+", " ", text).strip()


def _no_formula(text: str) -> str:
    """Spreadsheets run what starts with one of these, and some start a new cell at a semicolon."""
    return re.sub(r"(^|;)(?=[ \"]*[=+\-@])", r"\1'", _one_line(text))


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|~&$#@]|:(?=//)|(?<=www)\.|^[-+]", r"\\\g<0>", _one_line(text))


def _latex(text: str) -> str:
    return _one_line(text).translate(str.maketrans(_LATEX))
