"""Bodies fitted to a dataset's 3D joints, to train on where it has no bodies of its own."""

import dataclasses
import functools
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from hmr_core.bodies import rest_keypoints
from hmr_core.data.datasets.body_labels import FITTED, clip_names, places_in_scene
from hmr_core.data.datasets.cache import digest
from hmr_core.data.datasets.dataset import Dataset
from hmr_core.data.datasets.table import Table
from hmr_core.io.atomic import replacing
from hmr_core.io.results import RigResultsWriter
from hmr_core.scene import People
from smpl_jax import BodyModel, pickles
from smpl_jax.errors import InputError
from smpl_jax.fitting import fit_joints
from smpl_jax.skeletons import H36M, SUPERSET

Columns = dict[str, np.ndarray]

_FEWEST_JOINTS = 10


@dataclasses.dataclass(frozen=True)
class FitSummary:
    """How a dataset's fit went.

    Attributes:
        residuals: For each fit that was kept, its mean distance from the joints in metres.
        shapes: How many performers were given one shape each.
    """

    residuals: Float[np.ndarray, " kept"]
    too_far: int
    too_few_joints: int
    shapes: int


def fit_dataset(
    dataset: Dataset,
    body: BodyModel,
    path: Path,
    *,
    max_residual: float = 0.05,
    batch: int = 128,
    on_people: Callable[[int], Any] = lambda count: None,
) -> FitSummary:
    """Fits everyone, and writes a results file that the dataset's reader joins to its scenes by key.

    Each batch is kept in a folder beside `path` until the end, so the same call resumes one that was stopped.

    Args:
        max_residual: Fits further than this from their joints, in metres on average, are dropped.
        batch: The people fitted at once. As many, spread over a performer's frames, decide their shape.
        on_people: Is told how many more people are done.
    """
    table = dataset.table
    if table.people.keypoints3d is None:
        raise InputError(f"{dataset.name} has no 3D joints to fit a body to.")
    usable = np.isfinite(table.people.keypoints3d[..., 0]).sum(1) >= _FEWEST_JOINTS
    on_people(int((~usable).sum()))
    state = digest(dataset.digest, dataclasses.asdict(body.fingerprint), rest_keypoints(body), batch)
    parts, fitter = path.with_name(f"{path.name}.parts"), _Fitter(table, body, batch)
    performers, pieces = list(_performers(table, usable)), []
    for rows, one_shape in performers:
        shape = functools.cache(functools.partial(fitter.shape, rows))
        for start in range(0, len(rows), batch):
            own = rows[start : start + batch]
            if not (part := parts / f"{state}-{own[0]}.npz").is_file():
                columns = fitter.fit(own, shape() if one_shape else None)
                with replacing(part) as partial:
                    np.savez(partial, allow_pickle=False, row=own, **columns)
            with pickles.reading_arrays(part, "part of a fit; delete it") as arrays:
                pieces.append(dict(arrays))
            on_people(len(own))

    residuals = np.concatenate([piece["residual"] for piece in pieces] or [[]])
    if not (kept := residuals <= max_residual).any():
        raise InputError(
            f"No body came within {1000 * max_residual:g} mm of {dataset.name}'s joints. "
            f"Look at the labels with `hmr check {dataset.name}`, or allow a larger residual."
        )
    shapes = sum(one_shape for _, one_shape in performers)
    summary = FitSummary(residuals[kept], int((~kept).sum()), int((~usable).sum()), shapes)
    fits = {name: np.concatenate([piece[name] for piece in pieces])[kept] for name in pieces[0]}
    _write(path, dataset, body, fits, max_residual=max_residual, dropped=summary.too_far + summary.too_few_joints)
    shutil.rmtree(parts)
    return summary


def _performers(table: Table, usable: np.ndarray) -> Iterator[tuple[Int[np.ndarray, " people"], bool]]:
    """Yields rows of people, and whether they are all one performer: a subject, or a track within a sequence."""
    scenes, people, rows = table.scenes, table.people, np.flatnonzero(usable)
    if "identity" in people.extra:
        clips = np.unique(scenes.sequence, return_inverse=True)[1][people.scene]
        performer = np.unique(np.column_stack([clips, people.extra["identity"]]), axis=0, return_inverse=True)[1]
    elif scenes.subject[0]:
        performer = np.unique(scenes.subject, return_inverse=True)[1][people.scene]
    else:
        yield rows, False
        return
    rows = rows[np.argsort(performer[rows], kind="stable")]
    for own in np.split(rows, np.flatnonzero(np.diff(performer[rows])) + 1):
        yield own, True


class _Fitter:
    """Fits rows of people in batches of one size, so that the solver is compiled once."""

    def __init__(self, table: Table, body: BodyModel, batch: int) -> None:
        assert table.skeleton3d
        skeleton = H36M if table.skeleton3d == H36M else SUPERSET
        slots = table.skeleton3d.slots_in(skeleton)
        self._joints, self._used = table.people.keypoints3d, slots >= 0
        self._fit = functools.partial(fit_joints, body, skeleton=skeleton.name, indices=slots[slots >= 0], robust=False)
        self._coco, self._batch = body.keypoint_model("coco"), batch

    def shape(self, rows: np.ndarray) -> Float[np.ndarray, " betas"]:
        """Returns the mean shape of the better half of some fits that are each free to choose their own."""
        spread = np.linspace(0, len(rows) - 1, min(len(rows), self._batch)).round().astype(int)
        free = self.fit(rows[spread], None)
        return free["betas"][np.argsort(free["residual"])[: (len(spread) + 1) // 2]].mean(0)

    def fit(self, rows: np.ndarray, betas: np.ndarray | None) -> Columns:
        targets = np.asarray(self._joints[np.resize(rows, self._batch)][:, self._used], np.float32)
        fit = self._fit(targets, betas=betas)
        keypoints = self._coco(**fit.params).vertices  # type: ignore[arg-type]
        columns = {**fit.params, "keypoints3d": keypoints, "residual": fit.residual}
        return {name: np.asarray(values)[: len(rows)] for name, values in columns.items()}


def _write(path: Path, dataset: Dataset, body: BodyModel, fits: Columns, **record: Any) -> None:
    table, order = dataset.table, np.argsort(fits["row"])
    columns = {name: values[order] for name, values in fits.items()}
    rows = columns.pop("row")
    columns |= {"track": places_in_scene(table.people.scene)[rows], "score": np.ones(len(rows), np.float32)}
    method = {"method": FITTED, "dataset": dataset.name, "split": dataset.split, **record}
    writer = RigResultsWriter(body, method, cameras=None, up=table.up, frame_rate=None)
    bounds = np.searchsorted(table.people.scene[rows], np.arange(len(dataset) + 1)).tolist()
    for scene, clip in enumerate(clip_names(dataset.name, table.scenes)):
        own = {name: values[bounds[scene] : bounds[scene + 1]] for name, values in columns.items()}
        frame, count = int(table.scenes.frame[scene]), len(own["score"])
        writer.add(clip, frame, None, People(np.full(count, clip), np.full(count, frame), **own))
    writer.write(path)
