"""The records of the format for a user's own data, which docs/datasets.md describes."""

import dataclasses
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from hmr_core.io.text import listing, tidy
from smpl_jax.skeletons import COCO, H36M, SUPERSET, Skeleton

FORMAT_VERSION = 1
_SKELETONS = {skeleton.name: skeleton for skeleton in (COCO, H36M, SUPERSET)}
_AXES = {
    f"{sign}{axis}": tuple(float(f"{sign}1") if axis == other else 0.0 for other in "xyz")
    for sign in ("", "+", "-")
    for axis in "xyz"
}


def _word(value: Any) -> Any:
    return tidy(value).lower() if isinstance(value, str) else value


def _box(box: tuple[float, ...]) -> tuple[float, ...]:
    if box[2] <= box[0] or box[3] <= box[1]:
        raise ValueError("a box is left, top, right and bottom, not a corner and a size")
    return box


def _numbers(count: int, meaning: str) -> pydantic.BeforeValidator:
    def flatten(values: Any) -> Any:
        if (flat := np.ravel(np.array(values, object))).size != count:
            raise ValueError(f"needs {count} numbers, {meaning}, but has {flat.size}")
        return flat.tolist()

    return pydantic.BeforeValidator(flatten)


_Word = pydantic.BeforeValidator(_word)
_Name = Annotated[str, pydantic.Field(max_length=1000, coerce_numbers_to_str=True), pydantic.AfterValidator(tidy)]
_Number = pydantic.FiniteFloat
_Coordinate = float | None  # pandas and JavaScript write NaN as null
_Box = Annotated[tuple[_Number, _Number, _Number, _Number], pydantic.AfterValidator(_box)]
_Joints = Annotated[str, _Word] | list[Annotated[str, _Word] | None]


@dataclasses.dataclass(frozen=True)
class Header:
    """`dataset.json`: what holds for every scene."""

    format_version: int = FORMAT_VERSION
    joints: _Joints | None = None
    unit: Annotated[Literal["m", "cm", "mm"], _Word] | None = None
    up: Annotated[Literal["x", "y", "z", "+x", "+y", "+z", "-x", "-y", "-z"], _Word] | None = None
    body: Annotated[Literal["smpl", "open"], _Word] | None = None
    calibration: _Name = ""

    def __post_init__(self) -> None:
        if isinstance(self.joints, str) and self.joints not in _SKELETONS:
            raise ValueError(f"joints must be a list of names, or one of: {', '.join(_SKELETONS)}")
        named = [name for name in self.names if name]
        if unknown := [name for name in named if name not in SUPERSET.joints]:
            raise ValueError(
                f"joints has {listing(unknown)}. Use null to skip a joint, or: {', '.join(SUPERSET.joints)}"
            )
        if len(set(named)) < len(named):
            raise ValueError("joints names a joint twice")

    @property
    def names(self) -> list[str | None]:
        """A name for each point that a person lists, or None for one to skip."""
        if isinstance(self.joints, str):
            return list(_SKELETONS[self.joints].joints)
        return [name and name.replace(" ", "_").replace("-", "_") for name in self.joints or ()]

    @property
    def skeleton(self) -> Skeleton:
        joints = tuple(name for name in self.names if name)
        return next((known for known in _SKELETONS.values() if known.joints == joints), Skeleton("own", joints))

    @property
    def upward(self) -> Any:
        return _AXES[self.up or "-y"]


@dataclasses.dataclass(frozen=True)
class OwnView:
    """`camera` is a name in the calibration file; `intrinsics` is for a lone view with a camera of its own."""

    image: _Name
    camera: _Name | None = None
    intrinsics: Annotated[list[_Number], _numbers(9, "a 3x3 matrix")] | None = None
    ignore: tuple[_Box, ...] = ()
    all_people_listed: bool = True

    def __post_init__(self) -> None:
        if self.camera is not None and self.intrinsics:
            raise ValueError("give camera or intrinsics, not both")


@dataclasses.dataclass(frozen=True)
class OwnSighting:
    box: _Box | None = None
    keypoints: list[tuple[_Coordinate, _Coordinate] | None] | None = None


@dataclasses.dataclass(frozen=True)
class OwnPerson:
    views: list[OwnSighting | None] | None = None
    keypoints3d: list[tuple[_Coordinate, _Coordinate, _Coordinate] | None] | None = None
    absolute: bool = True
    pose: Annotated[list[_Number], _numbers(72, "an axis-angle for each of SMPL's 24 joints")] | None = None
    betas: Annotated[list[_Number], _numbers(10, "the leading shape coefficients")] | None = None
    transl: Annotated[list[_Number], _numbers(3, "x, y and z")] | None = None
    gender: Annotated[Literal["neutral", "male", "female"], _Word] = "neutral"

    def __post_init__(self) -> None:
        if bool(self.pose) != bool(self.betas) or (self.transl and not self.pose):
            raise ValueError("a body needs both pose and betas")


@dataclasses.dataclass(frozen=True)
class OwnScene:
    """One line of a split's file."""

    views: Annotated[list[OwnView], pydantic.Field(min_length=1)]
    people: tuple[OwnPerson, ...] = ()
    subject: _Name | None = None
    sequence: _Name | None = None
    frame: Annotated[int, pydantic.Field(ge=0, lt=2**63)] = 0
    calibration: _Name = ""
