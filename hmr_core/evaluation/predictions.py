"""Stored predictions, joined to a benchmark's scenes by `source` and `frame`."""

import dataclasses
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from hmr_core.evaluation.bodies import Contents
from hmr_core.evaluation.joints import PELVIS, from_coco
from hmr_core.evaluation.posing import Poser, rotations_of
from hmr_core.evaluation.submission import SHAPES, read_fields
from hmr_core.geometry.camera import project
from hmr_core.io.images import is_image
from hmr_core.io.text import listing, tidy
from hmr_core.scene import People, Scene, View
from smpl_jax import BodyModel, Fingerprint
from smpl_jax.errors import InputError
from smpl_jax.skeletons import COCO, H36M

_PARAMETERS = ("betas", "global_orient", "body_pose")
_NEAREST_METRES = 0.5  # people nearer to a camera than this are relative to their root
_AT_ORIGIN_METRES = 0.05  # and so are those this near to the origin of a rig's world
_FEW_ABSENT = 0.05
_SAME_BODY_METRES = 0.03
_ROWS_AT_ONCE = 4096


class ResultsFile:
    """Ours, or another system's.

    Args:
        trusted: For one that this run wrote, whose people are in metres however wild they are.

    Attributes:
        body_name: Of the body that the file names; empty if it names none.
        rig: Whether its rows are in a rig's world.
    """

    def __init__(self, path: Path, *, trusted: bool = False) -> None:
        self.path, self._trusted, self._projects = path, trusted, False
        self._fields, self.meta = read_fields(path, check_units=not trusted)
        stated, parts = self.meta.get("fingerprint", {}), [field.name for field in dataclasses.fields(Fingerprint)]
        self.body_name: str = stated.get("name", "")
        self._fingerprint = Fingerprint(*map(stated.get, parts)) if stated.keys() >= set(parts) else None
        self.has_parameters = all(name in self._fields for name in _PARAMETERS)
        self.has_keypoints = bool({"keypoints2d", "keypoints3d"} & self._fields.keys())
        self._rows: dict[str, dict[int, list[int]]] = {}
        names = zip(self._fields["source"].tolist(), self._fields["frame"].tolist(), strict=True)
        for row, (source, frame) in enumerate(names):
            self._rows.setdefault(_plain(source), {}).setdefault(frame, []).append(row)
        frames = [own for own in self.meta.pop("frames", ()) if isinstance(own, dict) and "source" in own]
        for own in frames:
            number = own["frame"] if isinstance(own.get("frame"), int) else 0
            self._rows.setdefault(_plain(str(own["source"])), {}).setdefault(number, [])
        self._lists_frames, self._joined = bool(frames), np.zeros(len(self), bool)
        self._absent: list[tuple[str, int]] = []
        from_images = {"keypoints2d", "intrinsics"} & self._fields.keys() or is_image(Path(next(iter(self._rows), ".")))
        self.rig = self.meta["coordinates"] == "world" if "coordinates" in self.meta else not from_images

    def __len__(self) -> int:
        return len(self._fields["source"])

    def describe(self) -> dict[str, Any]:
        return {"method": "Results file", **self.meta.get("predictor", {}), "results": str(self.path)}

    def complete(self, body: BodyModel | None, needs: tuple[str, ...], *, rig: bool) -> Contents:
        """Works out the fields that follow from others, and returns what the file then holds.

        Args:
            body: The one of its parameters; None to do without them.
            needs: Those of "joints", "pixels", "cameras" (to project with) and "score" without which the benchmark
                has nothing to say. A rig also needs positions.
        """
        fields, self.rig = self._fields, rig
        has_points = fields.get("points", np.zeros((0, 0))).shape[1] == len(H36M)
        joints: Any = "points" if has_points else "keypoints3d" if "keypoints3d" in fields else "none"
        if body and self.has_parameters:
            joints, placed = "parameters", self._complete_from_parameters(body)
        else:
            body, placed = None, joints != "none" and self._complete_from_joints(joints)
        if rig or not placed:
            fields.pop("intrinsics", None)
        projectable = placed and ("intrinsics" in fields or "cameras" in needs)
        indices = np.array(self.meta["point_indices"], int) if body and self.meta.get("point_indices") else None
        pixels = "keypoints2d" in fields or projectable
        contents = Contents(body, joints, placed, pixels, indices, rig, ranked="score" in fields)
        self._require(needs, contents)
        self._projects = projectable and not rig and "keypoints2d" not in fields
        broken = sum(
            ~np.isfinite(fields[name]).reshape(len(self), -1).all(1) for name in self._scored(joints) if len(self)
        )
        if count := np.count_nonzero(broken):
            warnings.warn(f"{self.path}: {count} rows hold NaN or infinity, and match nobody.", stacklevel=1)
        return contents

    def people(self, scene: Scene, source: str, frame: int) -> People:
        """Returns a scene's rows. An image's may also have the dataset's number for it, or any one number."""
        frames = self._rows.get(_plain(source), {})
        if not self.rig and frame not in frames:
            frame = next(iter(frames)) if len(frames) == 1 else scene.key.frame
        if frame not in frames:
            self._absent.append((source, frame))
        elif not self.rig:
            self._require_size(scene.views[0])
        rows = np.array(frames.get(frame, ()), int)
        self._joined[rows] = True
        own = {name: column[rows] for name, column in self._fields.items()}
        if self._projects:
            camera = scene.views[0].camera
            intrinsics = own.get("intrinsics", camera.intrinsics if camera else np.full((3, 3), np.nan))
            lens = camera.lens if camera and "intrinsics" not in own else None
            own["keypoints2d"] = project(own["keypoints3d"], intrinsics, lens)
        for name in ("betas", "global_orient", "body_pose", "transl", "keypoints3d", "keypoints2d"):
            if name not in own and not (self.rig and name == "keypoints2d"):
                own[name] = np.full((len(rows), *np.abs(SHAPES[name])), np.nan)
        return People(**{"score": np.ones(len(rows)), "track": np.arange(len(rows))} | own)

    def doubts(self, scenes: int) -> list[str]:
        """Says, once every scene has been joined, what found no partner. Refuses a file of which nothing did."""
        doubts, stray = [], np.flatnonzero(~self._joined)
        expected = "source {!r} and frame {}".format(*self._absent[0]) if self._absent else ""
        if len(stray):
            given = f"source {str(self._fields['source'][stray[0]])!r} and frame {self._fields['frame'][stray[0]]}"
            if len(stray) == len(self):
                raise InputError(
                    f"No row of {self.path} joins this benchmark: its first has {given}, and the benchmark's first "
                    f"scene has {expected}. Name the rows in that way, or choose the file's own benchmark and options."
                )
            doubts.append(f"{len(stray)} of the file's {len(self)} rows join no scene, such as one with {given}.")
        if self._absent and self._lists_frames:
            doubts.append(
                f"The file's run did not process {len(self._absent)} of the {scenes} scenes, such as {expected}. "
                "Their people count as missed."
            )
        elif not len(self):
            doubts.append("The file has no rows, so everyone counts as missed.")
        return doubts

    def covers(self, scenes: int) -> bool:
        """Tells, once every scene has been joined, whether rows that are left over can only be of further frames."""
        return len(self._absent) <= (0 if self._lists_frames else _FEW_ABSENT * scenes)

    def _require_size(self, view: View) -> None:
        size = self.meta["cameras"].get(view.source, {}).get("size")
        if size and size != list(view.size):
            raise InputError(
                f"{self.path} was made from a {view.source} of {size} pixels, not {list(view.size)}. "
                "Predict on the original images, or name the file's own --level."
            )

    def _complete_from_parameters(self, body: BodyModel) -> bool:
        """Fills in `keypoints3d`, or `transl` from it. Returns whether positions are absolute."""
        fields, poser = self._fields, Poser(body)
        if self._fingerprint:
            body.fingerprint.require(self._fingerprint, ("shape_space",), f"the parameters in {self.path}")
        elif self.body_name and (self.body_name == "open") != body.fingerprint.is_open:
            raise InputError(f"Body mismatch: {self.path} is for the {self.body_name} body. Name that with --body.")
        if fields["betas"].shape[1] > body.num_betas:
            raise InputError(f"{self.path} has {fields['betas'].shape[1]} betas, and the body has {body.num_betas}.")

        def unmoved(rows: slice) -> np.ndarray:
            rotations = rotations_of(fields["global_orient"][rows], fields["body_pose"][rows])
            return poser.keypoints("coco", (rotations, fields["betas"][rows]))[0]

        stated = "transl" in fields or "keypoints3d" in fields
        if "keypoints3d" not in fields:
            fields.setdefault("transl", np.zeros((len(self), 3), np.float32))
            fields["keypoints3d"] = self._by_parts(lambda rows: unmoved(rows) + fields["transl"][rows, None])
        elif "transl" not in fields:
            fields["transl"] = self._by_parts(lambda rows: (fields["keypoints3d"][rows] - unmoved(rows)).mean(1))
        elif not self._fingerprint and len(self):
            some = slice(None, None, len(self) // 256 + 1)
            gaps = np.linalg.norm(fields["keypoints3d"][some] - fields["transl"][some, None] - unmoved(some), axis=-1)
            if (gap := np.median(np.nan_to_num(gaps))) > _SAME_BODY_METRES:
                warnings.warn(
                    f"{self.path}: keypoints3d lie {1000 * gap:.0f} mm from those of its parameters on the "
                    f"{body.fingerprint.name} body, which are what is scored. Is that their body?",
                    stacklevel=1,
                )
        return stated and self._absolute(fields["transl"])

    def _complete_from_joints(self, joints: str) -> bool:
        fields = self._fields
        if "keypoints3d" not in fields:
            slots = COCO.slots_in(H36M)
            fields["keypoints3d"] = fields["points"][:, np.where(slots < 0, H36M.index("jaw"), slots)]
        return self._absolute((fields["points"] if joints == "points" else from_coco(fields[joints]))[:, PELVIS])

    def _absolute(self, roots: np.ndarray) -> bool:
        if self._trusted or not len(self):
            return True
        if self.rig:
            reach = np.linalg.norm(from_coco(self._fields["keypoints3d"])[:, PELVIS], axis=-1)
            return bool(np.median(np.nan_to_num(reach, nan=np.inf)) > _AT_ORIGIN_METRES)
        return bool(np.median(np.nan_to_num(roots[:, 2])) > _NEAREST_METRES)

    def _by_parts(self, function: Callable[[slice], np.ndarray]) -> np.ndarray:
        starts = range(0, max(len(self), 1), _ROWS_AT_ONCE)
        return np.concatenate([function(slice(start, start + _ROWS_AT_ONCE)) for start in starts], dtype=np.float32)

    def _scored(self, joints: str) -> list[str]:
        return {"parameters": [*_PARAMETERS, "transl"], "none": ["keypoints2d"]}.get(joints, [joints])

    def _require(self, needs: tuple[str, ...], contents: Contents) -> None:
        absent = listing(name for name in _PARAMETERS if name not in self._fields)
        joints = f"{absent} (or else points with Human3.6M's 17 joints, or keypoints3d)"
        pixels = f"keypoints2d (or else {'intrinsics, and ' * ('cameras' not in needs)}absolute transl or keypoints3d)"
        world = "transl (or else joints in the world's frame, not relative to the root)"
        lacking = {
            joints: "joints" in needs and contents.joints == "none",
            pixels: "pixels" in needs and not contents.pixels and not self.rig,
            world: self.rig and contents.joints != "none" and not contents.placed,
            "score": "score" in needs and not contents.ranked,
        }
        if missing := [words for words, applies in lacking.items() if applies]:
            raise InputError(f"For this benchmark, {self.path} lacks: {'; '.join(missing)}. See docs/evaluation.md.")
        if contents.joints != "parameters" and 0 < len(set(_PARAMETERS) & self._fields.keys()) < len(_PARAMETERS):
            warnings.warn(f"{self.path} lacks {absent}, so its other parameters are not used.", stacklevel=1)


def _plain(source: str) -> str:
    return tidy(source).replace("\\", "/").removeprefix("./")
