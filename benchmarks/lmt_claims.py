"""Tests the claims of LMT's paper at the demo's size, over three seeds. What is already in FOLDER is not made again.

python benchmarks/lmt_claims.py FOLDER
"""

import argparse
import dataclasses
import json
import time
import warnings
from pathlib import Path

import numpy as np

import bmp_jax
import lmt_jax
from hmr_cli.main import main as hmr
from hmr_core import People, Scene
from hmr_core.evaluation.multiview import SyntheticRigBenchmark
from hmr_core.scene import Predictor
from smpl_jax import BodyModel
from smpl_jax.skeletons import COCO

SEEDS = (0, 1, 2)
STEPS = "--config.train.steps=600"
DATA = "--config.data.synthetic.count=6000"
NETWORKS = {"visibility": "demo", "softmax": "demo+softmax", "joints": "demo+lt_fitting"}
ADAM, BARE = {"solver": "adam"}, {"solver": "adam", "regularised": False}
COLUMNS = {"points_before_fit": "Before the fit", "mpjpe": "MPJPE", "pve": "MPVE", "angle": "Angle"}


@dataclasses.dataclass(frozen=True)
class Row:
    """A network, its fit, and where its visibility comes from: BMP, or the true mesh as it is or `shuffled`."""

    network: str
    fit: dict
    visibility: str = "bmp"
    corrupt: bool = False


ROWS = {
    "LMT": Row("visibility", ADAM),
    "Softmax baseline": Row("softmax", ADAM),
    "LMT without regularisers": Row("visibility", BARE),
    "LT-fitting": Row("joints", ADAM),
    "LT-fitting without regularisers": Row("joints", BARE),
    "LMT, default solver": Row("visibility", {}),
    "One view corrupted, true visibility": Row("visibility", ADAM, "true", corrupt=True),
    "One view corrupted, shuffled visibility": Row("visibility", ADAM, "shuffled", corrupt=True),
}
CLAIMS = {
    "Visibility beats the softmax baseline": ("LMT", "Softmax baseline"),
    "Surface fitting beats joint fitting": ("LMT", "LT-fitting"),
    "The regularisers help": ("LMT", "LMT without regularisers"),
    "True visibility beats shuffled": tuple(ROWS)[-2:],
}


@dataclasses.dataclass
class Oracle:
    """A single-view method that knows the true mesh. With a `shift`, each view gets the mesh as another sees it."""

    body: BodyModel
    shift: int
    scene: Scene | None = None

    def predict(self, scenes: list[Scene]) -> list[People]:
        (person,), cameras = self.scene.people, self.scene.cameras()
        keypoints = person.keypoints3d.as_skeleton(COCO).points
        blank = {field.name: np.zeros(1) for field in dataclasses.fields(People)}
        found = []
        for view in range(len(scenes)):
            seen_from = cameras[(view + self.shift) % len(cameras)]
            known = {"keypoints2d": cameras[view].project(keypoints), "keypoints3d": seen_from.from_world(keypoints)}
            known["vertices"] = seen_from.from_world(person.vertices)
            found.append(People(**blank | {name: value[None] for name, value in known.items()}))
        return found


def run(*arguments: object) -> None:
    if status := hmr([str(argument) for argument in arguments]):
        raise SystemExit(status)


def train(folder: Path, network: str, seed: int) -> Path:
    workdir = folder / f"{network}_{seed}"
    if not (record := folder / f"{workdir.name}.json").exists():
        started = time.perf_counter()
        source = f"--config.single_view.source={folder / 'meshes.npz'}"
        settings = (STEPS, DATA, source, "--config.single_view.withheld=0", f"--config.train.seed={seed}")
        run("train", "--config", f"lmt:{NETWORKS[network]}", "--workdir", workdir, *settings)
        record.write_text(json.dumps({"seconds": time.perf_counter() - started}))
    return workdir


def score(weights: Path, row: Row, bmp: Predictor, count: int) -> dict:
    oracle = Oracle(bmp.body, shift=int(row.visibility == "shuffled"))
    lmt = lmt_jax.load(weights, single_view=bmp if row.visibility == "bmp" else oracle, fit=row.fit)
    benchmark = SyntheticRigBenchmark(lmt.body, "solo", count, boxes=True, indices=lmt.indices)
    for index in range(count):
        oracle.scene = scene = benchmark.scenes[index]
        shown = scene.without_labels()
        if row.corrupt:  # the first view shows another scene's person, in about the same place
            other = benchmark.scenes[(index + 1) % count].views[0]
            shown = dataclasses.replace(
                shown, views=(dataclasses.replace(shown.views[0], load=other.load), *shown.views[1:])
            )
        benchmark.add(scene, lmt.predict([shown])[0])
    return benchmark.metrics()


def table(heading: str, rows: dict[str, np.ndarray], sign: str = "") -> None:
    print(f"\n| {heading} | {' | '.join(COLUMNS.values())} |\n| --- |{' ---: |' * len(COLUMNS)}")
    for name, values in rows.items():
        cells = [f"{column.mean():{sign}.1f} ± {column.std(ddof=1):.1f}" for column in values.T]
        print(f"| {name} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scenes", type=int, default=200, help="how many to score on")
    args = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    run("train", "--config", "bmp:demo", "--workdir", args.folder / "bmp")
    if not (meshes := args.folder / "meshes.npz").exists():
        run("label", args.folder / "bmp", "--config", "lmt:demo", DATA, "--out", meshes)
    bmp = bmp_jax.load(args.folder / "bmp")

    scores: dict[str, list[list[float]]] = {name: [] for name in ROWS}
    for seed in SEEDS:
        for name, row in ROWS.items():
            weights, record = train(args.folder, row.network, seed), args.folder / f"{name} {seed} {args.scenes}.json"
            if not record.exists():
                record.write_text(json.dumps(score(weights, row, bmp, args.scenes)))
            scores[name].append([json.loads(record.read_text())[column] for column in COLUMNS])
    arrays = {name: np.array(values) for name, values in scores.items()}
    table("Mean ± deviation over seeds; mm and degrees", arrays)
    table(
        "Gain, seed by seed", {claim: arrays[worse] - arrays[better] for claim, (better, worse) in CLAIMS.items()}, "+"
    )
    seconds = [json.loads(path.read_text())["seconds"] for path in args.folder.glob("*_?.json")]
    print(f"\nThe longest training run took {max(seconds) / 60:.1f} minutes.")


if __name__ == "__main__":
    main()
