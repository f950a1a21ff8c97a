"""Photos on disk, read upright as 8-bit RGB."""

import contextlib
import functools
import importlib.util
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import PIL.ExifTags
import PIL.Image
from PIL.Image import Transpose

from hmr_core.geometry.affine import Image, Size
from smpl_jax.errors import InputError, MissingFileError

SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff"})
"""Of the formats that need no extra."""
MAX_PIXELS = 150_000_000

_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF")
_HEIC_SUFFIXES = frozenset({".heic", ".heif", ".hif"})
_READS_HEIC = importlib.util.find_spec("pillow_heif") is not None
# By EXIF orientation. Pillow's own helper also rewrites the other tags, and fails on those that cameras get wrong.
_SAME_SIDES = {2: Transpose.FLIP_LEFT_RIGHT, 3: Transpose.ROTATE_180, 4: Transpose.FLIP_TOP_BOTTOM}
_EXCHANGED_SIDES = {5: Transpose.TRANSPOSE, 6: Transpose.ROTATE_270, 7: Transpose.TRANSVERSE, 8: Transpose.ROTATE_90}


class UnreadableImageError(InputError):
    """One image file cannot be used. The message is its path, then the fault."""

    def __init__(self, path: Path, fault: str) -> None:
        super().__init__(f"{path} {fault}")
        self.path, self._fault = path, fault

    def __reduce__(self) -> tuple[type, tuple[Path, str]]:
        return type(self), (self.path, self._fault)


class MissingImageError(UnreadableImageError, MissingFileError):
    """An image file is not there."""


@functools.cache
def _formats() -> tuple[str, ...]:
    if not _READS_HEIC:
        return _FORMATS
    import pillow_heif

    pillow_heif.register_heif_opener()
    return *_FORMATS, "HEIF"


def missing_reader(path: Path) -> str:
    """Returns a sentence on what to install, if this kind of file needs something that is absent."""
    needed = path.suffix.lower() in _HEIC_SUFFIXES and not _READS_HEIC
    return "HEIC needs an extra: pip install 'hmr-jax[heic]'." if needed else ""


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[PIL.Image.Image]:
    try:
        # Given a name, Pillow maps an uncompressed file into memory, and then scrambles a turned TIFF.
        with Path(path).open("rb") as stream, PIL.Image.open(stream, formats=_formats()) as file:
            if file.width * file.height > MAX_PIXELS:
                raise PIL.Image.DecompressionBombError
            yield file
    except FileNotFoundError:
        raise MissingImageError(path, "does not exist. Check the path.") from None
    except PIL.Image.DecompressionBombError:
        raise UnreadableImageError(path, f"has more than {MAX_PIXELS // 10**6} megapixels. Shrink it first.") from None
    except PIL.UnidentifiedImageError:
        advice = missing_reader(Path(path)) or "Save it as JPEG or PNG."
        raise UnreadableImageError(path, f"is not an image that can be read. {advice}") from None
    except (
        OSError,
        SyntaxError,
        ValueError,
        EOFError,
        RuntimeError,
        struct.error,
    ) as error:  # each decoder has its own
        raise UnreadableImageError(path, f"cannot be read ({str(error).strip()}). Copy or export it again.") from None


def _orientation(file: PIL.Image.Image) -> Any:
    """Returns the turn that is still to be made. Pillow makes a TIFF's itself."""
    return None if file.format == "TIFF" else file.getexif().get(PIL.ExifTags.Base.Orientation)


def read_size(path: Path) -> Size:
    """Returns the upright width and height, from the file's header."""
    with _opened(path) as file:
        return (file.height, file.width) if _orientation(file) in _EXCHANGED_SIDES else file.size


def read_camera_tags(path: Path) -> dict[int, Any]:
    """Returns the EXIF tags on how a photo was taken, by their numbers."""
    with _opened(path) as file:
        return dict(file.getexif().get_ifd(PIL.ExifTags.IFD.Exif))


def read_image(path: Path) -> Image:
    """Returns the pixels with any rotation tag applied."""
    with _opened(path) as file:
        turn = (_SAME_SIDES | _EXCHANGED_SIDES).get(_orientation(file))
        upright = file if turn is None else file.transpose(turn)
        if upright.mode.startswith("I;16"):  # Pillow would clip 16-bit grey to 8 bits
            return np.repeat((np.asarray(upright) >> 8).astype(np.uint8)[..., None], 3, axis=-1)
        if upright.mode in ("I", "F"):
            raise ValueError("its pixels have 32 bits, not 8 or 16")
        return np.asarray(upright if upright.mode == "RGB" else upright.convert("RGBA").convert("RGB"))


def write_image(path: Path, image: Image) -> None:
    """Writes in the format of the path's suffix, making folders as needed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _formats()  # registers HEIC, so that whatever `is_image` accepts can be written
    options = {".png": {"compress_level": 1}, ".tif": {}, ".tiff": {}}.get(path.suffix.lower(), {"quality": 92})
    PIL.Image.fromarray(image).save(path, None, **options)


def find_files(folder: Path) -> list[Path]:
    """Lists what is in and below a folder, `2.jpg` before `10.jpg`. Links to folders are listed, not followed."""

    def natural(path: Path) -> list[str | int]:
        return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", path.as_posix()))]

    def wanted(path: Path) -> bool:
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        return not hidden and (path.is_symlink() or not path.is_dir())

    return sorted(filter(wanted, folder.rglob("*")), key=natural)


def is_image(path: Path) -> bool:
    """Whether the name is that of an image that can be read here."""
    return path.suffix.lower() in (SUFFIXES | _HEIC_SUFFIXES if _READS_HEIC else SUFFIXES)


def find_images(folder: Path) -> list[Path]:
    return list(filter(is_image, find_files(folder)))


def check_image(image: object) -> Image:
    """Returns the argument as an array if it is an RGB image of 8-bit pixels."""
    array = np.asarray(image)
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] != 3 or not array.size:
        raise InputError(
            f"image must be an RGB array of uint8 with shape (height, width, 3); got {array.dtype} {array.shape}. "
            "Scale floats to 0-255, or read the file with hmr_core.read_image."
        )
    return array
