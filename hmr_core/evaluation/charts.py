"""The geometry of the report's chart, which the page draws as inline SVG."""

import dataclasses
from collections.abc import Mapping, Sequence


@dataclasses.dataclass(frozen=True)
class PckChart:
    """PCK against its threshold.

    Attributes:
        curves: By label, the share of joints under 0, 1, 2, ... millimetres.
        threshold: The one to mark.
    """

    curves: Mapping[str, Sequence[float]]
    threshold: float

    width, height = 480, 340
    left, right, top, bottom = 52, 464, 12, 294

    @property
    def reach(self) -> int:
        return max(len(curve) for curve in self.curves.values()) - 1

    def x(self, millimetres: float) -> float:
        return round(self.left + (self.right - self.left) * millimetres / self.reach, 1)

    def y(self, share: float) -> float:
        return round(self.bottom + (self.top - self.bottom) * share, 1)

    def points(self, curve: Sequence[float]) -> str:
        return " ".join(f"{self.x(millimetres)},{self.y(share)}" for millimetres, share in enumerate(curve))
