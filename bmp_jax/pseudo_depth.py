"""Pseudo depth: what a depth-trained network says of people whose distance nobody measured."""

import collections
import dataclasses
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from bmp_jax.predictor import Bmp
from hmr_core.data.labels import has_true_depth
from hmr_core.evaluation.matching import similarities
from hmr_core.geometry.camera import Camera
from hmr_core.io.images import UnreadableImageError
from hmr_core.io.results import ResultsWriter, load_results
from hmr_core.prefetch import prefetch
from hmr_core.scene import People, Scene, SceneSource, Sighting, View
from hmr_core.stored import keyed_source
from hmr_core.subjects import Seen
from smpl_jax import InputError
from smpl_jax.skeletons import COCO

MIN_SIMILARITY = 0.3
"""The OKS from which a prediction is taken to be of a labelled person."""

_MAX_DISAGREEMENT, _FEW_MATCHED = 0.25, 0.5
_HIPS = [COCO.index("left_hip"), COCO.index("right_hip")]


def lacks_depth(scene: Scene, view: int) -> bool:
    """Whether a view has a pair of people whose order its labels do not give."""
    people = [person for person, _ in scene.sighted(view)]
    return len(people) > 1 and not all(has_true_depth(person, scene.views[view]) for person in people)


@dataclasses.dataclass
class Tally:
    """How labelling went.

    Attributes:
        people: Those who have keypoints and need a depth.
        matched: Those of them who got one.
        by_camera: Those whose depth channel was not believed.
    """

    people: int = 0
    matched: int = 0
    by_camera: int = 0
    unreadable: int = 0


def store_depths(
    bmp: Bmp, sources: Sequence[SceneSource], path: Path, on_scene: Callable[[], Any] = lambda: None
) -> Tally:
    """Writes a results file of the views that lack depth.

    A network of the first stage is shown each labelled person's crop, and any other the whole image.
    """
    if not bmp.config.model.network.predicts_depth or not bmp.config.loss.weights.depth:
        raise InputError("These weights were not trained on depth. Name a run with loss.weights.depth above 0.")
    writer, tally = ResultsWriter(bmp), Tally()
    for views in prefetch(_read, ((source, index) for source in sources for index in range(len(source)))):
        for view, sightings in views:
            if isinstance(sightings, UnreadableImageError):
                warnings.warn(f"{sightings} Its people get no pseudo depth.", stacklevel=1)
                writer.add_unreadable(view.source)
                tally.unreadable += 1
                continue
            boxes = np.array([sighting.box for sighting in sightings])
            people = bmp.in_boxes(view, boxes) if bmp.config.crop else bmp(view.load(), view.camera)
            depth, by_camera = _believed_depth(people)
            writer.add(view, dataclasses.replace(people, depth=depth))
            rows = list(_match(people.pixels, sightings).values())
            tally.people += sum(map(_has_keypoints, sightings))
            tally.matched, tally.by_camera = tally.matched + len(rows), tally.by_camera + int(by_camera[rows].sum())
        on_scene()
    if tally.matched < _FEW_MATCHED * tally.people:
        warnings.warn(
            f"Only {tally.matched} of {tally.people} people were found, and the ordinal loss will leave out the rest. "
            "Train the first stage for longer, or lower --threshold.",
            stacklevel=1,
        )
    writer.write(path)
    return tally


def _read(job: tuple[SceneSource, int]) -> list[tuple[View, list[Sighting] | UnreadableImageError]]:
    scene, views = job[0][job[1]], []
    for index in (index for index in range(len(scene.views)) if lacks_depth(scene, index)):
        view = dataclasses.replace(scene.views[index], source=keyed_source(scene.key, scene.views[index]))
        found: list[Sighting] | UnreadableImageError = [sighting for _, sighting in scene.sighted(index)]
        try:
            view = view.loaded()
        except UnreadableImageError as error:
            found = error
        views.append((view, found))
    return views


def _believed_depth(people: People) -> tuple[Float[np.ndarray, " people"], Bool[np.ndarray, " people"]]:
    """Returns the depth channel or, where that is far from the mesh's own depth, the latter; and where it is.

    The channel has seen only the studios' whole bodies, or nothing if no source had a camera. The mesh's distance is
    trained by every photo's keypoints, those of people cut off at the waist too.
    """
    assert people.depth is not None
    of_mesh = people.keypoints3d[:, _HIPS, 2].mean(1)
    doubted = np.abs(people.depth - of_mesh) > _MAX_DISAGREEMENT * of_mesh
    return np.where(doubted, of_mesh, people.depth), doubted


def _has_keypoints(sighting: Sighting) -> bool:
    return bool(sighting.keypoints and sighting.keypoints.labelled.any())


def _match(pixels: Float[np.ndarray, "predictions 17 2"], sightings: Sequence[Sighting]) -> dict[int, int]:
    """Returns the prediction of each person who has one, likest pairs first."""
    table, rows = similarities(pixels, sightings) * list(map(_has_keypoints, sightings)), {}
    while table.size and table.max() >= MIN_SIMILARITY:
        row, person = divmod(int(table.argmax()), len(sightings))
        rows[person], table[row], table[:, person] = row, 0, 0
    return rows


class PseudoDepths:
    """A results file, joined to scenes by their keys and to their people by keypoints.

    Attributes:
        seen: What the labelling network was trained on.
    """

    def __init__(self, path: Path) -> None:
        people, meta = load_results(path)
        if (people.depth is None and len(people)) or people.intrinsics is None:
            raise InputError(f"{path} holds no depths from one camera. Make it with `hmr label --depths`.")
        self.seen: Seen = meta["predictor"].get("trained_on") or {}
        self._path, self._pixels = path, people.pixels
        # Depth over focal length holds for whichever camera a later stage assumes.
        self._relative = people.depth / people.intrinsics[:, 0, 0] if people.depth is not None else np.zeros(0)
        rows = collections.defaultdict(list)
        for row, source in enumerate(people.source.tolist()):
            rows[source].append(row)
        self._rows = {name: rows[name] for name in [*(each["source"] for each in meta["frames"]), *meta["unreadable"]]}

    def of(self, scene: Scene, view: int, camera: Camera) -> Float[np.ndarray, " sighted"]:
        """Returns the depth of each person that the view shows, or NaN for one whom the network did not find."""
        sightings = [sighting for _, sighting in scene.sighted(view)]
        depths = np.full(len(sightings), np.nan)
        if not lacks_depth(scene, view):
            return depths
        name = keyed_source(scene.key, scene.views[view])
        if (rows := self._rows.get(name)) is None:
            raise InputError(f"{self._path} lacks {name}. Make it again for this data: `hmr label --depths`.")
        for person, row in _match(self._pixels[rows], sightings).items():
            depths[person] = self._relative[rows[row]] * camera.intrinsics[0, 0]
        return depths
