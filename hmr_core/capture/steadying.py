"""Tracked people with their jitter removed and one shape each, in windows of time so that memory is bounded."""

import collections
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from hmr_core.capture import anatomy
from hmr_core.capture.smoothing import Times, outliers, smooth
from hmr_core.capture.tracks import seconds
from hmr_core.evaluation.posing import Poser, rotations_of
from hmr_core.geometry.camera import NEAR, project
from hmr_core.io.journal import Columns, Entry, some_rows, stacked
from smpl_jax import BodyModel

# In seconds. A window is smoothed together with a margin on each side, past which the filter has no reach to speak of.
_WINDOW, _MARGIN = 12.0, 3.0
# In Hz: what is always kept of the turning of bones, of travel, and of travel along one camera's line of sight.
_SLOWEST_TURN, _SLOWEST_TRAVEL, _SLOWEST_DEPTH = 1.5, 1.0, 0.5
# The least error would come of blunting a fast limb that is seen badly, but nobody wants a slow kick.
_AGILITY = 1.1
# No less counts as an outlier: 40 degrees as a distance between matrices, and metres. A network follows a fast limb
# in smaller jumps than that, and replacing those would slow the limb.
_LEAST_FLIP, _LEAST_LEAP = 1.0, 0.25


def steadied(entries: Iterable[Entry], body: BodyModel, shapes: Mapping[int, np.ndarray]) -> Iterator[Entry]:
    """Yields the same frames and rows, smoothed. Keypoints become those of the new parameters.

    Args:
        entries: One clip's or take's frames in order, with tracks.
        body: Whose parameters they hold.
        shapes: Each track's betas.
    """
    poser = Poser(body)
    for before, window, after in _windows(entries):
        around = [*before, *window, *after]
        if rows := stacked(around):
            times = np.repeat([seconds(entry) for entry in around], [len(entry) for entry in around])
            start = sum(map(len, before))
            shown, sound = slice(start, start + sum(map(len, window))), np.isfinite(rows["keypoints3d"].sum((1, 2)))
            for track in np.unique(rows["track"][shown][sound[shown]]).tolist():
                own = sound & (rows["track"] == track)
                for name, column in _steady_track(times[own], some_rows(rows, own), shapes[track], poser).items():
                    rows[name][own] = column
        start = sum(map(len, before))
        for entry in window:
            yield entry.updated(**some_rows(rows, slice(start, start + len(entry))))
            start += len(entry)


def _windows(entries: Iterable[Entry]) -> Iterator[tuple[list[Entry], list[Entry], list[Entry]]]:
    before: list[Entry] = []
    waiting: collections.deque[Entry] = collections.deque()
    for entry in entries:
        while waiting and seconds(entry) > (end := seconds(waiting[0]) + _WINDOW) + _MARGIN:
            window = [waiting.popleft() for _ in range(sum(seconds(each) < end for each in waiting))]
            yield before, window, list(waiting)
            before = [each for each in window if seconds(each) > end - _MARGIN]
        waiting.append(entry)
    yield before, list(waiting), []


def _steady_track(times: Times, raw: Columns, shape: np.ndarray, poser: Poser) -> Columns:
    betas, given = np.tile(shape, (len(times), 1)), rotations_of(raw["global_orient"], raw["body_pose"])
    rotvecs, flipped = _smooth_rotations(times, given, poser.body.parents)
    pose = rotations_of(rotvecs[:, :3], rotvecs[:, 3:]), betas
    keypoints = poser.keypoints("coco", pose)[0]
    # The middle of the limbs is what images fix best, and it moves more evenly than the pelvis.
    centres = _middle(raw["keypoints3d"])
    if "intrinsics" in raw:
        # One camera gives size over distance, so a frame whose own shape was smaller must now stand further away.
        resized = _spread(poser.keypoints("coco", (given, betas))[0]) / _spread(raw["keypoints3d"])
        centres = _smooth_in_view(times, centres * resized[:, None], flipped)
    else:
        centres = _smooth_travel(times, centres, _SLOWEST_TRAVEL, np.zeros_like(flipped))
    transl = (centres - _middle(keypoints)).astype(raw["transl"].dtype)
    keypoints3d = keypoints + transl[:, None]
    steady = {"betas": betas, "global_orient": rotvecs[:, :3], "body_pose": rotvecs[:, 3:], "transl": transl}
    pixels = {"keypoints2d": project(keypoints3d, raw["intrinsics"])} if "intrinsics" in raw else {}
    return steady | {"keypoints3d": keypoints3d} | pixels


def _smooth_rotations(
    times: Times, rotations: Float[np.ndarray, "frames joints 3 3"], parents: tuple[int, ...]
) -> tuple[Float[np.ndarray, "frames axis_angles"], np.ndarray]:
    """Returns smoothed axis-angles, and which frames had the whole body turned wrongly.

    What is smoothed is each bone's orientation in space, in which positions are linear, since a joint's errors are
    largely made up for by the next one's.
    """
    bones = np.array(rotations.swapaxes(0, 1), np.float64)
    for joint, parent in enumerate(parents[1:], 1):
        bones[joint] = bones[parent] @ bones[joint]
    entries = bones.reshape(len(bones), -1, 9)
    wrong = outliers(times, entries, _LEAST_FLIP)
    left, _, right = np.linalg.svd(
        smooth(times, entries, _SLOWEST_TURN, wrong | wrong[0], _AGILITY).reshape(bones.shape)
    )
    left[..., 2] *= np.sign(np.linalg.det(left @ right))[..., None]
    bones = left @ right
    local = np.concatenate([bones[:1], bones[list(parents[1:])].mT @ bones[1:]]).swapaxes(0, 1)
    rotvecs = Rotation.from_matrix(local.reshape(-1, 3, 3)).as_rotvec()
    return rotvecs.reshape(len(times), -1).astype(np.float32), wrong[0]


def _smooth_in_view(times: Times, centres: Float[np.ndarray, "frames 3"], flipped: np.ndarray) -> np.ndarray:
    """Smooths the place in the image apart from the depth, whose far greater noise would otherwise slide it about."""
    depths = centres[:, 2:].clip(min=NEAR).astype(np.float64)
    usual = np.median(depths)
    across = _smooth_travel(times, centres[:, :2] / depths * usual, _SLOWEST_TRAVEL, flipped) / usual
    depths = np.exp(_smooth_travel(times, np.log(depths), _SLOWEST_DEPTH, flipped))
    return np.column_stack([across * depths, depths])


def _smooth_travel(times: Times, path: Float[np.ndarray, "frames axes"], lowest: float, bad: np.ndarray) -> np.ndarray:
    return smooth(times, path[None], lowest, outliers(times, path[None], _LEAST_LEAP) | bad)[0]


def _middle(keypoints: Float[np.ndarray, "frames 17 3"]) -> Float[np.ndarray, "frames 3"]:
    return keypoints[:, anatomy.LIMBS].mean(1, dtype=np.float64)


def _spread(keypoints: Float[np.ndarray, "frames 17 3"]) -> Float[np.ndarray, " frames"]:
    return np.linalg.norm(keypoints - _middle(keypoints)[:, None], axis=(1, 2)).clip(min=1e-6)
