"""Reads, checks and writes body model files, in the layout of the official ones."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from smpl_jax import families, pickles
from smpl_jax.errors import InputError
from smpl_jax.families import Family
from smpl_jax.skeletons import COCO, FACE_LANDMARKS, H36M, SUPERSET

FORMAT_VERSION = 1
# SMPL-X keeps expression directions behind the shape ones: 300 and 100, or 10 and 10 in its first release.
_SMPLX_DIRECTIONS, _EARLY_SMPLX_DIRECTIONS = (300, 100), (10, 10)
# The suffix of each hand's keys in a file, by pose keyword.
HAND_SUFFIXES = {"left_hand_pose": "l", "right_hand_pose": "r", "hand_pose": ""}


@dataclasses.dataclass(frozen=True)
class ModelFile:
    """The checked contents of a model file.

    Attributes:
        regressors: Named keypoint sets, whose columns are the vertices and then the kinematic joints.
        supplied_regressors: Those that are not estimates or selections of ours.
        extras: Hand and landmark arrays, under the official keys.
    """

    family: Family
    parents: tuple[int, ...]
    faces: np.ndarray
    template: np.ndarray
    shape_directions: np.ndarray
    expression_directions: np.ndarray
    pose_directions: np.ndarray
    skinning_weights: np.ndarray
    joint_regressor: np.ndarray
    regressors: Mapping[str, np.ndarray]
    supplied_regressors: frozenset[str]
    extras: Mapping[str, np.ndarray]


def read_model(path: Path) -> ModelFile:
    """Reads an .npz file, or a pickle under any other suffix."""
    if path.suffix.lower() == ".npz":
        with pickles.reading_arrays(path, "a body model") as arrays:
            return _parse(arrays)
    contents = pickles.read_pickle(path)
    with pickles.reading(path, "a body model"):
        return _parse(contents if isinstance(contents, dict) else {})


def write_model(path: Path, file: ModelFile) -> None:
    """Writes an .npz file that opens without pickle."""
    if path.suffix != ".npz":
        raise InputError(f"Cannot save a body as {path}: give a name that ends in .npz.")
    directions = [file.shape_directions, file.expression_directions]
    arrays: dict[str, Any] = {"format_version": FORMAT_VERSION, **file.extras}
    if file.family is families.SMPLX:
        arrays["direction_counts"] = [part.shape[-1] for part in directions]
        directions = [
            np.pad(part, [(0, 0), (0, 0), (0, size - part.shape[-1])])
            for part, size in zip(directions, _SMPLX_DIRECTIONS, strict=True)
        ]
    for name, matrix in file.regressors.items():
        arrays[f"J_regressor_{name}"], arrays[f"joint_weights_{name}"] = np.split(matrix, [len(file.template)], axis=1)
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(
        path,
        v_template=file.template,
        shapedirs=np.concatenate(directions, axis=-1),
        posedirs=file.pose_directions,
        weights=file.skinning_weights,
        J_regressor=file.joint_regressor,
        f=file.faces.astype(np.uint32),
        kintree_table=np.array([file.parents, range(len(file.parents))]).astype(np.uint32).astype(np.int64),
        supplied_regressors=np.array(sorted(file.supplied_regressors), str),
        **arrays,
    )


def _parse(contents: Mapping[str, Any]) -> ModelFile:
    if contents.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise InputError("it was saved by a newer version of this package. Upgrade to read it.")
    template = _array(contents, "v_template", (None, 3))
    vertices = len(template)
    pose_directions = _array(contents, "posedirs", (vertices, 3, None))
    family = _family(pose_directions.shape[-1])
    joints = len(family.skeleton)
    faces = _indices(contents, "f", (None, 3), vertices)
    shape_directions, expression_directions = _split_directions(contents, family, vertices)
    regressors = _regressors(contents, family, vertices)
    return ModelFile(
        family=family,
        parents=_parents(_array(contents, "kintree_table", (2, joints))),
        faces=faces,
        template=template,
        shape_directions=shape_directions,
        expression_directions=expression_directions,
        pose_directions=pose_directions,
        skinning_weights=_array(contents, "weights", (vertices, joints)),
        joint_regressor=_array(contents, "J_regressor", (joints, vertices)),
        regressors=regressors,
        supplied_regressors=frozenset(regressors.keys() & map(str, contents.get("supplied_regressors", regressors))),
        extras=_extras(contents, family, len(faces)),
    )


def _array(contents: Mapping[str, Any], key: str, shape: tuple[int | None, ...]) -> np.ndarray:
    if key not in contents:
        raise InputError(f"it has no {key!r}. Give an SMPL, SMPL-H, SMPL-X or MANO model file.")
    array = np.asarray(contents[key])
    if array.dtype.kind not in "iuf" or not np.isfinite(array).all():
        raise InputError(f"its {key!r} is not an array of finite numbers. Use the unmodified model file.")
    if array.ndim != len(shape) or any(size not in (None, n) for size, n in zip(shape, array.shape, strict=True)):
        wanted = str(shape).replace("None", "any")
        raise InputError(f"its {key!r} has shape {array.shape} instead of {wanted}. Use the unmodified model file.")
    return array


def _indices(contents: Mapping[str, Any], key: str, shape: tuple[int | None, ...], limit: int) -> np.ndarray:
    indices = _array(contents, key, shape)
    if ((indices < 0) | (indices >= limit)).any():
        raise InputError(f"its {key!r} has indices outside 0 to {limit - 1}. Use the unmodified model file.")
    return indices.astype(np.int32)


def _family(pose_features: int) -> Family:
    by_size = {9 * (len(family.skeleton) - 1): family for family in families.FAMILIES}
    if pose_features not in by_size:
        known = ", ".join(f"{size} ({family.name})" for size, family in by_size.items())
        raise InputError(f"its 'posedirs' has {pose_features} directions. Give a model with one of: {known}.")
    return by_size[pose_features]


def _parents(tree: np.ndarray) -> tuple[int, ...]:
    parents = (-1, *map(int, tree[0, 1:]))  # Files give the root's parent as 2**32 - 1.
    if not all(0 <= parent < joint for joint, parent in enumerate(parents) if joint):
        raise InputError("its 'kintree_table' lists a joint before its parent. Use the unmodified model file.")
    return parents


def _split_directions(contents: Mapping[str, Any], family: Family, vertices: int) -> tuple[np.ndarray, np.ndarray]:
    directions = _array(contents, "shapedirs", (vertices, 3, None))
    if family is not families.SMPLX:
        return directions, directions[..., :0]
    count = directions.shape[-1]
    if sum(_EARLY_SMPLX_DIRECTIONS) < count < _SMPLX_DIRECTIONS[0]:
        raise InputError(f"its {count} 'shapedirs' do not tell shape from expression. Use the unmodified model file.")
    layout = _SMPLX_DIRECTIONS if count >= _SMPLX_DIRECTIONS[0] else _EARLY_SMPLX_DIRECTIONS
    shapes, expressions = contents.get("direction_counts", layout)
    return directions[..., :shapes], directions[..., layout[0] : layout[0] + expressions]


def _regressors(contents: Mapping[str, Any], family: Family, vertices: int) -> dict[str, np.ndarray]:
    regressors = {}
    for skeleton in (SUPERSET, COCO, H36M, family.smplx_layout):
        vertex_key, joint_key = f"J_regressor_{skeleton.name}", f"joint_weights_{skeleton.name}"
        if vertex_key in contents:
            shape = (len(skeleton), len(family.skeleton))
            on_joints = _array(contents, joint_key, shape) if joint_key in contents else np.zeros(shape)
            regressors[skeleton.name] = np.hstack([_array(contents, vertex_key, (len(skeleton), vertices)), on_joints])
    return regressors


def _extras(contents: Mapping[str, Any], family: Family, num_faces: int) -> dict[str, np.ndarray]:
    shapes: dict[str, tuple[int | None, ...]] = {}
    for part, suffix in HAND_SUFFIXES.items():
        if part in family.parts and f"hands_components{suffix}" in contents:
            shapes |= {f"hands_components{suffix}": (None, 45), f"hands_mean{suffix}": (45,)}
    extras = {key: _array(contents, key, shape) for key, shape in shapes.items()}
    if family is families.SMPLX and "lmk_faces_idx" in contents:
        extras["lmk_faces_idx"] = _indices(contents, "lmk_faces_idx", (len(FACE_LANDMARKS),), num_faces)
        extras["lmk_bary_coords"] = _array(contents, "lmk_bary_coords", (len(FACE_LANDMARKS), 3))
    return extras
