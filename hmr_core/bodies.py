"""The body that a run is trained with, and the licensed files that go with SMPL."""

import dataclasses
import os
import zipfile
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

import smpl_jax
from hmr_core.data.datasets.locations import FILES, Locations, settings_file
from hmr_core.data.poses import PosePrior
from hmr_core.weights import Provenance
from smpl_jax import BodyModel
from smpl_jax.errors import InputError, MissingFileError
from smpl_jax.rotations import matrix_from_rotvec, sixd_from_matrix
from smpl_jax.skeletons import SMPL

OPEN = "open"
NUM_BETAS = 10
_SAME_POINT = 1e-4  # metres

BodySource = BodyModel | str | os.PathLike[str] | None

_LICENSED = {
    "model": "smpl_neutral",
    "extra_regressor": "extra_regressor",
    "h36m_regressor": "h36m_regressor",
    "mean_params": "mean_params",
}
"""The key in the user's locations of each field of `BodyConfig`."""
_WHERE_TO_GET = {field: FILES[key][1] for field, key in _LICENSED.items()}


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


def licensed_body(fields: Collection[str] = tuple(_LICENSED)) -> dict[str, str | bool]:
    """Returns the settings of a `BodyConfig` that insists on SMPL, with these files where the user keeps them."""
    locations = Locations.find()
    return {"licensed": True, **{field: str(locations.file(_LICENSED[field])) for field in fields}}


def body_for_training(
    config: BodyConfig, licensed_files: Collection[str] = tuple(_WHERE_TO_GET), also_missing: Sequence[str] = ()
) -> BodyModel:
    """Loads the configured body, after listing together every file that is missing.

    Args:
        config: The body's files.
        licensed_files: Those that `config.licensed` insists on.
        also_missing: Lines about the run's other files, to be listed with these.
    """
    missing = [
        f"body.{field}={name!r}: {where}"
        for field, where in _WHERE_TO_GET.items()
        if ((name := getattr(config, field)) not in ("", OPEN) or (config.licensed and field in licensed_files))
        and not (name and Path(name).exists())
    ]
    if missing or also_missing:
        heading = (
            f"These files are missing. Put them there, name their places in {settings_file()} (docs/datasets.md), "
            "or name them as in --config.body.model=FILE:"
        )
        raise MissingFileError("\n  ".join([heading, *missing, *also_missing]))
    body = _load(config.model, config.extra_regressor, config.h36m_regressor)
    if config.licensed and body.fingerprint.is_open:
        raise InputError(f"body.model: {config.model} is the open body, and this variant needs SMPL.")
    return body


def body_for_weights(config: BodyConfig, model: str | os.PathLike[str] | None) -> BodyModel:
    """Loads the body that a run was trained with, from `model` if its files have moved.

    Regressors that are no longer where they were are sought beside it, under their old names. Last come the user's
    locations, for the model too.
    """
    if not model and config.model != OPEN and not Path(config.model).exists():
        model = _located("model")
    model = str(model or config.model)
    if model != OPEN and not Path(model).exists():
        raise MissingFileError(f"The body file {model} is missing. Name it with --body FILE, or body= in Python.")

    def locate(field: str) -> str:
        if model == OPEN or not (name := getattr(config, field)):
            return ""
        beside = Path(model).with_name(Path(name).name)
        for path in (Path(name), beside):
            if path.is_file():
                return str(path)
        if found := _located(field):
            return found
        raise MissingFileError(f"These weights were trained with the regressor {name}. Put it at {beside}.")

    return _load(model, locate("extra_regressor"), locate("h36m_regressor"))


def _located(field: str) -> str | None:
    path = Locations.find().file(_LICENSED[field])
    return str(path) if path.exists() else None


def smpl_for_import(path: Path, body: BodySource, extra_regressor: np.ndarray | None = None) -> BodyModel:
    """Returns the user's SMPL for another program's checkpoint, which records no body."""
    needs_smpl = f"{path} was trained with SMPL. Name your SMPL file with --body FILE, or body= in Python."
    if body is None and (body := _located("model")) is None:
        raise InputError(needs_smpl)
    found = body if isinstance(body, BodyModel) else smpl_jax.load(os.fspath(body))
    if found.fingerprint.is_open:
        raise InputError(f"Body mismatch: the open body will not do, as {needs_smpl}")
    if isinstance(body, BodyModel) or extra_regressor is None:
        return found
    return smpl_jax.load(os.fspath(body), extra_regressor=extra_regressor)


def require_smpl_skeleton(body: BodyModel) -> None:
    if len(body.parents) != len(SMPL) or body.num_betas < NUM_BETAS:
        raise InputError(f"body must have SMPL's {len(SMPL)} joints and be loaded with num_betas={NUM_BETAS}.")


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
