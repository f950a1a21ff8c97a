"""How far the recovered bodies' keypoints land from the detected ones, camera by camera."""

import array
import collections
from collections.abc import Mapping

import numpy as np
from jaxtyping import Float

from hmr_core.capture import anatomy
from hmr_core.capture.sightings import LEAST_CONFIDENCE
from hmr_core.geometry.camera import Camera
from hmr_core.scene import People


class ReprojectionErrors:
    """Collects distances in each camera's own pixels, through its lens, with outliers left in."""

    def __init__(self, cameras: Mapping[str, Camera]) -> None:
        self._cameras = cameras
        self._distances = {name: array.array("f") for name in cameras}
        self._nearest = {name: array.array("f") for name in cameras}
        self._matched: collections.Counter[str] = collections.Counter()

    def add(self, people: People, detections: Mapping[str, Float[np.ndarray, "people 17 3"]]) -> None:
        """Measures one frame: to the keypoints that were matched, or else to the nearest of the `detections`."""
        if people.observed is None or not len(people):
            return
        for view, (name, camera) in enumerate(self._cameras.items()):
            pixels, observed = camera.project(people.keypoints3d), people.observed[:, view]
            self._matched[name] += int(observed.any((1, 2)).sum())
            if not observed.any() and len(detections.get(name, ())):
                pairs = _distances(pixels[:, None], detections[name]).reshape(-1, 17)
                kept, distances = self._nearest, pairs[np.nan_to_num(anatomy.quantile(pairs), nan=np.inf).argmin()]
            else:
                kept, distances = self._distances, _distances(pixels, observed)
            kept[name].extend(distances[np.isfinite(distances)].tolist())

    def summary(self) -> dict[str, dict[str, float | None]]:
        """Returns each camera's `median` and `mean` (None without keypoints), and how many rows it `matched`.

        Unmatched detections are bystanders, and count only where they are the majority: the mark of a wrong camera.
        """
        counted = {
            name: matched + self._nearest[name] if len(self._nearest[name]) > len(matched) else matched
            for name, matched in self._distances.items()
        }
        return {
            name: {
                "median": round(float(np.median(distances)), 3) if distances else None,
                "mean": round(float(np.mean(distances)), 3) if distances else None,
                "matched": self._matched[name],
            }
            for name, distances in counted.items()
        }


def _distances(pixels: np.ndarray, observed: np.ndarray) -> np.ndarray:
    return np.where(observed[..., 2] >= LEAST_CONFIDENCE, anatomy.length(pixels - observed[..., :2]), np.nan)
