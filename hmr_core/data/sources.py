"""The mixture of scenes that a run trains on."""

import dataclasses
import sys
from pathlib import Path

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from hmr_core.data.coco import CocoScenes
from hmr_core.data.synthetic import SyntheticScenes
from hmr_core.data.synthetic.generator import BLOCK
from hmr_core.scene import Scene, SceneSource
from smpl_jax import BodyModel
from smpl_jax.errors import InputError


@dataclasses.dataclass(frozen=True)
class SyntheticSource:
    """Generated scenes, with the training subjects' poses.

    Attributes:
        backgrounds: A folder of photos.
        views: The number of cameras around each scene.
        count: How many scenes there are. 0 means no end to them.
    """

    weight: NonNegativeFloat = 1.0
    level: str = "full"
    size: tuple[PositiveInt, PositiveInt] = (640, 480)
    backgrounds: str = ""
    views: PositiveInt = 1
    count: NonNegativeInt = 0


@dataclasses.dataclass(frozen=True)
class CocoSource:
    """A COCO-format file, used once `annotations` names it. `images` is its photos' folder, if not its own."""

    weight: NonNegativeFloat = 1.0
    annotations: str = ""
    images: str = ""

    def __post_init__(self) -> None:
        if self.images and not self.annotations:
            raise ValueError("images is set, but annotations does not name their JSON file")


@dataclasses.dataclass(frozen=True)
class DataConfig:
    """Each source is drawn from in proportion to its weight, with replacement."""

    synthetic: SyntheticSource = SyntheticSource()
    coco: CocoSource = CocoSource()


class Mixture:
    """Draws scenes from the configured sources."""

    def __init__(self, config: DataConfig, body: BodyModel) -> None:
        self._sources: list[tuple[SceneSource, float]] = []
        self.seen: dict[str, list[str]] = {}
        """The subjects of each source, for the weights' record."""
        self.has_rigs = config.synthetic.weight > 0 and config.synthetic.views > 1
        """Whether any source has several calibrated views."""
        if config.coco.annotations and config.coco.weight:
            photos = CocoScenes(Path(config.coco.annotations), _folder(config.coco.images))
            self._sources.append((photos, config.coco.weight))
            self.seen[photos.name] = []
        if (source := config.synthetic).weight:
            scenes = SyntheticScenes(
                body,
                source.level,
                count=source.count or sys.maxsize,
                size=source.size,
                views=source.views,
                backgrounds=_folder(source.backgrounds),
            )
            self._sources.append((scenes, source.weight))
            self.seen[scenes.name] = list(scenes.prior.subjects)
        if not self._sources:
            raise InputError("There is nothing to train on. Set data.coco.annotations or data.synthetic.weight.")
        self._cumulative = np.cumsum([weight for _, weight in self._sources])

    @property
    def sources(self) -> list[SceneSource]:
        return [source for source, _ in self._sources]

    def draw(self, seed: int, step: int, slot: int) -> tuple[Scene, np.random.Generator]:
        """Returns the scene for one slot of one step's batch, and a random stream for whatever is done to it."""
        rng = np.random.default_rng([seed, step, slot])
        source, _ = self._sources[np.searchsorted(self._cumulative, rng.random() * self._cumulative[-1])]
        if isinstance(source, SyntheticScenes):
            # Neighbouring slots take neighbouring scenes, which are as random as any and are posed together.
            blocks = max(min(len(source), sys.maxsize // 2) // BLOCK, 1)
            first = np.random.default_rng([step, seed]).integers(blocks) * BLOCK
            return source[(int(first) + slot) % len(source)], rng
        return source[int(rng.integers(len(source)))], rng


def _folder(name: str) -> Path | None:
    return Path(name) if name else None
