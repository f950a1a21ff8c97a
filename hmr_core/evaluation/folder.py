"""The files of a report folder."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hmr_core.evaluation.tables import Table, as_csv, as_latex, as_markdown
from hmr_core.io import outputs, results
from hmr_core.io.atomic import replacing
from hmr_core.io.photos import OVERLAYS
from smpl_jax.errors import InputError

JSON_NAME, PAGE_NAME = "report.json", "report.html"
UNFINISHED = ".unfinished"
_NAMES = (PAGE_NAME, "report.csv", "report.md", "report.tex", JSON_NAME)


def claim(out: Path, overwrite: bool, *, resuming: bool = False) -> None:
    """Readies a folder for predictions. A report there goes too, as it would no longer describe them."""
    if unfinished_parts(out) and not (overwrite or resuming):
        raise InputError(f"{out} holds an unfinished evaluation. Choose another --out, or add --overwrite.")
    outputs.claim(out, (results.FILE_NAME, results.RAW_NAME, *_NAMES[::-1]), OVERLAYS, overwrite or resuming)
    if not resuming:
        shutil.rmtree(out / UNFINISHED, ignore_errors=True)


def unfinished_parts(out: Path) -> list[Path]:
    return sorted((out / UNFINISHED).glob("[0-9]*.npz"))


def write_report(
    folder: Path,
    title: str,
    remarks: Sequence[str],
    tables: Sequence[Table],
    record: dict[str, Any],
    template: str,
    **context: Any,
) -> None:
    """Writes every form. The JSON comes last, so that a folder which has it is whole."""
    import jinja2  # slow to import, and prediction only claims folders

    loader = jinja2.PackageLoader(__package__)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    texts = (
        environment.get_template(template).render(title=title, tables=tables, **context),
        as_csv(tables),
        as_markdown(title, remarks, tables),
        as_latex(title, remarks, tables),
        json.dumps(record, indent=2, allow_nan=False),
    )
    for name, text in zip(_NAMES, texts, strict=True):
        with replacing(folder / name) as partial:
            partial.write_text(text, encoding="utf-8", errors="replace")
