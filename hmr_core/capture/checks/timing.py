"""Finds cameras whose clocks are off, by sliding each pair of views past each other in time."""

import collections
import dataclasses
from collections.abc import Mapping

import numpy as np
from jaxtyping import Int

from hmr_core.capture import anatomy
from hmr_core.capture.checks.agreement import epipolar_angles, epipolar_errors
from hmr_core.capture.checks.evidence import FEWEST_JOINTS, JOINTS, Footage, partners, rows_of, spread

FEWEST_FRAMES = 8
_ANCHORS, _SCOUTS, _NEAR, _FARTHEST = 40, 10, (1, 2, 4, 8), 150
_FINEST, _MATCHED, _WORST = 0.005, 0.06, 0.3  # body metres
_CLEAR_GAIN, _CLEAR_SIGMAS, _GREATEST_GAIN = np.log(1.2), 4.0, 1.5
_SLIGHT = 2  # source frames
_MOTION_ROWS, _BRISK = 4, 0.1


@dataclasses.dataclass(frozen=True)
class Lag:
    """A camera's frame f + `frames` shows what the others' frame f does.

    Attributes:
        ratio: What allowing for it divides the errors by.
        slight: Whether it is as small as lags between cameras that share no trigger.
    """

    frames: int
    ratio: float
    slight: bool


def _frame_step(frames: Int[np.ndarray, " frames"]) -> int:
    """Returns the usual difference between neighbouring frame numbers."""
    return collections.Counter(np.diff(frames).tolist()).most_common(1)[0][0]


class _Pair:
    """Two views, and how much better they agree when the second is read some frames later."""

    def __init__(self, frames: np.ndarray, first: Footage, second: Footage) -> None:
        self.frames, self.step = frames, _frame_step(frames)
        self.anchors = spread(np.flatnonzero(first.shown), _ANCHORS)
        self.weights = _motion(first, self.anchors).clip(max=_BRISK) ** 1.5
        # An empty last frame stands for those that the sample lacks.
        self.first, self.second = (
            np.concatenate([angles, np.full_like(angles[:, :1], np.nan)], 1)
            for angles in epipolar_angles(first, second)
        )
        self.unshifted = self._errors(self.anchors, self.anchors)[0]
        self.gains: dict[int, tuple[float, float]] = {0: (0.0, 0.0)}

    def _errors(self, rows: np.ndarray, others: np.ndarray, backwards: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Returns the log error of each person in one view (rows, people), and whom they match in the other."""
        errors = epipolar_errors(self.first[:, rows], self.second[:, others])
        errors = errors.swapaxes(1, 2) if backwards else errors
        errors = errors.reshape(*errors.shape[:2], -1, len(JOINTS))
        choices = _log_mean(errors).argmin(-1)
        errors = np.take_along_axis(errors, choices[..., None, None], 2)[:, :, 0]
        # A slightly wrong calibration shifts all errors alike, which a lag could otherwise imitate or hide.
        best = errors[np.arange(len(errors)), _log_mean(errors).argmin(1)]
        return _log_mean(errors - np.nan_to_num(anatomy.quantile(best.ravel()))), choices // 2

    def gain(self, lag: int) -> tuple[float, float]:
        """Returns the log of the factor by which a lag lowers the error, and how many deviations that is."""
        if lag not in self.gains:
            self.gains[lag] = self._measure(lag)
        return self.gains[lag]

    def _measure(self, lag: int) -> tuple[float, float]:
        later = rows_of(self.frames, self.frames[self.anchors] + lag)
        shifted, matches = self._errors(self.anchors, later)
        better = np.where(np.isfinite(self.unshifted + shifted), np.minimum(self.unshifted, shifted), np.nan)
        # People who match either way far worse than most are strangers, or the detector's failures.
        limit = min(np.log(_MATCHED), anatomy.quantile(np.fmin.reduce(better, 1)) + np.log(2.0))
        telling = better < limit
        if telling.any(1).sum() < max(FEWEST_FRAMES - 2, 0.3 * len(later)):
            return 0.0, 0.0
        # Both people of a match must be worse off without the lag, or it only skips frames where a detector failed.
        theirs = np.take_along_axis(self._errors(later, later, backwards=True)[0], matches, 1)
        theirs = np.where((shifted < limit) & np.isfinite(theirs), theirs, self.unshifted)
        return min(
            _robust_mean(unshifted[telling] - shifted[telling], self.weights[telling])
            for unshifted in (self.unshifted, theirs)
        )

    def best_lag(self) -> int:
        near = [sign * count * self.step for count in _NEAR for sign in (1, -1)]
        agreeing = np.median(self.unshifted.min(1)) < np.log(_MATCHED / 3)
        if agreeing and max(self.gain(lag)[0] for lag in near) < _CLEAR_GAIN / 2:
            return 0
        best = max([0, *near, *self._scouted()], key=self.gain)
        while (better := max((best, best - self.step, best + self.step), key=self.gain)) != best:
            best = better
        return best

    def _scouted(self) -> list[int]:
        """Returns the most promising of all lags, judged on the briskest person in a few frames."""
        reach = min(_FARTHEST, 2 * len(self.frames) // 3)
        lags, picks = self.step * np.arange(-reach, reach + 1), spread(np.arange(len(self.anchors)), _SCOUTS)
        rows = self.anchors[picks]
        later = rows_of(self.frames, self.frames[rows] + lags[:, None])
        people = self.weights[picks].argsort(1)[:, -2:]
        first = self.first[:, rows[:, None], people][:, None]
        errors = _log_mean(epipolar_errors(first, self.second[:, later])).min((-1, -2))
        weights = np.take_along_axis(self.weights[picks], people, 1) * np.isfinite(errors)
        # Lags that leave few frames to compare are drawn towards no match.
        prior = 0.1 * weights.sum((1, 2)).max() + 1e-12
        scores = (weights * (errors.clip(max=np.log(2 * _MATCHED)) - np.log(2 * _MATCHED))).sum((1, 2))
        return lags[np.argsort(scores / (weights.sum((1, 2)) + prior))[:4]].tolist()


def _robust_mean(gains: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Returns the mean, and its distance from 0 in standard errors. The extremes are people missed in one frame."""
    weights = weights / weights.sum()
    extremes = np.quantile(gains, [0.15, 0.85], weights=weights, method="inverted_cdf")
    gains = gains.clip(*extremes).clip(-_GREATEST_GAIN, _GREATEST_GAIN)
    mean = weights @ gains
    return float(mean), float(mean / np.sqrt((weights @ (gains - mean) ** 2 + 0.02) * (weights @ weights)))


def _log_mean(errors: np.ndarray) -> np.ndarray:
    """The mean log over joints, which outliers hardly move; infinite if too few are known."""
    known = ~np.isnan(errors)
    logs = np.where(known, np.log(np.minimum(errors**2, _WORST**2) + _FINEST**2), 0) / 2
    counts = known.sum(-1)
    return np.where(counts >= FEWEST_JOINTS, logs.sum(-1) / counts.clip(min=1), np.inf)


def _motion(view: Footage, rows: np.ndarray) -> np.ndarray:
    """Returns how far each person (rows, people) is from anyone a little earlier or later, in body metres."""
    others = rows[:, None] + [-_MOTION_ROWS, _MOTION_ROWS]
    others = np.where((others >= 0) & (others < len(view.local)), others, others[:, ::-1]) % len(view.local)
    moves = anatomy.length(view.local[rows][:, :, None, None, JOINTS] - view.local[others][:, None, :, :, JOINTS])
    moves = np.nan_to_num(anatomy.quantile(moves, 0.7), nan=np.inf).min((2, 3))
    return np.nan_to_num(moves / np.hypot(view.spans[rows], view.blur), posinf=0.0).clip(min=_FINEST)


def find_lags(frames: Int[np.ndarray, " frames"], views: Mapping[str, Footage]) -> dict[str, Lag]:
    """Returns the cameras that are clearly out of step with most others. People who barely move show no lag."""
    if len(frames) < FEWEST_FRAMES or len(views) < 2:
        return {}
    pairs = {(a, b): _Pair(frames, views[a], views[b]) for a, b in partners(list(views), 2)}
    best = {names: pair.best_lag() for names, pair in pairs.items()}
    offsets, step = dict.fromkeys(views, 0), _frame_step(frames)

    def gains(name: str, offset: int) -> dict[tuple[str, str], tuple[float, float]]:
        moved = offsets | {name: offset}
        return {(a, b): pair.gain(moved[b] - moved[a]) for (a, b), pair in pairs.items() if name in (a, b)}

    def benefit(move: tuple[str, int]) -> float:
        after, before = gains(*move), gains(move[0], offsets[move[0]])
        return sum(after[names][0] - before[names][0] for names in after)

    for _ in range(2 * len(views)):
        apart = [(a, b, lag) for (a, b), lag in best.items() if lag != offsets[b] - offsets[a]]
        moves = [move for a, b, lag in apart for move in ((b, offsets[a] + lag), (a, offsets[b] - lag))]
        moves = [(name, offset + nudge) for name, offset in moves for nudge in (0, -step, step)]
        if not moves or benefit(move := max(moves, key=benefit)) < _CLEAR_GAIN:
            break
        offsets[move[0]] = move[1]

    usual = collections.Counter(offsets.values()).most_common(1)[0][0]
    lags = {}
    for name, offset in offsets.items():
        changed = [gain for (a, b), gain in gains(name, offset).items() if offsets[a] != offsets[b] and gain[0]]
        if offset != usual and changed:
            gain, sigmas = np.mean(changed, 0)
            lag = offset - usual
            slight = abs(lag) <= max(_SLIGHT, step)
            if gain > _CLEAR_GAIN * (1 + slight) and sigmas * np.sqrt(len(changed)) > _CLEAR_SIGMAS:
                lags[name] = Lag(lag, float(np.exp(gain)), slight)
    return lags
