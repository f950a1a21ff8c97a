"""The visibility input: 1 for a sub-vertex that a view sees, -1 for a hidden one, and 0 where there is no mesh.

The paper's 1 and 0 are the same input up to the fusion layer's scale and bias.
"""

import dataclasses
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from hmr_core.geometry.crops import Box
from hmr_core.geometry.visibility import vertex_visibility
from hmr_core.nn.shards import per_shard
from hmr_core.scene import People, Predictor, Scene, View
from smpl_jax import BodyModel
from smpl_jax.fitting import LevenbergMarquardt, fit_vertices
from smpl_jax.skeletons import COCO

_MIN_OVERLAP = 0.2
_FIRST_PASS_STEPS = 5
_HIPS = [COCO.index("left_hip"), COCO.index("right_hip")]


def visibility(
    meshes: Float[Array, "*batch vertices 3"], body: BodyModel, indices: Int[Array, " points"]
) -> Float[Array, "*batch points"]:
    """Runs the ray test on meshes that are measured from their cameras. A mesh of NaN stands for none."""
    seen = vertex_visibility(meshes, jnp.asarray(body.faces), indices)
    return jnp.where(jnp.isfinite(meshes[..., :1, 0]), 2 * seen.astype(meshes.dtype) - 1, 0)


def first_pass_meshes(
    points: Float[Array, "batch points 3"], eyes: Float[Array, "batch views 3"], body: BodyModel, indices: Array
) -> Float[Array, "batch views vertices 3"]:
    """Fits a rough mesh to the points that LMT predicts without visibility, and measures it from each camera."""
    return per_shard(_rough_meshes, points, body, indices)[:, None] - eyes[:, :, None]


def _rough_meshes(points: Array, body: BodyModel, indices: Array) -> Array:
    return fit_vertices(body, points, indices=indices, solver=LevenbergMarquardt(max_steps=_FIRST_PASS_STEPS)).vertices


def require_same_mesh(body: BodyModel, single_view: Predictor) -> None:
    body.fingerprint.require(single_view.body.fingerprint, ("topology",), "the single-view method")


def look_once(single_view: Predictor, scene: Scene, views: Sequence[View]) -> list[People]:
    """Returns the people that a single-view method finds in each view."""
    return single_view.predict([dataclasses.replace(scene, views=(view,), people=(), hints=None) for view in views])


def single_view_mesh(people: People, box: Box, distance: float, body: BodyModel) -> Float[np.ndarray, "vertices 3"]:
    """Returns the mesh of whoever fills a box best, moved along its line of sight to the pelvis's `distance`."""
    if len(people):
        assert people.vertices is not None
        lowest, highest = people.pixels.min(1), people.pixels.max(1)
        shared = (np.minimum(highest, box[2:]) - np.maximum(lowest, box[:2])).clip(min=0).prod(1)
        overlaps = shared / ((highest - lowest).prod(1) + (box[2:] - box[:2]).prod() - shared)
        if overlaps[row := np.argmax(overlaps)] >= _MIN_OVERLAP:
            pelvis = people.keypoints3d[row, _HIPS].mean(0)
            return (people.vertices[row] + pelvis * (distance / np.linalg.norm(pelvis) - 1)).astype(np.float32)
    return np.full((body.num_vertices, 3), np.nan, np.float32)
