"""From a scene to the arrays that one slot of a batch holds."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, UInt8

from hmr_core.data.augment import jitter, recolour
from hmr_core.data.truth import Truth
from hmr_core.geometry.camera import Camera
from hmr_core.geometry.crops import box_camera, move_pixels, resample
from hmr_core.scene import Keypoints, Person, Predictor, Scene
from lmt_jax.config import LmtConfig
from lmt_jax.framing import Cuboid, as_network_sees, crop_camera
from lmt_jax.visibility import look_once, single_view_mesh
from smpl_jax import BodyModel
from smpl_jax.skeletons import H36M

PELVIS = H36M.index("pelvis")
_MIRROR = H36M.mirror

Data = Any
"""A NumPy array in the loader, and a JAX one in the step."""


class Example(NamedTuple):
    """One person. 3D fields are in the cuboid's frame, and absent views repeat present ones.

    Attributes:
        projections: To crop pixels.
        eyes: Where the cameras stand.
        meshes: The single-view method's, measured from their cameras, and NaN where it found nobody.
        withheld: Whether the network must do without visibility.
    """

    crops: UInt8[Data, "views side side 3"]
    present: Bool[Data, " views"]
    pixels: Float[Data, "views 17 2"]
    has_pixels: Bool[Data, "views 17"]
    projections: Float[Data, "views 3 4"]
    eyes: Float[Data, "views 3"]
    joints: Float[Data, "17 3"]
    has_joints: Bool[Data, " 17"]
    vertices: Float[Data, "vertices 3"]
    has_vertices: Bool[Data, ""]
    meshes: Float[Data, "views vertices 3"] | None
    withheld: Bool[Data, ""]


class ExampleBuilder:
    """Crops one random person of a scene. Photos without a rig give examples with 2D labels alone."""

    def __init__(self, config: LmtConfig, body: BodyModel, single_view: Predictor | None) -> None:
        self._config, self._body, self._single_view = config, body, single_view
        self._truth = Truth(body)

    def __call__(self, rng: np.random.Generator, scene: Scene) -> Example | None:
        """Returns None if the scene shows nobody with a label that the loss could use."""
        config, sampling = self._config, self._config.sampling
        people = [person for person in scene.people if self._usable(scene, person)]
        if not people:
            return None
        person = people[rng.integers(len(people))]
        chosen = rng.permutation([index for index, seen in enumerate(person.sightings) if seen])[: sampling.views]
        chosen = chosen[(np.arange(len(chosen)) < 2) | (rng.random(len(chosen)) >= sampling.drop_view)]
        slots = np.arange(sampling.views) % len(chosen)
        present = np.arange(sampling.views) < len(chosen)

        joints = self._joints(person) if _on_rig(scene, person) and len(chosen) > 1 else None
        crops, cameras, pixels, has_pixels = zip(
            *(self._crop(rng, scene, person, index, joints) for index in chosen), strict=True
        )
        pelvis = joints.points[PELVIS] if joints else np.zeros(3)
        noise = rng.normal(0, sampling.pelvis_noise if sampling.pelvis == "noisy" else 0, 3)
        cuboid = Cuboid.upright(pelvis + noise, np.array(scene.up), np.eye(3)[0], turn=rng.uniform(0, 2 * np.pi))
        vertices = self._truth.vertices(person) if joints and learns_meshes(config) else None
        return Example(
            crops=np.stack(crops)[slots],
            present=present,
            pixels=np.array(pixels, np.float32)[slots],
            has_pixels=np.stack(has_pixels)[slots] & present[:, None],
            projections=cuboid.projections(cameras)[slots],
            eyes=cuboid.eyes(cameras)[slots],
            joints=_in_cuboid(cuboid, joints.points if joints else None, len(H36M)),
            has_joints=joints.labelled if joints else np.zeros(len(H36M), bool),
            vertices=_in_cuboid(cuboid, vertices, self._body.num_vertices),
            has_vertices=np.array(vertices is not None),
            meshes=self._meshes(scene, person, chosen, cuboid.eyes(cameras))[slots] if self._single_view else None,
            withheld=np.array(rng.random() < config.single_view.withheld),
        )

    def _usable(self, scene: Scene, person: Person) -> bool:
        if self._config.loss.trains_pelvis:
            return _on_rig(scene, person) or any(seen and seen.keypoints for seen in person.sightings)
        has_mesh = person.body is not None or person.vertices is not None
        return _on_rig(scene, person) and (has_mesh or not learns_meshes(self._config))

    def _joints(self, person: Person) -> Keypoints | None:
        """Returns joints among which the pelvis is labelled. Skeletons such as COCO's have only the hips."""
        joints = self._truth.joints(self._truth.adapted(person))
        if not joints or (pelvis := joints.pelvis) is None:
            return None
        is_pelvis = np.arange(len(H36M)) == PELVIS
        return Keypoints(H36M, np.where(is_pelvis[:, None], pelvis, joints.points), joints.labelled | is_pelvis)

    def _crop(
        self, rng: np.random.Generator, scene: Scene, person: Person, index: int, joints: Keypoints | None
    ) -> tuple[np.ndarray, Camera, np.ndarray, np.ndarray]:
        """Returns one view's crop, its camera, and the joints' pixels in it with their mask."""
        config, model = self._config, self._config.model
        view, sighting = scene.views[index], person.sightings[index]
        assert sighting
        camera = view.camera or Camera.from_focal(max(view.size), view.size)
        if view.camera:
            crop = crop_camera(model, camera, sighting.box, np.array(scene.up))
        else:
            crop = box_camera(camera, sighting.box, model.crop)
        affine = jitter(rng, config.augment, crop.size)
        crop = crop.warped(affine, crop.size)
        image = recolour(rng, config.augment, resample(view.load(), camera, crop))
        crop = as_network_sees(model, camera, crop)

        pixels, labelled = np.zeros((len(H36M), 2)), np.zeros(len(H36M), bool)
        if joints:
            pixels, labelled = crop.project(joints.points), joints.labelled
        elif sighting.keypoints:
            labels = sighting.keypoints.as_skeleton(H36M)
            pixels, labelled = move_pixels(labels.points, camera, crop), labels.labelled
        if affine.determinant < 0:
            pixels, labelled = pixels[_MIRROR], labelled[_MIRROR]
        return image, crop, pixels, labelled & ((pixels > -0.5) & (pixels < model.crop - 0.5)).all(1)

    def _meshes(self, scene: Scene, person: Person, chosen: np.ndarray, eyes: np.ndarray) -> np.ndarray:
        assert self._single_view
        views = scene.without_labels().views
        found = look_once(self._single_view, scene, [views[index] for index in chosen])
        boxes = [sighting.box for index in chosen if (sighting := person.sightings[index])]
        placed = zip(found, boxes, np.linalg.norm(eyes, axis=1), strict=True)
        return np.stack([single_view_mesh(people, box, distance, self._body) for people, box, distance in placed])


def learns_meshes(config: LmtConfig) -> bool:
    return config.model.network.volumetric and config.model.predicts == "vertices"


def _on_rig(scene: Scene, person: Person) -> bool:
    cameras = [view.camera for view, seen in zip(scene.views, person.sightings, strict=True) if seen]
    centred = person.body is not None or (person.keypoints3d is not None and person.keypoints3d.pelvis is not None)
    return len(cameras) > 1 and all(cameras) and person.absolute and centred


def _in_cuboid(cuboid: Cuboid, points: np.ndarray | None, count: int) -> np.ndarray:
    return np.zeros((count, 3), np.float32) if points is None else cuboid.from_world(points).astype(np.float32)
