"""The body that a run is trained with, and the licensed files that go with SMPL."""

import dataclasses
import os
import zipfile
from pathlib import Path

import numpy as np
from jaxtyping import Float

import smpl_jax
from hmr_core.data.poses import PosePrior
from hmr_core.weights import Provenance
from smpl_jax import BodyModel
from smpl_jax.errors import InputError, MissingFileError
from smpl_jax.rotations import matrix_from_rotvec, sixd_from_matrix

OPEN = "open"
NUM_BETAS = 10
_SAME_POINT = 1e-4  # metres

_WHERE_TO_GET = {
    "model": "the neutral SMPL model, from https://smplify.is.tue.mpg.de after registering",
    "extra_regressor": "J_regressor_extra.npy, from the data archive of SPIN or CRMH",
    "h36m_regressor": "J_regressor_h36m.npy in either leg order, from the same archive",
    "mean_params": "SPIN's smpl_mean_params.npz or HMR's neutral_smpl_mean_params.h5",
}


@dataclasses.dataclass(frozen=True)
class BodyConfig:
    """Paths of the body's files; all but `model` may be empty.

    Attributes:
        model: An SMPL file, or "open".
        licensed: Insist on SMPL and on all of its files, as the paper's recipe does.
    """

    model: str = OPEN
    extra_regressor: str = ""
    h36m_regressor: str = ""
    mean_params: str = ""
    licensed: bool = False


def body_for_training(config: BodyConfig) -> BodyModel:
    """Loads the configured body, after listing together every file that is missing."""
    missing = [
        f"\n  body.{field}={name!r}: {where}"
        for field, where in _WHERE_TO_GET.items()
        if ((name := getattr(config, field)) not in ("", OPEN) or config.licensed)
        and not (name and Path(name).exists())
    ]
    if missing:
        raise MissingFileError(
            f"These files are missing. Put them there, or name them as in --config.body.model=FILE:{''.join(missing)}"
        )
    body = _load(config.model, config.extra_regressor, config.h36m_regressor)
    if config.licensed and body.fingerprint.is_open:
        raise InputError(f"body.model: {config.model} is the open body, and this variant needs SMPL.")
    return body


def body_for_weights(config: BodyConfig, model: str | os.PathLike[str] | None) -> BodyModel:
    """Loads the body that a run was trained with, from `model` if its files have moved.

    Regressors that are no longer where they were are sought beside it, under their old names.
    """
    model = str(model or config.model)
    if model != OPEN and not Path(model).exists():
        raise MissingFileError(f"The body file {model} is missing. Name it with --body FILE, or body= in Python.")

    def locate(name: str) -> str:
        if model == OPEN or not name:
            return ""
        beside = Path(model).with_name(Path(name).name)
        for path in (Path(name), beside):
            if path.is_file():
                return str(path)
        raise MissingFileError(f"These weights were trained with the regressor {name}. Put it at {beside}.")

    return _load(model, locate(config.extra_regressor), locate(config.h36m_regressor))


def rest_keypoints(body: BodyModel) -> list[list[float]]:
    """Returns where the regressors that training and scoring use put their points on the unposed mean body."""
    rest = body()
    return np.concatenate([body.keypoints(rest, name) for name in ("superset", "h36m")], dtype=float).round(5).tolist()


def require_same_body(body: BodyModel, provenance: Provenance, what: str) -> None:
    """Refuses a body, or regressors, other than those that some weights were trained with."""
    if provenance.fingerprint:
        body.fingerprint.require(provenance.fingerprint, ("shape_space",), what)
    if (
        provenance.keypoints
        and not body.fingerprint.is_open
        and not np.allclose(rest_keypoints(body), provenance.keypoints, rtol=0, atol=_SAME_POINT)
    ):
        raise InputError(
            f"Regressor mismatch for {what}: this body's keypoints are not the ones it was trained with. Load the "
            "body with the extra_regressor and h36m_regressor of its config, or name the body's file instead."
        )


def _load(model: str, extra: str, h36m: str) -> BodyModel:
    body = smpl_jax.load(model, NUM_BETAS, extra_regressor=extra or None, h36m_regressor=h36m or None)
    if len(body.parents) != 24:
        raise InputError(f"{model} has {len(body.parents)} joints. This method needs SMPL, which has 24.")
    return body


def mean_parameters(config: BodyConfig) -> tuple[Float[np.ndarray, "24 6"], Float[np.ndarray, " 10"]]:
    """Returns the mean pose in 6D and the mean shape: the configured file's, or else the pose prior's."""
    pose, shape = PosePrior.load("train").mean_pose, np.zeros(NUM_BETAS)
    if config.mean_params:
        pose, shape = _read_mean_parameters(Path(config.mean_params))
    if pose.size == 72:
        pose = np.array(sixd_from_matrix(matrix_from_rotvec(pose.reshape(24, 3).astype(np.float32))))
    return pose.reshape(24, 6), shape


def _read_mean_parameters(path: Path) -> tuple[np.ndarray, np.ndarray]:
    import h5py  # slow to import, and seldom needed

    try:
        with h5py.File(path) if path.suffix.lower() == ".h5" else np.load(path) as file:
            pose, shape = np.ravel(file["pose"]), np.ravel(file["shape"])
        if pose.size not in (72, 144) or shape.size != NUM_BETAS:
            raise ValueError(f"it has {pose.size} pose and {shape.size} shape values")
    except (OSError, KeyError, TypeError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} does not hold mean parameters ({error}). Use {_WHERE_TO_GET['mean_params']}."
        ) from None
    return pose, shape
