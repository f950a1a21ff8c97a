"""What a benchmark is: scenes, rows of errors for what is found in them, and scores made of those rows."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from hmr_core.evaluation.bodies import Contents
from hmr_core.evaluation.ledger import Errors, Group, Rows, Score
from hmr_core.evaluation.papers import Quotes
from hmr_core.geometry.affine import Image
from hmr_core.scene import People, Scene, SceneKey, SceneSource
from hmr_core.subjects import Seen

Items = Sequence[tuple[Scene, People]]
Values = dict[str, float | None]


@dataclasses.dataclass(frozen=True, eq=False)
class Details:
    """What a report shows besides the scores.

    Attributes:
        ranked_by: The metric that chooses the best and worst frames.
        ranking: Its value for each person; NaN for one who was missed.
        by_joint: Each metric's value for each joint.
        curves: For each matching rule, by its label, the PCK at 0, 1, 2, ... millimetres.
        threshold: The one that the benchmark's PCK uses.
    """

    ranked_by: str
    ranking: Float[np.ndarray, " people"]
    by_joint: Mapping[str, Values] = dataclasses.field(default_factory=dict)
    curves: Mapping[str, list[float]] = dataclasses.field(default_factory=dict)
    threshold: float = 0


class Benchmark(abc.ABC):
    """Takes scenes in any order, and scores them some at a time.

    Attributes:
        subjects: Whom the scenes show.
        options: What chooses the scenes and what the predictor is told. `data` changes with the labels' files.
        contents: What the predictions hold.
        wording: The label and meaning of each metric that does not have its usual ones.
        flags: Reasons to doubt the scores.
        batch_size: How many scenes are scored together, which changes no score.
    """

    unit: Group = "scenes"
    batch_size = 256

    def __init__(
        self, title: str, scenes: SceneSource, subjects: Seen, options: dict[str, Any], contents: Contents
    ) -> None:
        self.title, self.scenes, self.subjects, self.options, self.contents = title, scenes, subjects, options, contents
        self.wording: dict[str, tuple[str, str]] = {}
        self.flags: list[str] = []
        self._waiting: list[tuple[Scene, People]] = []
        self._parts: list[Rows] = []
        self._keys: list[SceneKey] = []
        self._ranks: list[Any] = []
        self._errors: Errors | None = None

    def add(self, scene: Scene, people: People) -> None:
        """Takes one scene, and what was found in it."""
        self._waiting.append(lightened(scene, people))
        self._keys.append(scene.key)
        self._ranks.append(self._rank(scene))
        self._errors = None
        if len(self._waiting) >= self.batch_size:
            self._score_waiting()

    def errors(self) -> Errors:
        """Returns the rows so far."""
        if self._errors is None:
            self._score_waiting()
            self._errors = Errors.join(self._parts, self._keys, self._ranks, self.unit)
        return self._errors

    def scores(self) -> dict[str, Score]:
        return {name: score for name, score in self._scores(self.errors()).items() if not self.why_not(name)}

    def metrics(self) -> Values:
        """Returns the scores so far; None where there was nothing to average, or a reason not to."""
        errors = self.errors()
        return {name: None if self.why_not(name) else errors.value(own) for name, own in self._scores(errors).items()}

    def why_not(self, metric: str) -> str | None:
        """Returns the reason why these predictions cannot have a score, if there is one."""
        return None

    def doubts(self) -> list[str]:
        """Returns `flags`, and any that the errors themselves raise."""
        return self.flags

    def quotes(self) -> Quotes | None:
        """Returns a paper's figures for this benchmark."""
        return None

    def source_of(self, scene: Scene) -> tuple[str, int]:
        """Returns the `source` and `frame` of a scene's rows in a results file."""
        return (scene.key.sequence, scene.key.frame) if self.contents.rig else (scene.views[0].source, 0)

    @abc.abstractmethod
    def protocol(self) -> dict[str, Any]:
        """Returns every choice that the scores depend on."""

    @abc.abstractmethod
    def details(self) -> Details: ...

    @abc.abstractmethod
    def _rows(self, items: Items) -> Rows: ...

    @abc.abstractmethod
    def _scores(self, errors: Errors) -> dict[str, Score]: ...

    def _rank(self, scene: Scene) -> Any:
        return scene.key.subject, scene.key.sequence, scene.key.frame, scene.views[0].source

    def _score_waiting(self) -> None:
        if self._waiting:
            self._parts.append(self._rows(self._waiting))
            self._waiting = []


def lightened(scene: Scene, people: People) -> tuple[Scene, People]:
    """Drops the images and the predicted meshes, so that many scenes can wait in little memory."""
    views = tuple(dataclasses.replace(view, load=_no_pixels) for view in scene.views)
    return dataclasses.replace(scene, views=views), dataclasses.replace(people, vertices=None)


def _no_pixels() -> Image:
    raise AssertionError("This scene's images were dropped.")
