"""Stand-ins for the licensed files, which tests cannot ship."""

import io
import pickle
import struct
from pathlib import Path
from typing import ClassVar

import numpy as np
import scipy.sparse

import smpl_jax
from smpl_jax import families
from smpl_jax.loading import OPEN_BODY
from smpl_jax.skeletons import H36M, SUPERSET, SURFACE_POINTS

EXTRA_ROWS = [2, 3, 12, 13, 14, 15, 16, 17, 18]


def write_stand_in_smpl(folder: Path) -> Path:
    """Writes SMPL_NEUTRAL.pkl, both regressors and the mean parameters into the folder. Returns the model's path.

    The model is the open body made less kind: shuffled vertices, a pelvis off the origin, no exact symmetry and dense
    pose correctives. Its face points lie at SMPL's vertex numbers.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    with np.load(OPEN_BODY) as file:
        source = {key: file[key].astype(float) for key in file.files if file[key].dtype.kind in "iuf"}
    superset = source["J_regressor_superset"] / source["J_regressor_superset"].sum(axis=1, keepdims=True)
    order = _vertex_order(source["v_template"], superset, rng)

    template = source["v_template"][order]
    lopsided = 0.004 * np.sin(template @ rng.normal(0, 4, (3, 3)) + rng.uniform(0, 6, 3))
    template = template + lopsided + [-0.002, -0.223, 0.028]
    joint_regressor = source["J_regressor"][:, order]
    model = {
        "v_template": template,
        "shapedirs": _Chumpy(source["shapedirs"][order, :, :10] * (1 + 0.05 * template[:, :1, None])),
        "posedirs": source["posedirs"][order] + rng.normal(0, 1e-4, source["posedirs"].shape),
        "weights": source["weights"][order],
        "J_regressor": _Csc(joint_regressor),
        "J": joint_regressor @ template,
        "f": np.argsort(order)[source["f"].astype(int)].astype(np.uint32),
        "kintree_table": np.array([[2**32 - 1, *source["kintree_table"][0, 1:]], range(24)], np.int64),
        "bs_style": "lbs",
        "bs_type": "lrotmin",
    }
    stream = io.BytesIO()
    _Python2Pickler(stream, protocol=2).dump(model)
    path = folder / "SMPL_NEUTRAL.pkl"
    path.write_bytes(stream.getvalue())

    np.save(folder / "J_regressor_extra.npy", superset[EXTRA_ROWS][:, order])
    # The published rows fall short of 1 in the same way.
    shortfall = rng.uniform(0.9996, 1, (len(H36M), 1))
    np.save(folder / "J_regressor_h36m.npy", superset[H36M.slots_in(SUPERSET)][:, order] * shortfall)
    pose = np.tile(np.float32([1, 0, 0, 1, 0, 0]), 24)
    pose[3] = -1  # Upright in a camera's frame: half a turn about x.
    shape = rng.normal(0, 0.2, 10).astype(np.float32)
    np.savez(folder / "smpl_mean_params.npz", pose=pose, shape=shape, cam=np.float32([0.9, 0, 0]))
    return path


def seeded_model(family, num_vertices=None, num_directions=20) -> dict:
    """Returns random arrays under the official keys of a family's file, by default with its number of vertices."""
    rng = np.random.default_rng(len(family.skeleton))
    vertices, joints = num_vertices or family.num_vertices, len(family.skeleton)

    def noise(scale, *shape):
        return (rng.random(shape, np.float32) - 0.5) * np.float32(scale)

    def mixtures(rows, columns):
        weights = np.zeros((rows, columns))
        np.add.at(weights, (np.arange(rows)[:, None], rng.integers(0, columns, (rows, 4))), rng.random((rows, 4)))
        return weights / weights.sum(axis=1, keepdims=True)

    parents = [2**32 - 1, *(rng.integers(max(0, joint - 4), joint) for joint in range(1, joints))]
    model = {
        "v_template": noise(1, vertices, 3),
        "shapedirs": noise(0.03, vertices, 3, num_directions),
        "posedirs": noise(0.01, vertices, 3, 9 * (joints - 1)),
        "weights": mixtures(vertices, joints),
        "J_regressor": mixtures(joints, vertices),
        "f": rng.integers(0, vertices, (2 * vertices, 3)).astype(np.uint32),
        "kintree_table": np.array([parents, range(joints)]),
    }
    for suffix in {families.SMPL: [], families.MANO: [""]}.get(family, ["l", "r"]):
        model |= {f"hands_components{suffix}": noise(0.6, 45, 45), f"hands_mean{suffix}": noise(0.6, 45)}
    if family is families.SMPLX:
        model |= {"lmk_faces_idx": rng.integers(0, 2 * vertices, 51), "lmk_bary_coords": mixtures(51, 3)}
    return model


def load_seeded(folder: Path, family, **options):
    """Returns a small random body of a family."""
    np.savez(folder / "seeded.npz", **seeded_model(family, num_vertices=40))
    return smpl_jax.load(folder / "seeded.npz", **options)


def random_params(body, batch=(), seed=0) -> dict:
    """Returns a value for every keyword that the body takes."""
    rng = np.random.default_rng(seed)
    sizes = {name: 3 * joints for name, joints in body.family.parts.items()}
    sizes |= {name: len(hand.components) for name, hand in body.rig.hands.items() if hand.components is not None}
    sizes |= {"betas": body.num_betas, "transl": 3, "expression": body.num_expressions}
    return {name: rng.normal(0, 0.5, (*batch, size)).astype(np.float32) for name, size in sizes.items() if size}


def _vertex_order(template, superset, rng):
    """Returns the open body's vertex for each new position."""
    order = rng.permutation(len(template))
    for joint, position in zip(SURFACE_POINTS.joints[:5], families.SMPL.surface_points, strict=False):
        nearest = np.linalg.norm(template - superset[SUPERSET.index(joint)] @ template, axis=1).argmin()
        other = np.flatnonzero(order == nearest)[0]
        order[[position, other]] = order[[other, position]]
    return order


class _Chumpy:
    def __init__(self, array):
        self.x, self._dirty_vars, self._itr = array, set(), None


class _Csc:
    def __init__(self, dense):
        matrix = scipy.sparse.csc_matrix(dense)
        self.data, self.indices, self.indptr, self._shape = matrix.data, matrix.indices, matrix.indptr, matrix.shape


class _Python2Pickler(pickle._Pickler):
    """Writes text and bytes alike as Python 2's `str`, and classes under their names of that time."""

    OLD_NAMES: ClassVar = {
        "_Chumpy": b"chumpy.ch\nCh",
        "_Csc": b"scipy.sparse.csc\ncsc_matrix",
        "_reconstruct": b"numpy.core.multiarray\n_reconstruct",
    }

    def save(self, value, save_persistent_id=True):
        if isinstance(value, str | bytes):
            data = value.encode() if isinstance(value, str) else value
            self.write(pickle.BINSTRING + struct.pack("<i", len(data)) + data)
        elif getattr(value, "__name__", None) in self.OLD_NAMES:
            self.write(pickle.GLOBAL + self.OLD_NAMES[value.__name__] + b"\n")
        else:
            super().save(value, save_persistent_id)
