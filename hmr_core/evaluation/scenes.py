"""A dataset's scenes as a benchmark shows them."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np

from hmr_core.data.datasets import Dataset
from hmr_core.data.datasets.table import NOBODY
from hmr_core.data.truth import true_hints
from hmr_core.scene import Scene, SceneSource


class HintedScenes:
    """The same scenes, in which the predictor is told everyone's true boxes."""

    def __init__(self, scenes: SceneSource) -> None:
        self._scenes = scenes

    def __len__(self) -> int:
        return len(self._scenes)

    def __getitem__(self, index: int) -> Scene:
        scene = self._scenes[index]
        return dataclasses.replace(scene, hints=true_hints(scene))


class LoneViews:
    """Each image that shows a labelled person, as a scene of its own.

    Args:
        parts: Datasets, put end to end.
        sequence_of: Names the sequence from a part's number and an image's name, for labels that state none.
    """

    def __init__(self, parts: Sequence[Dataset], sequence_of: Callable[[int, str], str] | None = None) -> None:
        places = []
        for number, part in enumerate(parts):
            owners, sightings = part.table.views.scene, part.table.sightings
            rows = np.unique(sightings.view[sightings.person != NOBODY])
            places.append([np.full(len(rows), number), owners[rows], rows - np.searchsorted(owners, owners[rows])])
        self._places, self._sequence_of = np.hstack(places).T, sequence_of
        self._read = functools.lru_cache(4)(lambda number, index: parts[number][index])

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> Scene:
        number, within, view = self._places[index].tolist()
        scene = self._read(number, within)
        if self._sequence_of:
            key = dataclasses.replace(scene.key, sequence=self._sequence_of(number, scene.views[view].source))
            scene = dataclasses.replace(scene, key=key)
        if len(scene.views) == 1:
            return scene
        people = tuple(dataclasses.replace(person, sightings=(seen,)) for person, seen in scene.sighted(view))
        return dataclasses.replace(scene, views=(scene.views[view],), people=people)
