"""Trained networks as a function from calibrated views to people."""

import dataclasses
import itertools
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float

from hmr_core.capture.matching import find_people
from hmr_core.devices import Copies, devices, spread
from hmr_core.geometry.affine import Size
from hmr_core.geometry.camera import Camera
from hmr_core.nn.compute import Compute, Precision
from hmr_core.scene import Detections, Hint, People, Predictor, Scene
from hmr_core.subjects import merge_seen
from hmr_core.weights import Weights
from lmt_jax.arguments import PerCamera, by_name, scene_of
from lmt_jax.config import LmtConfig
from lmt_jax.examples import PELVIS
from lmt_jax.framing import Cuboid
from lmt_jax.search import look_again, search
from lmt_jax.stages import Stages
from lmt_jax.substitutions import substitutions
from lmt_jax.surface import SurfaceFitter
from lmt_jax.upright import look_upright
from lmt_jax.visibility import require_same_mesh, single_view_mesh
from smpl_jax import BodyModel
from smpl_jax.errors import InputError
from smpl_jax.skeletons import COCO, H36M

_COCO_SLOTS = COCO.slots_in(H36M)
_POOR_FIT, _SAME_PLACE = 0.06, 0.12  # metres


class _Target(NamedTuple):
    """A person to recover, with what the single-view method saw of the scene, and the search of them."""

    scene: Scene
    seen: list[People] | None
    hint: Hint
    observed: np.ndarray | None = None
    score: float | None = None


class Lmt:
    """Learnable Human Mesh Triangulation, ready to run. Made by `lmt_jax.load`.

    Attributes:
        indices: The sub-vertices that `People.points` stand for; None if they are Human3.6M's joints.
        solver: What fits the body to them.
    """

    def __init__(
        self,
        config: LmtConfig,
        weights: Weights,
        body: BodyModel,
        single_view: Predictor | None,
        name: str = "",
        precision: Precision = "float32",
    ) -> None:
        if single_view and config.model.network.visibility:
            require_same_mesh(body, single_view)
        self.config, self.body, self._single_view = config, body, single_view
        self._name, self._provenance, self._step = name, weights.provenance, weights.step
        self._precision, bodies = precision, Copies(body)
        self._stages = Stages(config.model, weights.variables, bodies, Compute(precision), config.find.consensus)
        self.indices = self._stages.indices
        self._fit = SurfaceFitter(config.fit, bodies, self.indices, config.find.consensus)
        self.solver = self._fit.solver

    def __call__(
        self,
        images: PerCamera[ArrayLike | None],
        cameras: PerCamera[Camera],
        boxes: Any = None,
        *,
        up: str | ArrayLike | None = None,
        check: bool = True,
    ) -> People:
        """Returns the people in one instant's views, in the world's frame.

        Args:
            images: RGB, of their cameras' sizes: in the cameras' order or by their names. None marks a missing view.
            cameras: Two or more, in metres.
            boxes: Left, top, right and bottom for each camera, with None or NaN where it does not show the person; or
                a list of those for several people. By default the single-view method finds everyone, or without one
                LMT looks for one person near where the cameras point.
            up: The world's vertical, such as "z" or three numbers. By default it is estimated from the cameras.
            check: False goes on even if the cameras' layout suggests a wrong unit or convention.
        """
        named = by_name(cameras)
        scene = scene_of(images, named, boxes, up, check)
        people = self.predict([scene])[0]
        observed = np.zeros((len(people), len(named), len(COCO), 3))
        observed[:, np.isin(list(named), [view.source for view in scene.views])] = people.observed
        return dataclasses.replace(people, observed=observed)

    def predict(self, scenes: Sequence[Scene]) -> list[People]:
        """Returns each scene's people: one for each of its hints if it has any, and else those found, best first.

        The scenes, and then their people, are spread over the local devices.
        """
        found, step = [], len(devices())
        for start in range(0, len(scenes), step):  # so that only a few scenes' images are in memory
            found += self._predict(scenes[start : start + step])
        return found

    def detect(self, scene: Scene) -> Detections:
        """Returns the 2D keypoints by which people are found."""
        scene = _in_memory(scene)
        if self._single_view:
            return [_detections(people) for people in look_upright(self._single_view, scene)]
        found = [observed for _, observed, _ in self._find(scene, None)]
        return list(np.reshape(found, (-1, len(scene.views), len(COCO), 3)).swapaxes(0, 1))

    def assumed_camera(self, size: Size) -> Camera:
        raise InputError("LMT needs calibrated views, and assumes no camera. Give --calibration FILE.")

    def describe(self) -> dict[str, Any]:
        single_view = self._single_view.describe() if self._single_view else None
        return {
            "method": "LMT",
            "weights": self._name,
            "training_steps": self._step,
            "trained_on": merge_seen(self._provenance.seen, (single_view or {}).get("trained_on", {})),
            "single_view": single_view and f"{single_view.get('method')}, {single_view.get('weights')}",
            "fit": dataclasses.asdict(self.config.fit),
            **({} if self._precision == "float32" else {"precision": self._precision}),
            "substitutions": substitutions(self.config, self.body, single_view, self._provenance),
        }

    def _predict(self, scenes: Sequence[Scene]) -> list[People]:
        targets = spread(lambda share: [self._targets(_in_memory(scene)) for scene in share], scenes)
        rows = iter(spread(lambda share: [self._recover(*target) for target in share], [*itertools.chain(*targets)]))
        found = [[next(rows) for _ in own] for own in targets]
        return [self._people(s, own if s.hints else distinct(own)) for s, own in zip(scenes, found, strict=True)]

    def _targets(self, scene: Scene) -> list[_Target]:
        seen = None
        if self._single_view and (scene.hints is None or (scene.hints and self.config.model.network.visibility)):
            seen = look_upright(self._single_view, scene)
        if scene.hints is None:
            return [_Target(scene, seen, *found) for found in self._find(scene, seen)]
        return [_Target(scene, seen, hint) for hint in scene.hints]

    def _people(self, scene: Scene, rows: list[dict[str, Any]]) -> People:
        points = len(H36M) if self.indices is None else len(self.indices)
        shapes: dict[str, tuple[int, ...]]
        shapes = {"betas": (self.body.num_betas,), "global_orient": (3,), "body_pose": (69,), "transl": (3,)}
        shapes |= {"keypoints3d": (17, 3), "vertices": (self.body.num_vertices, 3), "points": (points, 3)}
        shapes |= {"observed": (len(scene.views), 17, 3), "score": (), "residual": ()}
        return People(
            source=np.full(len(rows), scene.key.sequence),
            frame=np.full(len(rows), scene.key.frame),
            track=np.arange(len(rows)),
            **{name: np.reshape([row[name] for row in rows], (len(rows), *shape)) for name, shape in shapes.items()},
        )

    def _find(self, scene: Scene, seen: list[People] | None) -> list[tuple[Hint, Any, Any]]:
        """Returns each person's hint, 2D keypoints and score."""
        if len(scene.views) < 2:
            return []
        if seen is not None:
            people = find_people(scene.cameras(), [_detections(people) for people in seen])
            return [(found.hint, found.observed, found.score) for found in people]
        self._require_pelvis_network()
        best = search(self._stages, scene)
        if not best or best[1].score < self.config.find.min_score:
            return []
        return [(best[0], _as_coco(best[1].observed), best[1].score)]

    def _recover(
        self, scene: Scene, seen: list[People] | None, hint: Hint, observed: np.ndarray | None, score: float | None
    ) -> dict[str, Any]:
        model, stages = self.config.model, self._stages
        crops, found = stages.crop(scene, hint.boxes), None
        pelvis = hint.pelvis if self.config.find.pelvis == "detected" or not stages.has_pelvis else None
        if pelvis is None or model.network.shared_backbone or not model.network.volumetric:
            self._require_pelvis_network()
            found = stages.triangulate(scene, crops)
            if self.config.find.consensus and not model.network.volumetric:
                # A view in which the single-view method missed the person may show them all the same.
                views = [*range(len(scene.views))] if scene.hints is None else crops.views
                found = look_again(stages, scene, found, views)
            pelvis = found.joints[PELVIS] if pelvis is None else pelvis
        cuboid = Cuboid.for_prediction(model, pelvis, np.array(scene.up), crops.cameras)
        if model.network.volumetric:
            meshes = None
            if seen is not None and model.network.visibility:
                placed = zip(crops.views, np.linalg.norm(cuboid.eyes(crops.cameras), axis=1), strict=True)
                meshes = np.stack([single_view_mesh(seen[v], hint.boxes[v], far, self.body) for v, far in placed])
            points = stages.points(crops, cuboid, found.features if found else None, meshes)
        else:
            assert found
            points = cuboid.from_world(found.joints).astype(np.float32)
        row = self._fit(points, cuboid)
        self._warn(row, cuboid)
        if observed is None:
            observed = _as_coco(found.observed) if found else np.zeros((len(scene.views), len(COCO), 3))
        if score is None:
            score = found.score if found else 1.0
        return row | {"observed": observed, "score": score}

    def _warn(self, row: dict[str, Any], cuboid: Cuboid) -> None:
        # The texts are constant, so that a long take prints each once.
        network = self.config.model.network
        if network.volumetric and np.abs(cuboid.from_world(row["points"])).max() > 0.98 * network.side / 2:
            warnings.warn(
                f"A body reaches the edge of the {network.side:g} m cuboid, which cuts its reach short.", stacklevel=1
            )
        if not row["residual"] < _POOR_FIT:
            warnings.warn(
                f"A body fits its predicted points worse than {1000 * _POOR_FIT:.0f} mm (see `residual`). "
                "The weights may not suit these images, or the up axis, boxes or calibration may be wrong.",
                stacklevel=1,
            )

    def _require_pelvis_network(self) -> None:
        if not self._stages.has_pelvis:
            raise InputError(
                f"{self._name} has no pelvis network. Name Learnable Triangulation's algebraic checkpoint with "
                "--pelvis W, or pelvis= in Python; or let a single-view method find people."
            )


def distinct(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Drops each body that lies on an earlier one. Two groups of sightings may lead to the same person."""
    kept: list[dict[str, Any]] = []
    for row in rows:
        gaps = (np.median(np.linalg.norm(row["keypoints3d"] - other["keypoints3d"], axis=-1)) for other in kept)
        if not any(gap < _SAME_PLACE for gap in gaps):
            kept.append(row)
    return kept


def _in_memory(scene: Scene) -> Scene:
    for view, camera in zip(scene.views, scene.cameras(), strict=True):
        camera.require_fit(view.size, view.source or "the image")
    return dataclasses.replace(scene, views=tuple(view.loaded() for view in scene.views))


def _detections(people: People) -> Float[np.ndarray, "people 17 3"]:
    # A method has already dropped whomever it doubts, and its scores need not be on a keypoint detector's scale.
    confidence = np.broadcast_to(0.5 + people.score[:, None, None] / 2, (len(people), len(COCO), 1))
    return np.concatenate([people.pixels, confidence], -1)


def _as_coco(observed: Float[np.ndarray, "views 17 3"]) -> Float[np.ndarray, "views 17 3"]:
    return observed[:, _COCO_SLOTS] * (_COCO_SLOTS >= 0)[:, None]
