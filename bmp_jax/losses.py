"""The terms of the loss. Each person contributes to those that their labels allow, and an empty term is zero."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from bmp_jax.config import LossConfig, ModelConfig
from bmp_jax.meshes import CONFIDENCE, DEPTH, place
from bmp_jax.targets import HIPS, Example
from hmr_core.geometry.camera import project
from hmr_core.geometry.similarity import SUPERSET_SIGMAS, oks
from smpl_jax import BodyModel, PointModel

_FOCAL_ALPHA, _FOCAL_GAMMA = 0.25, 2.0


def loss_terms(
    model: ModelConfig,
    config: LossConfig,
    body: BodyModel,
    skeleton: PointModel,
    logits: Float[Array, "batch cells"],
    vectors: Float[Array, "batch slots channels"],
    batch: Example,
) -> dict[str, Array]:
    """Returns the unweighted terms that have a weight, under `LossWeights`' names.

    Args:
        model: What the vectors mean.
        config: The form of the terms.
        body: For the vertex term.
        skeleton: `body.keypoint_model("superset")`.
        logits: The person map.
        vectors: The mesh map at `batch.cells`.
        batch: The targets.
    """
    placed = place(model, skeleton, vectors, batch.cells, batch.intrinsics)
    points = skeleton.pose(placed.rotations, placed.betas).vertices
    offsets = project(points + placed.transl[..., None, :], batch.intrinsics[:, None]) - batch.keypoints2d
    distance = jnp.square if config.distance == "squared" else jnp.abs

    def vertices() -> Array:
        predicted = body.pose(placed.rotations, placed.betas).vertices
        return _mean(distance(predicted - body.pose(batch.rotations, batch.betas).vertices), batch.has_body)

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
    }
    if model.network.predicts_depth:
        terms["depth"] = lambda: _mean(jnp.square(vectors[..., DEPTH] - batch.depth), batch.has_depth)
    return {name: term() for name, term in terms.items() if getattr(config.weights, name)}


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
