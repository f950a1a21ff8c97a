"""A picture of all a rig's views for each frame, drawn while later frames are still being fitted."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
from jaxtyping import Int

from hmr_core.geometry.affine import Image
from hmr_core.geometry.camera import Camera
from hmr_core.io.images import write_image
from hmr_core.io.take import Take
from hmr_core.prefetch import prefetch
from hmr_core.render.overlay import draw_views
from hmr_core.scene import People


def write_overlays(
    frames: Iterable[tuple[int, People]],
    take: Take,
    cameras: Mapping[str, Camera],
    faces: Int[np.ndarray, "faces 3"],
    folder: Path,
) -> Iterator[int]:
    """Writes `folder/<frame>.jpg` for each of the take's frames, and yields its number when it is done."""

    def draw(item: tuple[tuple[int, People], tuple[int, dict[str, Image]]]) -> int:
        (frame, people), (_, images) = item
        picture = draw_views(images, cameras, people, faces)
        try:
            write_image(folder / f"{frame:06d}.jpg", picture)
        except OSError as error:  # the people found matter more than their picture
            warnings.warn(f"Overlays cannot be written to {folder}: {error.strerror or error}", stacklevel=1)
        return frame

    with contextlib.closing(take.images()) as footage:
        yield from prefetch(draw, zip(frames, footage, strict=True), ahead=2)
