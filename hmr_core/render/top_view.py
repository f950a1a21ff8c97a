"""People seen from above over a grid of metres, which shows how far away each one is."""

import dataclasses

import cv2
import numpy as np
from jaxtyping import Float, Int

from hmr_core.geometry.affine import Image
from hmr_core.geometry.camera import Camera
from hmr_core.render.mosaic import label
from hmr_core.render.overlay import paint_people
from hmr_core.scene import People

_FLOOR, _GRID, _INK = (28, 30, 34), (62, 66, 72), (190, 194, 200)
_ROOM = 1.2  # metres about the outermost pelvis
_HEIGHT = 10  # in widths of the view: so high that there is hardly any perspective
_STEPS = (1, 2, 5, 10, 20, 50, 100)


class TopView:
    """A fixed, square view from above, with what a camera sees as far at its top.

    Args:
        places: Where people stand over the whole clip. All but the odd one are kept in view.
        up: The vertical.
        camera: Distances are from here, and its line of sight is drawn.
        side: In pixels.
    """

    def __init__(
        self, places: Float[np.ndarray, "rows 3"], up: Float[np.ndarray, " 3"], camera: Camera, side: int
    ) -> None:
        right, _, ahead = camera.rotation - np.outer(camera.rotation @ up, up)
        ahead = ahead if np.linalg.norm(ahead) > 0.1 else np.cross(up, right)
        ahead = ahead / np.linalg.norm(ahead)
        axes = np.array([np.cross(ahead, up), -ahead, -up])
        seen = (places - camera.position) @ axes.T if len(places) else np.array([[0.0, -3, 0]])
        low, high = np.quantile(seen, (0.01, 0.99), axis=0)
        centre, span = (low + high) / 2, float((high - low)[:2].max() + 2 * _ROOM)
        eye = camera.position + centre @ axes + _HEIGHT * span * up
        lens = Camera.from_focal(_HEIGHT * side, (side, side))
        self._camera = dataclasses.replace(lens, rotation=axes, translation=-axes @ eye)
        self._floor = _floor(centre[:2] - span / 2, span, side)

    def draw(self, people: People | None, faces: Int[np.ndarray, "faces 3"]) -> Image:
        picture = self._floor.copy()
        if people is not None:
            paint_people(picture, people, faces, self._camera)
        return picture


def _floor(corner: Float[np.ndarray, " 2"], span: float, side: int) -> Image:
    picture = np.full((side, side, 3), _FLOOR, np.uint8)
    step = next((step for step in _STEPS if span / step <= 12), span / 12)
    for axis, start in enumerate(corner):
        for metres in step * np.arange(np.ceil(start / step), (start + span) / step):
            at = round((metres - start) / span * (side - 1))
            picture.swapaxes(0, 1 - axis)[at] = _INK if (axis, metres) == (0, 0) else _GRID
            if axis:
                place, scale = (4, at - 4), max(side / 1100, 0.35)
                cv2.putText(picture, f"{0 - metres:g} m", place, cv2.FONT_HERSHEY_SIMPLEX, scale, _INK, 1, cv2.LINE_AA)
    label(picture, "from above")
    return picture
