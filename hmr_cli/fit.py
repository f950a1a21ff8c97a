"""Fit the body to a dataset's 3D joints, to make labels for training. The same line resumes."""

import argparse
from pathlib import Path

from hmr_cli.dataset_options import add_dataset_options, split_and_options
from hmr_cli.options import at_least
from hmr_cli.status import DONE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset_options(parser, ("h36m", "3dhp", "muco", "panoptic"), split="the one to train on")
    add = parser.add_argument
    add("--body", metavar="FILE", help="'open' or an SMPL file; by default, the neutral SMPL of the locations")
    add("--max-residual", type=at_least(1), default=50, metavar="MM", help="drop fits further from their joints")
    add("--batch", type=at_least(1), default=128, metavar="N", help="people to fit at once")
    add("--out", type=Path, metavar="FILE", help="the .npz file to write; by default, where the reader looks")
    add("--overwrite", action="store_true", help="replace that file")


def run(args: argparse.Namespace) -> int:
    import numpy as np
    from tqdm import tqdm

    from hmr_core.bodies import OPEN, BodyConfig, body_for_training, licensed_body
    from hmr_core.data.datasets import missing_files, open_dataset, reader_of
    from hmr_core.data.datasets.body_labels import usual_fit_file
    from hmr_core.data.datasets.label_fitting import fit_dataset
    from hmr_core.settings import from_dict
    from smpl_jax.errors import InputError

    split, options = split_and_options(args)
    split = split or reader_of(args.dataset).splits[0]
    options |= {"bodies": "none", "bodies_path": ""}
    # SMPL's own joints are not the datasets', so a fit without the regressor would be bent to reach them.
    files = ("model", "extra_regressor" if args.dataset == "panoptic" else "h36m_regressor")
    named = {} if args.body == OPEN else licensed_body(files) | ({"model": args.body} if args.body else {})
    body = body_for_training(from_dict(BodyConfig, named), files, missing_files(args.dataset, split, **options))
    dataset = open_dataset(args.dataset, split, **options)
    usual = usual_fit_file(dataset.root, split)
    if (out := args.out or usual).suffix != ".npz":
        raise InputError(f"--out must name an .npz file, not {out}.")
    if out.exists() and not args.overwrite:
        raise InputError(f"{out} already exists. Choose another --out, or add --overwrite.")

    with tqdm(total=len(dataset.table.people), unit="person", disable=None, leave=False) as bar:
        limit = args.max_residual / 1000
        summary = fit_dataset(dataset, body, out, max_residual=limit, batch=args.batch, on_people=bar.update)
    median, high = 1000 * np.quantile(summary.residuals, [0.5, 0.95])
    shapes = f"{summary.shapes}, one for each performer" if summary.shapes else "one for each person"
    print(f"Bodies fitted: {len(summary.residuals)}. Shapes: {shapes}.")
    print(f"Residual: median {median:.1f} mm, 95th percentile {high:.1f} mm.")
    print(f"Dropped: {summary.too_far} over {args.max_residual} mm, {summary.too_few_joints} with too few joints.")
    use = "bodies=fitted" + f" bodies_path={out}" * (out != usual)
    print(f"They are in {out}, for training only. The reader's options to use them: {use}")
    return DONE
