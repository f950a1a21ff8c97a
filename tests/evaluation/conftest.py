import dataclasses
import functools
import pickle
import shutil

import numpy as np
import pytest

import smpl_jax
from hmr_core.data.datasets import Locations
from hmr_core.evaluation.bodies import Contents
from hmr_core.evaluation.catalogue import open_benchmark
from hmr_core.evaluation.published import Request
from smpl_jax import pickles
from tests.datasets.layouts import h36m, mpi, panoptic, pw3d


@dataclasses.dataclass
class Store:
    """A user's data folder, with a stand-in for SMPL. A dataset is written when it is first asked for."""

    at: Locations
    body: smpl_jax.BodyModel

    def __post_init__(self):
        self.written = functools.cache(self._write)

    def open(self, name, split="test", options=None, body=None, rig=False):
        self.written(name)
        options = {"mupots": {"sequences": ["TS1", "TS6", "TS7"]}}.get(name, {}) | (options or {})
        return open_benchmark(name, Request(split, options, locations=self.at), Contents(body or self.body, rig=rig))

    def scenes(self, name):
        return list(self.written(name).scenes.values())

    def _write(self, name):
        root, body = self.at.root(name), self.body
        if name == "h36m":
            written = h36m.write_h36m(root, body, clips=("Directions-1", "Greeting-2"), frames=1)
            h36m.write_mosh(root / "mosh", written)
            return written
        if name == "panoptic":
            return panoptic.write_panoptic(root, body, panoptic.SEQUENCES, labelled=(0, 1), stride=1)
        if name == "mupots":
            return mpi.write_mupots(root, body, (1, 6, 7), frames=3, people=3, invalid=[("TS6", 1, 2)])
        if name == "3dhp":
            return mpi.write_3dhp(root, body, ("S7", "S8"), frames=1)
        return pw3d.write_3dpw(root, body, frames=4)


def load_smpl(path):
    regressors = {f"{name}_regressor": path.with_name(f"J_regressor_{name}.npy") for name in ("extra", "h36m")}
    return smpl_jax.load(path, **regressors)


@pytest.fixture(scope="session")
def store(stand_in_file, tmp_path_factory):
    """All three genders are the same body here, so that a neutral prediction can be exact."""
    folder = tmp_path_factory.mktemp("data")
    shutil.copytree(stand_in_file.parent, folder, dirs_exist_ok=True)
    for gender in ("MALE", "FEMALE"):
        shutil.copy(stand_in_file, folder / f"SMPL_{gender}.pkl")
    return Store(Locations(folder, cache=folder / "cache"), load_smpl(folder / stand_in_file.name))


@pytest.fixture(scope="session")
def tall_man(store):
    """The store, but with a male body that is a twentieth larger; and that body."""
    model = pickles.read_pickle(store.at.file("smpl_male"))
    path = store.at.folder / "tall.pkl"
    path.write_bytes(pickle.dumps(model | {"v_template": 1.05 * np.asarray(model["v_template"])}))
    return Store(dataclasses.replace(store.at, files={"smpl_male": path}), store.body), load_smpl(path)
