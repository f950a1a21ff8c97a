"""Scenes from a table."""

import bisect
import functools
import operator
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import cv2
import numpy as np

from hmr_core.data.datasets.offer import Offer
from hmr_core.data.datasets.table import GENDERS, NOBODY, Table
from hmr_core.geometry.affine import Image, Size
from hmr_core.geometry.camera import Camera
from hmr_core.geometry.lens import Lens
from hmr_core.io.images import UnreadableImageError, read_image
from hmr_core.scene import BodyLabel, Keypoints, Person, Scene, SceneKey, Sighting, View
from hmr_core.subjects import Seen
from smpl_jax.skeletons import Skeleton

AREA_OF_BOX = 0.53  # the mean share of a box that COCO's masks fill
_PROBES = 2000


class Dataset:
    """Random access to the scenes of one split.

    Args:
        name: The dataset's, in keys and in the record of subjects seen.
        split: Which part of it this is.
        table: As `Table.ordered` returns it.
        root: The folder that the images' paths start from.
        digest: Of the table's contents, and so the same wherever the dataset is kept.
        frames: Says how to get images that are missing.
    """

    def __init__(self, name: str, split: str, table: Table, root: Path, digest: str = "", frames: str = "") -> None:
        self.name, self.split, self.table, self.root, self.digest = name, split, table, root, digest
        self.notes = dict(table.notes)
        self._frames = frames

    @functools.cached_property
    def subjects(self) -> Seen:
        subject = self.table.scenes.subject
        starts = subject[np.append(True, subject[1:] != subject[:-1])]
        return {self.name: [name.decode() for name in dict.fromkeys(starts.tolist()) if name]}

    @functools.cached_property
    def offer(self) -> Offer:
        return Offer.of(self.table)

    def __len__(self) -> int:
        return len(self.table.scenes)

    def __iter__(self) -> Iterator[Scene]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Scene:
        table, index = self.table, range(len(self))[operator.index(index)]
        view_rows, person_rows = _rows(table.views.scene, index), _rows(table.people.scene, index)
        views, seen = [], []
        for view in view_rows:
            rows = _rows(table.sightings.view, view)
            found = [(int(table.sightings.person[row]), self._sighting(row, row - rows.start)) for row in rows]
            views.append(self._view(view, tuple(sighting for person, sighting in found if person == NOBODY)))
            seen.append(dict(found))
        people = tuple(self._person(row, tuple(own.get(row) for own in seen)) for row in person_rows)
        return Scene(self.key(index), tuple(views), people, table.up)

    def key(self, index: int) -> SceneKey:
        rows = self.table.scenes
        return SceneKey(self.name, rows.subject[index].decode(), rows.sequence[index].decode(), int(rows.frame[index]))

    def image_path(self, view: int) -> Path:
        """Returns the file of one row of the table's views."""
        views = self.table.views
        name = views.source[view] if views.file is None else views.file[view] or views.source[view]
        return self.root / name.decode().replace("\\", "/")

    def missing_images(self) -> list[str]:
        """Returns a line for `MissingFileError` if images are absent, judging a large dataset by an even sample."""
        count = len(self.table.views)
        # Drawn, because a fixed stride could keep to one camera of a rig.
        probes = np.random.default_rng(0).choice(count, min(count, _PROBES), replace=False)
        paths = [self.image_path(row) for row in sorted({0, count - 1, *probes.tolist()})]
        if not (absent := [path for path in paths if not path.is_file()]):
            return []
        share = f"{len(absent)} of {len(paths)} images" + (" sampled" if len(paths) < count else "")
        return [f"{self.name} ({self.split}): {share} are missing, such as {absent[0]}. {self._frames}".strip()]

    def _view(self, row: int, ignore: tuple[Sighting, ...]) -> View:
        views = self.table.views
        size = cast(Size, tuple(views.size[row].tolist()))
        load = functools.partial(self._read, row, size)
        camera = self._camera(int(views.camera[row]), size)
        return View(views.source[row].decode(), size, load, camera, ignore, bool(views.all_people_listed[row]))

    def _read(self, row: int, size: Size) -> Image:
        image = read_image(path := self.image_path(row))
        if image.shape[1::-1] != size:
            raise UnreadableImageError(
                path,
                f"is {image.shape[1]}x{image.shape[0]} upright, but {self.name} labels it as "
                f"{size[0]}x{size[1]}. Use the photo that was labelled.",
            )
        return image

    def _camera(self, row: int, size: Size) -> Camera | None:
        if row == NOBODY:
            return None
        rows = self.table.cameras
        lens = _lens(tuple(rows.lens[row].tolist()), bool(rows.fisheye[row]))
        return Camera(rows.intrinsics[row].copy(), size, rows.rotation[row].copy(), rows.translation[row].copy(), lens)

    def _sighting(self, row: int, order: int) -> Sighting:
        rows = self.table.sightings
        box = np.array(rows.box[row])
        area = np.nan if rows.area is None else float(rows.area[row])
        area = AREA_OF_BOX * float((box[2:] - box[:2]).prod()) if np.isnan(area) else area
        if not (keypoints := _keypoints(self.table.skeleton2d, rows.keypoints, row)):
            return Sighting(box, area, order=order)
        if rows.visible is None:
            size = self.table.views.size[rows.view[row]]
            visible = ((keypoints.points >= -0.5) & (keypoints.points <= size - 0.5)).all(1)
        else:
            visible = rows.visible[row]
        return Sighting(box, area, keypoints, visible & keypoints.labelled, order)

    def _person(self, row: int, sightings: tuple[Sighting | None, ...]) -> Person:
        rows = self.table.people
        keypoints = _keypoints(self.table.skeleton3d, rows.keypoints3d, row)
        extra = {name: np.array(values[row]) for name, values in rows.extra.items()}
        return Person(sightings, keypoints, self._body(row), absolute=bool(rows.absolute[row]), extra=extra)

    def _body(self, row: int) -> BodyLabel | None:
        rows = self.table.people
        if rows.pose is None or np.isnan(rows.pose[row]).any():
            return None
        rotations = np.stack([cv2.Rodrigues(rotvec)[0] for rotvec in rows.pose[row].astype(float)])
        placed = rows.transl is not None and not np.isnan(rows.transl[row]).any()
        transl = rows.transl[row].astype(float) if placed else np.zeros(3)
        gender = cast(Any, GENDERS[rows.gender[row]])
        return BodyLabel(self.table.fingerprint, rows.betas[row].astype(float), rotations, transl, gender, placed)


def _rows(owners: np.ndarray, owner: int) -> range:
    # NumPy's own search would convert the whole column to the key's type.
    first = bisect.bisect_left(owners, owner)
    return range(first, bisect.bisect_right(owners, owner, first))


def _keypoints(skeleton: Skeleton | None, column: np.ndarray | None, row: int) -> Keypoints | None:
    if column is None or not (labelled := np.isfinite(column[row]).all(1)).any():
        return None
    assert skeleton
    return Keypoints(skeleton, np.where(labelled[:, None], column[row].astype(float), 0.0), labelled)


@functools.lru_cache(maxsize=256)  # a lens works out its profile once
def _lens(terms: tuple[float, ...], fisheye: bool) -> Lens | None:
    if fisheye:
        return Lens(terms[:4], "fisheye")
    return Lens(next(terms[:count] for count in (5, 8, 12) if not any(terms[count:]))) if any(terms) else None
