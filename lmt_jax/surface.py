"""From the points that a network predicts to a body in the world."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from lmt_jax.config import FitConfig
from lmt_jax.framing import Cuboid
from smpl_jax import BodyModel, frames
from smpl_jax.fitting import Adam, LevenbergMarquardt, VPoser, fit_joints, fit_vertices

_REGULARISERS = ("latent_weight", "shape_weight", "wrist_weight", "angle_weight")


class SurfaceFitter:
    """Fits the body to sub-vertices, or to Human3.6M's joints if there are no `indices`."""

    def __init__(self, config: FitConfig, body: BodyModel, indices: np.ndarray | None) -> None:
        self._body, self._indices = body, indices
        self._solver: Adam | LevenbergMarquardt = LevenbergMarquardt()
        if config.solver == "adam":
            self._solver = Adam(VPoser.load(config.vposer) if config.vposer else VPoser.shipped())
            if not config.regularised:
                self._solver = dataclasses.replace(self._solver, **dict.fromkeys(_REGULARISERS, 0.0))

    def __call__(self, points: Float[np.ndarray, "points 3"], cuboid: Cuboid) -> dict[str, np.ndarray]:
        """Returns the fields of a row of `People` for points in a cuboid's frame. Positions are float64."""
        if self._indices is None:
            fit = fit_joints(self._body, points, skeleton="h36m", robust=False, solver=self._solver)
        else:
            fit = fit_vertices(self._body, points, indices=self._indices, solver=self._solver)
        row = jax.device_get(_turned(self._body, fit.params, cuboid.rotation.astype(np.float32)))
        moved = {name: row[name] + cuboid.centre for name in ("transl", "vertices", "keypoints3d")}
        return row | moved | {"residual": np.asarray(fit.residual), "points": cuboid.to_world(points)}


@jax.jit
def _turned(body: BodyModel, params: Mapping[str, Any], rotation: Array) -> dict[str, Any]:
    turned: dict[str, Any] = frames.transformed(body, dict(params), rotation, np.zeros(3, np.float32))
    posed = body(**turned)
    return turned | {"vertices": posed.vertices, "keypoints3d": body.keypoints(posed, "coco")}
