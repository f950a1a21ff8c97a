"""A person's true mesh and joints, from whichever labels they have."""

import jax
import numpy as np
from jaxtyping import Float

from hmr_core.scene import Hint, Keypoints, Person, Scene
from smpl_jax import BodyModel, PointModel
from smpl_jax.skeletons import H36M


def true_hints(scene: Scene) -> tuple[Hint, ...]:
    """Returns the labelled boxes of everyone whom at least two views show."""
    boxes = [[seen.box if seen else np.full(4, np.nan) for seen in person.sightings] for person in scene.people]
    return tuple(Hint(own) for own in map(np.array, boxes) if np.isfinite(own[:, 0]).sum() > 1)


class Truth:
    """Poses labels on the host, so that loader threads never wait for an accelerator."""

    def __init__(self, body: BodyModel) -> None:
        host = jax.local_devices(backend="cpu")[0]
        self._fingerprint = body.fingerprint
        self._body, self._skeleton = jax.device_put((body, body.keypoint_model("h36m")), host)

    def vertices(self, person: Person) -> Float[np.ndarray, "vertices 3"] | None:
        if person.vertices is None:
            return self._posed(self._body, person) if person.body else None
        if person.body:
            self._fingerprint.require(person.body.fingerprint, ("topology",), "the labelled meshes")
        return person.vertices

    def joints(self, person: Person) -> Keypoints | None:
        """Returns Human3.6M's 17: the dataset's own if it has them, else regressed from the labelled body."""
        given = person.keypoints3d
        if person.body and not (given and given.skeleton == H36M):
            return Keypoints(H36M, self._posed(self._skeleton, person), np.ones(len(H36M), bool))
        return given.as_skeleton(H36M) if given else None

    def _posed(self, model: PointModel, person: Person) -> np.ndarray:
        label = person.body
        assert label
        self._fingerprint.require(label.fingerprint, ("shape_space",), "the labelled bodies")
        posed = model.pose(label.rotations.astype(np.float32), label.betas.astype(np.float32))
        return np.asarray(posed.vertices, np.float64) + label.transl
