"""What the 3D benchmarks share: the measurements from one view and from a rig, under one matching rule or two."""

import abc
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from hmr_core.evaluation.batch import Batch, Match
from hmr_core.evaluation.benchmark import Benchmark, Details, Items
from hmr_core.evaluation.bodies import Bodies, BodyMaker
from hmr_core.evaluation.joints import ALL, FOURTEEN, PELVIS
from hmr_core.evaluation.ledger import Errors, Over, Rows, Score, divided, measured_mean, numbers_of
from hmr_core.evaluation.matching import MISSED, in_image
from hmr_core.evaluation.metrics import pck
from hmr_core.evaluation.wording import STRICT
from hmr_core.scene import SceneSource
from hmr_core.subjects import Seen
from smpl_jax.skeletons import H36M, SMPL

Columns = dict[str, np.ndarray]
_CURVE_MILLIMETRES = 200
_FACING_CAMERA = np.diag([1.0, -1.0, -1.0])
_OF_MESHES = ("pve", "angle", "points_before_fit", "points_after_fit", "mean_pose_pve", "pve_over_mean_pose")


class MeshBenchmark(Benchmark):
    """Errors of joints and vertices.

    Attributes:
        rules: The prefix of each matching rule's metrics. The last rule is one to one.
        joints: Those that are scored.
        over: What counts alike in MPJPE.
        pck_over: And in PCK.
    """

    rules: tuple[str, ...] = ("",)
    joints: Sequence[int] = FOURTEEN
    over: Over = "people"
    pck_over: Over = "people"
    pck_millimetres = 150

    def __init__(
        self, title: str, scenes: SceneSource, subjects: Seen, options: dict[str, Any], maker: BodyMaker
    ) -> None:
        super().__init__(title, scenes, subjects, options, maker.contents)
        self._maker = maker
        if self.contents.joints == "keypoints3d":
            self.flags.append("The file has no body parameters, so only the 12 limb joints of keypoints3d are scored.")

    def why_not(self, metric: str) -> str | None:
        contents, name = self.contents, metric.removeprefix(STRICT)
        if not (contents.pixels or contents.rig) and (metric != name or name in ("recall", "precision")):
            return "the file does not place people in the image: it needs keypoints2d, or transl"
        if name in ("ap", "ap50") and not contents.ranked:
            return "the file has no score to rank its rows by"
        if name in _OF_MESHES and not contents.body:
            return "the file has no body parameters"
        if name in ("depth_order", "lower_feet_order", "mpjpe_absolute") and not contents.placed:
            return "the file does not give people's distances: it needs transl"
        return None

    def details(self) -> Details:
        errors, by_joint, curves = self.errors(), {}, {}
        for rule, label in zip(
            self.rules, ("Paper's protocol", "Strict") if self.rules[1:] else ["Matched"], strict=True
        ):
            joints = errors.people[f"{rule}joints"]
            names = [H36M.joints[joint] for joint in self.joints]
            by_joint[f"{rule}mpjpe"] = _by_joint(errors, joints, names, self.over)
            if (turns := errors.people.get(f"{rule}angles")) is not None:
                by_joint[f"{rule}angle"] = _by_joint(errors, turns, SMPL.joints, "people")
            curves[label] = _pck_curve(errors, joints, self.pck_over)
        curves[f"{label}, with misses wrong"] = _pck_curve(errors, self._all_people(errors, rule), self.pck_over)
        if self.why_not("recall"):
            rule, curves = "", dict([*curves.items()][:1])
        return Details(
            f"{rule}mpjpe",
            measured_mean(errors.people[f"{rule}joints"]),
            {name: values for name, values in by_joint.items() if any(value is not None for value in values.values())},
            {label: curve for label, curve in curves.items() if curve},
            self.pck_millimetres,
        )

    @abc.abstractmethod
    def _measure(self, batch: Batch) -> tuple[Columns, Columns]:
        """Returns the people's columns and the scenes'."""

    def _rows(self, items: Items) -> Rows:
        batch = Batch(items, self._maker)
        people, scenes = self._measure(batch)
        people["labelled"] = ~np.isnan(batch.true.joints[:, PELVIS, 0])
        compact = {name: column.astype(np.float32) for name, column in people.items()}
        return Rows(batch.scene, compact, scenes | {"predictions": batch.counts})

    def _named(self, columns: Mapping[str, np.ndarray]) -> Columns:
        """Gives each rule its own of columns whose first axis is the rules."""
        return {rule + name: own for name, all_ in columns.items() for rule, own in zip(self.rules, all_, strict=True)}

    def _match_in_image(self, batch: Batch, *, reproject: bool = False) -> tuple[Match, Columns]:
        matches, counts = zip(*(in_image(frame, reproject=reproject) for frame in batch.frames), strict=True)
        return batch.numbered(matches), {"detections": np.array(counts)}

    def _from_one_view(self, batch: Batch, match: Match) -> Columns:
        """Returns the root-relative errors under each rule, and the baselines of those whom the last one matches."""
        errors = {
            "joints": batch.joint_errors(match, self.joints),
            "pa_mpjpe": measured_mean(batch.aligned_errors(match, self.joints)),
            "mpjpe_absolute": measured_mean(batch.joint_errors(match, self.joints, relative=False)),
        }
        turns = {"mean_pose_mpjpe": _FACING_CAMERA, "oriented_mean_pose_mpjpe": batch.true.rotations[:, 0]}
        found = match[-1] != MISSED
        baselines = {
            name: np.where(found, measured_mean(batch.errors(self._unturned.joints @ turn.mT, self.joints)), np.nan)
            for name, turn in turns.items()
        }
        return self._named(errors) | baselines | {"found": found}

    def _from_a_rig(self, batch: Batch, match: Match, *, meshes: bool, angles: bool) -> tuple[Columns, Columns]:
        """Returns the errors in the world under each rule, and the baseline of those whom the last one matches."""
        errors = {
            "joints": batch.joint_errors(match, ALL, relative=False),
            "mpjpe_relative": measured_mean(batch.joint_errors(match)),
            "pa_mpjpe": measured_mean(batch.aligned_errors(match)),
        }
        if angles:
            errors["angles"] = batch.angle_errors(match)
        if meshes:
            before, after = map(measured_mean, batch.point_errors(match))
            errors |= {"pve": batch.vertex_errors(match, relative=False)}
            errors |= {"points_before_fit": before, "points_after_fit": after}
        found = match[-1] != MISSED
        upright = Rotation.align_vectors(batch.scenes[0].up, (0, 1, 0))[0].as_matrix()
        baseline = np.where(found, measured_mean(batch.errors(self._upright.joints @ upright.T)), np.nan)
        return self._named(errors) | {"mean_pose_mpjpe": baseline, "found": found}, {"detections": batch.counts}

    @functools.cached_property
    def _unturned(self) -> Bodies:
        return self._maker.mean_pose(np.eye(3))

    @functools.cached_property
    def _upright(self) -> Bodies:
        return self._maker.mean_pose()

    def _mpjpe(self, errors: Errors, rule: str = "") -> Score:
        return errors.mean(measured_mean(errors.people[f"{rule}joints"]), self.over)

    def _pck(self, errors: Errors, rule: str = "", *, with_misses: bool = False) -> Score:
        joints = self._all_people(errors, rule) if with_misses else errors.people[f"{rule}joints"]
        return errors.mean(pck(joints, self.pck_millimetres), self.pck_over)

    @staticmethod
    def _all_people(errors: Errors, rule: str) -> np.ndarray:
        """Returns the joints' errors, with infinite ones for whoever has labels and no prediction."""
        joints = errors.people[f"{rule}joints"]
        missed = np.isnan(joints).all(1) & (errors.people["labelled"] > 0) & ~np.isnan(errors.people["found"])
        return np.where(missed[:, None], np.inf, joints)

    @staticmethod
    def _detection(errors: Errors) -> dict[str, Score]:
        found, people = errors.per_scene(errors.people["found"]), errors.per_scene(~np.isnan(errors.people["found"]))
        wholes = {"recall": people, "precision": errors.scenes["detections"]}
        return {name: errors.ratio(found, whole, empty=0.0) for name, whole in wholes.items()}

    def _counts(self) -> dict[str, int]:
        if not self._keys:
            return dict.fromkeys(("people", "detections", "matched"), 0)
        errors = self.errors()
        detections, matched = errors.scenes["detections"].sum(), np.nansum(errors.people["found"], dtype=float)
        return {"people": len(errors.scene), "detections": int(detections), "matched": int(matched)}


def _by_joint(errors: Errors, values: np.ndarray, names: Sequence[str], over: Over) -> dict[str, float | None]:
    measured = ~np.isnan(values)
    weights = errors.weights(measured.any(1), over)
    return dict(zip(names, numbers_of(divided(weights @ np.nan_to_num(values), weights @ measured)), strict=True))


def _pck_curve(errors: Errors, joints: np.ndarray, over: Over) -> list[float]:
    """Returns the PCK at each whole millimetre, weighted as the score is; nothing if no joint was measured."""
    measured = ~np.isnan(joints)
    if not measured.any():
        return []
    each = errors.weights(measured.any(1), over) / measured.sum(1).clip(min=1)
    first_passed = joints[measured].clip(max=_CURVE_MILLIMETRES).astype(int) + 1
    mass = np.bincount(first_passed, np.broadcast_to(each[:, None], joints.shape)[measured], _CURVE_MILLIMETRES + 2)
    return (mass.cumsum()[:-1] / mass.sum()).tolist()
