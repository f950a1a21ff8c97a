"""Zero-lag smoothing of signals at any times, as strongly at each moment as their own noise calls for.

The filter is Whittaker's, with a penalty on jerk, and with errors averaged over neighbouring frames. That gives it
Butterworth's response, which removes flicker from frame to frame even at a high cutoff. The cutoff is chosen anew at
each moment, by Stein's estimate of the error that each of a ladder of cutoffs would leave there. Signals come in
groups, such as the nine entries of a rotation matrix, whose channels share a cutoff.
"""

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage
from scipy.linalg import solveh_banded

Times = Float[np.ndarray, " frames"]
Signals = Float[np.ndarray, "groups frames channels"]
PerFrame = Float[np.ndarray, "groups frames"]

_ORDER = 3
# How much the product of two frames' errors counts, by their distance, in the square of a binomial average.
_COUPLING = np.array([1, 6, 15, 20, 15, 6, 1]) / 64
_CUTOFFS = 9
_MOMENT = 0.15  # seconds: the deviation of the window over which errors are compared
_NOISE_SPAN = 0.3  # likewise, for measuring noise
# Stein's estimate is for position and for white noise. Jitter is acceleration, and a network's errors linger.
_NOISE_COST = 3.2
_LOUDEST = 8.0  # how far a moment's noise may exceed the usual, in variance; any more is taken for motion
_SHARED = 0.3  # how much a group heeds the others: limbs speed up together, and one alone is little evidence
_GIST, _HASTE = 7.0, 0.1  # speed is that of the motion below so many Hz, over so many seconds
_FASTEST = 9.0  # Hz: speed alone keeps no more
_OUTLIER_SPAN = 0.2  # seconds: a mistake that lasts over half of this cannot be outvoted
_OUTLIER_DEVIATIONS = 2.5
# The weights of a frame's own, unaveraged error, and of an outlier's. None at all could leave the system singular.
_OWN, _IGNORED = 0.01, 1e-3


def smooth(
    times: Times, signals: Signals, lowest: float, ignored: Bool[np.ndarray, "groups frames"], agility: float = 0.0
) -> Signals:
    """Returns the signals less their noise.

    Args:
        times: Ascending, in seconds. Gaps and changes of rate are allowed.
        signals: In any unit.
        lowest: The frequency in Hz below which motion is always kept.
        ignored: Values to be filled in from their neighbours.
        agility: Motion is also kept below this many Hz for each unit a second of its speed, however noisy it is.
    """
    if len(times) <= _ORDER + 1:
        return signals
    step, mean = float(np.median(np.diff(times))), signals.mean(1, keepdims=True)
    if lowest * step >= 0.5:
        return signals
    # Under a 150th of the rate, the equations exceed float64.
    ladder = np.geomspace(max(lowest * step, 1 / 150), 0.5, _CUTOFFS)
    ticks, centred, heeded = (times - times[0]) / step, signals - mean, np.where(ignored, 0.0, 1.0)
    mended = np.where(ignored[..., None], _filtered(ticks, centred, heeded, ladder[_CUTOFFS // 2]), centred)
    cutoffs = _cutoffs(ticks, mended, ladder, step)
    if agility:
        gist = _filtered(ticks, mended, heeded, max(min(_GIST * step, 0.5), ladder[0]))
        speeds = ndimage.gaussian_filter1d(np.linalg.norm(np.gradient(gist, axis=1), axis=-1), _HASTE / step)
        cutoffs = np.maximum(cutoffs, (agility * speeds).clip(max=min(_FASTEST * step, 0.5)))
    return mean + _filtered(ticks, mended, heeded, cutoffs)


def outliers(times: Times, signals: Signals, least: float) -> Bool[np.ndarray, "groups frames"]:
    """Marks values that are far from the median of their neighbours: by `least`, and by much more than is usual."""
    reach = min(round(_OUTLIER_SPAN / 2 / np.median(np.diff(times))), 6) if len(times) > _ORDER + 1 else 0
    if not reach:
        return np.zeros(signals.shape[:2], bool)
    medians = ndimage.median_filter(signals, (1, 2 * reach + 1, 1), mode="mirror")
    strides = np.linalg.norm(np.diff(signals, axis=1), axis=-1)
    nearby = ndimage.median_filter(np.pad(strides, ((0, 0), (0, 1)), "reflect"), (1, 4 * reach + 3), mode="mirror")
    distances = np.linalg.norm(signals - medians, axis=-1)
    return distances > np.maximum(least, _OUTLIER_DEVIATIONS * nearby)


def _cutoffs(ticks: Times, signals: Signals, ladder: np.ndarray, step: float) -> PerFrame:
    """Returns each moment's best cutoff, in cycles a tick."""
    noise, width = _noise(ticks, signals, step), max(_MOMENT / step, 1.0)
    risks = []
    for cutoff in ladder:
        lost = np.square(signals - _filtered(ticks, signals, np.ones_like(noise), cutoff)).sum(-1) / noise
        risks.append(ndimage.gaussian_filter1d(lost, width) + 2 * _NOISE_COST * _noise_kept(cutoff))
    risk = np.array(risks)
    risk = (1 - _SHARED) * risk + _SHARED * risk.mean(1, keepdims=True)
    belief = np.exp(-2 * width * (risk - risk.min(0)))
    return np.exp(np.tensordot(np.log(ladder), belief, 1) / belief.sum(0))


def _noise(ticks: Times, signals: Signals, step: float) -> PerFrame:
    """Returns the variance of each group's noise, from differences of so high an order that motion leaves little."""
    taps = _differences(ticks, _ORDER + 1)
    taps /= np.linalg.norm(taps, axis=0)
    rough = sum(tap[:, None] * signals[:, lag : lag + len(tap)] for lag, tap in enumerate(taps))
    power = np.pad(np.square(rough).sum(-1), ((0, 0), (2, 2)), "edge")
    local = ndimage.gaussian_filter1d(power, max(_NOISE_SPAN / step, 2.0))
    return np.minimum(local, _LOUDEST * np.median(power, axis=1, keepdims=True)) + 1e-16


def _noise_kept(cutoff: float) -> float:
    """Returns the weight of a value in its own smoothed one: the filter's mean gain."""
    angles = np.pi * (np.arange(1024) + 0.5) / 2048
    error = np.cos(angles) ** (2 * _ORDER) + _OWN
    return float(np.mean(error / (error + (np.sin(angles) / np.tan(np.pi * cutoff)) ** (2 * _ORDER))))


def _filtered(ticks: Times, signals: Signals, heeded: PerFrame, cutoffs: PerFrame | float) -> Signals:
    """Minimises the squared error, where `heeded` is 1, plus the squared jerk, for all groups as one banded system."""
    taps, rows = _differences(ticks, _ORDER), len(ticks) - _ORDER
    stiffness = np.broadcast_to((2 * np.tan(np.pi * cutoffs)) ** (-2.0 * _ORDER), heeded.shape)
    penalty = np.sqrt(stiffness[:, 1:-2] * stiffness[:, 2:-1]) * (ticks[_ORDER:] - ticks[:-_ORDER]) / _ORDER
    bands, later = np.zeros((_ORDER + 1, *heeded.shape)), np.pad(heeded, ((0, 0), (0, _ORDER)))
    bands[0] = own = np.where(heeded, _OWN, _IGNORED)
    for first in range(_ORDER + 1):
        bands[first] += _COUPLING[_ORDER + first] * heeded * later[:, first : first + len(ticks)]
        for second in range(first, _ORDER + 1):
            bands[second - first, :, first : first + rows] += penalty * taps[first] * taps[second]
    coupled = ndimage.convolve1d(heeded[..., None] * signals, _COUPLING, 1, mode="constant")
    targets = heeded[..., None] * coupled + own[..., None] * signals
    smoothed = solveh_banded(bands.reshape(_ORDER + 1, -1), targets.reshape(heeded.size, -1), lower=True)
    return smoothed.reshape(signals.shape)


def _differences(ticks: Times, order: int) -> Float[np.ndarray, "order+1 frames-order"]:
    """Returns the weights by which each run of values gives a derivative."""
    # Frames that share a time stamp, or nearly, would get weights without bound.
    ticks = np.append(0, np.diff(ticks).clip(min=0.25).cumsum())
    taps = np.ones((1, len(ticks)))
    for degree in range(1, order + 1):
        later, earlier = np.pad(taps[:, 1:], ((1, 0), (0, 0))), np.pad(taps[:, :-1], ((0, 1), (0, 0)))
        taps = degree * (later - earlier) / (ticks[degree:] - ticks[:-degree])
    return taps
