"""Whether people are predicted in their true order of distance."""

import itertools
from collections.abc import Sequence

import numpy as np

from hmr_core.evaluation.batch import Batch, Match
from hmr_core.evaluation.joints import PELVIS

SAME_DEPTH = 0.3
"""A pair whose true and predicted gaps are both under this many metres is right either way round."""


def depth_pairs(batch: Batch, match: Match, tolerances: Sequence[float]) -> dict[str, np.ndarray]:
    """Returns, for each matching rule with its tolerance, each scene's matched "pairs" and those rightly "ordered"."""
    rows = itertools.groupby(range(len(batch.scene)), batch.scene.__getitem__)
    first, second = np.array([pair for _, own in rows for pair in itertools.combinations(own, 2)], int).reshape(-1, 2).T
    true, found = (
        depths[..., first] - depths[..., second]
        for depths in (batch.true.joints[:, PELVIS, 2], batch.found.joints[match, PELVIS, 2])
    )
    close = np.maximum(np.abs(true), np.abs(found)) < np.array(tolerances)[:, None]
    ordered = (np.sign(true) == np.sign(found)) | close
    return {
        name: np.array([np.bincount(batch.scene[first], own, len(batch.scenes)) for own in flags])
        for name, flags in {"pairs": ~np.isnan(true + found), "ordered": ordered}.items()
    }
