"""The benchmarks on the papers' datasets, by name. A new one is a class, and a line here."""

from collections.abc import Sequence

from hmr_core.data.datasets import missing_files, open_dataset
from hmr_core.data.datasets.catalogue import require_nothing_missing
from hmr_core.data.truth import missing_bodies
from hmr_core.evaluation.bodies import Contents
from hmr_core.evaluation.mupots import MupotsBenchmark
from hmr_core.evaluation.one_view import H36mBenchmark, PanopticBenchmark, Pw3dBenchmark
from hmr_core.evaluation.published import PublishedBenchmark, Request
from hmr_core.evaluation.rigs import H36mRigBenchmark, Mpi3dhpBenchmark
from smpl_jax.errors import InputError

_ONE_VIEW = {kind.name: kind for kind in (H36mBenchmark, PanopticBenchmark, MupotsBenchmark, Pw3dBenchmark)}
_RIG = {kind.name: kind for kind in (H36mRigBenchmark, Mpi3dhpBenchmark)}


def names(*, rig: bool) -> list[str]:
    """Returns the benchmarks for a multi-view method, or for a single-view one."""
    return list(_RIG if rig else _ONE_VIEW)


def open_benchmark(
    name: str, request: Request, contents: Contents, *, images: bool = True, also_missing: Sequence[str] = ()
) -> PublishedBenchmark:
    """Returns a benchmark, after listing together every file that it lacks.

    Args:
        images: Whether the dataset's images are needed. Stored predictions are scored without.
        also_missing: Lines about the run's other files, to be listed with these.
    """
    if name not in names(rig=contents.rig):
        views = "several views" if contents.rig else "one view"
        raise InputError(f"{name} is not a benchmark for {views}. Choose from: {', '.join(names(rig=contents.rig))}.")
    kind = _RIG[name] if contents.rig else _ONE_VIEW[name]
    choices = kind.parts_of(request)
    if absent := [line for own in choices for line in missing_files(name, request.split, request.locations, **own)]:
        if kind is Pw3dBenchmark and not (contents.body and contents.body.fingerprint.is_open):
            absent += missing_bodies({"male", "female"}, False, request.locations)
        require_nothing_missing([*absent, *also_missing])
    parts = [open_dataset(name, request.split, request.locations, **own) for own in choices]
    benchmark = kind(parts, request, contents)
    no_images = [line for part in parts if images for line in part.missing_images()]
    require_nothing_missing([*no_images, *benchmark.missing, *also_missing])
    return benchmark
