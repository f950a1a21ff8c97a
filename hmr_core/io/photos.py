"""The photos that a user names, each with a name of its own for the results."""

import collections
import contextlib
import dataclasses
import math
import numbers
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL.ExifTags import Base as Tag

from hmr_core.geometry.affine import Size
from hmr_core.geometry.camera import Camera
from hmr_core.io import outputs, results
from hmr_core.io.images import find_files, is_image, missing_reader, read_camera_tags, read_image, read_size
from hmr_core.scene import Scene, SceneKey, View
from smpl_jax.errors import InputError, MissingFileError

OVERLAYS = "overlays"

_FILM_DIAGONAL = math.hypot(36, 24)
_MILLIMETRES = {2: 25.4, 3: 10.0, 4: 1.0}  # by EXIF's resolution unit
# From APS-C to medium format, in millimetres. An editor that shrinks a photo may keep its pixels per inch, and the
# sensor then seems smaller than it is.
_SENSOR_DIAGONALS = (25.0, 70.0)


def list_photos(inputs: Sequence[Path], out: Path) -> dict[str, Path]:
    """Returns the photos of files and folders by source name, leaving out overlays that this program drew.

    A source is a file's name, or its path within its folder. Inputs whose sources would clash also take the names of
    the folders above them.
    """
    found: dict[Path, tuple[Path, int]] = {}  # each photo, and how many parts of its path make its source
    for given in inputs:
        if not given.exists():
            raise MissingFileError(f"{given} does not exist. Name photos or folders of photos.")
        if given.resolve().is_relative_to((out / OVERLAYS).resolve()):
            raise InputError(f"{given} lies where the overlays are to be written. Choose another --out.")
        photos = _photos_in(given) if given.is_dir() else [given]
        root = given if given.is_dir() else given.parent
        for path in photos:
            inner = path.relative_to(root)
            found.setdefault(root.resolve() / inner, (path, len(inner.parts)))

    while True:
        sources = {whole: "/".join(whole.parts[1:][-parts:]) for whole, (_, parts) in found.items()}
        counts = collections.Counter(sources.values())
        clashing = [whole for whole, source in sources.items() if counts[source] > 1]
        if not clashing:
            return {source: found[whole][0] for whole, source in sources.items()}
        for whole in clashing:
            found[whole] = (found[whole][0], found[whole][1] + 1)


def _photos_in(folder: Path) -> list[Path]:
    def is_ours(path: Path) -> bool:
        above = (folder / parent for parent in path.relative_to(folder).parents[:-1])
        return any(parent.name == OVERLAYS and outputs.is_ours(parent) for parent in above)

    files = [path for path in find_files(folder) if not is_ours(path)]
    photos, others = [path for path in files if is_image(path)], [path for path in files if not is_image(path)]
    if not photos:
        advice = max(map(missing_reader, others), default="") or "Name a folder of JPEG, PNG or WebP files."
        raise InputError(f"{folder} holds no photos that can be read. {advice}")
    warn_of_others(folder, others, "photo")
    return photos


def warn_of_others(folder: Path, files: Iterable[Path], kind: str) -> None:
    """Names the files of a folder that are left out for not being of its `kind`, but for this program's results."""
    if others := [path for path in files if path.name not in (results.FILE_NAME, results.RAW_NAME)]:
        extra = max(map(missing_reader, others))
        examples = ", ".join(path.name for path in {path.suffix.lower(): path for path in others}.values())
        warnings.warn(
            f"{len(others)} in {folder} left out, as not in a {kind} format that can be read: {examples:.200}"
            + (extra and f". {extra}"),
            stacklevel=1,
        )


def read_photo(source: str, path: Path, focal: float | None) -> Scene:
    """Returns a photo as a scene, with a camera if its focal length is given in pixels or recorded in its EXIF."""
    view = View.of(read_image(path), source)
    camera = _recorded_camera(path, view.size) if focal is None else Camera.from_focal(focal, view.size)
    return Scene(SceneKey("photos", sequence=source), (dataclasses.replace(view, camera=camera),))


def _recorded_camera(path: Path, size: Size) -> Camera | None:
    tags = read_camera_tags(path)

    def number(tag: Tag) -> float:
        """Cameras write 0, or 0/0, for what they do not know."""
        value = tags.get(tag)
        return float(value) if isinstance(value, numbers.Real) and float(value) > 0 else 0.0

    diagonal = math.hypot(*size)
    focal = number(Tag.FocalLengthIn35mmFilm) / _FILM_DIAGONAL * diagonal
    density = number(Tag.FocalPlaneXResolution) / _MILLIMETRES.get(tags.get(Tag.FocalPlaneResolutionUnit, 2), math.inf)
    if not focal and density and _SENSOR_DIAGONALS[0] < diagonal / density < _SENSOR_DIAGONALS[1]:
        focal = number(Tag.FocalLength) * density
    if not focal:
        return None
    recorded = number(Tag.ExifImageWidth), number(Tag.ExifImageHeight)
    if all(recorded) and sorted(recorded) != sorted(size):
        # No file is named, so that a folder of such photos gives one line.
        warnings.warn("EXIF's focal length is ignored for photos that were cropped or resized since.", stacklevel=1)
        return None
    with contextlib.suppress(InputError):  # an implausible value is as good as none
        return Camera.from_focal(focal, size)
    return None


def check_focal(focal: float, paths: Iterable[Path]) -> None:
    """Refuses a focal length that cannot be right for all the photos. Unreadable ones are left for later."""
    sizes: dict[tuple[int, int], Path] = {}
    for path in paths:
        with contextlib.suppress(InputError):
            size = read_size(path)
            sizes.setdefault((max(size), min(size)), path)
    if len(sizes) > 1:
        first, second, *_ = (f"{path} ({size[0]}x{size[1]})" for size, path in sizes.items())
        raise InputError(f"One --focal cannot suit photos of different sizes: {first}, {second}. Run each size apart.")
    for size in sizes:
        Camera.from_focal(focal, size)
