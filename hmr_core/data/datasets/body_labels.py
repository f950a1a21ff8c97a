"""Bodies that come apart from a dataset's joints: joining them to its table, and those that `hmr fit` makes."""

import dataclasses
from pathlib import Path
from typing import Literal

import numpy as np
from jaxtyping import Float, Int

from hmr_core.data.datasets.table import SceneRows, Table
from hmr_core.io.results import load_results
from smpl_jax import Fingerprint
from smpl_jax.errors import InputError
from smpl_jax.skeletons import COCO

FITTED = "fitted"
"""The extra column that is true of bodies made by `hmr fit`, which are no ground truth; and their file's method."""

_STALE = 0.15  # metres between a fit's keypoints and the labelled ones


@dataclasses.dataclass(frozen=True)
class FitOptions:
    """The options of every dataset that can be fitted.

    Attributes:
        bodies: "auto" takes the fits if they are there, but only for training.
        bodies_path: Where they are, if not in the usual place in the dataset's root.
    """

    bodies: Literal["auto", "none", "fitted"] = "auto"
    bodies_path: str = ""

    def fit_files(self, root: Path, split: str) -> list[Path]:
        """Returns the file of fits to use, if there is one."""
        path = Path(self.bodies_path).expanduser() if self.bodies_path else usual_fit_file(root, split)
        unasked = split == "train" and (self.bodies_path or path.exists())
        return [path] if self.bodies == FITTED or (self.bodies == "auto" and unasked) else []

    def with_fits(self, table: Table, name: str, root: Path, split: str) -> Table:
        files = self.fit_files(root, split)
        return join_fits(table, name, *files) if files else noted(table, bodies="none")


def usual_fit_file(root: Path, split: str) -> Path:
    return root / f"fits-{split}.npz"


def clip_names(dataset: str, scenes: SceneRows) -> list[str]:
    """Returns the `source` under which each scene's fits are stored."""
    pairs = zip(scenes.subject.tolist(), scenes.sequence.tolist(), strict=True)
    return [f"{dataset}/{subject.decode()}/{sequence.decode()}" for subject, sequence in pairs]


def places_in_scene(scene: Int[np.ndarray, " people"]) -> Int[np.ndarray, " people"]:
    """Numbers each scene's people from 0. They must be in order of scene."""
    return np.arange(len(scene)) - np.searchsorted(scene, scene)


def join_fits(table: Table, dataset: str, path: Path) -> Table:
    """Gives each person the body that `hmr fit` stored under their scene's key and their place in it."""
    fits, meta = load_results(path)
    if meta.get("predictor", {}).get("method") != FITTED:
        raise InputError(f"{path} holds predictions, not labels. Make it with `hmr fit {dataset}`.")
    table = table.ordered()
    keys = zip(fits.source.tolist(), fits.frame.tolist(), fits.track.tolist(), strict=True)
    stored, clips = {key: row for row, key in enumerate(keys)}, clip_names(dataset, table.scenes)
    frames, scene = table.scenes.frame.tolist(), table.people.scene
    people = zip(scene.tolist(), places_in_scene(scene).tolist(), strict=True)
    rows = np.array([stored.get((clips[own], frames[own], place), -1) for own, place in people])
    if not (found := rows >= 0).any():
        raise InputError(f"{path} has no fit of these scenes. Run `hmr fit {dataset}` with this split and options.")
    rows = rows[found]

    assert table.skeleton3d
    slots = COCO.slots_in(table.skeleton3d)
    labelled = table.people.keypoints3d[found][:, slots[slots >= 0]]
    if np.nanmedian(np.linalg.norm(fits.keypoints3d[rows][:, slots >= 0] - labelled, axis=-1)) > _STALE:
        raise InputError(f"{path} was fitted to other labels than these. Run `hmr fit {dataset} --overwrite`.")

    fingerprint = Fingerprint(**meta["fingerprint"])
    pose = np.concatenate([fits.global_orient[rows], fits.body_pose[rows]], 1)
    table = with_bodies(table, np.flatnonzero(found), pose, fits.betas[rows], fits.transl[rows])
    return dataclasses.replace(
        with_origin(table, f"the {fingerprint.name} body fitted to the 3D joints by `hmr fit`, not ground truth"),
        people=dataclasses.replace(table.people, extra={**table.people.extra, FITTED: found}),
        fingerprint=fingerprint,
    )


def with_bodies(
    table: Table,
    people: Int[np.ndarray, " labelled"],
    pose: Float[np.ndarray, "labelled 72"],
    betas: Float[np.ndarray, "#labelled 10"],
    transl: Float[np.ndarray, "labelled 3"] | float,
) -> Table:
    """Returns the table in which these rows of people, and no others, have bodies."""
    whole = [np.full((len(table.people), width), np.nan, np.float32) for width in (72, 10, 3)]
    for column, values in zip(whole, (pose, betas, transl), strict=True):
        column[people] = values
    labelled = dataclasses.replace(table.people, pose=whole[0].reshape(-1, 24, 3), betas=whole[1], transl=whole[2])
    return dataclasses.replace(table, people=labelled)


def with_origin(table: Table, origin: str) -> Table:
    """Records where the bodies came from, and how many people have one."""
    count = np.isfinite(table.people.pose[:, 0, 0]).sum()
    return noted(table, bodies=f"{origin}; {count} of {len(table.people)} people have one")


def noted(table: Table, **notes: str) -> Table:
    return dataclasses.replace(table, notes={**table.notes, **notes})
