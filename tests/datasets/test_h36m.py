import dataclasses
import json
import shutil

import numpy as np
import pytest

import smpl_jax
from hmr_core import Camera, Lens
from hmr_core.data.truth import Truth
from smpl_jax import InputError
from smpl_jax.errors import MissingFileError
from tests.datasets.layouts import h36m as layout
from tests.datasets.recovery import assert_recovered, opened, truncate

CLIPS = ("Directions-2", "Greeting-2")
LT_LABELS = "extra/human36m-multiview-labels-GTbboxes.npy"


@pytest.fixture(scope="module")
def body(stand_in_file):
    return smpl_jax.load(stand_in_file)


@pytest.fixture(scope="module")
def raw(tmp_path_factory, body):
    return layout.write_h36m(tmp_path_factory.mktemp("raw"), body, clips=CLIPS, masks=True)


@pytest.fixture(scope="module")
def lt(tmp_path_factory, body):
    return layout.write_h36m_lt(tmp_path_factory.mktemp("lt"), body, clips=CLIPS)


def copied(written, folder):
    shutil.copytree(written.root, folder / "copy", ignore=shutil.ignore_patterns("*.jpg"))
    return dataclasses.replace(written, root=folder / "copy")


def test_the_lens_follows_the_datasets_formula_and_not_opencvs():
    points = np.random.default_rng(0).uniform((-0.45, -0.45, 1), (0.45, 0.45, 1), (100, 3))
    intrinsics, (k1, k2, k3) = np.array([[1145.0, 0, 512], [0, 1143, 515], [0, 0, 1]]), layout.RADIAL
    expected = layout.distorted_pixels(points, intrinsics)
    camera = Camera(intrinsics, (1000, 1000), lens=Lens.of_human36m(k1, k2, *layout.TANGENTIAL, k3))
    np.testing.assert_allclose(camera.project(points), expected, atol=1e-9)
    np.testing.assert_allclose(camera.rays(expected), points, atol=1e-8)
    opencv = dataclasses.replace(camera, lens=Lens((k1, k2, *layout.TANGENTIAL, k3)))
    assert np.abs(opencv.project(points) - expected).max() > 1


@pytest.mark.parametrize("which", ["raw", "lt"])
def test_reading_recovers_the_scenes_and_reports_what_it_leaves_out(request, which):
    written = request.getfixturevalue(which)
    dataset = opened("h36m", "test", written)
    assert_recovered(dataset, written, joints=17)
    views = {(scene.key.subject, scene.key.sequence, scene.key.frame): len(scene.views) for scene in dataset}
    clips = {("S9", "Directions-2"): 4, ("S11", "Directions-2"): 3, ("S11", "Greeting-2"): 4}
    assert views == {(*clip, frame): count for clip, count in clips.items() for frame in (0, 5)}
    assert dataset.subjects == {"h36m": ["S9", "S11"]}
    assert "left out: S9 Greeting-2" in dataset.notes["damaged clips"]
    assert "54138969 of S11 Directions-2" in dataset.notes["missing video"]
    true = written.scenes[dataset.key(0)].people[0].sightings
    np.testing.assert_allclose([one.box for one in dataset[0].people[0].sightings], [one.box for one in true], atol=0.5)

    kept = opened("h36m", "test", written, damaged=True, cameras=54138969, stride=10)
    flags = {(scene.key.subject, scene.key.sequence): bool(scene.people[0].extra["damaged"]) for scene in kept}
    assert flags == {("S9", "Directions-2"): False, ("S9", "Greeting-2"): True, ("S11", "Greeting-2"): False}
    assert len(kept) == len(kept.table.views) == 3


def test_boxes_can_come_from_the_joints(raw):
    dataset = opened("h36m", "test", raw, boxes="joints", cameras="60457274", subjects="S9")
    assert_recovered(dataset, raw, joints=17)
    assert dataset.notes["boxes"] == "around the 2D joints"


def test_undistorted_frames_have_no_lens(tmp_path, body):
    written = layout.write_h36m_lt(tmp_path, body, subjects=["S1"], frames=[3], undistorted=True)
    dataset = opened("h36m", "train", written, subjects=["S1"], undistorted=True)
    assert_recovered(dataset, written, joints=17)
    assert not any(view.camera.lens for view in dataset[0].views)
    with pytest.raises(InputError, match="no frame of S5"):
        opened("h36m", "train", written)


@pytest.mark.parametrize("which", ["raw", "lt"])
@pytest.mark.parametrize(("write", "origin"), [(layout.write_mosh, "MoSh;"), (layout.write_substitute_fits, "I2L")])
def test_published_fits_give_the_true_meshes(request, tmp_path, body, which, write, origin):
    written = request.getfixturevalue(which)
    dataset = opened("h36m", "test", written, bodies_path=str(write(tmp_path, written)), boxes="joints")
    assert dataset.notes["bodies"].startswith(origin) and "6 of 6" in dataset.notes["bodies"]
    truth = Truth(body)
    for scene in dataset:
        expected = written.scenes[scene.key].people[0].vertices
        np.testing.assert_allclose(truth.vertices(scene.people[0]), expected, atol=1e-4)


def test_frames_between_the_fits_have_no_body(raw, tmp_path):
    written = copied(raw, tmp_path)
    layout.write_mosh(written.root / "mosh", written)
    dataset = opened("h36m", "test", written, stride=1, subjects="S9", boxes="joints")
    assert [scene.key.frame for scene in dataset if scene.people[0].body] == [0, 5]
    assert not opened("h36m", "test", written, bodies="none", boxes="joints")[0].people[0].body


@pytest.mark.parametrize(("field", "message"), [("trans", r"lie .* m from"), ("pose", "turned .* degrees")])
def test_fits_in_another_unit_or_frame_are_refused(raw, tmp_path, field, message):
    path = layout.write_substitute_fits(tmp_path, raw) / "Human36M_subject9_smpl_param.json"
    actions = json.loads(path.read_text())
    for fit in actions["2"]["2"].values():
        fit[field][:3] = [1000 * value for value in fit["trans"]] if field == "trans" else [-1.5, 0, 0]
    path.write_text(json.dumps(actions))
    with pytest.raises(InputError, match=f"subject9.*Directions-2.*{message}"):
        opened("h36m", "test", raw, bodies_path=str(tmp_path), boxes="joints")


@pytest.mark.parametrize(
    "name",
    [
        "metadata.xml",
        "S9/MyPoseFeatures/D3_Positions_mono/Directions.60457274.cdf",
        "S9/MyPoseFeatures/D2_Positions/Directions.55011271.cdf",
        "S9/MySegmentsMat/ground_truth_bb/Directions.54138969.mat",
        LT_LABELS,
    ],
)
def test_a_truncated_or_foreign_file_is_named(raw, lt, tmp_path, name):
    written = copied(lt if name == LT_LABELS else raw, tmp_path)
    for spoil in (truncate, lambda path: path.write_text("<html>Please log in</html>")):
        spoil(written.root / name)
        with pytest.raises(InputError, match=name):
            opened("h36m", "test", written)


def test_poses_that_miss_their_pixels_or_are_in_metres_are_refused(raw, tmp_path):
    written = copied(raw, tmp_path)
    folder = written.root / "S9/MyPoseFeatures"
    shutil.copy(folder / "D2_Positions/Directions.55011271.cdf", folder / "D2_Positions/Directions.54138969.cdf")
    with pytest.raises(InputError, match=r"Directions.54138969.cdf: the 3D joints project \d+ px"):
        opened("h36m", "test", written)
    layout.write_cdf(folder / "D3_Positions_mono/Directions.60457274.cdf", np.random.default_rng(0).random((6, 32, 3)))
    with pytest.raises(InputError, match="the unit is wrong"):
        opened("h36m", "test", written)


def test_pickled_labels_run_no_code(lt, tmp_path):
    class Deleting:
        def __reduce__(self):
            return shutil.rmtree, (str(tmp_path / "copy"),)

    written = copied(lt, tmp_path)
    np.save(written.root / LT_LABELS, {"table": Deleting()})
    with pytest.raises(InputError, match=r"shutil.rmtree"):
        opened("h36m", "test", written)
    assert written.root.is_dir()


def test_a_wrong_root_or_option_is_explained(raw, tmp_path):
    with pytest.raises(MissingFileError, match=r"lacks metadata.xml, S9, S11.*vision.imar.ro"):
        opened("h36m", "test", dataclasses.replace(raw, root=tmp_path))
    with pytest.raises(MissingFileError, match="S1/MyPoseFeatures"):
        opened("h36m", "train", raw)
    with pytest.raises(MissingFileError, match=r"mosh/S9/Directions_cam3_aligned.pkl"):
        opened("h36m", "test", raw, bodies="mosh")
    with pytest.raises(InputError, match=r"subjects names S1. Choose from: S9, S11"):
        opened("h36m", "test", raw, subjects=["S1"])
    with pytest.raises(InputError, match="undistorted needs"):
        opened("h36m", "test", raw, undistorted=True)


@pytest.mark.parametrize("which", ["raw", "lt"])
def test_a_partial_download_is_read_by_naming_its_sequences(request, tmp_path, which):
    written = copied(request.getfixturevalue(which), tmp_path)
    for path in list(written.root.rglob("Greeting*.cdf")):
        path.unlink()
    dataset = opened("h36m", "test", written, sequences="Directions-2")
    assert {scene.key.sequence for scene in dataset} == {"Directions-2"} and "damaged clips" not in dataset.notes
