"""SMPL parameters for Human3.6M: MoSh's, and the substitutes that I2L-MeshNet published after those were withdrawn."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from hmr_core.data.datasets.body_labels import with_bodies
from hmr_core.data.datasets.capture_rows import require_shape
from hmr_core.data.datasets.h36m_clips import CAMERAS, CLIPS, Metadata
from hmr_core.data.datasets.table import Table
from smpl_jax import pickles
from smpl_jax.errors import InputError
from smpl_jax.skeletons import H36M

_MOSH_STRIDE, _MOSH_CAMERA = 5, 3
# How far a clip's median fit may be from its joints. SMPL's translation lies about 0.25 m from its pelvis.
_MAX_DEGREES, _MAX_METRES = 60.0, 0.6

Labeller = Callable[[str, Table], Table]
"""Adds bodies to the table of one subject's clip."""


def mosh_file(folder: Path, subject: str, name: str) -> Path:
    return folder / subject / f"{name}_cam{_MOSH_CAMERA}_aligned.pkl"


def substitute_file(folder: Path, subject: str) -> Path:
    return folder / f"Human36M_subject{subject[1:]}_smpl_param.json"


def mosh(folder: Path, subject: str, metadata: Metadata) -> Labeller:
    """MoSh's files hold every fifth frame in one camera's axes, half a turn about x, and do not place the body."""
    from scipy.spatial.transform import Rotation  # slow to import

    upright = Rotation.from_rotvec([np.pi, 0, 0])
    world_from_camera = Rotation.from_matrix(metadata.camera(subject, CAMERAS[_MOSH_CAMERA]).rotation.T)

    def label(clip: str, table: Table) -> Table:
        record = pickles.read_pickle(path := mosh_file(folder, subject, metadata.names[subject][clip]))
        with pickles.reading(path, "a MoSh file of Human3.6M"):
            poses = require_shape("new_poses", record["new_poses"], -1, 72)
            betas = require_shape("betas", np.ravel(record["betas"])[:10], 10)
        number, between = np.divmod(table.scenes.frame, _MOSH_STRIDE)
        people = np.flatnonzero((between == 0) & (number < len(poses)))
        poses = poses[number[people]]
        poses[:, :3] = (world_from_camera * Rotation.from_rotvec(poses[:, :3]) * upright).as_rotvec()
        return _checked(with_bodies(table, people, poses, betas, np.nan), people, path, clip)

    return label


def substitutes(folder: Path, subject: str) -> Labeller:
    """I2L-MeshNet's are in the world's frame, by `metadata.xml`'s action and trial and by frame from 0."""
    kind = "I2L-MeshNet's SMPL parameters"
    with pickles.reading(path := substitute_file(folder, subject), kind):
        actions = json.loads(path.read_bytes(), object_hook=_packed)

    def label(clip: str, table: Table) -> Table:
        with pickles.reading(path, kind):
            fits = actions.get(CLIPS[clip][0], {}).get(CLIPS[clip][1], {})
            found = {
                row: fits[str(frame)] for row, frame in enumerate(table.scenes.frame.tolist()) if str(frame) in fits
            }
            pose, betas, transl = np.split(np.reshape(list(found.values()), (len(found), 85)), [72, 82], axis=1)
        people = np.array(list(found), int)
        return _checked(with_bodies(table, people, pose, betas, transl), people, path, clip)

    return label


def _packed(record: dict[str, Any]) -> Any:
    """Packs each fit as it is parsed, since a subject's would fill a gigabyte as Python's lists."""
    if "pose" not in record:
        return record
    sizes = {"pose": 72, "shape": 10, "trans": 3}
    return np.concatenate([require_shape(name, np.ravel(record[name]), size) for name, size in sizes.items()])


def _checked(table: Table, people: np.ndarray, path: Path, clip: str) -> Table:
    """Refuses fits whose root is not where the joints are, as those of another trial or frame of reference are not."""
    from scipy.spatial.transform import Rotation

    if not len(people):
        return table
    joints = dict(zip(H36M.joints, table.people.keypoints3d[people].swapaxes(0, 1), strict=True))
    root = Rotation.from_rotvec(table.people.pose[people, 0].astype(float)).as_matrix()
    lines = np.stack([joints["left_hip"] - joints["right_hip"], joints["spine"] - joints["pelvis"]], -1)
    cosines = (root[..., :2] * lines).sum(1) / np.linalg.norm(lines, axis=1)
    degrees = np.degrees(np.arccos(np.median(cosines, axis=0).min().clip(-1, 1)))
    metres = np.median(np.linalg.norm(table.people.transl[people] - joints["pelvis"], axis=-1))
    if degrees > _MAX_DEGREES or metres > _MAX_METRES:
        how = f"are turned {degrees:.0f} degrees" if degrees > _MAX_DEGREES else f"lie {metres:.3g} m"
        raise InputError(
            f"{path}: the bodies of {clip} {how} from its joints. They are another clip's, or in another frame or "
            "unit. Use the original file, or the option bodies=none."
        )
    return table
