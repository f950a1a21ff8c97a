"""A person's true mesh and joints, from whichever labels they have."""

import dataclasses

import jax
import numpy as np
from jaxtyping import Float

import smpl_jax
from hmr_core.data.datasets import Locations
from hmr_core.data.datasets.catalogue import require_nothing_missing
from hmr_core.scene import BodyLabel, Hint, Keypoints, Person, Scene
from smpl_jax import BodyModel, PointModel
from smpl_jax.errors import InputError
from smpl_jax.regressors import Regressor
from smpl_jax.skeletons import H36M

_PELVIS = H36M.index("pelvis")


def true_hints(scene: Scene) -> tuple[Hint, ...]:
    """Returns the labelled boxes of everyone whom at least two views show."""
    boxes = [[seen.box if seen else np.full(4, np.nan) for seen in person.sightings] for person in scene.people]
    return tuple(Hint(own) for own in map(np.array, boxes) if np.isfinite(own[:, 0]).sum() > 1)


def missing_bodies(genders: set[str], open_body: bool, locations: Locations | None = None) -> list[str]:
    """Returns a line for each absent file that SMPL labels need, beside the open body or the user's neutral SMPL."""
    needed = [f"smpl_{gender}" for gender in sorted(genders) if gender != "neutral" or open_body]
    return (locations or Locations.find()).missing(*needed) if needed else []


class Truth:
    """Poses labels with the body that they state, on the host, so that loader threads never wait for an accelerator.

    Args:
        body: The one in use. Labels for another SMPL are posed with that one's file and this body's regressors.
        locations: Where those files are. The user's own by default.
    """

    def __init__(self, body: BodyModel, locations: Locations | None = None) -> None:
        self._fingerprint, self._locations = body.fingerprint, locations
        self._own = _on_host(body)
        self._others: dict[str, tuple[BodyModel, PointModel]] = {}

    def missing(self, genders: set[str]) -> list[str]:
        """Returns a line for each absent file that SMPL labels of these genders need."""
        return missing_bodies(genders, self._fingerprint.is_open, self._locations)

    def adapted(self, person: Person) -> Person:
        """Returns labels that can train the body in use: another body's give only their joints."""
        if not (label := person.body):
            return person
        keypoints = person.keypoints3d or self.joints(person)
        return dataclasses.replace(
            person, keypoints3d=keypoints, body=label if label.suits(self._fingerprint) else None
        )

    def body(self, label: BodyLabel) -> BodyModel:
        """Returns the body that a label belongs to."""
        return self._models(label)[0]

    def vertices(self, person: Person) -> Float[np.ndarray, "vertices 3"] | None:
        """Returns the mesh, which must have the topology of the body in use."""
        if label := person.body:
            if label.fingerprint is None and self._fingerprint.is_open:
                raise InputError("Body mismatch: the labelled meshes are SMPL's, not the open body's. Use SMPL.")
            if person.vertices is None:
                return _posed(self.body(label), label) + self._transl(person, label)
            self._fingerprint.require(label.fingerprint or self._fingerprint, ("topology",), "the labelled meshes")
        return person.vertices

    def joints(self, person: Person) -> Keypoints | None:
        """Returns Human3.6M's 17: the dataset's own if it has them, else regressed from the labelled body."""
        given, label = person.keypoints3d, person.body
        if label and not (given and given.skeleton == H36M):
            points = _posed(self._models(label)[1], label) + self._transl(person, label)
            return Keypoints(H36M, points, np.ones(len(H36M), bool))
        return given.as_skeleton(H36M) if given else None

    def _transl(self, person: Person, label: BodyLabel) -> np.ndarray:
        """A body whose place is not stated goes to the labelled pelvis, or else to the origin."""
        if label.placed:
            return label.transl
        pelvis = person.keypoints3d.pelvis if person.keypoints3d else None
        return (0 if pelvis is None else pelvis) - _posed(self._models(label)[1], label)[_PELVIS]

    def _models(self, label: BodyLabel) -> tuple[BodyModel, PointModel]:
        if label.fingerprint and label.gender == "neutral":
            self._fingerprint.require(label.fingerprint, ("shape_space",), "the labelled bodies")
        if label.suits(self._fingerprint):
            return self._own
        if label.gender not in self._others:
            self._others[label.gender] = _on_host(self._load(label.gender))
        if label.fingerprint:
            self._others[label.gender][0].fingerprint.require(
                label.fingerprint, ("shape_space",), "the labelled bodies"
            )
        return self._others[label.gender]

    def _load(self, gender: str) -> BodyModel:
        require_nothing_missing(self.missing({gender}))
        locations = self._locations or Locations.find()
        path, regressor = locations.file(f"smpl_{gender}"), locations.file("h36m_regressor")
        if self._fingerprint.is_open:
            return smpl_jax.load(path, gender=gender, h36m_regressor=regressor if regressor.is_file() else None)
        body = smpl_jax.load(path, gender=gender)
        self._fingerprint.require(body.fingerprint, ("topology",), str(path))
        regressors = {
            name: Regressor.from_dense(
                np.hstack([own.on_vertices(body.num_vertices), own.joint_weights]), np.asarray(body.skinning_weights)
            )
            for name, own in jax.tree.map(np.asarray, self._own[0].regressors).items()
        }
        return dataclasses.replace(body, regressors=regressors)


def _on_host(body: BodyModel) -> tuple[BodyModel, PointModel]:
    return jax.device_put((body, body.keypoint_model("h36m")), jax.local_devices(backend="cpu")[0])


def _posed(model: PointModel, label: BodyLabel) -> np.ndarray:
    posed = model.pose(label.rotations.astype(np.float32), label.betas.astype(np.float32))
    return np.asarray(posed.vertices, np.float64)
