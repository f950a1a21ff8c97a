"""`check` for a dataset: counts, the labels against each other, and a contact sheet."""

import argparse
import dataclasses
from pathlib import Path

import numpy as np

import smpl_jax
from hmr_cli.dataset_options import given_options
from hmr_cli.status import DONE
from hmr_core.bodies import OPEN
from hmr_core.data.coco import CocoScenes
from hmr_core.data.datasets import NAMES, Dataset, Locations, open_dataset, reader_of
from hmr_core.data.datasets.table import GENDERS, NOBODY
from hmr_core.data.inspection import contact_sheet, inspect, sample_of
from hmr_core.data.inspection.sheet import LEGEND
from hmr_core.data.truth import Truth
from hmr_core.io.images import is_image, write_image
from smpl_jax.errors import InputError

_SCENES = 300


def run(args: argparse.Namespace) -> int:
    dataset = _open(args)
    sheet = args.out or Path(f"{Path(dataset.name).stem}-{dataset.split or 'labels'}.jpg")
    if not is_image(sheet):
        raise InputError(f"--out must name a picture, such as sheet.jpg; got {sheet}.")
    if sheet.exists() and not args.overwrite:
        raise InputError(f"{sheet} already exists. Choose another --out, or add --overwrite.")
    truth, no_bodies = _truth(dataset, args.body)
    sample = sample_of(dataset, args.scenes or _SCENES, truth)
    inspection, no_images = inspect(sample), dataset.missing_images()

    print(f"{dataset.name}{f' ({dataset.split})' * bool(dataset.split)} in {dataset.root}")
    _print_rows(_counts(dataset) | {name.replace("_", " ").capitalize(): text for name, text in dataset.notes.items()})
    if inspection.figures:
        print(f"Medians over {len(sample.scenes)} scenes:")
        _print_rows(inspection.figures)
    for check in (*inspection.diagnosis.unchecked, *no_bodies):
        print(f"Not checked: {check}.")
    if not no_images:
        write_image(sheet, contact_sheet(sample, truth))
        print(f"The contact sheet is {sheet}: {LEGEND}.")
    print(end="", flush=True)  # the findings go to standard error, and belong after the tables
    inspection.diagnosis.require_sound()
    if no_images:
        raise InputError(no_images[0])
    print("No errors found.")
    return DONE


def _open(args: argparse.Namespace) -> Dataset:
    name, path = str(args.take), args.take
    if path.suffix.lower() == ".json":
        if args.split or args.option:
            raise InputError("--split and --option are for a dataset by name, not for one COCO-format file.")
        return CocoScenes(path, args.images)
    if args.images:
        raise InputError("--images is for a COCO-format file. A dataset's folder is named in the locations.")
    locations = Locations.find()
    if name not in NAMES:
        if not (path / "dataset.json").is_file():
            raise InputError(
                f"{name} is not a dataset: name one of {', '.join(NAMES)}, a folder with a dataset.json, or a "
                "COCO-format file. To check a take, add --calibration FILE."
            )
        name, locations = "own", dataclasses.replace(locations, datasets={"own": path})
    return open_dataset(name, args.split or reader_of(name).splits[0], locations, **given_options(args))


def _truth(dataset: Dataset, body: str | None) -> tuple[Truth | None, list[str]]:
    """Returns what poses the labelled bodies, or else why they cannot be posed."""
    people, fingerprint, locations = dataset.table.people, dataset.table.fingerprint, Locations.find()
    if people.pose is None:
        return None, []
    if fingerprint and fingerprint.is_open:
        return Truth(smpl_jax.load(body or OPEN)), []
    needed = {f"smpl_{GENDERS[gender]}" for gender in np.unique(people.gender)} | {"smpl_neutral"}
    if missing := locations.missing(*sorted(needed - {"smpl_neutral"} if body else needed)):
        return None, [f"the labelled bodies, which need {'; and '.join(missing)}"]
    return Truth(smpl_jax.load(body or locations.file("smpl_neutral"))), []


def _counts(dataset: Dataset) -> dict[str, str]:
    table = dataset.table
    people, sightings = table.people, table.sightings

    def labelled(column: np.ndarray | None) -> int:
        return 0 if column is None else int(np.isfinite(column[..., 0]).any(1).sum())

    counts = {
        "Scenes": len(table.scenes),
        "Images": len(table.views),
        "Images with a camera": int((table.views.camera != NOBODY).sum()),
        "People": len(people),
        "People with 3D joints": labelled(people.keypoints3d),
        "People with a body": labelled(people.pose),
        "Sightings with 2D joints": labelled(sightings.keypoints),
        "Regions to ignore": int((sightings.person == NOBODY).sum()),
    }
    subjects = ", ".join(dataset.subjects[dataset.name])
    return {name: f"{count:,}" for name, count in counts.items()} | ({"Subjects": subjects} if subjects else {})


def _print_rows(rows: dict[str, str]) -> None:
    width = max(map(len, rows))
    for name, text in rows.items():
        print(f"  {name:{width}}  {text}")
