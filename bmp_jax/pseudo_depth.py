"""Pseudo depth: what a depth-trained network says of people whose distance nobody measured."""

import collections
import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from bmp_jax.predictor import Bmp
from hmr_core.data.labels import has_true_depth
from hmr_core.evaluation.matching import similarities
from hmr_core.geometry.camera import Camera
from hmr_core.io.results import ResultsWriter, load_results
from hmr_core.prefetch import prefetch
from hmr_core.scene import Scene, SceneSource, View
from hmr_core.stored import keyed_source
from hmr_core.subjects import Seen
from smpl_jax import InputError

MIN_SIMILARITY = 0.3
"""The OKS from which a prediction is taken to be of a labelled person."""


def lacks_depth(scene: Scene, view: int) -> bool:
    """Whether a view has a pair of people whose order its labels do not give."""
    people = [person for person, _ in scene.sighted(view)]
    return len(people) > 1 and not all(has_true_depth(person, scene.views[view]) for person in people)


def store_depths(
    bmp: Bmp, sources: Sequence[SceneSource], path: Path, on_scene: Callable[[], Any] = lambda: None
) -> int:
    """Writes a results file of the views that lack depth. Returns the number of people in it.

    A network of the first stage is shown each labelled person's crop, and any other the whole image.
    """
    if not bmp.config.model.network.predicts_depth or not bmp.config.loss.weights.depth:
        raise InputError("These weights were not trained on depth. Name a run with loss.weights.depth above 0.")

    def read(job: tuple[SceneSource, int]) -> list[tuple[View, np.ndarray]]:
        scene = job[0][job[1]]
        return [
            (
                dataclasses.replace(view.loaded(), source=keyed_source(scene.key, view)),
                np.array([sighting.box for _, sighting in scene.sighted(index)]),
            )
            for index, view in enumerate(scene.views)
            if lacks_depth(scene, index)
        ]

    writer = ResultsWriter(bmp)
    for views in prefetch(read, ((source, index) for source in sources for index in range(len(source)))):
        for view, boxes in views:
            writer.add(view, bmp.in_boxes(view, boxes) if bmp.config.crop else bmp(view.load(), view.camera))
        on_scene()
    writer.write(path)
    return writer.rows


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
        self._rows = {frame["source"]: rows[frame["source"]] for frame in meta["frames"]}

    def of(self, scene: Scene, view: int, camera: Camera) -> Float[np.ndarray, " sighted"]:
        """Returns the depth of each person that the view shows, or NaN for one whom the network did not find."""
        sightings = [sighting for _, sighting in scene.sighted(view)]
        depths = np.full(len(sightings), np.nan)
        if not lacks_depth(scene, view):
            return depths
        name = keyed_source(scene.key, scene.views[view])
        if (rows := self._rows.get(name)) is None:
            raise InputError(f"{self._path} lacks {name}. Make it again for this data: `hmr label --depths`.")
        table = similarities(self._pixels[rows], sightings)
        table[:, [not (seen.keypoints and seen.keypoints.labelled.any()) for seen in sightings]] = 0
        while table.size and table.max() >= MIN_SIMILARITY:
            row, person = np.unravel_index(table.argmax(), table.shape)
            depths[person] = self._relative[rows[row]] * camera.intrinsics[0, 0]
            table[row], table[:, person] = 0, 0
        return depths
