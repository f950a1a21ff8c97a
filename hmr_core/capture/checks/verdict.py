"""Weighs corrections of the calibration against lags, and words what is found."""

import collections
import itertools
from collections.abc import Mapping

import numpy as np
from jaxtyping import Int

from hmr_core.capture import anatomy
from hmr_core.capture.checks.agreement import Reference, reprojection
from hmr_core.capture.checks.conventions import unit_advice
from hmr_core.capture.checks.evidence import Footage, rows_of, spread
from hmr_core.capture.checks.findings import Diagnosis, Finding, listed
from hmr_core.capture.checks.hypotheses import outside_share
from hmr_core.capture.checks.layout import check_crossing
from hmr_core.capture.checks.search import Search
from hmr_core.capture.checks.timing import FEWEST_FRAMES, Lag, find_lags

_INSTANTS, _FEWEST_INSTANTS, _ADULT = 24, 5, 1.7
# Errors in body metres that earn a warning, and an error.
_PAIR_LIMITS, _VIEW_LIMITS = (0.06, 0.1), (0.11, 0.16)
_TIMES_THE_PAIR = (5.0, 6.5)
_IDENTICAL, _CLEAN = 0.005, 0.05
_LAG_SLACK = 1.0  # of an explanation's cost, which is far less sensitive to a lag than `find_lags` is
# Sizes against an adult's: a toddler is 0.45, and nobody is 1.6.
_USUAL_SIZES, _POSSIBLE_SIZES, _UNTRUSTED_SIZES = (0.42, 1.35), (0.28, 1.6), (0.15, 5.0)


class Verdict:
    """What the detections of two or more views say of their rig. The arguments are as `check_rig`'s."""

    def __init__(
        self,
        frames: Int[np.ndarray, " frames"],
        views: Mapping[str, Footage],
        unit: str,
        trusted: bool,
        offsets: Mapping[str, int] | None,
    ) -> None:
        self._frames, self._views, self._unit, self._trusted, self._offsets = frames, views, unit, trusted, offsets
        self._names = tuple(views)
        self._rows = spread(np.flatnonzero(np.sum([view.shown for view in views.values()], 0) > 1), _INSTANTS)
        # In a few frames, a view that disagrees may only have missed the subject and found a bystander.
        self._ample = trusted and len(self._rows) >= _FEWEST_INSTANTS
        self._twins = _twins({name: view.at(self._rows) for name, view in views.items()})
        self._copied = {name for twins in self._twins for name in twins}
        self._as_given = self._search = self._searching({})
        self._found, self._lags = self._search.best(), dict[str, Lag]()
        self._try_lags()

    def _searching(self, lags: Mapping[str, Lag]) -> Search:
        instants = self._frames[self._rows]
        views = {
            name: view.at(rows_of(self._frames, instants + (lags[name].frames if name in lags else 0)))
            for name, view in self._views.items()
        }
        return Search(views, fixed=self._copied)

    def _try_lags(self) -> None:
        """Keeps the lags, of the rig as corrected or as calibrated, that leave their cameras agreeing."""
        first = self._found
        for fixes in [first.fixes, {}] if first.fixes and len(self._views) < 5 else [first.fixes]:
            views = {name: fixes[name].correct(view) if name in fixes else view for name, view in self._views.items()}
            if lags := find_lags(
                self._frames, {n: view for n, view in views.items() if view and n not in self._copied}
            ):
                search = self._searching(lags)
                found = search.best()
                lags = {name: lag for name, lag in lags.items() if name in found.agreeing}
                # Two views of people who walk along their baseline can match at any lag, which a third view refutes.
                harmless = first.agreeing <= found.agreeing
                better = found.cost < self._found.cost + _LAG_SLACK * (fixes == first.fixes)
                if lags and harmless and better and found.fixes == fixes:
                    self._search, self._found, self._lags = search, found, lags

    def diagnosis(self) -> tuple[Diagnosis, set[str]]:
        """Returns the diagnosis, and the cameras that were seen to agree, after any correction."""
        found, unchecked = self._found, []
        findings = [*self._duplicates(), *self._corrections()]
        strays = self._strays()
        # Among views that agree at no lag, some lag is still the least bad.
        if not any(finding.kind == "disagreement" and finding.is_error for finding in strays):
            findings += self._late()
        settled = set(self._names) - {name for finding in strays for name in finding.cameras}
        if apart := [name for name, error in found.errors.items() if np.isnan(error)]:
            settled -= set(apart)
            unchecked.append(f"{listed(apart)}, which saw nobody at the same instants as {listed(found.pair)}")
        if set(found.pair) <= settled - self._copied and not (len(self._names) == 2 and found.fixes):
            findings += self._size() + self._crossing()
        else:
            unchecked.append("the size of the body, which needs views that agree")
        if len(self._frames) < FEWEST_FRAMES:
            unchecked.append(f"synchronisation, which needs {FEWEST_FRAMES} frames or more")
        plain = self._as_given.plain[0]
        sound = [name in plain.pair or name not in plain.strays for name in self._names]
        pixels = reprojection(plain.reference, list(self._as_given.views.values()), sound)
        measured = {name: error for name, error in zip(self._names, pixels, strict=True) if np.isfinite(error)}
        return Diagnosis((*findings, *strays), measured, tuple(unchecked)), settled

    def _duplicates(self) -> list[Finding]:
        findings = []
        for twins in self._twins:
            wrong = tuple(name for name in twins if name in self._found.strays) if len(self._names) > 2 else ()
            wrong = wrong or twins
            message = (
                f"{listed(twins)} have the same footage or keypoints. Give {listed(wrong, 'or')} its own, or leave it "
                f"out with --exclude {wrong[-1]}."
            )
            findings.append(Finding(wrong, "duplicate", message))
        return findings

    def _corrections(self) -> list[Finding]:
        groups: dict[tuple[str, str], list[str]] = collections.defaultdict(list)
        for name, fix in self._found.fixes.items():
            groups[fix.kind, "" if fix.kind == "swapped" else fix.advice].append(name)
        findings = []
        for (kind, advice), names in groups.items():
            before = max(self._as_given.plain[0].errors.values(), key=np.nan_to_num)
            after = np.nanmax([self._found.errors[name] for name in names])
            who = f"{listed(names)}: "
            if kind == "swapped":
                owners = [f"{name}'s footage fits {self._found.fixes[name].advice}'s calibration" for name in names]
                who, advice = f"{listed(names)} seem swapped: ", f"{listed(owners)}. Rename the footage to match"
            elif len(names) < len(self._names) == 2:
                who, names = f"{listed(self._names)} disagree. Most likely in {names[0]}, ", list(self._names)
            message = f"{who}{advice}. That takes the views' disagreement from {_share(before)} to {_share(after)}."
            if len(self._names) == 2:
                message += " Two views prove little: if this is not the cause, calibrate them again."
            certain = self._trusted or after < _CLEAN * (1 if len(self._names) > 2 else 0.5)
            findings.append(Finding(tuple(sorted(names)), kind, message, is_error=bool(certain)))
        return findings

    def _late(self) -> list[Finding]:
        findings = []
        for name, lag in self._lags.items():
            offset = (self._offsets or {}).get(name, 0) + lag.frames
            others = [other for other in self._names if other != name]
            names, against = (self._names, others[0]) if len(others) == 1 else ((name,), "the other cameras")
            message = (
                f"{name} is not synchronised with {against}: it shows each instant {abs(lag.frames)} source frames "
                f"{'later' if lag.frames > 0 else 'earlier'}, and allowing for this lag divides the views' "
                f"disagreement by {lag.ratio:.1f}. Give --offset {name}={offset}"
            ) + (" (added to any offset that it already has)." if self._offsets is None else ".")
            serious = lag.ratio > (2.0 if lag.slight else 1.0 if self._trusted else 1.5)
            findings.append(Finding(names, "lag", message, is_error=serious))
        return findings

    def _strays(self) -> list[Finding]:
        """Reports the views that agree under no hypothesis."""
        found, twins = self._found, self._copied
        pair = found.reference.error
        if np.isnan(pair) or len(self._names) - len(twins) < 1:
            return []
        if pair > _PAIR_LIMITS[0]:
            return [self._disagreement(pair, pair > _PAIR_LIMITS[1])]
        limits = np.maximum(_VIEW_LIMITS, np.multiply(_TIMES_THE_PAIR, pair))
        strays = [name for name, error in found.errors.items() if error > limits[0] and name not in twins]
        findings = [finding for name in strays if (finding := self._stray(name, found.errors[name] > limits[1]))]
        if len(findings) > 1 and len(findings) == len(self._names) - 2 and all(f.kind == "moved" for f in findings):
            error = float(np.median([found.errors[name] for name in strays]))
            return [self._disagreement(error, any(finding.is_error for finding in findings))]
        return findings

    def _disagreement(self, error: float, gross: bool) -> Finding:
        blame = "the detector works on this footage, and that"
        if self._trusted:
            blame = "the keypoints are in COCO's, BODY_25's or Halpe's order, that the footage is of one take, and that"
        outside = [name for name, view in self._views.items() if outside_share(view.pixels, view.camera.size) > 0.3]
        message = (
            f"{listed(self._names)} disagree on where people are by {_share(error)}, and no known mistake explains it. "
            f"Check that {blame} the calibration is the one for these cameras as they stood."
        ) + (f" Many keypoints of {listed(outside)} lie outside the image." if outside else "")
        return Finding(self._names, "disagreement", message, is_error=gross and self._ample)

    def _stray(self, name: str, gross: bool) -> Finding | None:
        found, view = self._found, self._corrected(name)
        sighting, kind = found.reference.sighting(view), "moved"
        names: tuple[str, ...] = (name,)
        if sighting.in_view < 0.5 and found.reference.error_if_moved(view) > found.tolerance:
            partners = (self._corrected(other) for other in self._names if other != name)
            if any(Reference.of(view, partner).error < _PAIR_LIMITS[0] for partner in partners):
                return None  # it covers another part of a large space
            gross &= sighting.behind > 0.5
        if sighting.behind > 0.5:
            kind, problem = "behind", "the people whom the other cameras see are behind it. Check its extrinsics"
        elif (outside := outside_share(view.pixels, view.camera.size)) > 0.3:
            kind, gross = "keypoints", True
            problem = f"{outside:.0%} of its keypoints lie outside its image. Detect on the video that was calibrated"
        else:
            names = self._equally_suspect(name)
            causes = "It is badly calibrated, was moved, or shows another take or other people"
            causes = causes if self._trusted else "Either the detector fails in this view or its calibration is wrong"
            problem = f"it disagrees with the other cameras by {_share(sighting.error)}. {causes}. Calibrate it again"
        message = f"{listed(names, 'or')}: {problem}, or leave it out with --exclude {name}."
        return Finding(names, kind, message, is_error=bool(gross and self._ample))

    def _equally_suspect(self, name: str) -> tuple[str, ...]:
        """Of three cameras, more than one pair may agree by itself, which leaves the blame open."""
        if len(self._names) > 3 or self._found.fixes:
            return (name,)
        limit = 1.5 * self._found.reference.error + 0.01
        pairs = [found.pair for found in self._search.plain if found.reference.error < limit]
        return tuple(dict.fromkeys([name, *(other for pair in pairs for other in self._names if other not in pair)]))

    def _corrected(self, name: str) -> Footage:
        return self._search.read(name, self._found.fixes.get(name)) or self._search.views[name]

    def _size(self) -> list[Finding]:
        scale, possible = self._found.scale, _POSSIBLE_SIZES if self._trusted else _UNTRUSTED_SIZES
        if np.isnan(scale) or _USUAL_SIZES[0] < scale < _USUAL_SIZES[1]:
            return []
        height = np.format_float_positional(_ADULT * scale, 3, fractional=False, trim="-")
        message = f"The subject comes out about {height} m tall. {unit_advice(self._unit, 1 / scale, 2.2)}"
        return [Finding(self._names, "unit", message, is_error=not possible[0] < scale < possible[1])]

    def _crossing(self) -> list[Finding]:
        subject = anatomy.quantile(self._found.reference.points.reshape(-1, 3).T)
        positions = np.array([self._corrected(name).camera.position for name in self._names])
        return check_crossing(self._names, anatomy.unit(subject - positions)) if np.isfinite(subject).all() else []


def _share(error: float) -> str:
    return f"{error / _ADULT:.1%} of a person's height" if error < 0.5 else "more than a limb's length"


def _twins(views: Mapping[str, Footage]) -> list[tuple[str, str]]:
    """Returns the pairs of cameras whose most prominent person has the same pixels."""
    twins = []
    for (a, first), (b, second) in itertools.combinations(views.items(), 2):
        gaps = anatomy.length(first.pixels[:, 0] - second.pixels[:, 0]) / first.spans[:, :1]
        if anatomy.quantile(gaps.ravel(), 0.75) < _IDENTICAL * first.camera.intrinsics[0, 0]:
            twins.append((a, b))
    return twins
