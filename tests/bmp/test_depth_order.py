import dataclasses
import itertools

import jax
import numpy as np
import pytest

from bmp_jax.config import LossConfig, LossWeights, ModelConfig
from bmp_jax.losses import loss_terms, ordinal_loss
from bmp_jax.meshes import place
from bmp_jax.targets import assign, build_example
from hmr_core.data.labels import warp_labels
from hmr_core.data.synthetic import SyntheticScenes
from hmr_core.geometry.affine import Affine
from tests.bmp.oracle import true_vector


def by_the_paper(z, c, d, person, threshold):
    """One image's loss, with every pair of people averaged over their pairs of cells."""

    def pair(m, n):
        relation = (d[n] - d[m] > threshold) - int(d[m] - d[n] > threshold)
        costs = {1: np.log1p(np.exp(z[m] - z[n])), -1: np.log1p(np.exp(z[n] - z[m])), 0: (z[m] - z[n]) ** 2}
        return c[m] * c[n] * costs[relation]

    cells = [np.flatnonzero(person == who) for who in np.unique(person)]
    return np.mean([np.mean([pair(m, n) for m in a for n in b]) for a, b in itertools.combinations(cells, 2)])


def test_the_ordinal_loss_is_the_papers_formula():
    rng = np.random.default_rng(0)
    person = np.array([[0, 0, 0, 1, 2, 2, 3], [0, 1, 1, 2, 0, 0, 0], [0, 0, 0, 0, 0, 0, 0], [0, 1, 0, 0, 0, 0, 0]])
    known = np.array([[1, 1, 1, 1, 1, 1, 0], [1, 1, 1, 1, 0, 0, 0], [1, 1, 1, 0, 0, 0, 0], [0] * 7], bool)
    z, c, d = rng.uniform(3, 6, (4, 7)), rng.random((4, 7)), np.array([4.0, 4.2, 5.0, 9.0])[person]
    expected = [by_the_paper(*(values[i, known[i]] for values in (z, c, d, person)), 0.3) for i in (0, 1)]
    loss, (by_depth, by_confidence) = jax.jit(jax.value_and_grad(ordinal_loss, (0, 1)))(z, c, d, known, person, 0.3)
    assert loss == pytest.approx(np.mean(expected), rel=1e-5)
    assert by_depth[:2][known[:2]].all() and not by_depth[2:].any() and not by_confidence.any()


@pytest.mark.parametrize("camera", ["absolute", "cell"])
def test_the_ordinal_loss_alone_repairs_swapped_depths(open_body, camera):
    model = ModelConfig(canvas=(384, 256), camera=camera, focal=400.0)
    weights = LossWeights(**dict.fromkeys(vars(LossWeights()), 0.0) | {"ordinal": 1.0})
    loss, skeleton = LossConfig(weights, max_cells=12), open_body.keypoint_model("superset")
    scene = SyntheticScenes(open_body, "crowd")[0]
    camera_of = scene.views[0].camera
    ranked = sorted(scene.people, key=lambda person: camera_of.from_world(person.keypoints3d.points)[14, 2])
    scene = dataclasses.replace(scene, people=(ranked[0], ranked[-1]))
    labels, k = warp_labels(scene, 0, Affine.shift(0, 0), model.canvas, open_body), camera_of.intrinsics
    example = build_example(np.random.default_rng(0), model, loss, None, labels, k, 1.0, np.ones(2))
    owners, near = assign(model, labels), example.filled & (example.person == 0)
    far = example.filled & ~near
    assert near.any() and len(set(np.searchsorted(np.cumsum(np.square(model.network.grids)), example.cells[far]))) > 1
    swapped = np.stack(
        [
            true_vector(model, open_body, scene, scene.people[1 - owners[cell].clip(0)], k, cell)
            for cell in example.cells
        ]
    )

    @jax.jit
    def descend(vectors):
        def ordinal(vectors):
            batch = jax.tree.map(lambda field: field[None], example)
            return loss_terms(model, loss, open_body, skeleton, None, vectors[None], batch)["ordinal"]

        repaired = jax.lax.fori_loop(0, 300, lambda _, now: now - 0.01 * jax.grad(ordinal)(now), vectors)
        return [place(model, skeleton, state, example.cells, k).transl[:, 2] for state in (vectors, repaired)]

    before, after = descend(swapped)
    assert before[near].min() > before[far].max() + 1
    assert after[near].max() < after[far].min()
