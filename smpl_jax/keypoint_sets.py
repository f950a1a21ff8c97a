"""Decides which named keypoints a body has, from its file and from the regressors that the user supplies.

Each set is a dense matrix here, whose columns are the vertices and then the kinematic joints.
"""

from pathlib import Path

import numpy as np
from jaxtyping import ArrayLike

from smpl_jax import families, pickles
from smpl_jax.errors import InputError
from smpl_jax.model_files import ModelFile
from smpl_jax.skeletons import COCO, FACE_LANDMARKS, H36M, SUPERSET, SURFACE_POINTS

RegressorSource = str | Path | ArrayLike

# The rows of SPIN's J_regressor_extra. GraphCMR's file has five face points before them.
_EXTRA_ROWS = ("right_hip", "left_hip", "neck", "head_top", "pelvis", "thorax", "spine", "jaw", "head")
# Without that file, the points that are not simply a joint or vertex of their own name are estimated.
_ESTIMATES = {
    "head_top": {"left_ear": 1.0, "right_ear": 1.0, "neck": -1.0},
    "head": {"left_ear": 0.85, "right_ear": 0.85, "neck": -0.7},
    "jaw": {"nose": 0.6, "neck": 0.4},
    "thorax": {"left_shoulder": 0.5, "right_shoulder": 0.5},
    "spine": {"spine2": 1.0},
    "pelvis": {"left_hip": 0.5, "right_hip": 0.5},
}


def keypoint_sets(
    file: ModelFile, extra_regressor: RegressorSource | None, h36m_regressor: RegressorSource | None
) -> tuple[dict[str, np.ndarray], frozenset[str]]:
    """Returns the body's sets by name, and the names of those that came from a file."""
    sets, supplied = dict(file.regressors or _from_known_vertices(file)), set(file.supplied_regressors)
    if extra_regressor is not None:
        if "superset" not in sets:
            raise InputError("extra_regressor needs a body with SMPL's 6,890 vertices. Leave it out for this one.")
        extra = _read(extra_regressor, "extra_regressor", (9, 14), file)
        sets["superset"] = sets["superset"].copy()
        sets["superset"][[SUPERSET.index(joint) for joint in _EXTRA_ROWS]] = extra[-9:]
        supplied.add("superset")
    if h36m_regressor is not None:
        sets["h36m"] = _left_leg_first(_read(h36m_regressor, "h36m_regressor", (17,), file), file.template)
        supplied.add("h36m")
    if "superset" in sets:
        for skeleton in (COCO, H36M):
            if skeleton.name not in supplied:
                sets[skeleton.name] = sets["superset"][skeleton.slots_in(SUPERSET)]
    return {name: _summing_to_one(matrix, file) for name, matrix in sets.items()}, frozenset(supplied)


def _from_known_vertices(file: ModelFile) -> dict[str, np.ndarray]:
    """Returns the sets that follow from the vertex order of the official meshes."""
    family, vertices = file.family, len(file.template)
    if family is families.MANO or vertices != family.num_vertices:
        return {}
    columns = [*range(vertices, vertices + len(file.parents)), *family.surface_points]
    rows = np.zeros((len(columns), vertices + len(file.parents)))
    rows[np.arange(len(columns)), columns] = 1
    points = dict(zip(family.skeleton.joints + SURFACE_POINTS.joints, rows, strict=True))
    superset = [
        sum(share * points[source] for source, share in _ESTIMATES.get(joint, {joint: 1.0}).items())
        for joint in SUPERSET.joints
    ]
    if "lmk_faces_idx" in file.extras:
        landmarks = np.zeros((len(FACE_LANDMARKS), rows.shape[1]))
        corners = file.faces[file.extras["lmk_faces_idx"]]
        np.add.at(landmarks, (np.arange(len(landmarks))[:, None], corners), file.extras["lmk_bary_coords"])
        rows = np.concatenate([rows, landmarks])
    sets = {"superset": np.array(superset)}
    return sets | {family.smplx_layout.name: rows} if len(rows) == len(family.smplx_layout) else sets


def _read(source: RegressorSource, option: str, row_counts: tuple[int, ...], file: ModelFile) -> np.ndarray:
    if isinstance(source, str | Path):
        with pickles.reading(source, f"an .npy file for {option}"), Path(source).open("rb") as stream:
            matrix, option = np.lib.format.read_array(stream).astype(float), f"{option} {source}"
    else:
        matrix = np.asarray(source, float)
    shapes = [(rows, len(file.template)) for rows in row_counts]
    if matrix.shape not in shapes:
        raise InputError(f"{option} has shape {matrix.shape}. Give one of shape {' or '.join(map(str, shapes))}.")
    if not np.allclose(matrix.sum(axis=1), 1, atol=0.05):
        raise InputError(f"{option} is not a joint regressor: each of its rows must sum to 1.")
    return np.pad(matrix, [(0, 0), (0, len(file.parents))])


def _left_leg_first(h36m: np.ndarray, template: np.ndarray) -> np.ndarray:
    """Both leg orders are in circulation. At rest, the body's left is at +x."""
    leftward = h36m[:, : len(template)] @ template[:, 0]
    return h36m if leftward[1:4].sum() >= leftward[4:7].sum() else h36m[[0, 4, 5, 6, 1, 2, 3, *range(7, 17)]]


def _summing_to_one(matrix: np.ndarray, file: ModelFile) -> np.ndarray:
    """Gives the root joint what a row lacks. Published rows sum to as little as 0.9996, a drift of 4 mm at 10 m."""
    shortfall = 1 - matrix.sum(axis=1, dtype=float)
    completed = matrix.copy()
    completed[:, len(file.template)] += np.where(np.abs(shortfall) > 1e-6, shortfall, 0)
    return completed
