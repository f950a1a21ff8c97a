"""The table, its cache, and the user's locations."""

import concurrent.futures
import dataclasses
import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

from hmr_core.bodies import BodyConfig, body_for_weights, licensed_body
from hmr_core.data.datasets import Dataset, Locations, coco, open_dataset
from hmr_core.data.datasets.cache import cached_table
from hmr_core.data.datasets.table import NOBODY, PersonRows, SceneRows, SightingRows, Table, ViewRows
from smpl_jax import InputError, MissingFileError
from smpl_jax.skeletons import H36M
from tests.datasets.layouts.photos import write_coco


def shuffled_table():
    """Two scenes of two views, whose rows are in no order. Each box begins with its person's number and its view's."""
    views, persons = [3, 0, 1, 0, 2], [0, 1, 2, NOBODY, 0]
    return Table(
        SceneRows([7, 8], "S1"),
        ViewRows([0, 0, 1, 1], ["a", "b", "c", "d"], (8, 6)).take(np.array([2, 3, 0, 1])),
        PersonRows([0, 1, 1], extra={"number": np.arange(3)}),
        SightingRows(views, persons, np.column_stack([persons, views, np.full((5, 2), 9)])),
    )


def test_rows_in_any_order_and_joined_tables_keep_who_is_seen_where():
    labelled = dataclasses.replace(shuffled_table(), people=PersonRows([0, 1, 1], np.ones((17, 3))), skeleton3d=H36M)
    dataset = Dataset("test", "train", Table.join([shuffled_table(), labelled]).ordered(), Path())
    assert [[view.source for view in scene.views] for scene in dataset] == [["a", "b"], ["c", "d"]] * 2
    boxes = [[[seen and seen.box[:2].tolist() for seen in one.sightings] for one in scene.people] for scene in dataset]
    assert boxes == [[[[0, 2], [0, 3]]], [[[1, 0], None], [None, [2, 1]]]] * 2
    assert [len(view.ignore) for view in dataset[-1].views] == [1, 0]
    assert [bool(scene.people[0].keypoints3d) for scene in dataset] == [False, False, True, True]


@pytest.fixture
def counted(tmp_path, open_body, monkeypatch):
    """Returns a function that opens COCO, and the list of the times that its file was read."""
    write_coco(tmp_path / "coco", open_body)
    reads, read = [], coco.READER.read
    monkeypatch.setattr(coco, "READER", dataclasses.replace(coco.READER, read=lambda *a: reads.append(a) or read(*a)))
    return lambda folder=tmp_path: open_dataset("coco", "train", Locations(folder, cache=tmp_path / "cache")), reads


def test_the_index_is_rebuilt_for_a_new_file_or_reader_and_only_then(counted, tmp_path, monkeypatch):
    (opened, reads), before = counted, sorted((tmp_path / "coco").rglob("*"))
    first = opened()
    assert opened().digest == first.digest and len(reads) == 1 and sorted((tmp_path / "coco").rglob("*")) == before

    path = tmp_path / "coco/annotations/person_keypoints_train2017.json"
    stat = path.stat()
    path.write_text(path.read_text().replace("99.0", "98.0"))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert opened()[0].people[0].sightings[0].area == 98 and opened().digest != first.digest and len(reads) == 2
    assert first[0].people[0].sightings[0].area == 99  # a run in progress keeps what it opened

    monkeypatch.setattr(coco, "READER", dataclasses.replace(coco.READER, version=coco.READER.version + 1))
    opened()
    assert len(reads) == 3 and len(list((tmp_path / "cache").rglob("table.json"))) == 1
    shutil.copytree(tmp_path / "coco", tmp_path / "moved" / "coco")
    assert opened(tmp_path / "moved").digest == opened().digest


def test_a_damaged_or_unwritable_cache_costs_only_time(counted, tmp_path):
    opened, reads = counted
    digest = opened().digest
    column = next((tmp_path / "cache").rglob("sightings-2.npy"))
    column.write_bytes(column.read_bytes()[:-8])
    assert opened().digest == opened().digest == digest and len(reads) == 2

    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    with pytest.warns(UserWarning, match="HMR_CACHE"):
        assert opened().digest == digest


def test_those_who_build_at_once_share_one_table(tmp_path):
    builds = []

    def build():
        builds.append(time.sleep(0.1))
        return shuffled_table().ordered()

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda _: cached_table(tmp_path, "state", build), range(3)))
    assert len(builds) == 1 and len({digest for _, digest in found}) == 1


def test_one_file_names_the_roots_and_the_licensed_files(tmp_path, monkeypatch, stand_in_file, open_body):
    write_coco(tmp_path / "disk" / "MS COCO", open_body)
    text = f"[Datasets]\nCOCO = 'disk/MS COCO'\n\n[files]\nsmpl_neutral = '{stand_in_file}'\n"
    (tmp_path / "locations.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    for named in (tmp_path, tmp_path / "locations.toml"):
        monkeypatch.setenv("HMR_DATA", str(named))
        assert len(open_dataset("coco", "train")) == 3
        assert Locations.find().root("mpii") == tmp_path / "mpii"
        assert licensed_body()["model"] == str(stand_in_file)
        assert licensed_body()["mean_params"] == str(tmp_path / "smpl_mean_params.npz")
    assert not body_for_weights(BodyConfig("on/another/machine.pkl"), None).fingerprint.is_open


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[datasets]\n"h3.6m" = "x"', "name a dataset 'h3.6m'"),
        ('[files]\nsmpl = "x"', "names a file 'smpl'"),
        ('coco = "x"', "coco: there is no such key"),
        ('[datasets]\ncoco = "D:\\new\\train"', "single quotes"),
        ('[datasets]\ncoco = "D:\\coco"', "single quotes"),
    ],
)
def test_a_mistake_in_the_locations_is_named(tmp_path, monkeypatch, text, message):
    (tmp_path / "locations.toml").write_text(text)
    monkeypatch.setenv("HMR_DATA", str(tmp_path))
    with pytest.raises(InputError, match=message):
        open_dataset("coco", "train")


def test_what_is_asked_for_must_exist(tmp_path):
    for name, split, options, message in [
        ("cocoa", "train", {}, "Choose from: .*coco"),
        ("coco", "test", {}, "Choose from: train, val"),
        ("coco", "train", {"yaer": 2014}, "yaer: there is no such key"),
    ]:
        with pytest.raises(InputError, match=message):
            open_dataset(name, split, Locations(tmp_path), **options)
    with pytest.raises(MissingFileError, match=r"person_keypoints_val2014\.json\. Get it from https://cocodataset"):
        open_dataset("coco", "val", Locations(tmp_path), year=2014)
