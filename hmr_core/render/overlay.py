"""Recovered meshes drawn over their photo."""

import numpy as np
from jaxtyping import Int

from hmr_core.geometry.affine import Image
from hmr_core.geometry.camera import Camera
from hmr_core.render.rasteriser import rasterise
from hmr_core.scene import People

_PALETTE = np.array(
    [(130, 195, 255), (255, 180, 110), (150, 230, 160), (245, 150, 200), (250, 235, 120), (190, 165, 255)], np.float32
)
_TOWARDS_LIGHT = np.array([-0.3, -0.5, -1.0])


def draw_people(image: Image, people: People, faces: Int[np.ndarray, "faces 3"]) -> Image:
    """Returns a copy of the image with each person's mesh on it, coloured by track."""
    picture = np.array(image, order="C")
    if len(people):
        if people.vertices is None:
            raise ValueError("These people have no vertices: pose the body with their parameters first.")
        camera = Camera(people.intrinsics[0], (image.shape[1], image.shape[0]))
        colours = _PALETTE[people.track % len(_PALETTE), None]
        rasterise(people.vertices, faces, camera).paint(picture, colours, _TOWARDS_LIGHT, ambient=0.3, opacity=0.9)
    return picture
