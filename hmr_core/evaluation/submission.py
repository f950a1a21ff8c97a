"""A results file from any system, read as far as it goes: what it lacks is worked out, or else noted."""

import json
import warnings
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pydantic
from numpy.lib.npyio import NpzFile

from hmr_core.io.results import FORMAT_VERSION
from hmr_core.io.text import listing
from hmr_core.io.versions import check_version
from hmr_core.settings import explain
from smpl_jax import pickles
from smpl_jax.errors import InputError
from smpl_jax.skeletons import COCO, H36M

SHAPES: dict[str, tuple[int, ...]] = {"score": (), "betas": (-1,), "global_orient": (3,), "body_pose": (69,)}
SHAPES |= {"transl": (3,), "keypoints3d": (17, 3), "keypoints2d": (17, 2), "intrinsics": (3, 3), "points": (-1, 3)}
"""Of one row of each numeric field that is scored."""

_MAX_BYTES = 8 * 1024**3
_UNSCORED = ("meta", "track", "depth", "residual", "observed", "vertices")
_THIGH_METRES = (0.1, 1.0)
_FARTHEST_METRES = 100
_NORMALISED_BELOW = 2
_OPPOSED = -0.7  # the cosine between the lines of the hips and the shoulders; no spine twists so far


class _Predictor(pydantic.BaseModel):
    trained_on: dict[str, list[str]] | None = None
    substitutions: list[str] | None = None


class _Benchmark(pydantic.BaseModel):
    level: str = ""
    scenes: pydantic.PositiveInt = 1
    seed: pydantic.NonNegativeInt = 0
    views: pydantic.PositiveInt = 1
    split: str = ""
    boxes: str = ""
    dataset_options: dict[str, Any] | None = None


class _Meta(pydantic.BaseModel):
    coordinates: Literal["camera", "world"] | None = None
    fingerprint: dict[str, str] | None = None
    predictor: _Predictor | None = None
    benchmark: _Benchmark | None = None
    frames: list[Any] | None = None
    point_indices: list[int] | None = None
    regressors: list[str] | None = None


def read_fields(path: Path, check_units: bool) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Returns a file's scored fields in our shapes, and its `meta`, which may be empty."""
    file: Any
    with pickles.reading(path, "an .npz file of results"), path.open("rb") as stream, NpzFile(stream) as file:
        if sum(member.file_size for member in file.zip.infolist() if "vertices" not in member.filename) > _MAX_BYTES:
            raise InputError(f"it unpacks to more than {_MAX_BYTES // 1024**3} GB. Keep only the scored fields.")
        if "source" not in file:
            raise InputError(f"it has no field source, which names each row's image. It has: {listing(file)}.")
        meta = _meta(file, path)
        source = _member(file, "source").ravel()
        source = np.strings.decode(source, "utf-8") if source.dtype.kind == "S" else source.astype(str)
        fields = {name: _numbers(file, name, len(source), SHAPES[name]) for name in SHAPES if name in file}
        frame = _numbers(file, "frame", len(source), ()) if "frame" in file else np.zeros(len(source))
        if (frame % 1 != 0).any():
            raise InputError("frame must hold whole numbers.")
        if check_units:
            _check_values(fields)
        if unknown := sorted(set(file) - {*SHAPES, *_UNSCORED, "source", "frame"}):
            warnings.warn(f"{path}: these fields are not ours, and are ignored: {listing(unknown)}.", stacklevel=1)
    return fields | {"source": source, "frame": frame.astype(np.int64)}, meta


def _member(file: Any, name: str) -> np.ndarray:
    try:
        return file[name]
    except ValueError as error:
        if "pickle" not in str(error):
            raise
        raise InputError(f"{name} holds Python objects. Save plain arrays, and meta as json.dumps(meta).") from None


def _meta(file: Any, path: Path) -> dict[str, Any]:
    """Checks the keys that are used. A mere name will do for the method or the body."""
    text = _member(file, "meta").item() if "meta" in file else ""
    meta = json.loads(text or "{}", parse_constant=lambda _: None)
    if not isinstance(meta, dict):
        raise InputError("meta must be a JSON object. Correct it, or leave it out.")
    meta = {key: value for key, value in meta.items() if value is not None}
    check_version(meta.get("format_version", FORMAT_VERSION), FORMAT_VERSION, path.name)
    for key, name in (("predictor", "method"), ("fingerprint", "name"), ("benchmark", "benchmark")):
        meta |= {key: {name: meta[key]}} if isinstance(meta.get(key), str) else {}
    cameras = meta.get("cameras")  # only ours, by source, are of use
    meta["cameras"] = (
        {k: own for k, own in cameras.items() if isinstance(own, dict)} if isinstance(cameras, dict) else {}
    )
    try:
        _Meta.model_validate(meta, strict=True)
    except pydantic.ValidationError as error:
        raise InputError(f"in meta, {explain(error)} Correct that, or leave meta out.") from None
    return meta


def _numbers(file: Any, name: str, count: int, shape: tuple[int, ...]) -> np.ndarray:
    values = _member(file, name)
    if values.dtype.kind not in "fiu":
        raise InputError(f"{name} must hold numbers, not {values.dtype}.")
    if values.shape[:1] != (count,):
        raise InputError(f"{name} has shape {values.shape}, but source has {count} rows. Give one row for each person.")
    if name == "keypoints2d" and values.shape[1:] == (len(COCO), 3):
        values = values[..., :2]  # COCO's own results have a third number, which it never reads
    if name in ("score", "global_orient", "body_pose", "transl", "frame") and values[:1].size == np.prod(shape):
        values = values.reshape(count, *shape)
    fits = values.ndim == len(shape) + 1 and all(n in (-1, own) for n, own in zip(shape, values.shape[1:], strict=True))
    if not fits and count:
        wanted = ", ".join("N" if length < 0 else str(length) for length in (count, *shape))
        form = ", as axis-angles of SMPL's joints" * (name in ("global_orient", "body_pose"))
        raise InputError(f"{name} has shape {values.shape}. It must be ({wanted}){form}.")
    values = values if fits else np.zeros((0, *(max(length, 1) for length in shape)))
    return values.astype(np.result_type(values, np.float32), copy=False)


def _check_values(fields: dict[str, np.ndarray]) -> None:
    """Refuses what can only be in another unit. Medians keep a few wild predictions from deciding that."""
    if not np.isfinite(fields.get("score", 0)).all():
        raise InputError("score holds NaN or infinity. Give every row a number.")
    for name, skeleton in (("keypoints3d", COCO), ("points", H36M)):
        if name in fields and fields[name].shape[1] == len(skeleton):
            hips, knees = (fields[name][:, skeleton.index(f"left_{joint}")] for joint in ("hip", "knee"))
            thigh = _median(np.linalg.norm(hips - knees, axis=-1))
            if thigh and not _THIGH_METRES[0] < thigh < _THIGH_METRES[1]:
                raise InputError(f"in {name}, a thigh is {thigh:.3g} long. Give metres, in {skeleton.name}'s order.")
    if "points" in fields and fields["points"].shape[1] == len(H36M) and _twist(fields["points"]) < _OPPOSED:
        raise InputError("points has the right leg first, as MMPose does. Exchange joints 1 to 3 with 4 to 6.")
    away = {name: _median(np.linalg.norm(fields[name], axis=-1)) for name in fields.keys() & {"transl", "keypoints3d"}}
    # A very long assumed focal length puts people this far away too, but then their keypoints agree.
    if away.get("transl", 0) > max(_FARTHEST_METRES, 2 * away.get("keypoints3d", 0)):
        raise InputError(f"transl puts people {away['transl']:.0f} away. Give metres.")
    if "body_pose" in fields and _median(np.abs(fields["body_pose"]).max(-1, initial=0)) > 2 * np.pi:
        raise InputError("body_pose turns joints by more than a circle. Give radians, not degrees.")
    if "keypoints2d" in fields and 0 < _median(np.abs(fields["keypoints2d"]).max((1, 2))) < _NORMALISED_BELOW:
        raise InputError(f"keypoints2d is under {_NORMALISED_BELOW}. Give the original image's pixels, not shares.")


def _twist(points: np.ndarray) -> float:
    hips, shoulders = (
        points[:, H36M.index(f"left_{joint}")] - points[:, H36M.index(f"right_{joint}")]
        for joint in ("hip", "shoulder")
    )
    lengths = np.linalg.norm(hips, axis=-1) * np.linalg.norm(shoulders, axis=-1)
    return _median((hips * shoulders).sum(-1) / lengths.clip(min=1e-9))


def _median(values: np.ndarray) -> float:
    finite = values[np.isfinite(values)]
    return float(np.median(finite)) if finite.size else 0.0
