"""COCO's keypoint average precision."""

import numpy as np
from jaxtyping import Bool, Float

from hmr_core.evaluation.matching import similarities
from hmr_core.scene import People, Scene

MAX_DETECTIONS = 20
_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_AREAS = {"all": (0, 1e10), "medium": (32**2, 96**2), "large": (96**2, 1e10)}


class AveragePrecision:
    """Accumulates images, then scores them as pycocotools does.

    One rule is added: in a view that may not list all its people, an unmatched detection is ignored if the box of its
    keypoints overlaps no labelled person's box.
    """

    def __init__(self) -> None:
        self._scores: list[np.ndarray] = []
        self._hits: dict[str, list[np.ndarray]] = {name: [] for name in _AREAS}
        self._ignored: dict[str, list[np.ndarray]] = {name: [] for name in _AREAS}
        self._truths = dict.fromkeys(_AREAS, 0)

    def add(self, scene: Scene, people: People) -> None:
        view, labelled = scene.views[0], [sighting for _, sighting in scene.sighted(0)]
        truths = sorted([*labelled, *view.ignore], key=lambda truth: truth.order)
        order = np.argsort(-people.score, kind="stable")[:MAX_DETECTIONS]
        keypoints = people.pixels[order].astype(np.float64)
        table = similarities(keypoints, truths)
        lowest, highest = keypoints.min(1), keypoints.max(1)
        boxes = np.reshape([sighting.box for sighting in labelled], (-1, 4))
        overlaps = ((lowest[:, None] < boxes[:, 2:]) & (highest[:, None] > boxes[:, :2])).all(-1).any(1)
        excused = ~overlaps & (not view.all_people_listed)

        crowd = np.array([truth in view.ignore for truth in truths], bool)
        scorable = ~crowd & np.array([truth.keypoints is not None for truth in truths], bool)
        true_areas, found_areas = np.array([truth.area for truth in truths]), (highest - lowest).prod(1)
        self._scores.append(people.score[order])
        for name, (low, high) in _AREAS.items():
            counted = scorable & (true_areas >= low) & (true_areas <= high)
            hit, absorbed = _match_greedily(table, counted, crowd)
            self._hits[name].append(hit)
            self._ignored[name].append(absorbed | (~hit & (excused | (found_areas < low) | (found_areas > high))))
            self._truths[name] += int(counted.sum())

    def metrics(self) -> dict[str, float | None]:
        """Returns the scores from 0 to 1, with None for a size of person that never occurs."""
        (precision, recall), (medium, _), (large, _) = map(self._curves, _AREAS)
        found = {"ap": precision, "ap50": precision[:1], "ap75": precision[5:6], "ap_medium": medium, "ap_large": large}
        return {
            name: float(values.mean()) if values.size else None for name, values in (found | {"ar": recall}).items()
        }

    def counts(self) -> tuple[int, int, int]:
        """Returns the numbers of hits at OKS 0.5, of detections that count there, and of people."""
        hits, ignored = (np.concatenate(table["all"], axis=1)[0] for table in (self._hits, self._ignored))
        return int(hits.sum()), int((~ignored).sum()), self._truths["all"]

    def _curves(self, area: str) -> tuple[np.ndarray, np.ndarray]:
        """Returns each threshold's precision at the 101 recalls, and its highest recall."""
        if not self._truths[area]:
            return np.zeros(0), np.zeros(0)
        order = np.argsort(-np.concatenate(self._scores), kind="stable")
        hits, ignored = (np.concatenate(table[area], axis=1)[:, order] for table in (self._hits, self._ignored))
        recall = hits.cumsum(1) / self._truths[area]
        precision = np.pad(hits.cumsum(1) / (~ignored).cumsum(1).clip(min=1), ((0, 0), (0, 1)))
        envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
        sampled = [row[np.searchsorted(reached, _RECALLS)] for row, reached in zip(envelope, recall, strict=True)]
        return np.array(sampled), hits.sum(1) / self._truths[area]


def _match_greedily(
    table: Float[np.ndarray, "detections truths"],
    counted: Bool[np.ndarray, " truths"],
    crowd: Bool[np.ndarray, " truths"],
) -> tuple[Bool[np.ndarray, "thresholds detections"], Bool[np.ndarray, "thresholds detections"]]:
    """Gives each detection in turn its most similar free truth, a counted one if possible. Crowds stay free.

    Returns:
        For each threshold, which detections took a counted truth, and which took another.
    """
    hit, absorbed = np.zeros((2, len(_THRESHOLDS), len(table)), bool)
    free, rows = np.ones((len(_THRESHOLDS), len(counted)), bool), np.arange(len(_THRESHOLDS))
    for detection, similarity in enumerate(table if len(counted) else ()):
        merit = np.where(free & (similarity >= _THRESHOLDS[:, None]), similarity + 2 * counted, -1)
        best = len(counted) - 1 - merit[:, ::-1].argmax(1)  # the last of equals, as in pycocotools
        matched = merit[rows, best] >= 0
        hit[:, detection], absorbed[:, detection] = matched & counted[best], matched & ~counted[best]
        free[rows, best] &= ~matched | crowd[best]
    return hit, absorbed
