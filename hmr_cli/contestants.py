"""For `evaluate`: weights or a results file, loaded together with the benchmark that the arguments describe."""

import argparse
import dataclasses
import hashlib
import sys
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any, NoReturn

from tqdm import tqdm

import smpl_jax
from hmr_cli.dataset_options import given_options
from hmr_cli.methods import load_lmt, method_of
from hmr_cli.options import LMT_OPTIONS, first_given
from hmr_core import weights
from hmr_core.bodies import OPEN
from hmr_core.data.datasets import Locations, open_dataset
from hmr_core.data.datasets.catalogue import require_nothing_missing
from hmr_core.evaluation import catalogue
from hmr_core.evaluation.benchmark import Benchmark
from hmr_core.evaluation.bodies import Contents
from hmr_core.evaluation.coco import CocoBenchmark
from hmr_core.evaluation.folder import JSON_NAME
from hmr_core.evaluation.multiview import SyntheticRigBenchmark
from hmr_core.evaluation.predictions import ResultsFile
from hmr_core.evaluation.published import Request
from hmr_core.evaluation.report import Report
from hmr_core.evaluation.running import Output, evaluate, evaluate_file, identity_of
from hmr_core.evaluation.synthetic import SyntheticBenchmark
from hmr_core.scene import Predictor
from smpl_jax import BodyModel
from smpl_jax.errors import InputError, MissingFileError

_SYNTHETIC: dict[str, Any] = {"level": "full", "scenes": 500, "seed": 0, "views": 4}
_REGRESSORS = {"superset": "extra_regressor", "h36m": "h36m_regressor"}
_IN_A_LOG: dict[str, Any] = dict.fromkeys(("delay", "mininterval", "maxinterval"), 60)  # seconds between lines
_IN_A_LOG["bar_format"] = "{n} of {total} scenes in {elapsed}, with {remaining} to go\n"
_NEEDS = {
    "coco": ("pixels", "score"),
    "synthetic": ("joints", "pixels", "cameras"),
    "mupots": ("joints", "pixels", "cameras"),
}


@dataclasses.dataclass(frozen=True)
class Contestant:
    """What is scored, and on what. `files` holds the digests of what it was loaded from."""

    method: Predictor | ResultsFile
    benchmark: Benchmark
    files: dict[str, str]
    args: argparse.Namespace

    def score(self, out: Path, reuse: bool = False) -> Report:
        """Writes the report. With `reuse`, one of this very evaluation that is already there is kept."""
        method, benchmark, args = self.method, self.benchmark, self.args
        if reuse and not args.overwrite and (out / JSON_NAME).is_file():
            earlier = Report.read(out)
            if earlier.identity == identity_of(method.describe(), benchmark, self.files):
                return earlier
        pace = {} if sys.stderr.isatty() else _IN_A_LOG
        with tqdm(total=len(benchmark.scenes), unit="scene", leave=False, **pace) as bar:
            output = Output(out, args.overlays, args.overwrite, bar.update)
            if isinstance(method, ResultsFile):
                return evaluate_file(method, benchmark, output, self.files)
            bmp: Any = method
            plain = bmp.without_flip() if method.describe().get("decoding", {}).get("flip") else None
            try:
                return evaluate(method, benchmark, output, self.files, args.batch_size, plain)
            except KeyboardInterrupt:
                bar.write("Stopped. The same command carries on from here.", file=sys.stderr)
                raise


def prepare(name: str, args: argparse.Namespace) -> Contestant:
    if Path(name).suffix.lower() == ".npz":
        return _stored(Path(name), args)
    only_for_rigs = set(catalogue.names(rig=True)) - set(catalogue.names(rig=False))
    rig = method_of(name, several_views=args.benchmark in only_for_rigs or bool(args.views)) == "lmt"
    if args.benchmark not in (suitable := ["synthetic", *["coco"] * (not rig), *catalogue.names(rig=rig)]):
        needs = "LMT's weights, which need several views" if rig else "BMP's weights, which see one view"
        raise InputError(f"{name} holds {needs}. Use --benchmark {', '.join(suitable[:-1])} or {suitable[-1]}.")
    if rig:
        _refuse(args, ("flip",), f"is for BMP, and {name} holds LMT's weights")
    else:
        _refuse(args, ("views", "boxes", *LMT_OPTIONS), f"is for LMT, and {name} holds BMP's weights")
    try:
        predictor = _load(name, args, rig)
        body = predictor.body
    except MissingFileError as error:
        _list_missing(args, str(error), rig, images=True)
    scored_body = _with_h36m_regressor(body, args) if args.benchmark in catalogue.names(rig=rig) else body
    contents = Contents(scored_body, indices=predictor.indices if rig else None, rig=rig)
    defaults = {"level": predictor.config.benchmark_level}
    defaults |= {"boxes": predictor.config.find.boxes} if rig and args.benchmark == "synthetic" else {}
    others = ("single_view", "pelvis", "vposer") if rig else ()
    paths = {"weights": weights.locate(name, "lmt" if rig else "bmp")}
    paths |= {f"file of --{key.replace('_', '-')}": getattr(args, key) for key in others}
    files = {key: _digest(Path(path)) for key, path in paths.items() if path and Path(path).exists()}
    return Contestant(predictor, _benchmark(args, contents, defaults, body, images=True), files, args)


def _load(name: str, args: argparse.Namespace, rig: bool) -> Any:
    if rig:
        return load_lmt(argparse.Namespace(**vars(args), weights=name), args.threshold)
    import bmp_jax

    precision: Any = args.precision or "float32"
    return bmp_jax.load(name, args.body, threshold=args.threshold, flip=args.flip, precision=precision)


def _with_h36m_regressor(body: BodyModel, args: argparse.Namespace) -> BodyModel:
    """The protocols regress joints by a file that training can do without, and that no imported checkpoint holds."""
    if body.fingerprint.is_open or "h36m" in body.supplied_regressors:
        return body
    locations = Locations.find()
    if (path := Path(args.body or locations.file("smpl_neutral"))).exists():
        better = _smpl_with(path, ["h36m"])
        if "h36m" in better.supplied_regressors and better.fingerprint == body.fingerprint:
            return better
    warnings.warn(
        f"Joints will be estimated, so the scores will not compare with the paper's. For that, name the body with "
        f"--body FILE and add {locations.file('h36m_regressor')}.",
        stacklevel=1,
    )
    return body


def _smpl_with(path: Path, regressors: Collection[str]) -> BodyModel:
    """Loads a body with whichever of these regressors lie beside it or in the user's locations."""
    found: dict[str, Any] = {}
    for name, key in _REGRESSORS.items():
        usual = Locations.find().file(key)
        places = (path.with_name(usual.name), usual) if name in regressors else ()
        found[key] = next(filter(Path.is_file, places), None)
    return smpl_jax.load(path, **found)


def _stored(path: Path, args: argparse.Namespace) -> Contestant:
    for_weights = ("threshold", "flip", "precision", "boxes", *LMT_OPTIONS)
    _refuse(args, for_weights, f"is for weights, and {path} holds predictions")
    stored = ResultsFile(path)
    own = stored.meta.get("benchmark", {})
    defaults = {"boxes": ""} | (own if own.get("benchmark") == args.benchmark else {})
    for option in ("level", "seed", "views") if args.benchmark == "synthetic" else ():
        if option in defaults and getattr(args, option) not in (None, defaults[option]):
            raise InputError(f"{path} was made with --{option} {defaults[option]}, so for other scenes. Leave it out.")
    rig = stored.rig and args.benchmark in ("synthetic", *catalogue.names(rig=True))
    if stored.rig and not rig and "coordinates" in stored.meta:
        raise InputError(f"{path} holds a rig's results, and {args.benchmark} scores single images.")
    if not rig:
        _refuse(args, ("views",), f"is for a rig's results, and {path} holds those of single images")
    body = _body_of(stored, args, rig)
    if body and args.benchmark in catalogue.names(rig=rig):
        body = _with_h36m_regressor(body, args)
    contents = stored.complete(body, _NEEDS.get(args.benchmark, ("joints", "cameras")), rig=rig)
    benchmark = _benchmark(args, contents, defaults, body, images=False)
    return Contestant(stored, benchmark, {"results": _digest(path)}, args)


def _body_of(stored: ResultsFile, args: argparse.Namespace, rig: bool) -> BodyModel | None:
    """Returns the body of a file's parameters, or of the synthetic scenes that it is scored on."""
    named, locations, synthetic = stored.body_name, Locations.find(), args.benchmark == "synthetic"
    if not (stored.has_parameters or synthetic):
        return None
    if synthetic and not (args.body or named):
        if stored.has_parameters:
            warnings.warn(f"{stored.path} names no body, so it is taken to be the open one. See --body.", stacklevel=1)
        named = OPEN
    if (args.body or named) == OPEN:
        return smpl_jax.load(OPEN)
    path = Path(args.body or locations.file("smpl_neutral"))
    if not args.body and args.benchmark == "coco" and stored.has_keypoints and not (named and path.exists()):
        return None  # a body would only draw the pictures
    if not (args.body or path.exists()):
        whose = f"holds {named}'s parameters" if named else "names no body, so its parameters count as SMPL's"
        fix = f"Name their body with --body FILE{' or --body open' * (not named)}, or add"
        _list_missing(args, f"{stored.path} {whose}. {fix} {locations.missing('smpl_neutral')[0]}", rig, images=False)
    body = _smpl_with(path, stored.meta.get("regressors", _REGRESSORS))
    for name in (_REGRESSORS.keys() & stored.meta.get("regressors", ())) - body.supplied_regressors:
        usual = locations.file(_REGRESSORS[name])
        warnings.warn(f"{stored.path} was first scored with {usual.name}, which is not at {usual}.", stacklevel=1)
    return body


def _list_missing(args: argparse.Namespace, line: str, rig: bool, *, images: bool) -> NoReturn:
    """Reports a file that the method lacks, together with any that the benchmark does."""
    if args.benchmark in catalogue.names(rig=rig):
        bodiless = Contents(None, "points", rig=rig)
        catalogue.open_benchmark(args.benchmark, _request(args, {}), bodiless, images=images, also_missing=[line])
    raise MissingFileError(line)


def _benchmark(
    args: argparse.Namespace, contents: Contents, defaults: dict[str, Any], body: BodyModel | None, *, images: bool
) -> Benchmark:
    if args.benchmark == "coco":
        return _coco(args, contents, images)
    if args.benchmark != "synthetic":
        return catalogue.open_benchmark(args.benchmark, _request(args, defaults), contents, images=images)
    chosen = _SYNTHETIC | defaults | {name: value for name in _SYNTHETIC if (value := getattr(args, name)) is not None}
    scenes = body or smpl_jax.load(OPEN), chosen["level"], chosen["scenes"], chosen["seed"]
    if not contents.rig:
        return SyntheticBenchmark(*scenes, contents=contents)
    boxes = args.boxes or chosen["boxes"]
    benchmark = SyntheticRigBenchmark(*scenes, views=chosen["views"], boxes=boxes == "dataset", contents=contents)
    benchmark.options["boxes"] = boxes
    return benchmark


def _request(args: argparse.Namespace, defaults: dict[str, Any]) -> Request:
    locations = Locations.find()
    if args.data:
        if args.data.is_file():
            raise InputError(f"--data must be the folder of {args.benchmark}, not a file.")
        locations = dataclasses.replace(locations, datasets={**locations.datasets, args.benchmark: args.data})
    options = defaults.get("dataset_options", {}) | given_options(args)
    split = args.split or defaults.get("split") or ("val" if args.benchmark == "coco" else "test")
    return Request(split, options, args.boxes or defaults.get("boxes", "dataset"), locations)


def _coco(args: argparse.Namespace, contents: Contents, images: bool) -> Benchmark:
    is_file = bool(args.data) and not args.data.is_dir()
    if given := first_given(args, ("split", "option") if is_file else ("images",)):
        raise InputError(f"{given} is for {'the dataset, not for' if is_file else 'the photos of'} --data FILE.")
    if is_file:
        return CocoBenchmark(args.data, args.images, contents=contents, require_images=images)
    request = _request(args, {})
    try:
        dataset = open_dataset("coco", request.split, request.locations, **request.options)
    except MissingFileError as error:
        raise MissingFileError(f"{error}\nOr name any file in COCO's keypoint format with --data FILE.") from None
    require_nothing_missing(dataset.missing_images() if images else [])
    return CocoBenchmark(dataset, contents=contents)


def _refuse(args: argparse.Namespace, options: tuple[str, ...], why: str) -> None:
    """In a comparison, an option applies to the runs that take it."""
    if (given := first_given(args, options)) and len(args.runs) == 1:
        raise InputError(f"{given} {why}. Leave it out.")


def _digest(path: Path) -> str:
    with (path / weights.FILE_NAME if path.is_dir() else path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
