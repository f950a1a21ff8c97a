"""Results as Markdown."""

from collections.abc import Sequence

from benchmarks.versus.rows import EAGER, LEAN_ROWS, OURS, ROWS, Result, Stage

# PyTorch's threads suffer more from other processes than XLA's do, which would flatter us.
_BUSY = 0.15
_TABLE = ("Work", "hmr-jax, ms", "PyTorch, ms", "Its fastest form", "Times as fast", "Target", "Met", "Difference")
_STAGES = ("Row", "Stage", "Share", "hmr-jax, ms", "Eager PyTorch, ms", "GFLOP", "Times the limit")


def line(result: Result) -> str:
    """The row of the main table."""
    row, peers = ROWS[result.row], {name: best for name, best in result.best.items() if name != OURS}
    title = row.title + f", batch of {result.batch}" * bool(result.memory)
    ours, form = result.best.get(OURS), min(peers, key=peers.__getitem__, default="")
    if not (ours and form):
        met = "skipped" if result.skipped else "failed"
        return _line(title, _ms(ours), _ms(peers.get(form)), form, "", f"{row.target:g}", met, "")
    ratio = peers[form] / ours
    lean = result.row not in LEAN_ROWS or result.memory[OURS] <= result.memory.get(EAGER, 0)
    met = "they disagree" if not result.agree else "no" if ratio < row.target else "yes" if lean else "not in memory"
    met += " (busy machine)" * (result.busy > _BUSY)
    difference = f"{max(result.differences.values()):.0e}"
    return _line(title, _ms(ours), _ms(peers[form]), form, f"{ratio:.2f}", f"{row.target:g}", met, difference)


def page(results: Sequence[Result]) -> str:
    """The stages and the notes, and last the main table."""
    results = sorted(results, key=lambda result: list(ROWS).index(result.row))
    stages = [text for result in results if OURS in result.best for text in _stage_lines(result)]
    notes = [f"- {result.row}: {'; '.join([*_details(result), *result.notes])}." for result in results]
    machine = next((result.machine for result in results if result.machine), "")
    parts = [_heading(_STAGES), *stages], notes, [_heading(_TABLE), *map(line, results)], [machine]
    return "\n\n".join("\n".join(part) for part in parts)


def _stage_lines(result: Result) -> list[str]:
    operations = result.operations or sum(stage.operations for stage in result.stages.values())
    whole, lines = Stage(result.best[OURS], result.best.get(EAGER, 0), operations), []
    for name, stage in (result.stages | {"all": whole}).items():
        least = stage.operations / result.limit
        arithmetic = (f"{stage.operations / 1e9:,.1f}", f"{stage.ours / least:.2f}") if least else ("", "")
        share = f"{stage.ours / whole.ours:.0%}"
        lines.append(_line(result.row, name, share, _ms(stage.ours), _ms(stage.theirs), *arithmetic))
    return lines


def _details(result: Result) -> list[str]:
    if not result.best:
        return []
    times = ", ".join(f"{name} {_ms(best)} ({_ms(result.median[name])})" for name, best in result.best.items())
    details = [f"best (median) ms of {result.rounds} rounds: {times}", f"limit {result.limit / 1e9:,.0f} GFLOP/s"]
    memory = ", ".join(f"{name} {size / 1e9:.2f}" for name, size in result.memory.items())
    return details + [f"peak GB: {memory}"] * bool(memory)


def _ms(seconds: float | None) -> str:
    return f"{1e3 * seconds:,.{0 if seconds > 0.1 else 1 if seconds > 0.01 else 2}f}" if seconds else ""


def _heading(names: Sequence[str]) -> str:
    return f"{_line(*names)}\n{_line(*['---'] * len(names))}"


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
