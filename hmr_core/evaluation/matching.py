"""Which prediction belongs to which person: one to one, or by the papers' kinder rules."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.optimize import linear_sum_assignment

from hmr_core.evaluation.joints import FOURTEEN, PELVIS, from_coco, labelled_points
from hmr_core.evaluation.ledger import measured_mean
from hmr_core.evaluation.metrics import distances, procrustes
from hmr_core.geometry.camera import project
from hmr_core.geometry.similarity import COCO_SIGMAS, oks
from hmr_core.scene import Keypoints, Person, Scene, Sighting
from smpl_jax.skeletons import COCO, H36M

MISSED = -1
MIN_SIMILARITY = 0.5
MAX_METRES = 0.5
MUPOTS_PIXELS = 40
_CENTRE_SIGMA = 0.15  # of a box's long side
_MUPOTS_JOINTS = [joint for joint in FOURTEEN if joint != H36M.index("head")]


@dataclasses.dataclass(frozen=True, eq=False)
class Frame:
    """What a rule has to go by in one scene. It returns each true person's prediction, or `MISSED`.

    Attributes:
        true: Human3.6M's joints, with NaN where there is no label.
        found: The predictions' joints. The other fields are theirs too, as in `People`.
    """

    scene: Scene
    persons: list[Person]
    true: Float[np.ndarray, "people 17 3"]
    found: Float[np.ndarray, "predictions 17 3"]
    keypoints3d: Float[np.ndarray, "predictions 17 3"]
    keypoints2d: Float[np.ndarray, "predictions 17 2"] | None = None
    intrinsics: Float[np.ndarray, "predictions 3 3"] | None = None

    @property
    def sightings(self) -> list[Sighting]:
        return [seen for person in self.persons if (seen := person.sightings[0])]

    @property
    def pixels(self) -> Float[np.ndarray, "predictions 17 2"]:
        return np.full((len(self.found), len(COCO), 2), np.nan) if self.keypoints2d is None else self.keypoints2d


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
    rows, columns = linear_sum_assignment(np.where(allowed, min(table.shape) + table, 0), maximize=True)
    return rows[allowed[rows, columns]], columns[allowed[rows, columns]]


def touch_nobody(
    keypoints: Float[np.ndarray, "predictions 17 2"], truths: Sequence[Sighting]
) -> Bool[np.ndarray, " predictions"]:
    """Tells which predictions' keypoints have a box that overlaps none of these people's."""
    boxes = np.reshape([truth.box for truth in truths], (-1, 4))
    lowest, highest = keypoints.min(1)[:, None], keypoints.max(1)[:, None]
    return ~((lowest < boxes[:, 2:]) & (highest > boxes[:, :2])).all(-1).any(1)


def in_image(frame: Frame, *, reproject: bool = False) -> tuple[Int[np.ndarray, " people"], int]:
    """Matches one to one by OKS, and also returns how many predictions count.

    Those do not that match an ignored region, or that are away from everyone in a view with unlabelled people.
    With `reproject`, the true 3D joints take the place of the dataset's 2D ones, if the view has a camera.
    """
    view, sightings = frame.scene.views[0], frame.sightings
    if reproject and view.camera:
        pixels = project(frame.true, view.camera.intrinsics, view.camera.lens)
        sightings = [
            dataclasses.replace(seen, keypoints=Keypoints(H36M, np.nan_to_num(own), ~np.isnan(own[:, 0])))
            for seen, own in zip(sightings, pixels, strict=True)
        ]
    table = similarities(frame.pixels, sightings)
    for column, seen in enumerate(sightings):
        if not seen.keypoints:  # COCO's rule for these takes anyone near, and could not tell neighbours apart
            table[:, column] *= _centred_on(frame.pixels, seen.box)
    match = _one_each(table, MIN_SIMILARITY)
    matched = match[match != MISSED]
    if len(matched) == len(frame.found):
        return match, len(matched)
    others = np.delete(frame.pixels, matched, axis=0)
    excused = touch_nobody(others, sightings) & (not view.all_people_listed)
    excused[match_one_to_one(similarities(others, view.ignore), MIN_SIMILARITY)[0]] = True
    return match, len(frame.found) - int(excused.sum())


def in_world(frame: Frame) -> Int[np.ndarray, " people"]:
    """Matches one to one, by the mean distance between the labelled ones of COCO's keypoints."""
    true = np.reshape([labelled_points(person.keypoints3d, COCO, 3) for person in frame.persons], (-1, len(COCO), 3))
    return _one_each(1 - measured_mean(distances(frame.keypoints3d[:, None], true)) / MAX_METRES, 1e-9)


def nearest_in_world(frame: Frame) -> Int[np.ndarray, " people"]:
    """Gives each person the nearest prediction, however far that is."""
    return _least(measured_mean(distances(frame.found[:, None], frame.true)))


def least_error(frame: Frame, *, aligned: bool = False) -> Int[np.ndarray, " people"]:
    """Gives each person the prediction that scores best on the 14 joints, wherever it is in the image."""
    found, true = _centred(frame.found)[:, None, FOURTEEN], _centred(frame.true)[:, FOURTEEN]
    return _least(measured_mean(distances(procrustes(found, true) if aligned and len(found) > 1 else found, true)))


def nearest_pose(frame: Frame, joints: Sequence[int]) -> Int[np.ndarray, " people"]:
    """Gives each person the nearest root-relative pose, over those of the joints that everyone has labelled."""
    found, true = _centred(frame.found)[:, None, joints], _centred(frame.true)[:, joints]
    labelled = ~np.isnan(true[..., 0])
    shared = labelled[labelled.any(1)].all(0)
    return _least(measured_mean(np.square(found - true).sum(-1)[..., shared if shared.any() else slice(None)]))


def by_close_joints(frame: Frame) -> Int[np.ndarray, " people"]:
    """MuPoTS's rule: each person in turn takes the free prediction with the most joints close by, if it has any."""
    pixels = from_coco(frame.pixels)
    if frame.intrinsics is not None:
        projected = project(frame.found, frame.intrinsics)
        pixels = np.where(np.isnan(projected), pixels, projected)
    match, free = np.full(len(frame.persons), MISSED), np.ones(len(pixels), bool)
    for row, sighting in enumerate(frame.sightings):
        offsets = (pixels - labelled_points(sighting.keypoints, H36M, 2))[:, _MUPOTS_JOINTS]
        close = free * (np.abs(offsets) < MUPOTS_PIXELS).all(-1).sum(-1)
        if close.any():
            match[row] = close.argmax()
            free[match[row]] = False
    return match


def _centred_on(keypoints: Float[np.ndarray, "predictions 17 2"], box: np.ndarray) -> Float[np.ndarray, " predictions"]:
    gaps = np.linalg.norm(keypoints.min(1) + keypoints.max(1) - box[:2] - box[2:], axis=-1) / 2
    return np.exp(-np.square(gaps / (_CENTRE_SIGMA * (box[2:] - box[:2]).max().clip(min=1))) / 2)


def _centred(joints: np.ndarray) -> np.ndarray:
    return joints - joints[:, PELVIS, None]


def _one_each(table: Float[np.ndarray, "predictions people"], threshold: float) -> Int[np.ndarray, " people"]:
    rows, columns = match_one_to_one(table, threshold)
    match = np.full(table.shape[1], MISSED)
    match[columns] = rows
    return match


def _least(costs: Float[np.ndarray, "predictions people"]) -> Int[np.ndarray, " people"]:
    if not len(costs):
        return np.full(costs.shape[1], MISSED)
    unknown = np.isnan(costs)
    return np.where(unknown.all(0), MISSED, np.where(unknown, np.inf, costs).argmin(0))
