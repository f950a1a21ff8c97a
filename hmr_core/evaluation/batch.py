"""The scoring core: many scenes' people, matched by any rule, and their errors in millimetres and degrees."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float, Int

from hmr_core.evaluation.bodies import Bodies, BodyMaker
from hmr_core.evaluation.joints import ALL, LIMBS, PELVIS
from hmr_core.evaluation.matching import MISSED, Frame
from hmr_core.evaluation.metrics import angles, distances, procrustes
from hmr_core.evaluation.posing import vertex_distances
from hmr_core.scene import People, Person, Scene

MILLIMETRES = 1000
Match = Int[np.ndarray, "*rules people"]
"""Each true person's prediction, or `MISSED`. Leading axes hold several rules' matches, which then share their work."""

_FIELDS = (
    "score",
    "betas",
    "global_orient",
    "body_pose",
    "transl",
    "keypoints3d",
    "keypoints2d",
    "intrinsics",
    "points",
)


def scored_people(scene: Scene) -> list[Person]:
    """Returns those whom a lone view shows, or at least two of a rig's."""
    return [person for person in scene.people if sum(map(bool, person.sightings)) >= min(len(scene.views), 2)]


class Batch:
    """Scenes and what was found in them. One view's are in its camera's frame, and a rig's in the world's.

    Attributes:
        persons: The true people, in the order of `true`.
        scene: The place of each one's scene.
        found: Ends with a row of NaN, which is what `MISSED` picks.
        counts: How many predictions each scene has.
    """

    def __init__(self, items: Sequence[tuple[Scene, People]], maker: BodyMaker) -> None:
        self._maker, self._contents = maker, maker.contents
        self.scenes = [scene for scene, _ in items]
        truths = [scored_people(scene) for scene in self.scenes]
        self.persons = list(itertools.chain.from_iterable(truths))
        self.scene = np.repeat(np.arange(len(items)), [len(own) for own in truths])
        cameras = [None if self._contents.rig else scene.views[0].camera for scene in self.scenes]
        self.true = maker.true(self.persons, [cameras[index] for index in self.scene])

        self.counts = np.array([len(people) for _, people in items])
        self._columns = _ordered_columns([people for _, people in items], self.counts)
        self.found = maker.predicted(self._columns)
        broken = ~np.isfinite(self.found.joints[:, LIMBS]).all((1, 2))
        for name in self._columns.keys() & {"keypoints2d", "keypoints3d"}:
            self._columns[name][broken] = np.nan

        ends = zip(np.cumsum([len(own) for own in truths]).tolist(), np.cumsum(self.counts).tolist(), strict=True)
        self._starts = np.append(0, np.cumsum(self.counts))[self.scene]
        self.frames = [
            self._frame(scene, own, slice(last - len(own), last), slice(end - len(people), end))
            for (scene, people), own, (last, end) in zip(items, truths, ends, strict=True)
        ]

    def match(self, rule: Callable[[Frame], np.ndarray]) -> Match:
        return self.numbered([rule(frame) for frame in self.frames])

    def numbered(self, matches: Sequence[np.ndarray]) -> Match:
        """Turns each frame's own numbers into the batch's."""
        within = np.concatenate(matches).astype(int)
        return np.where(within == MISSED, MISSED, within + self._starts)

    def errors(
        self,
        predicted: Float[np.ndarray, "... 17 3"],
        joints: Sequence[int] = ALL,
        *,
        relative: bool = True,
        true: Float[np.ndarray, "people 17 3"] | None = None,
    ) -> Float[np.ndarray, "... people joints"]:
        """Returns the distances to the true joints, by default with both pelvises at the origin."""
        true = self.true.joints if true is None else true
        if relative:
            predicted, true = predicted - predicted[..., [PELVIS], :], true - true[:, [PELVIS]]
        return MILLIMETRES * distances(self._scored(predicted), true)[..., joints]

    def joint_errors(self, match: Match, joints: Sequence[int] = ALL, *, relative: bool = True) -> np.ndarray:
        errors = self.errors(self.found.joints[match], joints, relative=relative)
        if relative:
            return errors
        absolute = np.array([person.absolute and self._contents.placed for person in self.persons], bool)
        return np.where(absolute[:, None], errors, np.nan)

    def aligned_errors(self, match: Match, joints: Sequence[int] = ALL) -> Float[np.ndarray, "... people joints"]:
        """Returns the distances after a Procrustes alignment of these joints."""
        true = self.true.joints[:, joints]
        return MILLIMETRES * distances(procrustes(self._scored(self.found.joints[match])[..., joints, :], true), true)

    def angle_errors(self, match: Match) -> Float[np.ndarray, "... people 24"]:
        return np.degrees(angles(self.found.rotations[match], self.true.rotations))

    def vertex_errors(self, match: Match, *, relative: bool, found: Bodies | None = None) -> np.ndarray:
        """Returns each person's mean vertex error. Relative meshes are each taken from their own pelvis."""
        found, true, posers = found or self.found, self.true, self._maker.posers
        rows = np.broadcast_to(np.arange(len(self.persons)), match.shape)
        (mine, theirs), inverse = np.unique([match.ravel(), rows.ravel()], axis=1, return_inverse=True)
        shifts = found.transl[mine] - true.transl[theirs] - relative * (found.pelvis[mine] - true.pelvis[theirs])
        errors = np.full(len(mine), np.nan)
        for number, poser in enumerate(posers):
            pairs = (mine != MISSED) & (found.poser[mine] >= 0) & (true.poser[theirs] == number)
            if pairs.any():
                errors[pairs] = vertex_distances(
                    posers[0], found.pose(mine[pairs]), poser, true.pose(theirs[pairs]), shifts[pairs]
                )
        return MILLIMETRES * errors[inverse].reshape(match.shape)

    def point_errors(self, match: Match) -> tuple[np.ndarray, np.ndarray]:
        """Returns the errors of the points that a network predicted, and of the same points on the fitted body."""
        points, indices = self._columns.get("points"), self._contents.indices
        if points is None or points.shape[1] != len(ALL if indices is None else indices):
            return np.full((*match.shape, 1), np.nan), np.full((*match.shape, 1), np.nan)
        true, fitted = self.true.joints, self.found.joints
        if indices is not None:
            true, fitted = (self._vertices(bodies, indices) for bodies in (self.true, self.found))
        return MILLIMETRES * distances(points[match], true), MILLIMETRES * distances(fitted[match], true)

    def _vertices(self, bodies: Bodies, indices: np.ndarray) -> np.ndarray:
        points = np.full((len(bodies.poser), len(indices), 3), np.nan)
        for number in np.unique(bodies.poser[bodies.poser >= 0]):
            rows = bodies.poser == number
            points[rows] = self._maker.posers[number].vertices(bodies.pose(rows), indices) + bodies.transl[rows, None]
        return points

    def _scored(self, joints: np.ndarray) -> np.ndarray:
        return np.where(LIMBS[:, None], joints, np.nan) if self._contents.joints == "keypoints3d" else joints

    def _frame(self, scene: Scene, persons: list[Person], true: slice, found: slice) -> Frame:
        names = ("keypoints3d", "keypoints2d", "intrinsics")
        own = {name: self._columns[name][found] for name in names if name in self._columns}
        return Frame(scene, persons, self.true.joints[true], self.found.joints[found], **own)


def _ordered_columns(found: Sequence[People], counts: np.ndarray) -> dict[str, np.ndarray]:
    """Joins the predictions, each scene's by falling score, and appends a row of NaN.

    Equal scores go by position, so that a file's order of rows decides no tie.
    """
    some = [people for people in found if len(people)] or found[:1]
    names = [name for name in _FIELDS if all(getattr(people, name) is not None for people in some)]
    columns = {name: np.concatenate([getattr(people, name) for people in some], dtype=float) for name in names}
    position = np.sum([np.nansum(column, tuple(range(1, column.ndim))) for column in columns.values()], axis=0)
    order = np.lexsort((position, -columns["score"], np.repeat(np.arange(len(found)), counts)))
    return {name: np.concatenate([own[order], np.full((1, *own.shape[1:]), np.nan)]) for name, own in columns.items()}
