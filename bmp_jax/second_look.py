"""Prediction's second look: each person that the first pass proposes is cut out, seen again and judged again."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float

from bmp_jax.canvas import crop_of
from bmp_jax.config import BmpConfig, ModelConfig
from bmp_jax.decoding import Detections, suppress
from bmp_jax.look import LOOK, Look, Looked, hints_of
from bmp_jax.meshes import CONFIDENCE, Placed, place
from hmr_core import programs
from hmr_core.geometry.affine import Image, frame_box
from hmr_core.geometry.camera import NEAR, project
from hmr_core.nn.compiling import jit_network
from hmr_core.nn.compute import Compute, Precision
from hmr_core.nn.landmarks import deviation
from smpl_jax import PointModel
from smpl_jax.fitting.aligning import align
from smpl_jax.rig import exact

_FLESH = 0.08  # metres by which a body reaches past its keypoints
_SMALLEST = 8.0  # pixels along a box's side
_LEAST_MASS = 0.08  # of a peak that is aligned to
_TRUST = 0.7  # a peak's error over its spread, which includes that of the targets it was taught
_SUREST = 10  # keypoints whose peaks speak for a person, since the others may be hidden


def look_network(model: ModelConfig, compute: Compute = Compute()) -> Look:  # noqa: B008
    return Look(model.look, model.network.vit, compute)


def look_again(
    config: BmpConfig,
    precision: Precision,
    prepared: Any,
    skeleton: PointModel,
    image: Image,
    intrinsics: Float[np.ndarray, "3 3"],
    proposed: Detections,
) -> Detections:
    """Returns, on the host, those of the first pass's people who still pass, with their new meshes and scores."""
    model, decode, count = config.model, config.decode, int(proposed.count)
    if not count:
        return proposed
    intrinsics, frame = intrinsics.astype(np.float32), frame_box(image.shape[1::-1]).astype(np.float32)
    boxes, hints = jax.device_get(_outlines(skeleton, proposed.placed, intrinsics, frame))
    placed, score = jax.tree.map(np.array, proposed.placed), np.full_like(proposed.score, -1)

    def look_at(rows: np.ndarray) -> None:
        chunk, started = 1 if jax.default_backend() == "cpu" else 8, []
        for members in np.resize(rows, len(rows) + -len(rows) % chunk).reshape(-1, chunk):
            affines = [crop_of(boxes[row], decode.look_margin, model.of_look.canvas) for row in members]
            images = np.stack([affine.warp(image, model.of_look.canvas) for affine in affines])
            own = np.array([affine.apply(hints[row]) for affine, row in zip(affines, members, strict=True)], np.float32)
            cameras = np.array([affine.matrix @ intrinsics for affine in affines], np.float32)
            looked = _look(model, precision, prepared, images, own)
            started.append((members, _judge(model, decode.align, skeleton, looked, cameras)))
        for members, (new, sure) in jax.device_get(started):
            score[members] = sure * proposed.score[members] ** 0.25
            for name, column in vars(placed).items():
                column[members] = getattr(new, name)

    peak = np.ones(count, bool) if proposed.peak is None else np.asarray(proposed.peak[:count])
    look_at(np.flatnonzero(peak))
    least = min(decode.min_score, decode.min_score_in_company if score.max() > decode.min_score else 1.0)
    if score.max() > least and not peak.all():
        taken = np.asarray(_outlines(skeleton, placed, intrinsics, frame)[1])[score > least]
        reaches = decode.overlooked * intrinsics[0, 0] / np.asarray(proposed.placed.transl)[:, 2]
        look_at(_apart(np.flatnonzero(~peak), hints, reaches, taken))
    again = dataclasses.replace(proposed, score=score, placed=placed)  # type: ignore[arg-type]
    return jax.device_get(_survivors(skeleton, again, intrinsics, frame, least, decode.max_similarity))


def _apart(rows: np.ndarray, hints: np.ndarray, reaches: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """Returns those rows whose hints lie beyond their reach, in pixels, from the `taken` ones and from each other's."""
    kept = []
    for row in rows:
        if np.linalg.norm(taken - hints[row], axis=-1).mean(-1).min() > reaches[row]:
            kept.append(row)
            taken = np.concatenate([taken, hints[row, None]])
    return np.array(kept, int)


def _sighted(skeleton: PointModel, placed: Placed, intrinsics: Array, frame: Array) -> tuple[Array, Array]:
    """Returns each person's pixels, and their box within the frame."""
    points = skeleton.pose(placed.rotations, placed.betas, placed.transl).vertices
    pixels, reach = project(points, intrinsics), _FLESH * intrinsics[0, 0] / points[..., 2:].clip(min=NEAR)
    lowest = (pixels - reach).min(1).clip(frame[:2], frame[2:] - _SMALLEST)
    return pixels, jnp.concatenate([lowest, (pixels + reach).max(1).clip(lowest + _SMALLEST, frame[2:])], -1)


@programs.jit
def _outlines(skeleton: PointModel, placed: Placed, intrinsics: Array, frame: Array) -> tuple[Array, Array]:
    pixels, boxes = _sighted(skeleton, placed, intrinsics, frame)
    return boxes, hints_of(pixels, jnp.ones(pixels.shape[:2], bool))


@functools.partial(jit_network, static_argnums=(0, 1))
def _look(model: ModelConfig, precision: Precision, prepared: Any, crops: Array, hints: Array) -> Any:
    own = {**prepared, "params": prepared["params"][LOOK]}
    looked: Any = look_network(model, Compute(precision)).apply(own, crops, hints)
    return looked._replace(heatmaps=None)


@functools.partial(programs.jit, static_argnums=(0, 1))
def _judge(
    model: ModelConfig, aligned: bool, skeleton: PointModel, looked: Looked, intrinsics: Array
) -> tuple[Placed, Array]:
    """Returns the mesh and the score that each crop gives."""
    placed = place(model.of_look, skeleton, looked.vectors, jnp.zeros((len(intrinsics), 1), int), intrinsics)
    start = placed.rotations[:, 0], placed.betas[:, 0], placed.transl[:, 0]

    def aligned_one(start: Any, pixels: Array, mass: Array, camera: Array) -> tuple[Array, Array, Array]:
        deviations = jnp.where(mass > _LEAST_MASS, _TRUST * deviation(mass), jnp.inf)
        return align(skeleton, start, pixels, deviations, Partial(lambda k, points: project(points, k)[None], camera))

    with jax.default_matmul_precision(exact()):
        body = jax.vmap(aligned_one)(start, looked.pixels, looked.mass, intrinsics) if aligned else start
    there, confidence = jax.nn.sigmoid(looked.logits[:, 0]), jax.nn.sigmoid(looked.vectors[:, 0, CONFIDENCE])
    sharpness = jnp.sort(looked.mass)[:, -_SUREST:].mean(-1)
    return Placed(*body), sharpness * (there * confidence) ** 0.25


@programs.jit
def _survivors(
    skeleton: PointModel, found: Detections, intrinsics: Array, frame: Array, min_score: Array, max_similarity: Any
) -> Detections:
    """Two proposals may now have settled on one person."""
    order = jnp.argsort(-found.score)
    pixels, boxes = _sighted(skeleton, found.placed, intrinsics, frame)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(-1)
    kept, count, _ = suppress(pixels[order], areas[order], found.score[order] > min_score, max_similarity, len(order))
    score, placed, depth = jax.tree.map(lambda field: field[order[kept]], (found.score, found.placed, found.depth))
    return Detections(count, found.overflow, score, placed, depth)
