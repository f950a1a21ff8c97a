"""Lets the views outvote one whose keypoint is wrong, or is that of the other side of the body."""

import numpy as np
from jaxtyping import Float

from hmr_core.geometry.triangulation import triangulate
from smpl_jax.skeletons import H36M

_OTHER_SIDE = 0.6  # of a vote, for a keypoint that agrees only once left and right are exchanged


def by_consensus(
    projections: Float[np.ndarray, "views 3 4"],
    pixels: Float[np.ndarray, "views 17 2"],
    weights: Float[np.ndarray, "views 17"],
    radius: float,
) -> tuple[Float[np.ndarray, "views 17 2"], Float[np.ndarray, "views 17"]]:
    """Returns the pixels and weights that suit each joint's best-supported pair of views.

    A pixel that misses by `radius` keeps half of its weight.
    """
    pairs = np.transpose(np.triu_indices(len(projections), 1))
    guesses = triangulate(projections[pairs], pixels[pairs], np.ones_like(weights[pairs]))
    seen = np.einsum("vab,pjb->pvja", projections[..., :3], guesses) + projections[:, None, :, 3]
    sides = np.stack([pixels, pixels[:, H36M.mirror]])
    misses = np.linalg.norm(seen[..., :2] / seen[..., 2:] - sides[:, None], axis=-1)
    votes = np.stack([weights, _OTHER_SIDE * weights[:, H36M.mirror]])[:, None] / (1 + np.square(misses / radius))
    best = np.take_along_axis(votes, votes.max(0).sum(1).argmax(0)[None, None, None], 1)[:, 0]
    return np.where((best[1] > best[0])[..., None], sides[1], sides[0]), best.max(0)
