"""From the points that a network predicts to a body in the world."""

import dataclasses
from pathlib import Path

import numpy as np
from jaxtyping import Float

from hmr_core.data.datasets import Locations
from hmr_core.devices import Copies
from hmr_core.geometry.placing import placed
from lmt_jax.config import FitConfig
from lmt_jax.framing import Cuboid
from smpl_jax import BodyModel
from smpl_jax.fitting import Adam, LevenbergMarquardt, VPoser, fit_joints, fit_vertices


class SurfaceFitter:
    """Fits the body to sub-vertices, or to Human3.6M's joints if there are no `indices`. `robust` is for the joints."""

    def __init__(
        self, config: FitConfig, body: Copies[BodyModel], indices: np.ndarray | None, robust: bool = False
    ) -> None:
        self._body, self._indices, self._robust = body, indices, robust
        self.solver: Adam | LevenbergMarquardt = LevenbergMarquardt()
        if config.solver == "adam":
            self.solver = Adam(VPoser.load(_located(config.vposer)) if config.vposer else VPoser.shipped())
            if not config.regularised:
                self.solver = dataclasses.replace(
                    self.solver, latent_weight=0.0, shape_weight=0.0, wrist_weight=0.0, angle_weight=0.0
                )

    def __call__(self, points: Float[np.ndarray, "points 3"], cuboid: Cuboid) -> dict[str, np.ndarray]:
        """Returns the fields of a row of `People` for points in a cuboid's frame. Positions are float64."""
        body = self._body.here
        if self._indices is None:
            fit = fit_joints(body, points, skeleton="h36m", robust=self._robust, solver=self.solver)
        else:
            fit = fit_vertices(body, points, indices=self._indices, solver=self.solver)
        row = placed(body, fit.params, cuboid.rotation, cuboid.centre)
        return row | {"residual": np.asarray(fit.residual), "points": cuboid.to_world(points)}


def _located(vposer: str) -> Path:
    """Weights name VPoser where it lay in training. Elsewhere, a file of that name in its usual place will do."""
    named, usual = Path(vposer), Locations.find().file("vposer")
    return usual if not named.exists() and usual.name == named.name else named
