"""Takes the pictures of one lifelike scene."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Float

from hmr_core.data.synthetic.lifelike.film import develop
from hmr_core.data.synthetic.lifelike.kernels import THING
from hmr_core.data.synthetic.lifelike.scenery import Scenery
from hmr_core.data.synthetic.lifelike.shading import Lighting, Picture
from hmr_core.data.synthetic.lifelike.staging import clutter, furnish
from hmr_core.data.synthetic.lifelike.tailoring import Tailor
from hmr_core.geometry.affine import Image
from hmr_core.geometry.camera import Camera
from hmr_core.render.rasteriser import Fragments, rasterise
from smpl_jax import BodyModel


class Studio:
    """Dresses placed bodies, surrounds and lights them. `folder` and `split` are those of `Scenery`."""

    def __init__(self, body: BodyModel, folder: Path | None, split: str) -> None:
        self._tailor, self._scenery, self._faces = Tailor(body), Scenery(folder, split), body.faces

    def shoot(
        self,
        rng: np.random.Generator,
        cameras: list[Camera],
        vertices: Float[np.ndarray, "people vertices 3"],
        keypoints: Float[np.ndarray, "people joints 3"],
        betas: Float[np.ndarray, "people betas"],
    ) -> Iterator[tuple[Image, Fragments]]:
        """Yields each camera's image, and what is to be seen of the bare bodies in it."""
        people = [self._tailor.dress(rng, *person) for person in zip(vertices, betas, strict=True)]
        things, boards = furnish(rng, self._scenery, cameras[0], keypoints)
        farthest = float(-keypoints[..., 2].min()) if people else 4.0
        far_things, far_boards = clutter(rng, self._scenery, cameras[0], farthest)
        figures, boards = [*enumerate(people), *((THING, thing) for thing in things + far_things)], boards + far_boards
        centres = [figure.mesh.vertices[::16].mean(0) for _, figure in figures] + [centre for _, centre, _ in boards]
        lighting, darkness, softness = Lighting.random(rng), rng.uniform(0.05, 0.6), 0.4 * 6 ** rng.random()
        for camera in cameras:
            depths = camera.from_world(np.reshape(centres, (-1, 3)))[:, 2]
            background = self._scenery.background(
                rng, camera, float(depths.max(initial=2)) * rng.uniform(1.1, 2.5) + 0.5
            )
            picture = Picture(background, camera, lighting.within(background, np.exp(rng.normal(0.05, 0.25))))
            if darkness > 0.15:
                picture.shade_floor([figure for _, figure in figures], darkness, softness)
            for number in np.argsort(-depths):
                if number < len(figures):
                    owner, figure = figures[number]
                    picture.draw(rng, figure, owner)
                else:
                    picture.paste(*boards[number - len(figures)])
            yield develop(rng, picture.image), picture.cover(rasterise(vertices, self._faces, camera, len(self._faces)))
