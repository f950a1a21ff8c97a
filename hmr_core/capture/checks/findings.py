"""What the checks of a rig report."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence

from smpl_jax.errors import InputError

_BEYOND_DOUBT = frozenset({"too_few", "same_place", "size", "rotation", "intrinsics"})


@dataclasses.dataclass(frozen=True)
class Finding:
    """One likely mistake.

    Attributes:
        cameras: Those at fault, or those among which the fault cannot be placed.
        kind: A short name for programs; docs/checking.md lists them.
        message: Names the cameras, the evidence and the fix.
        is_error: False if a run may go ahead.
    """

    cameras: tuple[str, ...]
    kind: str
    message: str
    is_error: bool = True


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    """The outcome of checking a rig.

    Attributes:
        reprojection: Each camera's median error in pixels as calibrated, where detections allowed measuring it.
        unchecked: The checks that could not be made, and why.
    """

    findings: tuple[Finding, ...] = ()
    reprojection: Mapping[str, float] = dataclasses.field(default_factory=dict)
    unchecked: tuple[str, ...] = ()

    @property
    def errors(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.is_error)

    def require_sound(self, way_round: str = "") -> None:
        """Warns of the warnings, and raises one InputError that lists the errors.

        Args:
            way_round: How to skip the checks. It is offered if the errors are all inferred, and so could be false.
        """
        for finding in self.findings:
            if not finding.is_error:
                warnings.warn(finding.message, stacklevel=2)
        if self.errors:
            lines = [finding.message for finding in self.errors]
            if way_round and _BEYOND_DOUBT.isdisjoint(finding.kind for finding in self.errors):
                lines.append(f"An unusual rig can look like this. If you are sure of the calibration, {way_round}.")
            raise InputError("\n".join(lines))


def listed(names: Sequence[str], last: str = "and") -> str:
    """Joins names as a sentence does."""
    return f"{', '.join(names[:-1])} {last} {names[-1]}" if len(names) > 1 else names[0]
