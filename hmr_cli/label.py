"""Run a single-view method once over all of a config's training images, and store its meshes or depths."""

import argparse
from pathlib import Path
from typing import Any, cast

from hmr_cli.options import add_predictor_options
from hmr_cli.status import DONE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("weights", help="BMP's run folder, weights file or .pth")
    parser.add_argument("--config", required=True, metavar="FILE:VARIANT", help="the run whose data is labelled")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the .npz file to write")
    parser.add_argument("--overwrite", action="store_true", help="replace that file")
    parser.add_argument("--depths", action="store_true", help="for BMP's pseudo_depth: only images that lack depth")
    add_predictor_options(parser)
    parser.epilog = "Change any setting with --config.KEY=VALUE, as for training."


def run(args: argparse.Namespace) -> int:
    from tqdm import tqdm

    from hmr_cli.config_files import read_config
    from hmr_cli.methods import load_single_view, typed_config
    from hmr_core.bodies import body_for_weights
    from hmr_core.data.sources import DataConfig, Mixture, SyntheticSource
    from hmr_core.stored import store_predictions
    from smpl_jax.errors import InputError

    config = typed_config(read_config(args.config, args.overrides))
    if not isinstance(config.data, DataConfig):
        raise InputError(f"{args.config} trains on no images. Name a config of BMP or LMT.")
    data = config.data
    if args.depths:  # synthetic scenes have true depth
        data = DataConfig(**vars(data) | {"synthetic": cast("Any", SyntheticSource(weight=0.0))})
        if not data.datasets():
            raise InputError(f"{args.config} trains on no dataset, so it needs no pseudo depth.")
    if data.synthetic.weight and not data.synthetic.count:
        raise InputError("The synthetic scenes have no end. Add --config.data.synthetic.count=N, here and in training.")
    if args.out.suffix != ".npz":
        raise InputError(f"--out must name an .npz file, not {args.out}.")
    if args.out.exists() and not args.overwrite:
        raise InputError(f"{args.out} already exists. Choose another --out, or add --overwrite.")
    import bmp_jax
    from bmp_jax.pseudo_depth import store_depths

    load: Any = bmp_jax.load if args.depths else load_single_view
    predictor = load(args.weights, args.body, threshold=args.threshold)
    sources = Mixture(data, body_for_weights(config.body, None)).sources
    args.out.parent.mkdir(parents=True, exist_ok=True)
    with tqdm(total=sum(map(len, sources)), unit="scene", disable=None, leave=False) as bar:
        if args.depths:
            tally = store_depths(predictor, sources, args.out, bar.update)
            summary = (
                f"Depths for {tally.matched} of {tally.people} people are in {args.out}. Of those, {tally.by_camera} "
                f"come from the mesh, as the depth channel was far from it. Unreadable images: {tally.unreadable}."
            )
        else:
            rows = store_predictions(predictor, sources, args.out, bar.update)
            summary = f"People found: {rows}. Their meshes are in {args.out}."
    print(summary)
    return DONE
