"""The terms of the loss. Each person contributes to those that their labels allow, and an empty term is zero."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from bmp_jax.config import LossConfig, ModelConfig
from bmp_jax.discriminator import Discriminator
from bmp_jax.look import Looked
from bmp_jax.meshes import CONFIDENCE, DEPTH, Placed, place
from bmp_jax.targets import HIPS, Example
from hmr_core.geometry.camera import project
from hmr_core.geometry.similarity import SUPERSET_SIGMAS, oks
from hmr_core.nn.landmarks import heatmap_loss
from hmr_core.nn.shards import per_shard
from smpl_jax import BodyModel, PointModel
from smpl_jax.rotations import matrix_from_rotvec

_FOCAL_ALPHA, _FOCAL_GAMMA = 0.25, 2.0


def loss_terms(
    model: ModelConfig,
    config: LossConfig,
    body: BodyModel,
    skeleton: PointModel,
    logits: Float[Array, "batch cells"],
    vectors: Float[Array, "batch slots channels"],
    batch: Example,
    discriminator: Any = None,
) -> dict[str, Array]:
    """Returns the unweighted terms that have a weight, under `LossWeights`' names, and the "discriminator"'s own.

    Args:
        model: What the vectors mean.
        config: The form of the terms.
        body: For the vertex term.
        skeleton: `body.keypoint_model("superset")`.
        logits: The person map.
        vectors: The mesh map at `batch.cells`.
        batch: The targets.
        discriminator: Its parameters, for the adversarial term.
    """
    placed = place(model, skeleton, vectors, batch.cells, batch.intrinsics)
    points = skeleton.pose(placed.rotations, placed.betas).vertices
    offsets = project(points + placed.transl[..., None, :], batch.intrinsics[:, None]) - batch.keypoints2d
    distance = jnp.square if config.distance == "squared" else jnp.abs

    def vertices() -> Array:
        # On the CPU, many bodies are posed in a loop.
        predicted, true = (
            per_shard(lambda rows, body: body.pose(*rows).vertices, (own.rotations, own.betas), body)
            for own in (placed, batch)
        )
        return _mean(distance(predicted - true), batch.has_body)

    def keypoints_3d() -> Array:
        errors = _centred(points - batch.keypoints3d, batch.labelled3d)
        return _mean(distance(errors) * batch.labelled3d[..., None], batch.filled)

    def confidence() -> Array:
        similarity = oks(jax.lax.stop_gradient(offsets), batch.labelled2d, batch.area, SUPERSET_SIGMAS)
        return _mean(jnp.square(jax.nn.sigmoid(vectors[..., CONFIDENCE]) - similarity), batch.labelled2d.any(-1))

    terms: dict[str, Callable[[], Array]] = {
        "person": lambda: _focal(logits, batch),
        "pose": lambda: _mean(jnp.square(placed.rotations - batch.rotations), batch.has_body),
        "vertices": vertices,
        "keypoints_3d": keypoints_3d,
        "keypoints_2d": lambda: _mean(
            jnp.abs(offsets) / batch.pixel_unit[..., None, :] * batch.labelled2d[..., None], batch.filled
        ),
        "shape": lambda: _mean(jnp.square(placed.betas - batch.betas), batch.has_body),
        "confidence": confidence,
        "ordinal": lambda: ordinal_loss(
            placed.transl[..., 2],
            jax.nn.sigmoid(vectors[..., CONFIDENCE]),
            batch.distance,
            batch.has_distance,
            batch.person,
            config.same_depth,
        ),
    }
    if model.network.predicts_depth:
        terms["depth"] = lambda: _mean(jnp.square(vectors[..., DEPTH] - batch.depth), batch.has_depth)
    values = {name: term() for name, term in terms.items() if getattr(config.weights, name)}
    return values | (_adversarial(discriminator, placed, batch) if config.weights.adversarial else {})


def look_terms(
    model: ModelConfig, config: LossConfig, body: BodyModel, skeleton: PointModel, looked: Looked, crops: Example
) -> dict[str, Array]:
    """Returns the second look's terms, each named "look_" and its factor's name."""
    alone = dataclasses.replace(config, weights=dataclasses.replace(config.weights, ordinal=0.0, adversarial=0.0))
    terms = loss_terms(model.of_look, alone, body, skeleton, looked.logits, looked.vectors, crops)
    # Where there is nobody, every keypoint is known to be absent.
    nobody = crops.counted & ~crops.positive
    pixels = jnp.where(nobody[..., None], -1.0, crops.keypoints2d[:, 0])
    terms["heatmaps"] = heatmap_loss(looked.heatmaps, pixels, crops.labelled2d[:, 0] | nobody)
    return {f"look_{name}": value for name, value in terms.items()}


def ordinal_loss(
    depth: Float[Array, "batch slots"],
    confidence: Float[Array, "batch slots"],
    distance: Float[Array, "batch slots"],
    known: Bool[Array, "batch slots"],
    person: Int[Array, "batch slots"],
    same_depth: float,
) -> Array:
    """The paper's L_rank, over each image's pairs of people and then over the images that have a pair.

    Args:
        depth: Predicted, from the camera channels.
        confidence: Weighs a pair. It gets no gradient, since doubting everyone would be the cheapest way out.
        distance: What the order is taken from, where `known`.
        person: Cells of any level pair up, but not with their own person's. Every pair of people counts alike.
        same_depth: The paper's T.
    """
    gap, true_gap = (values[:, :, None] - values[:, None] for values in (depth, distance))
    each = jnp.where(jnp.abs(true_gap) > same_depth, jax.nn.softplus(-jnp.sign(true_gap) * gap), jnp.square(gap))
    same = person[:, :, None] == person[:, None]
    share = known.astype(depth.dtype) / (same & known[:, None]).sum(-1).clip(min=1)
    pairs = share[:, :, None] * share[:, None] * ~same
    sure, count = jax.lax.stop_gradient(confidence), pairs.sum((1, 2))
    return _mean((pairs * sure[:, :, None] * sure[:, None] * each).sum((1, 2)) / count.clip(min=1), count > 0)


def _adversarial(params: Any, placed: Placed, batch: Example) -> dict[str, Array]:
    """Least squares, summed over the discriminator's outputs, with a real body for each predicted one."""
    assert batch.real_pose is not None
    fake: Any = Discriminator().apply({"params": params}, placed.rotations[..., 1:, :, :], placed.betas)
    real: Any = Discriminator().apply({"params": params}, matrix_from_rotvec(batch.real_pose), batch.real_betas)
    return {
        "adversarial": _mean(jnp.square(fake - 1).sum(-1), batch.filled),
        "discriminator": _mean((jnp.square(real - 1) + jnp.square(fake)).sum(-1), batch.filled),
    }


def _focal(logits: Float[Array, "batch cells"], batch: Example) -> Array:
    each = optax.sigmoid_focal_loss(logits, batch.positive.astype(logits.dtype), alpha=_FOCAL_ALPHA, gamma=_FOCAL_GAMMA)
    return jnp.sum(each, where=batch.counted) / (batch.positive.sum() + 1)


def _centred(errors: Float[Array, "*batch 24 3"], labelled: Array) -> Float[Array, "*batch 24 3"]:
    """Removes the error of the hips' midpoint, or the labelled joints' mean error where a hip has no label."""
    hips = jnp.zeros(labelled.shape[-1], bool).at[jnp.array(HIPS)].set(True)
    anchors = jnp.where((labelled | ~hips).all(-1, keepdims=True), hips, labelled)[..., None]
    return errors - (errors * anchors).sum(-2, keepdims=True) / anchors.sum(-2, keepdims=True).clip(min=1)


def _mean(values: Float[Array, "batch slots ..."], counted: Array) -> Array:
    """Averages each slot's values, then the slots that count, over the whole batch."""
    each = values.reshape(*counted.shape, -1).mean(-1)
    return jnp.sum(each, where=counted) / counted.sum().clip(min=1)
