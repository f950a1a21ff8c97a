"""Whether people are predicted in their true order of distance."""

import itertools
from collections.abc import Sequence

import numpy as np

from hmr_core.evaluation.batch import Batch, Match
from hmr_core.evaluation.joints import PELVIS
from hmr_core.scene import Sighting

SAME_DEPTH = 0.3
"""A pair whose true and predicted gaps are both under this many metres is right either way round."""


def depth_pairs(
    batch: Batch, match: Match, tolerances: Sequence[float], guesses: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """Returns, for each matching rule with its tolerance, each scene's matched "pairs" and those rightly "ordered".

    `guesses` are a depth for each true person, to be scored on the same pairs in place of the predicted ones.
    """
    predicted = batch.found.joints[match, PELVIS, 2]
    predicted = predicted if guesses is None else np.where(np.isnan(predicted), np.nan, guesses)
    rows = itertools.groupby(range(len(batch.scene)), batch.scene.__getitem__)
    first, second = np.array([pair for _, own in rows for pair in itertools.combinations(own, 2)], int).reshape(-1, 2).T
    true, found = (depths[..., first] - depths[..., second] for depths in (batch.true.joints[:, PELVIS, 2], predicted))
    close = np.maximum(np.abs(true), np.abs(found)) < np.array(tolerances)[:, None]
    ordered = (np.sign(true) == np.sign(found)) | close
    return {
        name: np.array([np.bincount(batch.scene[first], own, len(batch.scenes)) for own in flags])
        for name, flags in {"pairs": ~np.isnan(true + found), "ordered": ordered}.items()
    }


def depth_by_feet(seen: Sighting) -> float:
    """The rule that lower feet are nearer, by the lowest keypoint that shows.

    The rule has no scale. Its gaps are tiny, so it passes every pair whose true gap is within the tolerance.
    """
    assert seen.keypoints and seen.visible is not None
    return -1e-6 * float(seen.keypoints.points[:, 1].max(where=seen.visible, initial=seen.box[1]))


def has_hidden_feet(seen: Sighting) -> bool:
    assert seen.keypoints and seen.visible is not None
    return not any(seen.visible[seen.keypoints.skeleton.index(f"{side}_ankle")] for side in ("left", "right"))
