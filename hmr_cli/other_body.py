"""`predict --body FILE` for weights that are on the open body: their results are refitted to that one."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hmr_core import weights as stored
from hmr_core.bodies import BodyConfig, body_for_weights
from hmr_core.geometry.affine import Size
from hmr_core.geometry.camera import Camera
from hmr_core.scene import People, Predictor, Scene
from smpl_jax import BodyModel


def body_to_refit_to(weights: str, body: str | None) -> BodyModel | None:
    """Returns the body that `--body` names, unless it is the weights' own or they are not on the open body."""
    if body is None or stored.is_torch_file(Path(weights)):
        return None
    if weights != stored.STARTER:
        trained_with = stored.load_weights(Path(weights), stored.stored_method(Path(weights))).provenance.fingerprint
        if not (trained_with and trained_with.is_open):
            return None
    target = body_for_weights(BodyConfig(), body)
    return None if target.fingerprint.is_open else target


class Refitted:
    """A `Predictor` whose people are another's, moved to this `body`."""

    def __init__(self, predictor: Predictor, body: BodyModel) -> None:
        self._predictor, self.body = predictor, body

    def predict(self, scenes: Sequence[Scene]) -> list[People]:
        from hmr_core.export.refit import refit  # slow to import

        return [refit(people, self._predictor.body, self.body) for people in self._predictor.predict(scenes)]

    def assumed_camera(self, size: Size) -> Camera:
        return self._predictor.assumed_camera(size)

    def describe(self) -> dict[str, Any]:
        return self._predictor.describe()


@dataclasses.dataclass
class Residuals:
    """How far refitted surfaces lie from those of the weights' own body."""

    source: BodyModel
    total: float = 0.0
    worst: float = 0.0
    count: int = 0

    def add(self, residuals: Sequence[float] | np.ndarray) -> None:
        self.total, self.count = self.total + float(np.nansum(residuals)), self.count + len(residuals)
        self.worst = float(np.nanmax([self.worst, *residuals]))

    def meta(self) -> dict[str, Any]:
        residual = {"mean": self.total / max(self.count, 1), "worst": self.worst}
        return {"refitted_from": dataclasses.asdict(self.source.fingerprint), "refit_residual": residual}

    def report(self, file: str) -> None:
        if self.count:
            mean, worst = 1000 * self.total / self.count, 1000 * self.worst
            print(f"Refitted to {file}: the residual is {mean:.1f} mm on average, and {worst:.1f} mm at worst.")
