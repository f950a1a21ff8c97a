"""The process of the rows that share their weights. It gets ready, waits for its turn, and then times them."""

import os
import platform
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pkgutil import resolve_name

import jax
import torch

from benchmarks.pytorch.forms import Form, use_best_settings
from benchmarks.versus.contest import peer_device
from benchmarks.versus.match import Match, matrix_products, reported
from benchmarks.versus.rows import ROWS, Result, Settings
from hmr_core.nn.allocator import keep_freed_memory


def serve(rows: list[str], settings: Settings, deadline: float | None, parent: Connection) -> None:
    """Sends None when it is ready and, once answered, a `Result` for each row."""
    if not torch.cuda.is_available():
        keep_freed_memory()  # for both sides
    use_best_settings(peer_device())
    _, _, maker, precision = ROWS[rows[0]]
    if precision == "bfloat16" and settings.size == "paper" and not _has_bfloat16():
        parent.send(None)
        parent.recv()
        for row in rows:
            parent.send(
                Result(row, _machine(), skipped=True, notes=["PyTorch would only emulate bfloat16 on this CPU"])
            )
        return
    made = resolve_name(f"benchmarks.versus.{maker}")(settings, precision)
    matches = [Match(row, made.contest(row), settings) for row in rows]
    trains = matches[0].trains
    # A training step is too long for its launches to matter, and needs most of a GPU, so it waits for its turn.
    records = peer_device() == "cuda" and not trains
    forms = [Form(), Form(records=True)] if records else [Form()]
    if settings.patience != 0:
        forms.append(Form(compiles=True, records=records))

    def start_ours() -> None:
        for match in matches:
            match.start_ours()
        for match in matches * settings.stages:
            match.start_our_stages()

    def start_theirs() -> None:
        for match in matches * settings.stages:
            match.start_their_stages()
        for form in forms:
            for match in reversed(matches):  # The last row has the least to compile, and the others reuse it.
                match.start_theirs(form, deadline)

    def compare() -> None:
        for form in forms:
            form.may_record = True
        for match in matches:
            match.compare()

    if trains:
        start_ours()
    else:
        with ThreadPoolExecutor(1) as pool:  # XLA compiles without the GIL
            ours = pool.submit(start_ours)
            start_theirs()
            ours.result()
        compare()
    for product in matrix_products(precision, settings.size)[0].values():
        product()
    torch.cuda.empty_cache()
    parent.send(None)
    parent.recv()
    if trains:
        matches[0].run_ours_once()
        start_theirs()
        compare()
    for match in matches:
        try:
            match.measure()
        except Exception as error:
            match.result.notes.append(reported(error))
        match.result.machine = _machine()
        parent.send(match.result)


def _has_bfloat16() -> bool:
    return peer_device() == "cuda" or torch.ops.mkldnn._is_mkldnn_bf16_supported()


def _machine() -> str:
    device = f"CPU ({torch.backends.cpu.get_cpu_capability()})"
    if peer_device() == "cuda":
        device = f"{jax.devices()[0].device_kind} (float32 as TF32)"
    versions = f"Python {platform.python_version()}, jax {jax.__version__}, torch {torch.__version__}"
    return f"{device}, {os.cpu_count()} cores, {platform.machine()}; {versions}"
