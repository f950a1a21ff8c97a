import numpy as np
import pytest
import scipy.io

from hmr_cli.main import main
from hmr_core.data.datasets import label_fitting, open_dataset
from hmr_core.data.truth import Truth
from hmr_core.io.results import load_results
from smpl_jax import InputError
from smpl_jax.skeletons import H36M
from tests.datasets.layouts.mpi import write_3dhp, write_muco
from tests.datasets.layouts.panoptic import write_panoptic
from tests.datasets.recovery import opened

OPTIONS = {"subjects": "S1,S2", "stride": "1"}
FIT = ["fit", "3dhp", "--body", "open", "--batch", "4", "--option", *map("=".join, OPTIONS.items())]


@pytest.fixture
def written(tmp_path, monkeypatch, open_body):
    monkeypatch.setenv("HMR_DATA", str(tmp_path))
    return write_3dhp(tmp_path / "3dhp", open_body, ["S1", "S2"], frames=3)


def change_labels(path, change):
    labels = {name: value for name, value in scipy.io.loadmat(path).items() if not name.startswith("_")}
    change(labels["annot3"][0, 0])
    scipy.io.savemat(path, labels)


def test_fits_become_marked_labels_with_one_shape_a_subject_and_bad_ones_are_dropped(written, open_body, capsys):
    def scramble(points):
        points[1] += np.random.default_rng(0).normal(0, 400, 84)

    change_labels(written.root / "S2/Seq1/annot.mat", scramble)
    assert main(FIT) == 0
    printed = capsys.readouterr().out
    assert "Bodies fitted: 11. Shapes: 2," in printed and "Dropped: 1 over 50 mm" in printed and "median" in printed
    assert [path.name for path in written.root.glob("fits*")] == ["fits-train.npz"]

    dataset, truth, shapes = open_dataset("3dhp", "train", **OPTIONS), Truth(open_body), set()
    assert "not ground truth; 11 of 12" in dataset.notes["bodies"]
    for scene in dataset:
        (person,), (true,) = scene.people, written.scenes[scene.key].people
        assert bool(person.body) == person.extra["fitted"] == (scene.key != dataset.key(7))
        if label := person.body:
            posed = open_body.pose(*map(np.float32, (label.rotations, label.betas, label.transl)))
            joints = true.keypoints3d.as_skeleton(H36M).points
            assert np.linalg.norm(open_body.keypoints(posed, "h36m") - joints, axis=1).mean() < 0.005
            assert np.linalg.norm(truth.vertices(person) - true.vertices, axis=1).mean() < 0.05
            np.testing.assert_allclose(truth.joints(person).points, joints, atol=1e-4)
            shapes.add((scene.key.subject, label.betas.tobytes()))
    assert len(shapes) == len({betas for _, betas in shapes}) == 2

    # The splits that benchmarks read take no fits unless they are told to.
    path = str(written.root / "fits-train.npz")
    assert open_dataset("3dhp", "all", **OPTIONS, bodies_path=path).table.people.pose is None
    assert open_dataset("3dhp", "all", **OPTIONS, bodies_path=path, bodies="fitted")[0].people[0].body
    assert main(FIT) == 2 and "--overwrite" in capsys.readouterr().err


def test_a_stopped_fit_resumes_to_the_same_result(written, open_body, tmp_path, monkeypatch):
    dataset, done = open_dataset("3dhp", "train", **OPTIONS), []

    def stop_early(count):
        done.append(count)
        if sum(done) > 6:
            raise KeyboardInterrupt

    label_fitting.fit_dataset(dataset, open_body, tmp_path / "whole.npz", batch=4)
    with pytest.raises(KeyboardInterrupt):
        label_fitting.fit_dataset(dataset, open_body, tmp_path / "resumed.npz", batch=4, on_people=stop_early)
    assert not (tmp_path / "resumed.npz").exists()
    fit_joints, calls = label_fitting.fit_joints, []
    monkeypatch.setattr(label_fitting, "fit_joints", lambda *a, **k: calls.append(1) or fit_joints(*a, **k))
    label_fitting.fit_dataset(dataset, open_body, tmp_path / "resumed.npz", batch=4)
    assert len(calls) == 2  # the second subject's shape, and their last batch
    whole, resumed = (load_results(tmp_path / name)[0].columns() for name in ("whole.npz", "resumed.npz"))
    np.testing.assert_equal(resumed, whole)


def test_fits_of_other_scenes_are_refused(written, open_body, tmp_path):
    path = tmp_path / "fits.npz"
    label_fitting.fit_dataset(open_dataset("3dhp", "train", subjects="S1"), open_body, path, batch=4)
    with pytest.raises(InputError, match="no fit of these scenes"):
        open_dataset("3dhp", "train", subjects="S2", bodies_path=str(path))
    (written.root / "S1").rename(written.root / "S3")
    (written.root / "S2").rename(written.root / "S1")
    with pytest.raises(InputError, match="fitted to other labels"):
        open_dataset("3dhp", "train", subjects="S1", bodies_path=str(path))


def test_each_person_of_a_group_gets_their_own_fit(tmp_path, open_body):
    written = write_muco(tmp_path, open_body)
    summary = label_fitting.fit_dataset(
        opened("muco", "train", written), open_body, tmp_path / "fits-train.npz", batch=4
    )
    assert (len(summary.residuals), summary.shapes) == (6, 0)
    for scene in opened("muco", "train", written):
        for person, true in zip(scene.people, written.scenes[scene.key].people, strict=True):
            assert np.linalg.norm(Truth(open_body).vertices(person) - true.vertices, axis=1).mean() < 0.05


def test_a_track_within_a_sequence_is_one_performer(tmp_path, open_body):
    written = write_panoptic(tmp_path, open_body, ["a", "b"], labelled=(0, 1), stride=1)
    table = opened("panoptic", "test", written, sequences="a,b", stride=1).table
    groups = [rows.tolist() for rows, _ in label_fitting._performers(table, np.arange(8) != 2)]
    assert groups == [[0], [1, 3], [4, 6], [5, 7]]


def test_all_that_is_missing_is_listed_together(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HMR_DATA", str(tmp_path))
    assert main(["fit", "3dhp"]) == 2
    error = capsys.readouterr().err
    assert all(name in error for name in ("SMPL_NEUTRAL.pkl", "J_regressor_h36m.npy", "S1/Seq1/annot.mat"))
