"""Chooses among the peaks of all views' heatmaps those that make one body.

The maps are multiplied in a cuboid, with left and right together, since a view often confuses them. Each joint then has
a few likely places. The limbs take those that have a limb's lengths and the sides that most views give.
"""

import cv2
import numpy as np
from jaxtyping import Float, Int

from hmr_core.geometry.triangulation import triangulate
from smpl_jax.skeletons import H36M

Maps = Float[np.ndarray, "views height width 17"]
Projections = Float[np.ndarray, "views 3 4"]

_SIDE, _GRID = 2.4, 40  # of the cuboid, in metres and voxels
_PLACES, _APART = 5, 0.1  # for each joint, and metres between them
_SHORTLIST = 2000  # voxels, among which those lie
_BLUR, _WINDOW = 1.0, 2.0  # in cells: for the cuboid's coarseness, and about a peak
_ANYWHERE = 0.5  # a map's floor, as a share of its mean
_OTHER_SIDE = 0.1  # the odds that a view takes a joint for its opposite
_SAME_PLACE = 4.0  # the cost of giving a joint's place to its opposite too
_BONE_SPREAD = 0.15  # as a share of its length, with Student's tails

_PAIRS = {
    part: [H36M.index(f"{side}_{part}") for side in ("left", "right")]
    for part in ("wrist", "elbow", "shoulder", "hip", "knee", "ankle")
}
_BONES = np.array([0.25, 0.27, 0.5, 0.42, 0.41])  # metres from each of those to the next


def vote(projections: Projections, maps: Maps) -> tuple[Float[np.ndarray, "views 17 2"], Float[np.ndarray, "views 17"]]:
    """Returns the cell at which each view sees each joint, and the probability near it.

    Args:
        projections: From metres about the person's middle to (column, row) on the maps.
        maps: Probabilities, which sum to 1 over each map.
    """
    own = maps + _OTHER_SIDE * maps[..., H36M.mirror]
    places = _likely_places(projections, own)
    cells, mass = _peaks_near(own, _projected(projections, places))
    places = triangulate(projections, cells, weights_of(mass))
    places = np.concatenate([places, places[:, H36M.mirror]])
    chosen = _one_body(places, _density(maps, _projected(projections, places)))
    seen = _projected(projections, np.take_along_axis(places, chosen[None, :, None], 0))
    cells, mass = _peaks_near(_sides_repaired(maps, seen), seen)
    return cells[0], mass[0]


def _projected(projections: Projections, points: Float[np.ndarray, "n 17 3"]) -> Float[np.ndarray, "n views 17 2"]:
    seen = points[:, None] @ projections[..., :3].mT + projections[:, None, :, 3]
    return seen[..., :2] / seen[..., 2:].clip(min=1e-3)


def weights_of(mass: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    """Returns each view's factor in triangulating what `vote` chose."""
    return np.sqrt(mass) + 1e-3


def _density(maps: Maps, cells: Float[np.ndarray, "n views 17 2"]) -> Float[np.ndarray, "2 n views 17"]:
    """Returns each joint's map and its opposite's at these cells, over a flat map."""
    size = np.array(maps.shape[2:0:-1])
    within = ((cells > -0.5) & (cells < size - 0.5)).all(-1)
    column, row = np.moveaxis(np.rint(cells).clip(0, size - 1).astype(int), -1, 0)
    views, joints = np.arange(len(maps))[:, None], np.stack([np.arange(len(H36M)), H36M.mirror])[:, None, None]
    return np.where(within, maps[views, row, column, joints] * size.prod(), 1.0)


def _sides_repaired(maps: Maps, cells: Float[np.ndarray, "1 views 17 2"]) -> Maps:
    """Exchanges a view's maps of two opposite joints, as far as that suits where they lie."""
    density = _density(maps, cells)[:, 0] + _ANYWHERE
    kept, exchanged = density * density[..., H36M.mirror]
    share = (_OTHER_SIDE * exchanged / (kept + _OTHER_SIDE * exchanged))[:, None, None]
    return (1 - share) * maps + share * maps[..., H36M.mirror]


def _likely_places(projections: Projections, maps: Maps) -> Float[np.ndarray, "places 17 3"]:
    axis = np.linspace(-_SIDE / 2, _SIDE / 2, _GRID, dtype=np.float32)
    voxels = np.stack(np.meshgrid(axis, axis, axis, indexing="ij"), -1).reshape(1, -1, 3)
    size, votes = np.array(maps.shape[2:0:-1]), np.zeros((_GRID**3, len(H36M)), np.float32)
    for cells, own in zip(_projected(projections, voxels)[0], maps, strict=True):
        logs = np.log(cv2.GaussianBlur(own, (0, 0), _BLUR) * np.float32(size.prod()) + _ANYWHERE)
        column, row = (np.rint(cells).clip(-1, size).astype(int) + 1).T
        votes += np.pad(logs, ((1, 1), (1, 1), (0, 0)))[row, column]
    best = np.argpartition(-votes.T, _SHORTLIST)[:, :_SHORTLIST]
    points, votes, places = voxels[0, best], np.take_along_axis(votes.T, best, 1), []
    for _ in range(_PLACES):
        places.append(points[np.arange(len(points)), votes.argmax(1)])
        votes[np.linalg.norm(points - places[-1][:, None], axis=-1) < _APART] = -np.inf
    return np.array(places)


def _peaks_near(
    maps: Maps, cells: Float[np.ndarray, "n views 17 2"]
) -> tuple[Float[np.ndarray, "n views 17 2"], Float[np.ndarray, "n views 17"]]:
    """Returns the mean of each map in a window about a cell, and the probability there."""
    columns, rows = np.arange(maps.shape[2]), np.arange(maps.shape[1])
    planes = maps.transpose(0, 3, 1, 2)
    for _ in range(2):
        gaps = columns - cells[..., :1], rows - cells[..., 1:]
        across, down = (np.exp(-0.5 * np.square(gap / _WINDOW)) for gap in gaps)
        sums = np.stack([down, down * rows], -2) @ planes @ np.stack([across, across * columns], -1)
        mass = sums[..., 0, 0]
        cells = (np.stack([sums[..., 0, 1], sums[..., 1, 0]], -1) + 1e-4 * cells) / (mass[..., None] + 1e-4)
    return cells, mass


def _one_body(
    places: Float[np.ndarray, "places 17 3"], density: Float[np.ndarray, "2 places views 17"]
) -> Int[np.ndarray, " 17"]:
    """Returns each joint's place. A joint and its opposite choose together, along the chain from wrists to ankles."""
    own, other = density + _ANYWHERE
    votes = np.log(own + _OTHER_SIDE * other).sum(1)
    chosen, (left, right) = votes.argmax(0), np.indices((len(places),) * 2).reshape(2, -1)
    pairs = np.array(list(_PAIRS.values()))
    states = np.stack([places[left][:, pairs[:, 0]], places[right][:, pairs[:, 1]]], -2).swapaxes(0, 1)
    shared = np.exp(-np.square((states[..., 0, :] - states[..., 1, :]) / _APART).sum(-1))
    worth = (votes[left][:, pairs[:, 0]] + votes[right][:, pairs[:, 1]]).T - _SAME_PLACE * shared
    lengths = np.linalg.norm(states[1:, :, None] - states[:-1, None], axis=-1) / _BONES[:, None, None, None]
    scale = 1.0
    for _ in range(2):  # the second time at the person's own size
        fit = -2 * np.log1p(np.square((lengths / scale - 1) / _BONE_SPREAD) / 3).sum(-1)
        path = _best_path(worth, fit)
        scale = np.median(lengths[np.arange(len(_BONES)), path[1:], path[:-1]])
    chosen[pairs[:, 0]], chosen[pairs[:, 1]] = left[path], right[path]
    return chosen


def _best_path(worth: Float[np.ndarray, "links states"], fit: Float[np.ndarray, "links-1 states states"]) -> np.ndarray:
    """Viterbi's algorithm. `fit` is indexed by the later state, then the earlier."""
    total, sources = worth[0], []
    for own, joined in zip(worth[1:], fit, strict=True):
        sources.append((total + joined).argmax(1))
        total = own + (total + joined).max(1)
    path = [total.argmax()]
    for source in sources[::-1]:
        path.append(source[path[-1]])
    return np.array(path[::-1])
