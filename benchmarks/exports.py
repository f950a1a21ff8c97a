"""Measures what a GLB's skin loses, and how close a refit comes to bodies whose true correspondences are known.

python -m benchmarks.exports [--poses 200]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

import smpl_jax
from hmr_core import People
from hmr_core.data.poses import PosePrior
from hmr_core.export.glb import strongest_influences
from hmr_core.export.refit import refit
from smpl_jax.fitting import convert
from tests.bodies import write_stand_in_smpl
from tests.export.foreign import write_foreign_body
from tests.export.recordings import without_correctives


def summary(first: np.ndarray, second: np.ndarray) -> str:
    gaps = 1000 * np.linalg.norm(np.subtract(first, second), axis=-1)
    return f"mean {gaps.mean():.1f} mm, 99th percentile {np.percentile(gaps, 99):.1f}, worst {gaps.max():.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--poses", type=int, default=200)
    count, rng, body = parser.parse_args().poses, np.random.default_rng(0), smpl_jax.load("open")
    poses = np.array([PosePrior.load("held_out").sample(rng) for _ in range(count)]).reshape(count, 72)
    params = {"betas": rng.normal(size=(count, 10)), "global_orient": rng.normal(0, 1.5, (count, 3))}
    params |= {"body_pose": poses[:, 3:], "transl": rng.normal(size=(count, 3))}
    posed = body(**params)
    vertices, weights = np.asarray(posed.vertices), np.asarray(body.skinning_weights)
    print("Without pose correctives:", summary(without_correctives(body)(**params).vertices, vertices))
    dropped = 1 - np.take_along_axis(weights, strongest_influences(weights)[0].astype(int), 1).sum(1)
    print(f"Joints to a vertex: at most {np.count_nonzero(weights, 1).max()}; weight dropped: {dropped.max():.0e}")

    labels = np.full(count, ""), np.zeros(count, int), np.arange(count), np.ones(count)
    people = People(*labels, **params, keypoints3d=np.asarray(body.keypoints(posed, "coco")), vertices=vertices)
    with tempfile.TemporaryDirectory() as folder:
        order = write_foreign_body(Path(folder, "foreign.npz"))
        foreign, shuffled = smpl_jax.load(Path(folder, "foreign.npz")), smpl_jax.load(write_stand_in_smpl(Path(folder)))
    # Its vertices keep their skinning weights, and lie within millimetres of where they were.
    marks = [np.hstack([own.template - own.template.mean(0), 10 * own.skinning_weights]) for own in (body, shuffled)]
    targets = {"shuffled": (shuffled, KDTree(marks[0]).query(marks[1])[1]), "foreign": (foreign, order)}
    for name, (target, same) in targets.items():
        refit(people, body, target)
        start, moved = time.process_time(), refit(people, body, target)
        each = 1000 * (time.process_time() - start) / count
        print(f"{name}: residual {1000 * moved.residual.mean():.1f} mm; {each:.1f} ms of processor time a body")
        print("  refit:", summary(moved.vertices, vertices[:, same]))
        print("  joints matched by name:", summary(convert(body, params, target).vertices, vertices[:, same]))


if __name__ == "__main__":
    main()
