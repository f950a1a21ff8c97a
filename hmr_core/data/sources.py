"""The mixture of scenes that a run trains on."""

import dataclasses
import sys
import warnings
from pathlib import Path

import numpy as np

from hmr_core.data.coco import CocoScenes
from hmr_core.data.data_config import CocoSource, DataConfig, NamedSource, SyntheticSource
from hmr_core.data.datasets import Dataset, Locations, missing_files, open_dataset
from hmr_core.data.datasets.catalogue import require_nothing_missing
from hmr_core.data.synthetic import SyntheticScenes
from hmr_core.data.synthetic.generator import BLOCK
from hmr_core.data.truth import missing_bodies
from hmr_core.scene import Scene, SceneSource
from hmr_core.subjects import Seen, merge_seen
from smpl_jax import BodyModel
from smpl_jax.errors import InputError, MissingFileError

__all__ = ["CocoSource", "DataConfig", "Mixture", "SyntheticSource", "missing_data"]


def missing_data(config: DataConfig, *, open_body: bool, meshes: bool = False) -> list[str]:
    """Returns a line for everything that a run's data lacks: labels, images, and the bodies that its labels need.

    Args:
        config: The run's data.
        open_body: Whether the run's body is the open one.
        meshes: Whether it needs every labelled body posed, and not only those that have no 3D keypoints.
    """
    datasets, lines = _open_datasets(config)
    offers = [dataset.offer for dataset in datasets.values() if not dataset.table.fingerprint]
    genders = set().union(*(offer.genders if meshes else offer.genders_without_keypoints for offer in offers))
    return lines + missing_bodies(genders, open_body)


class Mixture:
    """Draws scenes from the configured sources.

    Attributes:
        datasets: All the sources but the synthetic one, by their names in the config.
        seen: The subjects of each source, for the weights' record.
        has_rigs: Whether any source has 3D labels in several calibrated views.
        record: The config, with what each dataset held. A run stores it, and a resume names what differs.
    """

    def __init__(self, config: DataConfig, body: BodyModel) -> None:
        self.datasets, missing = _open_datasets(config)
        require_nothing_missing(missing)
        if config.coco.weight not in (0, CocoSource.weight) and not config.coco.in_use:
            warnings.warn("data.coco.weight has no effect until data.coco.split or .annotations is set.", stacklevel=1)
        self._sources: list[tuple[SceneSource, float]] = [
            (dataset, getattr(config, name).weight) for name, dataset in self.datasets.items()
        ]
        self.seen: Seen = merge_seen(*(dataset.subjects for dataset in self.datasets.values()))
        if (source := config.synthetic).weight:
            others = {level: source.other_share / len(source.other_levels) for level in source.other_levels}
            for level, share in ({source.level: 1 - sum(others.values())} | others).items():
                scenes = SyntheticScenes(
                    body,
                    level,
                    count=source.count or sys.maxsize,
                    size=None if level in others else source.size,
                    views=source.views,
                    backgrounds=_folder(source.backgrounds),
                )
                self._sources.append((scenes, share * source.weight))
                self.seen[scenes.name] = list(scenes.prior.subjects)
        if not self._sources:
            raise InputError(
                "There is nothing to train on. Set data.coco.annotations or data.synthetic.weight, "
                "or a dataset's weight, as in data.h36m.weight."
            )
        self._cumulative = np.cumsum([weight for _, weight in self._sources])
        self.has_synthetic_rigs = source.weight > 0 and source.views > 1
        self.has_rigs = self.has_synthetic_rigs or any(dataset.offer.on_rig for dataset in self.datasets.values())
        held = {
            name: dataclasses.replace(getattr(config, name), contents=f"{len(dataset)} scenes, {dataset.digest}")
            for name, dataset in self.datasets.items()
        }
        self.record = DataConfig(**vars(config) | held)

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


def _open_datasets(config: DataConfig) -> tuple[dict[str, Dataset], list[str]]:
    """Returns the datasets that can be opened, and a line for each thing that is missing."""
    datasets, lines = {}, []
    for name, source in config.datasets().items():
        try:
            datasets[name] = _open(name, source)
            lines += datasets[name].missing_images()
        except MissingFileError as error:
            lines.append(str(error))
    return datasets, lines


def _open(name: str, source: NamedSource) -> Dataset:
    if isinstance(source, CocoSource) and source.annotations:
        return CocoScenes(Path(source.annotations), _folder(source.images))
    arguments = name, source.split or "train", Locations.find()
    if lines := missing_files(*arguments, **source.options):
        raise MissingFileError(f"{' '.join(lines)} Or leave it out, with --config.data.{name}.weight=0.")
    return open_dataset(*arguments, **source.options)


def _folder(name: str) -> Path | None:
    return Path(name) if name else None
