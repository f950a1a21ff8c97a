"""Carrying a body that was fitted near the origin, in float32, to its place in the world."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from smpl_jax import BodyModel, frames


def placed(
    body: BodyModel, params: Mapping[str, Any], rotation: Float[np.ndarray, "3 3"], origin: Float[np.ndarray, " 3"]
) -> dict[str, np.ndarray]:
    """Returns the parameters, `vertices` and COCO `keypoints3d` of bodies moved to `rotation @ x + origin`.

    Positions are float64, so the origin may be kilometres away.
    """
    turned = jax.device_get(_turned(body, dict(params), rotation.astype(np.float32)))
    return turned | {name: turned[name] + np.asarray(origin, float) for name in ("transl", "keypoints3d", "vertices")}


@jax.jit
def _turned(body: BodyModel, params: dict[str, Array], rotation: Array) -> dict[str, Any]:
    turned: dict[str, Any] = frames.transformed(body, params, rotation, np.zeros(3, np.float32))
    output = body(**turned)
    return turned | {"keypoints3d": body.keypoints(output, "coco"), "vertices": output.vertices}
