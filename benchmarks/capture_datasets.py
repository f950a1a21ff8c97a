"""Times the first reading of the motion-capture datasets, the extraction of frames and the fitting of labels.

    python -m benchmarks.capture_datasets

The files are the tests' synthetic ones, with their rows repeated up to the stated sizes.
"""

import contextlib
import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import cdflib
import numpy as np
import scipy.io

import smpl_jax
from hmr_core.data.datasets import Locations, open_dataset
from hmr_core.data.datasets.extraction import extract, find_jobs
from hmr_core.data.datasets.label_fitting import fit_dataset
from smpl_jax import BodyModel
from tests.datasets.layouts import h36m, mpi


@contextlib.contextmanager
def timed(what: str) -> Iterator[None]:
    start, processor = time.perf_counter(), time.process_time()
    yield
    print(f"{what}: {time.perf_counter() - start:.2f} s, {time.process_time() - processor:.2f} s of processor time")


def lt_layout(at: Locations, body: BodyModel) -> None:
    root = h36m.write_h36m_lt(at.root("h36m"), body, h36m.TRAIN, frames=[0]).root
    labels = np.load(path := next(root.glob("extra/*.npy")), allow_pickle=True).item()
    labels["table"] = table = np.repeat(labels["table"], 78_000)
    table["action_idx"], table["frame_idx"] = np.divmod(np.arange(len(table)) % 78_000, 2600)
    np.save(path, labels)
    for when in ("first", "cached"):
        with timed(f"Human3.6M in LT's layout, 390,000 four-view frames, {when}"):
            open_dataset("h36m", "train", at)


def raw_layout(at: Locations, body: BodyModel) -> None:
    root = h36m.write_h36m(at.root("h36m"), body, ["S1"], frames=50, stride=5, videos=True, masks=True).root
    with timed("Human3.6M, boxes from 200 masks"):
        open_dataset("h36m", "train", at, subjects="S1", stride=1)
    jobs = find_jobs(open_dataset("h36m", "train", at, subjects="S1"))
    with timed("Human3.6M, every fifth of 200 frames extracted by one worker"):
        extract(root, jobs, workers=1)
    for path in root.rglob("*.cdf"):
        h36m.write_cdf(path, np.tile(cdflib.CDF(path).varget("Pose")[0], (52, 1)))
    with timed("Human3.6M raw, one clip of 2,600 frames, boxes from joints"):
        open_dataset("h36m", "train", at, subjects="S1", boxes="joints")


def mpi_inf_3dhp(at: Locations, body: BodyModel) -> None:
    for path in mpi.write_3dhp(at.root("3dhp"), body, frames=12).root.rglob("annot.mat"):
        labels = {name: cells for name, cells in scipy.io.loadmat(path).items() if "annot" in name}
        for cells in labels.values():
            cells[:, 0] = [np.tile(own, (540, 1)) for own in cells[:, 0]]
        scipy.io.savemat(path, labels)
    with timed("3DHP, one subject's 12,500 frames"):
        open_dataset("3dhp", "test", at)
    dataset = open_dataset("3dhp", "test", at, stride=13)
    for when in ("with compilation", "compiled"):
        with timed(f"3DHP, {len(dataset)} bodies fitted, {when}"):
            summary = fit_dataset(dataset, body, at.folder / "fits.npz")
    print(f"Median residual: {1000 * np.median(summary.residuals):.2f} mm; dropped: {summary.too_far}")


def muco(at: Locations, body: BodyModel) -> None:
    small = json.loads((path := mpi.write_muco(at.root("muco"), body).root / "MuCo-3DHP.json").read_text())
    shifts = range(0, 5_000_000, 1000)
    images = [image | {"id": image["id"] + shift} for shift in shifts for image in small["images"]]
    people = [one | {"image_id": one["image_id"] + shift} for shift in shifts for one in small["annotations"]]
    path.write_text(json.dumps({"images": images, "annotations": people}))
    with timed("MuCo, 30,000 people"):
        open_dataset("muco", "train", at)


if __name__ == "__main__":
    for case in (lt_layout, raw_layout, mpi_inf_3dhp, muco):
        with tempfile.TemporaryDirectory() as folder:
            case(Locations(Path(folder), cache=Path(folder) / "cache"), smpl_jax.load("open"))
