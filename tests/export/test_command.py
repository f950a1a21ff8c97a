"""What `hmr export` refuses, and where it writes."""

import json

import numpy as np
import pytest

import smpl_jax
from tests.export.recordings import Actor, export, in_three, write_results, write_rig


def test_nothing_is_replaced_unasked(footage, tmp_path, capsys):
    (tmp_path / "a.glb").write_text("mine")
    assert export(footage, "glb", tmp_path / "a.glb") == 2
    assert "--overwrite" in capsys.readouterr().err and (tmp_path / "a.glb").read_text() == "mine"
    assert export(footage, "glb", tmp_path / "a.glb", "--overwrite") == 0

    folder = tmp_path / "each"
    folder.mkdir()
    (folder / "ntsc.mkv.glb").write_text("mine")
    (folder / "other.glb").write_text("mine")
    assert export(footage, "glb", folder) == 2
    assert len(list(folder.iterdir())) == 2
    assert export(footage, "glb", folder, "--overwrite") == 0
    assert export(footage, "glb", folder, "--source", "a.jpg") == 2
    assert capsys.readouterr().err.count("deletes the files") == 1
    assert export(footage, "glb", folder, "--source", "a.jpg", "--overwrite") == 0
    assert sorted(path.name for path in folder.iterdir()) == ["a.jpg.glb", "index-glb.json", "other.glb"]


def test_an_input_is_never_replaced(footage, stand_in_file, capsys):
    assert export(footage, "amass", footage, "--body", stand_in_file, "--overwrite") == 2
    assert "is an input" in capsys.readouterr().err


def test_odd_source_names_stay_in_the_folder_and_apart(open_body, actors, tmp_path):
    names = ["../up.jpg", "/rooted.jpg", "C:\\x.jpg", "a/b.jpg", "a_b.jpg", "A_B.JPG", "..", "写真" * 200, "a\nb"]
    parts = [actors[0].rows(name, 0, [0], [0.0]) for name in names]
    results = write_results(tmp_path / "results.npz", open_body, parts, {name: [None] for name in names})
    assert export(results, "bvh", tmp_path / "out") == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "results.npz"]
    files = json.loads((tmp_path / "out" / "index-bvh.json").read_text())["files"]
    assert [file["source"] for file in files] == names
    assert len({path.name.lower() for path in (tmp_path / "out").glob("[!.]*.bvh")}) == len(names)


@pytest.mark.parametrize("clocks", [{"a.jpg": [None]}, {}])
def test_empty_results(open_body, tmp_path, capsys, clocks):
    results = write_results(tmp_path / "results.npz", open_body, [], clocks)
    for form in ("bvh", "obj", "trc"):
        assert export(results, form, tmp_path / f"a.{form}") == 0
        assert "nobody" in capsys.readouterr().out and not (tmp_path / f"a.{form}").exists()
    assert export(results, "coco", tmp_path / "a.json") == 0
    assert json.loads((tmp_path / "a.json").read_text()) == []
    assert export(results, "glb", tmp_path / "a.glb") == 0
    assert in_three(tmp_path / "a.glb", 0)["poses"][0]["joints"] == {}


@pytest.mark.parametrize(
    ("form", "out", "options", "problem"),
    [
        ("amass", "a", (), "--body FILE"),
        ("smpl", "a", ("--body", "open"), "--body FILE"),
        ("glb", "a", ("--body", "absent.pkl"), "absent.pkl"),
        ("glb", "a.bvh", (), "another format's suffix"),
        ("coco", "a", ("--fps", 30), "--fps does not apply"),
        ("glb", "a", ("--track", 9), "It has: 0, 1, 2, 3"),
        ("glb", "a", ("--source", "b.jpg"), "It has: a.jpg"),
        ("bvh", "a", ("--fps", 1e9), "lower --fps"),
        ("weights", "a", (), "not an hmr-jax weights file"),
    ],
)
def test_mistakes_are_named(footage, tmp_path, capsys, form, out, options, problem):
    assert export(footage, form, tmp_path / out, *options) == 2
    assert problem in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_results_need_their_own_body(stand_in_file, tmp_path, capsys):
    body = smpl_jax.load(stand_in_file)
    results = write_rig(tmp_path / "results.npz", body, Actor(body, 0), np.eye(3))
    for form, options, problem in [
        ("glb", (), "--body FILE"),
        ("glb", ("--body", "open"), "mismatch"),
        ("coco", (), "rig"),
    ]:
        assert export(results, form, tmp_path / "out", *options) == 2
        assert problem in capsys.readouterr().err


def test_frames_without_times_need_a_rate(open_body, actors, tmp_path, capsys):
    results = write_rig(tmp_path / "r.npz", open_body, actors[0], np.eye(3), times=[None] * 3, frame_rate=None)
    assert export(results, "bvh", tmp_path / "a.bvh") == 2
    assert "--fps" in capsys.readouterr().err
    assert export(results, "bvh", tmp_path / "a.bvh", "--fps", 50) == 0
    assert "Frames: 3\nFrame Time: 0.020000" in (tmp_path / "a.bvh").read_text()
    assert export(results, "ply", tmp_path / "meshes") == 0
    assert len(list((tmp_path / "meshes").glob("*.ply"))) == 3


def test_damaged_results(open_body, actors, tmp_path, capsys):
    rows, clocks = actors[0].rows("clip", 0, [0, 1, 2], [0, 0.1, 0.2]), {"clip": [0, 0.1, 0.2]}
    for change, problem in [
        ({"frame": np.array([0, 1, 1])}, "twice in frame 1"),
        ({"frame": np.array([0, 1, 5])}, "frame 5 of clip"),
    ]:
        assert export(write_results(tmp_path / "r.npz", open_body, [rows | change], clocks), "glb", tmp_path) == 2
        assert problem in capsys.readouterr().err
    rows["body_pose"][1, 5] = np.nan
    with pytest.warns(UserWarning, match="not finite"):
        assert export(write_results(tmp_path / "r.npz", open_body, [rows], clocks), "bvh", tmp_path / "a.bvh") == 0
    assert "Frames: 3" in (text := (tmp_path / "a.bvh").read_text()) and "nan" not in text
