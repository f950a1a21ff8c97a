"""MuPoTS-3D: twenty test sequences of two or three people before one camera."""

import dataclasses
from pathlib import Path

import numpy as np
from jaxtyping import Float

from hmr_core.data.datasets import capture_rows as rows
from hmr_core.data.datasets.body_labels import noted
from hmr_core.data.datasets.matlab import reading_mat
from hmr_core.data.datasets.reader import Reader
from hmr_core.data.datasets.table import CameraRows, PersonRows, SceneRows, Table, keypoint_boxes
from hmr_core.geometry.camera import project
from smpl_jax.errors import InputError
from smpl_jax.skeletons import H36M, Skeleton

MUPOTS = Skeleton(
    "mupots",
    (
        *("head", "neck"),
        *(f"{side}_{joint}" for side in ("right", "left") for joint in ("shoulder", "elbow", "wrist")),
        *(f"{side}_{joint}" for side in ("right", "left") for joint in ("hip", "knee", "ankle")),
        *("pelvis", "spine", "jaw"),
    ),
)
"""The files' order, under the names of the H36M skeleton's joints. The table has that skeleton's order throughout."""

_SLOTS = H36M.slots_in(MUPOTS)
_SIZES = {f"TS{number}": (2048, 2048) if number <= 5 else (1920, 1080) for number in range(1, 21)}
_LABELS, _OCCLUSION, _FIRST_IMAGE = "annot.mat", "occlusion.mat", "img_000000.jpg"
_UNPACKED = "MultiPersonTestSet"


@dataclasses.dataclass(frozen=True)
class Options:
    """How to read MuPoTS-3D. No `sequences` means TS1 to TS20."""

    sequences: rows.Names = ()
    stride: rows.Stride = 1


def _folders(root: Path, options: Options) -> list[Path]:
    top = root / _UNPACKED if (root / _UNPACKED).is_dir() else root
    return [top / name for name in rows.chosen("sequences", options.sequences, list(_SIZES))]


def _files(root: Path, split: str, options: Options) -> list[Path]:
    folders = _folders(root, options)
    images = [folder / _FIRST_IMAGE for folder in folders if (folder / _FIRST_IMAGE).is_file()]
    return [folder / name for folder in folders for name in (_LABELS, _OCCLUSION)] + images


def _read(root: Path, split: str, options: Options) -> Table:
    tables, invalid = zip(*(_sequence(folder, options.stride) for folder in _folders(root, options)), strict=True)
    table = Table.join(tables)
    if (root / _UNPACKED).is_dir():
        files = np.strings.add(f"{_UNPACKED}/".encode(), table.views.source)
        table = dataclasses.replace(table, views=dataclasses.replace(table.views, file=files))
    return noted(
        table,
        sequences=f"{len(tables)} of the {len(_SIZES)}",
        frames=rows.thinned(options.stride),
        joints="the dataset's markerless capture",
        intrinsics="fitted to each sequence's 2D and 3D joints, since the dataset states none",
        invalid=f"left out: {sum(invalid)} people in frames without `isValidFrame`",
    )


def _sequence(folder: Path, stride: int) -> tuple[Table, int]:
    """Returns the table, and the number of people whose labels are not valid."""
    with reading_mat(folder / _LABELS, "MuPoTS-3D's annot.mat", "annotations") as labels:
        cells = labels["annotations"]
        valid = np.reshape([bool(cell["isValidFrame"].item().item()) for cell in cells.flat], cells.shape)
        if not valid.any():
            raise InputError("it labels nobody. Use the dataset's original file.")
        pixels, points, universal = (
            rows.require_shape(name, [cell[name].item() for cell in cells[valid]], -1, axes, 17).mT[:, _SLOTS]
            for name, axes in (("annot2", 2), ("annot3", 3), ("univ_annot3", 3))
        )
    with reading_mat(folder / _OCCLUSION, "MuPoTS-3D's occlusion.mat for this sequence", "occlusion_labels") as labels:
        flags = [np.ravel(cell) for cell in labels["occlusion_labels"][valid]]
        occluded = rows.require_shape("occlusion_labels", flags, -1, 17)[:, _SLOTS] > 0
    points, universal = points * rows.MILLIMETRE, universal * rows.MILLIMETRE
    rows.require_human_size(points, folder / _LABELS)
    size, intrinsics = rows.size_of(folder / _FIRST_IMAGE, _SIZES[folder.name]), _fit_intrinsics(points, pixels)
    rows.require_agreement(project(points, intrinsics), pixels, size, folder / _LABELS, "the images")

    frame, identity = np.nonzero(valid)
    frames, kept = np.arange(0, len(cells), stride), frame % stride == 0
    extra = {"identity": identity, "universal": universal.astype(np.float32), "occluded": occluded}
    pixels = pixels[kept, None]
    table = rows.dense_table(
        SceneRows(frames, sequence=folder.name),
        PersonRows(frame // stride, points, extra=extra).take(kept),
        CameraRows(intrinsics[None]),
        camera=np.zeros(1, int),
        sources=rows.numbered(f"{folder.name}/img_", frames, 6)[:, None],
        sizes=np.array(size),
        pixels=pixels,
        boxes=keypoint_boxes(pixels),
        visible=~occluded[kept, None] & rows.in_image(pixels, np.array([size])),
        all_people_listed=False,
        skeleton2d=H36M,
        skeleton3d=H36M,
    )
    return table, int(np.count_nonzero(~valid[frames]))


def _fit_intrinsics(points: Float[np.ndarray, "*batch 3"], pixels: Float[np.ndarray, "*batch 2"]) -> np.ndarray:
    usable = np.isfinite(points).all(-1) & np.isfinite(pixels).all(-1) & (points[..., 2] > 0)
    rays, intrinsics = points[usable] / points[usable][:, 2:], np.eye(3)
    for axis in (0, 1):
        intrinsics[axis, [axis, 2]] = np.linalg.lstsq(rays[:, [axis, 2]], pixels[usable][:, axis])[0]
    return intrinsics


READER = Reader(
    splits=("test",),
    options=Options,
    files=_files,
    read=_read,
    where="https://vcai.mpi-inf.mpg.de/projects/SingleShotMultiPerson (MultiPersonTestSet.zip), "
    "or name the `sequences` that you have",
)
