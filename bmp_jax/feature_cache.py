"""Examples whose images the frozen ViT has already seen, so that a step costs only the layers that train."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8
from safetensors.numpy import load_file, save_file

from bmp_jax.config import BmpConfig
from bmp_jax.look_examples import with_hints
from bmp_jax.predictor import normalise
from bmp_jax.targets import Example
from hmr_core.data.datasets import Locations
from hmr_core.data.datasets.cache import digest
from hmr_core.io.atomic import replacing
from hmr_core.nn.compute import Compute
from hmr_core.nn.vit import PRETRAINED, tapped

_LOOK = "looks."


class FeatureCache:
    """Makes each of `cache.examples` when it is first drawn, and keeps it on disk.

    Args:
        config: As the run records it, so that changed labels make new examples.
        pretrained: DINOv2's collection.
        build: Returns the example for a seed, step and slot, with its images.
    """

    def __init__(
        self, config: BmpConfig, pretrained: dict[str, Any], build: Callable[[int, int, int], Example]
    ) -> None:
        self._config, self._vit, self._build = config.cache, pretrained[PRETRAINED]["vit"], build
        model, loss, self._side = config.model, config.loss, config.model.look.side
        targets = model.canvas, model.network.grids, model.scales, model.focal, loss.max_cells, loss.pixel_unit
        looks = model.look.side, loss.looks, config.decode.look_margin, config.look_augment, config.cache.scenes
        data = config.body, config.data, config.augment, config.occlusion, config.pseudo_depth, config.real_bodies
        terms = bool(loss.weights.adversarial), bool(loss.weights.ordinal)
        self.folder = (
            Locations.find().cache / f"features-{digest(model.network.vit.pretrained, targets, looks, data, terms)}"
        )

    def draw(self, seed: int, step: int, slot: int) -> Example:
        rng = np.random.default_rng([seed, step, slot])
        number = int(rng.integers(self._config.examples))
        if not (self.folder / f"{number}.safetensors").exists():
            self.store(number, self._make(number))
        arrays = load_file(self.folder / f"{number}.safetensors")
        looks = {name.removeprefix(_LOOK): arrays.pop(name) for name in list(arrays) if name.startswith(_LOOK)}
        crops = with_hints(rng, Example(**looks), self._side) if looks else None  # type: ignore[arg-type]
        return Example(**arrays, looks=crops)  # type: ignore[arg-type]

    def store(self, number: int, example: Example) -> None:
        looks = vars(example.looks) if example.looks else {}
        fields = vars(example) | {_LOOK + name: own for name, own in looks.items()}
        arrays = {name: np.ascontiguousarray(own) for name, own in fields.items() if isinstance(own, np.ndarray)}
        with replacing(self.folder / f"{number}.safetensors") as partial:
            save_file(arrays, partial)

    def _make(self, number: int) -> Example:
        example = self._build(0, number, 0)
        if example.looks:
            others = (self._build(0, number, slot).looks for slot in range(1, self._config.scenes))
            looks = jax.tree.map(lambda *fields: np.concatenate(fields), example.looks, *others)
            example = dataclasses.replace(example, looks=dataclasses.replace(looks, image=self._seen(looks.image)))
        return dataclasses.replace(example, image=self._seen(example.image[None])[0])

    def _seen(self, images: UInt8[np.ndarray, "batch height width 3"]) -> np.ndarray:
        return np.asarray(_features(self._vit, images))


def thinned(key: jax.Array, features: Float[Array, "batch rows columns channels"], share: float) -> Array:
    """Drops some of each image's channels, which with new hints is all the augmentation that is left."""
    kept = jax.random.bernoulli(key, 1 - share, (len(features), 1, 1, features.shape[-1]))
    return jnp.asarray(features, float) * kept / (1 - share)


@jax.jit
def _features(vit: Any, images: Array) -> Array:
    return tapped(vit, normalise(images), Compute(), {}).astype(jnp.float16)
