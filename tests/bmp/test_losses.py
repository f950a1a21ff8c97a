import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from bmp_jax.config import LossConfig, LossWeights, ModelConfig
from bmp_jax.discriminator import Discriminator
from bmp_jax.losses import loss_terms
from bmp_jax.targets import assign, build_example
from hmr_core.data.labels import warp_labels
from hmr_core.data.synthetic import SyntheticScenes
from hmr_core.geometry.affine import Affine
from hmr_core.geometry.similarity import SUPERSET_SIGMAS
from tests.bmp.oracle import true_vector

MODEL = ModelConfig(canvas=(256, 256), camera="cell", focal=300.0)
LOSS = LossConfig(LossWeights(ordinal=0.1, adversarial=0.01), max_cells=8)


def plain_discriminator():
    """Scores the first entry of each joint's matrix, 0.25 for the whole pose, and the first beta if it is positive."""
    shapes = jax.eval_shape(Discriminator().init, jax.random.key(0), np.zeros((23, 3, 3)), np.zeros(10))["params"]
    params = jax.tree.map(lambda like: np.zeros(like.shape, np.float32), shapes)
    for layer in ("joint0", "joint1", "shape0", "shape1"):
        params[layer]["kernel"][0, 0] = 1
    params["joint_kernel"][:, 0], params["pose2"]["bias"][0] = 1, 0.25
    return params


@jax.jit
def measure(body, skeleton, logits, vectors, example, discriminator):
    """Each term, and its gradient with respect to the mesh vectors."""

    def terms(vectors):
        batch = jax.tree.map(lambda field: field[None], example)
        return loss_terms(MODEL, LOSS, body, skeleton, logits[None], vectors[None], batch, discriminator)

    values, pull_back = jax.vjp(terms, vectors)
    unit = [{other: jnp.float32(other == name) for other in values} for name in ("confidence", "keypoints_2d")]
    return values, *(pull_back(weights)[0] for weights in (*unit, dict.fromkeys(values, jnp.float32(1))))


@pytest.fixture(scope="module")
def truth(either_body):
    scene = next(scene for scene in SyntheticScenes(either_body, "easy") if len(scene.people) == 2)
    labels, k = warp_labels(scene, 0, Affine.shift(0, 0), MODEL.canvas, either_body), scene.views[0].camera.intrinsics
    example = build_example(
        np.random.default_rng(0), MODEL, LOSS, None, labels, k, 300 / k[0, 0], np.array([256.0, 128.0])
    )
    real = np.random.default_rng(0).normal(0, 0.5, (8, 24, 3)).astype(np.float32)
    example = dataclasses.replace(example, real_pose=real[:, 1:], real_betas=real[:, :10, 0])
    owners, discriminator = assign(MODEL, labels), plain_discriminator()
    assert example.filled.all()
    vectors = np.stack(
        [true_vector(MODEL, either_body, scene, scene.people[owners[cell]], k, cell) for cell in example.cells]
    )
    skeleton = either_body.keypoint_model("superset")

    def run(logits=None, vectors=vectors, **changes):
        logits = np.where(example.positive, 20, -20).astype(np.float32) if logits is None else logits
        return measure(either_body, skeleton, logits, vectors, dataclasses.replace(example, **changes), discriminator)

    return example, vectors, run


def test_the_truth_costs_nothing(truth):
    terms, *_ = truth[2]()
    assert set(terms) == {*vars(LOSS.weights), "discriminator"} - {"heatmaps"}
    assert max(terms[name] for name in terms.keys() - {"ordinal", "adversarial", "discriminator"}) < 1e-6


def test_the_adversarial_terms_are_least_squares(truth):
    example, _, run = truth

    def scores(rotations, betas):
        return np.column_stack([rotations[:, :, 0, 0], np.full(len(betas), 0.25), betas[:, 0].clip(min=0)])[:5]

    real = Rotation.from_rotvec(example.real_pose.reshape(-1, 3)).as_matrix().reshape(8, 23, 3, 3)
    real, fake = scores(real, example.real_betas), scores(example.rotations[:, 1:], example.betas)
    terms, *_ = run(filled=np.arange(8) < 5)
    assert terms["adversarial"] == pytest.approx(((fake - 1) ** 2).sum(1).mean(), rel=1e-4)
    assert terms["discriminator"] == pytest.approx(((real - 1) ** 2 + fake**2).sum(1).mean(), rel=1e-4)


def test_a_turned_body_costs_its_matrices_and_vertices_distance(truth, either_body):
    example, _, run = truth
    turn, rotations = Rotation.from_rotvec([0, 0.5, 0]).as_matrix().astype(np.float32), example.rotations.copy()
    rotations[:, 0] = turn @ rotations[:, 0]
    terms, *_ = run(rotations=rotations)
    assert terms["pose"] == pytest.approx(4 * (1 - np.cos(0.5)) / (24 * 9), rel=1e-3)
    posed = either_body.pose(example.rotations, example.betas)
    about_pelvis = np.asarray(posed.vertices - posed.joints[:, :1])
    assert terms["vertices"] == pytest.approx(np.mean((about_pelvis @ turn.T - about_pelvis) ** 2), rel=1e-3)


def test_the_focal_loss_of_an_undecided_map(truth):
    example, _, run = truth
    counted = example.positive | (np.arange(len(example.positive)) < 100)
    positives, negatives = example.positive.sum(), (counted & ~example.positive).sum()
    expected = 0.5**2 * np.log(2) * (0.25 * positives + 0.75 * negatives) / (positives + 1)
    assert run(np.zeros(len(counted), np.float32), counted=counted)[0]["person"] == pytest.approx(expected, rel=1e-5)


def test_known_errors_cost_what_the_formulas_say(truth):
    example, _, run = truth
    moved = example.keypoints3d + np.float32(5)  # a shift of the whole skeleton is free
    moved[:, 0, 1] += 0.3
    terms, *_ = run(
        keypoints2d=example.keypoints2d + np.float32([3, 4]),
        keypoints3d=moved,
        betas=example.betas + 2,
        depth=example.depth + 3,
    )
    similarity = np.exp(-25 / (8 * SUPERSET_SIGMAS**2 * example.area[:, None])).mean(1)
    expected = {
        "keypoints_2d": (3 / 256 + 4 / 128) / 2,
        "keypoints_3d": 0.3**2 / 72,
        "shape": 4,
        "depth": 9,
        "confidence": np.mean((1 - similarity) ** 2),
    }
    assert {name: float(terms[name]) for name in expected} == pytest.approx(expected, rel=1e-3)
    assert terms["vertices"] > 1e-4


def test_unlabelled_hips_do_not_centre_the_skeleton(truth):
    example, _, run = truth
    points, labelled = example.keypoints3d.copy(), example.labelled3d.copy()
    points[:, 2], labelled[:, 2] = 0, False
    assert run(keypoints3d=points, labelled3d=labelled)[0]["keypoints_3d"] < 1e-9


def test_the_confidence_term_moves_only_the_confidence(truth):
    example, vectors, run = truth
    _, confidence, keypoints, _ = run(
        vectors=np.where(np.arange(159) == 157, 0, vectors), keypoints2d=example.keypoints2d + 3
    )
    assert np.flatnonzero(np.abs(confidence).sum(0)).tolist() == [157]
    assert np.abs(keypoints[:, :157]).sum() > 0


@pytest.mark.parametrize(
    ("absent", "silent"),
    [
        (["labelled2d"], ["keypoints_2d", "confidence"]),
        (["labelled3d", "has_body", "has_depth"], ["keypoints_3d", "pose", "shape", "vertices", "depth"]),
        (["person"], ["ordinal"]),  # everyone is one person
        (["has_distance"], ["ordinal"]),
        (
            ["labelled2d", "labelled3d", "has_body", "has_depth", "has_distance", "filled"],
            {*vars(LOSS.weights), "discriminator"} - {"person", "heatmaps"},
        ),
    ],
)
def test_only_the_labels_that_exist_contribute(truth, absent, silent):
    example, vectors, run = truth
    noisy = vectors + np.random.default_rng(0).normal(0, 0.3, vectors.shape).astype(np.float32)
    terms, *_, gradient = run(vectors=noisy, **{name: np.zeros_like(getattr(example, name)) for name in absent})
    assert {name for name, value in terms.items() if value == 0} == set(silent)
    assert np.isfinite(gradient).all()
