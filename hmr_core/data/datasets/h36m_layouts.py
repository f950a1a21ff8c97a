"""Human3.6M's two layouts, the raw download and Learnable Triangulation's, read a clip at a time."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from hmr_core.data.datasets import capture_rows as rows
from hmr_core.data.datasets.h36m_clips import CAMERAS, CLIPS, DAMAGED, LOST_VIDEO, SIZES, UP, Metadata
from hmr_core.data.datasets.table import NOBODY, CameraRows, PersonRows, SceneRows, Table
from hmr_core.geometry.camera import Camera
from hmr_core.geometry.lens import Lens
from smpl_jax import pickles
from smpl_jax.errors import InputError
from smpl_jax.skeletons import H36M

# Where each of the H36M skeleton's joints lies among the raw 32, and among Learnable Triangulation's 17.
_RAW_SLOTS = [0, 6, 7, 8, 1, 2, 3, 12, 13, 14, 15, 17, 18, 19, 25, 26, 27]
_LT_SLOTS = [6, 3, 4, 5, 2, 1, 0, 7, 8, 16, 9, 13, 14, 15, 12, 11, 10]
_WORLD_FROM = CAMERAS[-1]  # every camera's 3D file holds the same motion


@dataclasses.dataclass(frozen=True)
class RawClip:
    """The files of one clip, whose own name is such as "Directions 1"."""

    root: Path
    subject: str
    clip: str
    name: str

    @property
    def points(self) -> Path:
        return self._file("MyPoseFeatures/D3_Positions_mono", _WORLD_FROM, "cdf")

    def pixels(self, camera: str) -> Path:
        return self._file("MyPoseFeatures/D2_Positions", camera, "cdf")

    def masks(self, camera: str) -> Path:
        return self._file("MySegmentsMat/ground_truth_bb", camera, "mat")

    def video(self, camera: str) -> Path:
        return self._file("Videos", camera, "mp4")

    def filming(self, cameras: Sequence[str]) -> list[str]:
        return [camera for camera in cameras if (self.subject, self.clip, camera) != LOST_VIDEO]

    def _file(self, folder: str, camera: str, suffix: str) -> Path:
        return self.root / self.subject / folder / f"{self.name}.{camera}.{suffix}"


def read_raw(clip: RawClip, metadata: Metadata, cameras: Sequence[str], stride: int, masks: bool) -> Table:
    points = _read_poses(clip.points, -1, 3) * rows.MILLIMETRE
    rows.require_human_size(points, clip.points)
    frames = np.arange(0, len(points), stride)
    world = rows.to_world(metadata.camera(clip.subject, _WORLD_FROM), points[frames])
    rig = [metadata.camera(clip.subject, name) for name in cameras]
    pixels = np.stack([_read_poses(clip.pixels(name), len(points), 2)[frames] for name in cameras], 1)
    boxes = rows.boxes_in_image(pixels, np.array([camera.size for camera in rig]))
    for view, (name, camera) in enumerate(zip(cameras, rig, strict=True)):
        if (clip.subject, clip.clip) not in DAMAGED:
            expected = camera.project(world)
            rows.require_agreement(expected, pixels[:, view], camera.size, clip.pixels(name), "metadata.xml")
        if masks:
            outlined = _read_mask_boxes(clip.masks(name), frames)
            boxes[:, view] = np.where(np.isnan(outlined), boxes[:, view], outlined)
    stem = f"images/{clip.subject}_{clip.name.replace(' ', '_')}"
    sources = np.stack([rows.numbered(f"{stem}.{name}_", frames + 1, 6) for name in cameras], 1)
    return _table(clip.subject, clip.clip, frames, rig, np.ones(sources.shape, bool), sources, world, pixels, boxes)


def read_lt(
    path: Path, subjects: Sequence[str], cameras: Sequence[str], stride: int, undistorted: bool
) -> Iterator[tuple[str, str, Table]]:
    """Yields each subject's clips from Learnable Triangulation's labels."""
    with pickles.reading(path, "Learnable Triangulation's labels"):
        labels = _read_pickled_npy(path)
        table, slots = labels["table"], [labels["camera_names"].index(name) for name in cameras]
        rows.require_shape("keypoints", table["keypoints"][:1], -1, len(H36M), 3)
        for subject in subjects:
            number = labels["subject_names"].index(subject) if subject in labels["subject_names"] else NOBODY
            if not len(own := table[table["subject_idx"] == number]):
                raise InputError(f"it has no frame of {subject}. Make it again, or name the `subjects` that it has.")
            calibrated = zip(labels["cameras"][number, slots], cameras, strict=True)
            rig = [_lt_camera(record, name, undistorted) for record, name in calibrated]
            for clip in (clip for clip in CLIPS if clip in labels["action_names"]):
                shots = own[
                    (own["action_idx"] == labels["action_names"].index(clip)) & (own["frame_idx"] % stride == 0)
                ]
                if len(shots):
                    folder = f"processed/{subject}/{clip}/imageSequence{'-undistorted' * undistorted}"
                    yield subject, clip, _lt_table(subject, clip, shots, rig, [f"{folder}/{n}" for n in cameras], slots)


def _lt_table(
    subject: str, clip: str, shots: np.ndarray, rig: Sequence[Camera], folders: Sequence[str], slots: Sequence[int]
) -> Table:
    frames = shots["frame_idx"].astype(int)
    world = shots["keypoints"][:, _LT_SLOTS].astype(float) * rows.MILLIMETRE
    rows.require_human_size(world, f"{subject} {clip}")
    boxes = shots["bbox_by_camera_tlbr"][:, slots][..., [1, 0, 3, 2]] - 0.5  # they count pixels' edges
    filmed = boxes[..., 2] > boxes[..., 0]
    filmed &= [(subject, clip, folder.rpartition("/")[2]) != LOST_VIDEO for folder in folders]
    sources = np.stack([rows.numbered(f"{folder}/img_", frames + 1, 6) for folder in folders], 1)
    return _table(subject, clip, frames, rig, filmed, sources, world, rows.projected(rig, world), boxes)


def _table(
    subject: str,
    clip: str,
    frames: Int[np.ndarray, " frames"],
    rig: Sequence[Camera],
    filmed: Bool[np.ndarray, "frames views"],
    sources: Shaped[np.ndarray, "frames views"],
    world: Float[np.ndarray, "frames 17 3"],
    pixels: Float[np.ndarray, "frames views 17 2"],
    boxes: Float[np.ndarray, "frames views 4"],
) -> Table:
    damaged = np.full(len(frames), (subject, clip) in DAMAGED)
    return rows.dense_table(
        SceneRows(frames, subject, clip),
        PersonRows(np.arange(len(frames)), world, extra={"damaged": damaged}),
        CameraRows.of(rig),
        camera=np.where(filmed, np.arange(len(rig)), NOBODY),
        sources=sources,
        sizes=np.array([camera.size for camera in rig]),
        pixels=pixels,
        boxes=boxes,
        skeleton2d=H36M,
        skeleton3d=H36M,
        up=UP,
    )


def _read_poses(path: Path, frames: int, axes: int) -> Float[np.ndarray, "frames 17 axes"]:
    import cdflib  # slow to import, and needed only to build the index

    with pickles.reading(path, "a CDF file of Human3.6M's poses"):
        poses = rows.require_shape("Pose", cdflib.CDF(path).varget("Pose"), 1, frames, 32 * axes)
        return poses.reshape(-1, 32, axes)[:, _RAW_SLOTS]


def _read_mask_boxes(path: Path, frames: Int[np.ndarray, " frames"]) -> Float[np.ndarray, "frames 4"]:
    """Returns NaN for an empty mask."""
    import h5py

    boxes = np.full((len(frames), 4), np.nan)
    with pickles.reading(path, "a MATLAB file of Human3.6M's masks"), h5py.File(path) as file:
        for box, reference in zip(boxes, file["Masks"][()].ravel()[frames], strict=True):
            mask = file[reference][()]  # MATLAB stores by columns, so x comes first
            if (x := np.flatnonzero(mask.max(1))).size:
                y = np.flatnonzero(mask[x[0] : x[-1] + 1].max(0))
                box[:] = x[0] - 0.5, y[0] - 0.5, x[-1] + 0.5, y[-1] + 0.5
    return boxes


def _lt_camera(record: np.void, name: str, undistorted: bool) -> Camera:
    lens = None if undistorted else Lens.of_human36m(*record["dist"].tolist())
    return Camera(record["K"], SIZES[name], record["R"], record["t"].ravel().astype(float) * rows.MILLIMETRE, lens)


def _read_pickled_npy(path: Path) -> Any:
    npy = np.lib.format
    with path.open("rb") as stream:
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        if not read_header(stream)[2].hasobject:
            raise ValueError("it holds a plain array")
        return pickles.build(pickles.parse(stream), {"numpy.dtype": _record_dtype})


def _record_dtype(state: tuple, code: str, *flags: bool) -> np.dtype:
    """Builds the types of structured arrays too, as long as every field is a number."""
    order, subarray, names, fields, size = state[1:6]
    if subarray:
        dtype = np.dtype(subarray)
    elif names:
        formats, offsets = ([fields[name][part] for name in names] for part in (0, 1))
        dtype = np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})
    else:
        dtype = np.dtype(code).newbyteorder(order)
    if dtype.kind == "V" and dtype.hasobject:
        raise ValueError("one of its fields is not a number")
    return dtype
