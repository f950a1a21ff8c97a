"""Finds a model file and turns it into a body."""

import dataclasses
import fnmatch
import functools
from pathlib import Path

import jax
import numpy as np

from smpl_jax import families
from smpl_jax.errors import InputError, MissingFileError
from smpl_jax.fingerprint import DIGESTED_DIRECTIONS, Fingerprint
from smpl_jax.keypoint_sets import RegressorSource, keypoint_sets
from smpl_jax.model import Archive, BodyModel, encode_label
from smpl_jax.model_files import HAND_SUFFIXES, ModelFile, read_model
from smpl_jax.regressors import Regressor
from smpl_jax.rig import Hand, Rig

OPEN_BODY = Path(__file__).parent / "assets" / "open_body.npz"
_HOW_TO_OBTAIN = 'The official models are licensed: register at smpl.is.tue.mpg.de to download one, or use "open".'


def load(
    source: str | Path = "open",
    num_betas: int = 10,
    *,
    extra_regressor: RegressorSource | None = None,
    h36m_regressor: RegressorSource | None = None,
    model_type: str | None = None,
    gender: str = "neutral",
    is_rhand: bool = True,
    num_expression_coeffs: int = 10,
    use_pca: bool = True,
    num_pca_comps: int = 6,
    flat_hand_mean: bool = False,
) -> BodyModel:
    """Loads a body, in float32 unless JAX has 64-bit types enabled. Options that smplx has keep its defaults.

    Args:
        source: "open" for the body that ships in the package; an SMPL, SMPL-H, SMPL-X or MANO file (.pkl or .npz);
            or a folder of them.
        num_betas: How many of the leading shape directions to use.
        extra_regressor: `J_regressor_extra`, in SPIN's 9 rows or GraphCMR's 14, as an .npy path or an array.
            Without it, those nine points of the superset are estimates.
        h36m_regressor: `J_regressor_h36m`, with either leg first.
        model_type: "smpl", "smplh", "smplx" or "mano". A file of another family is refused. In a folder, "smpl" is
            the default.
        gender: Which file of a folder to use: "neutral", "male" or "female".
        is_rhand: Which MANO file of a folder to use.
        num_expression_coeffs: How many of SMPL-X's expression directions to use.
        use_pca: Whether hand poses are PCA coefficients. They never are if the file has no hand components.
        num_pca_comps: How many coefficients a hand takes. For MANO, 45 means axis-angles.
        flat_hand_mean: Whether a zero hand pose is flat rather than relaxed.
    """
    model_type, gender = model_type and model_type.lower(), gender.lower()
    if source == "open" and gender != "neutral":
        raise InputError(f"The open body has no {gender} version. Leave gender out, or load the official models.")
    path = OPEN_BODY if source == "open" else _find(Path(source).expanduser(), model_type or "smpl", gender, is_rhand)
    file = read_model(path)
    if model_type not in (None, file.family.skeleton.name):
        raise InputError(f"{source} is a model of type {file.family.skeleton.name!r}, not {model_type!r}.")
    fingerprint = _fingerprint(file)
    if fingerprint.is_open and (extra_regressor is not None or h36m_regressor is not None):
        raise InputError(
            "extra_regressor and h36m_regressor are made for SMPL's vertices, which the open body does not share. "
            "Load your SMPL file, or leave them out."
        )

    directions = [file.template[..., None], _leading(file.shape_directions, num_betas, "num_betas", source)]
    if file.family is families.SMPLX:
        directions.append(_leading(file.expression_directions, num_expression_coeffs, "num_expression_coeffs", source))
    hands = _hands(file, num_pca_comps if use_pca else None, flat_hand_mean, source)
    rig = _rig(file, np.dstack(directions), num_betas, hands)
    dtype = rig.basis.dtype
    sets, supplied = keypoint_sets(file, extra_regressor, h36m_regressor)
    weights = file.skinning_weights.astype(dtype)
    spare_directions = file.shape_directions[..., num_betas:DIGESTED_DIRECTIONS]
    return BodyModel(
        rig=rig,
        faces=file.faces,
        regressors={name: Regressor.from_dense(matrix, weights) for name, matrix in sets.items()},
        label=encode_label(fingerprint, supplied),
        archive=Archive(file.joint_regressor.astype(dtype), spare_directions.astype(dtype), dict(file.extras)),
    )


def _find(source: Path, model_type: str, gender: str, is_rhand: bool) -> Path:
    if source.is_file():
        return source
    if not source.is_dir():
        raise MissingFileError(f"There is no body model at {source.absolute()}. {_HOW_TO_OBTAIN}")
    variant = ("right" if is_rhand else "left") if model_type == "mano" else gender
    patterns = [f"{model_type}_{variant}.npz", f"{model_type}_{variant}.pkl"]
    if model_type == "smpl":  # As the downloads name them.
        patterns.append(f"basicmodel_{'neutral' if variant == 'neutral' else variant[:1]}_lbs_*.pkl")
    folders = [folder for folder in (source / model_type, source, source / "models") if folder.is_dir()]
    for folder in folders:
        # The releases of SMPL differ in their betas, so the choice must not depend on the file system's order.
        newest_first = sorted(folder.iterdir(), key=lambda path: path.name.lower(), reverse=True)
        found = [path for name in patterns for path in newest_first if fnmatch.fnmatch(path.name.lower(), name)]
        for path in (*found, folder / variant / "model.npz"):  # The last is AMASS's layout.
            if path.is_file():
                return path
    raise MissingFileError(
        f"There is no {model_type.upper()}_{variant.upper()}.pkl or .npz in {source} or {source / model_type}. "
        f"Check model_type and gender. {_HOW_TO_OBTAIN}"
    )


def _fingerprint(file: ModelFile) -> Fingerprint:
    fingerprint = Fingerprint.of(file.family.name, file.faces, file.template, file.shape_directions, file.parents)
    as_open = dataclasses.replace(fingerprint, name="open")
    return as_open if as_open == _open_fingerprint() else fingerprint


@functools.cache
def _open_fingerprint() -> Fingerprint:
    with np.load(OPEN_BODY) as arrays:
        parents = (-1, *arrays["kintree_table"][0, 1:])
        return Fingerprint.of("open", arrays["f"], arrays["v_template"], arrays["shapedirs"], parents)


def _leading(directions: np.ndarray, count: int, option: str, source: str | Path) -> np.ndarray:
    if not isinstance(count, int | np.integer) or not 0 <= count <= directions.shape[-1]:
        raise InputError(f"{option}={count!r} does not suit the body {source}. Give 0 to {directions.shape[-1]}.")
    return directions[..., :count]


def _hands(file: ModelFile, num_pca_comps: int | None, flat: bool, source: str | Path) -> dict[str, Hand]:
    if file.family is families.MANO and num_pca_comps == 45:
        num_pca_comps = None  # As in smplx, for MANO alone.
    hands = {}
    for part, suffix in HAND_SUFFIXES.items():
        if f"hands_mean{suffix}" in file.extras:
            mean, components = file.extras[f"hands_mean{suffix}"], file.extras[f"hands_components{suffix}"]
            pca = None if num_pca_comps is None else _leading(components.T, num_pca_comps, "num_pca_comps", source).T
            hands[part] = Hand(_on_device(np.zeros(45) if flat else mean), None if pca is None else _on_device(pca))
    return hands


def _rig(file: ModelFile, shape_basis: np.ndarray, num_betas: int, hands: dict[str, Hand]) -> Rig:
    return Rig(
        basis=_on_device(shape_basis.T, file.pose_directions.T),
        weights=_on_device(file.skinning_weights.T),
        joint_basis=_on_device(np.tensordot(file.joint_regressor.astype(float), shape_basis, 1).T),
        pooling=None,
        hands=hands,
        family=file.family,
        parents=file.parents,
        num_betas=int(num_betas),
    )


def _on_device(*blocks: np.ndarray) -> jax.Array:
    """Joins, reorders and converts in one pass, and compiles nothing."""
    joined = np.empty((sum(map(len, blocks)), *blocks[0].shape[1:]), jax.dtypes.canonicalize_dtype(float))
    return jax.device_put(np.concatenate(blocks, out=joined))
