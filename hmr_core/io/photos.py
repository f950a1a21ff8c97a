"""The photos that a user names, each with a name of its own for the results."""

import collections
import contextlib
import dataclasses
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

from hmr_core.geometry.camera import Camera
from hmr_core.io import outputs, results
from hmr_core.io.images import find_files, is_image, read_image, read_size
from hmr_core.scene import Scene, SceneKey, View
from smpl_jax.errors import InputError, MissingFileError

OVERLAYS = "overlays"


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

    files = [path for path in find_files(folder) if not is_ours(path) and path.name != results.FILE_NAME]
    photos, others = [path for path in files if is_image(path)], [path for path in files if not is_image(path)]
    if not photos:
        raise InputError(f"{folder} holds no photos that can be read. Name a folder of JPEG, PNG or WebP files.")
    if others:
        examples = ", ".join(path.name for path in {path.suffix.lower(): path for path in others}.values())
        warnings.warn(
            f"{len(others)} in {folder} left out, as not in a photo format that can be read: {examples:.200}",
            stacklevel=1,
        )
    return photos


def read_photo(source: str, path: Path, focal: float | None) -> Scene:
    """Returns a photo as a scene, with a camera if its focal length is known."""
    view = View.of(read_image(path), source)
    if focal is not None:
        view = dataclasses.replace(view, camera=Camera.from_focal(focal, view.size))
    return Scene(SceneKey("photos", sequence=source), (view,))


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
