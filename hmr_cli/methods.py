"""The methods by name. They never import each other, so this is where one is handed to another."""

import argparse
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from hmr_core.nn.compute import Precision
from hmr_core.remembering import Remembering
from hmr_core.scene import Predictor
from hmr_core.settings import from_dict
from hmr_core.training.task import Task
from hmr_core.weights import STARTER, is_torch_file, stored_method
from smpl_jax import BodyModel
from smpl_jax.errors import InputError

# For each config's `method`: its typed config and its Task, as `module:name`.
_METHODS = {
    "bmp": ("bmp_jax.config:BmpConfig", "bmp_jax.task:BmpTask"),
    "lmt": ("lmt_jax.config:LmtConfig", "lmt_jax.task:LmtTask"),
    "prior": ("hmr_core.priors.task:PriorConfig", "hmr_core.priors.task:PriorTask"),
}


def typed_config(values: dict[str, Any]) -> Any:
    if values.get("method") not in _METHODS:
        raise InputError(f"The config's method must be one of: {', '.join(_METHODS)}; got {values.get('method')!r}.")
    return from_dict(resolve_name(_METHODS[values["method"]][0]), values)


def build_task(config: Any) -> Task:
    task_type = resolve_name(_METHODS[config.method][1])
    if config.method == "lmt" and config.single_view.source and config.model.network.visibility:
        from lmt_jax.task import training_body

        training_body(config)  # lists every missing file together
        # The body goes by its file, since BMP's may have a regressor that LMT's lacks.
        return task_type(config, load_single_view(config.single_view.source, config.body.model))
    return task_type(config)


def method_of(weights: str, *, several_views: bool = False) -> str:
    """Tells whose weights these are. Each method has a starter, so there the job decides."""
    if weights == STARTER:
        return "lmt" if several_views else "bmp"
    if not is_torch_file(Path(weights)):
        return stored_method(Path(weights))
    from hmr_core.nn.torch_layout import read_state_dict

    return "lmt" if any("deconv_layers." in name for name in read_state_dict(Path(weights))) else "bmp"


def load_lmt(args: argparse.Namespace, threshold: float | None, seen_twice: int = 0, finds: bool = True) -> Any:
    """Loads LMT as `add_lmt_options` describe it. The first `seen_twice` frames that it is shown will come again.

    Unless it `finds` the people itself, the starter does without BMP.
    """
    import lmt_jax

    precision: Precision = args.precision or "float32"
    weights = args.weights or STARTER
    if not is_torch_file(Path(weights)) and method_of(weights, several_views=True) == "bmp":
        raise InputError(
            f"{weights} holds weights for bmp, not for lmt. With several views, --weights names LMT's, and BMP's go "
            "with --single-view."
        )
    source = args.single_view or (STARTER if weights == STARTER and finds else None)
    single_view = load_single_view(source, args.body, threshold, precision) if source else None
    if single_view and seen_twice:
        single_view = Remembering(single_view, seen_twice)
    fit: dict[str, Any] = {"solver": "adam"} if args.no_regularisers or args.vposer else {}
    fit |= {name: value for name in ("solver", "vposer") if (value := getattr(args, name)) is not None}
    if args.no_regularisers or args.solver == "lm":
        fit["regularised"] = not args.no_regularisers
    return lmt_jax.load(
        weights, args.body, single_view, threshold=threshold, pelvis=args.pelvis, fit=fit, precision=precision
    )


def load_single_view(
    source: str, body: BodyModel | str | None = None, threshold: float | None = None, precision: Precision = "float32"
) -> Predictor:
    """Loads BMP's weights, or a results file of meshes that were made earlier."""
    if Path(source).suffix.lower() == ".npz":
        from hmr_core.stored import StoredPredictor

        return StoredPredictor(source, body)
    import bmp_jax

    return bmp_jax.load(source, body, threshold=threshold, precision=precision)
