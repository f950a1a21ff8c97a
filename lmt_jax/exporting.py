"""LMT's two networks as `jax.export` artefacts. The cuboid's place, between them, is the caller's to work out."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from hmr_core.export.networks import export_batched, without_transforms
from hmr_core.nn.dinov2 import with_pretrained
from hmr_core.weights import locate
from lmt_jax.checkpoints import SUB_VERTICES, read_weights
from lmt_jax.network import Network, prepare


def export_networks(weights: str, views: int = 4) -> dict[str, jax.export.Exported]:
    """Returns those of "keypoints" and "points" that the weights have, for up to `views` cameras. They hold no body."""
    config, stored = read_weights(locate(weights, "lmt"))
    shape = config.model.network
    network, prepared = (
        Network(shape),
        without_transforms(prepare(with_pretrained(shape.backbone.vit, stored.variables))),
    )
    crop = config.model.crop, config.model.crop, 3

    def keypoints(crops: Array) -> dict[str, Array]:
        sighted: Any = network.apply(prepared, crops[:, None], method="keypoints")
        return {"pixels": sighted.pixels[:, 0], "confidences": sighted.confidences[:, 0]}

    def points(crops: Array, projections: Array, present: Array, visibility: Array | None = None) -> dict[str, Any]:
        features = network.apply(prepared, crops, method="features")
        found = {"points": network.apply(prepared, features, visibility, projections, present, method="points")}
        vertices = stored.variables["constants"].get(SUB_VERTICES)
        return found | ({"indices": vertices["indices"][None]} if vertices else {})

    exported = {}
    if "confidences" in stored.variables["params"].get("pelvis", ()):
        exported["keypoints"] = export_batched(keypoints, (crop, np.uint8))
    if shape.volumetric:
        inputs: list[Any] = [((views, *crop), np.uint8), ((views, 3, 4), np.float32), ((views,), bool)]
        exported["points"] = export_batched(points, *inputs, *[((views, shape.points), np.float32)] * shape.visibility)
    return exported
