"""Photos on disk, read upright as 8-bit RGB."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import PIL.ExifTags
import PIL.Image
import PIL.ImageOps

from hmr_core.geometry.affine import Image, Size
from smpl_jax.errors import InputError, MissingFileError

SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff"})
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF")
MAX_PIXELS = 150_000_000
_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations that exchange width and height


class UnreadableImageError(InputError):
    """One image file cannot be used. The message is its path, then the fault."""

    def __init__(self, path: Path, fault: str) -> None:
        super().__init__(f"{path} {fault}")
        self.path, self._fault = path, fault

    def __reduce__(self) -> tuple[type, tuple[Path, str]]:
        return type(self), (self.path, self._fault)


class MissingImageError(UnreadableImageError, MissingFileError):
    """An image file is not there."""


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[PIL.Image.Image]:
    too_large = f"has more than {MAX_PIXELS // 10**6} megapixels. Shrink it first."
    try:
        with PIL.Image.open(path, formats=_FORMATS) as file:
            if file.width * file.height > MAX_PIXELS:
                raise PIL.Image.DecompressionBombError
            yield file
    except FileNotFoundError:
        raise MissingImageError(path, "does not exist. Check the path.") from None
    except PIL.Image.DecompressionBombError:
        raise UnreadableImageError(path, too_large) from None
    except PIL.UnidentifiedImageError:
        raise UnreadableImageError(path, "is not an image that can be read. Save it as JPEG or PNG.") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise UnreadableImageError(path, f"cannot be read ({error}). Copy or export it again.") from None


def read_size(path: Path) -> Size:
    """Returns the upright width and height, from the file's header."""
    with _opened(path) as file:
        turned = file.getexif().get(PIL.ExifTags.Base.Orientation) in _QUARTER_TURNS
        return (file.height, file.width) if turned else file.size


def read_image(path: Path) -> Image:
    """Returns the pixels with any rotation tag applied."""
    with _opened(path) as file:
        PIL.ImageOps.exif_transpose(file, in_place=True)
        if file.mode.startswith("I;16"):  # Pillow would clip 16-bit grey to 8 bits
            return np.repeat((np.asarray(file) >> 8).astype(np.uint8)[..., None], 3, axis=-1)
        if file.mode in ("I", "F"):
            raise ValueError("its pixels have 32 bits, not 8 or 16")
        return np.asarray(file if file.mode == "RGB" else file.convert("RGBA").convert("RGB"))


def write_image(path: Path, image: Image) -> None:
    """Writes in the format of the path's suffix, making folders as needed."""
    path.parent.mkdir(parents=True, exist_ok=True)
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
    return path.suffix.lower() in SUFFIXES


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
