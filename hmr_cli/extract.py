"""Extract from a dataset's videos the frames that its index uses. The same line resumes."""

import argparse

from hmr_cli.dataset_options import add_dataset_options, split_and_options
from hmr_cli.options import at_least
from hmr_cli.status import DONE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset_options(parser, ("h36m", "3dhp", "panoptic"), split="train and test")
    parser.add_argument("--workers", type=at_least(1), metavar="N", help="videos at once; by default, one per core")


def run(args: argparse.Namespace) -> int:
    from tqdm import tqdm

    from hmr_core.data.datasets import missing_files, open_dataset, reader_of
    from hmr_core.data.datasets.catalogue import require_nothing_missing
    from hmr_core.data.datasets.extraction import extract, find_jobs
    from hmr_core.prefetch import core_count

    split, options = split_and_options(args)
    if args.dataset == "h36m":
        options.setdefault("damaged", True)  # the single-view protocols score those clips
    splits = [split] if split else [name for name in reader_of(args.dataset).splits if name != "all"]
    require_nothing_missing([line for name in splits for line in missing_files(args.dataset, name, **options)])
    datasets = [open_dataset(args.dataset, name, **options) for name in splits]
    jobs = [job for dataset in datasets for job in find_jobs(dataset)]
    left, needed = sum(len(job.frames) for job in jobs), sum(len(dataset.table.views) for dataset in datasets)
    if jobs:
        with tqdm(total=needed, initial=needed - left, unit="frame", disable=None, leave=False) as bar:
            extract(datasets[0].root, jobs, args.workers or core_count(), bar.update)
    print(f"Frames extracted: {left}. Already there: {needed - left}. They are in {datasets[0].root}.")
    return DONE
