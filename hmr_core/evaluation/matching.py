"""Which prediction belongs to which person, judged in the image."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import linear_sum_assignment

from hmr_core.geometry.similarity import COCO_SIGMAS, oks
from hmr_core.scene import Sighting
from smpl_jax.skeletons import COCO


def similarities(
    keypoints: Float[np.ndarray, "predictions 17 2"], truths: Sequence[Sighting]
) -> Float[np.ndarray, "predictions truths"]:
    """Returns COCO's OKS of every pair.

    As in COCO, a truth without keypoints is compared by how far each point lies outside its box grown threefold.
    """
    table = np.zeros((len(keypoints), len(truths)))
    for column, truth in enumerate(truths):
        if truth.keypoints:
            labels = truth.keypoints.as_skeleton(COCO)
            offsets, labelled = keypoints - labels.points, labels.labelled
        else:
            sides = truth.box[2:] - truth.box[:2]
            offsets = keypoints - keypoints.clip(truth.box[:2] - sides, truth.box[2:] + sides)
            labelled = np.ones(len(COCO), bool)
        table[:, column] = oks(offsets, labelled, np.asarray(truth.area), COCO_SIGMAS)
    return table


def match_one_to_one(
    table: Float[np.ndarray, "predictions truths"], threshold: float
) -> tuple[Int[np.ndarray, " pairs"], Int[np.ndarray, " pairs"]]:
    """Returns the rows and columns of the most pairs that reach the threshold; of such choices, the most alike."""
    allowed = table >= threshold
    rows, columns = linear_sum_assignment(allowed * (min(table.shape) + table), maximize=True)
    return rows[allowed[rows, columns]], columns[allowed[rows, columns]]
