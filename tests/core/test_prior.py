import json
import tarfile

import numpy as np
import pytest

from hmr_cli.main import main
from hmr_core.data.poses import PosePrior
from hmr_core.priors.folders import read_poses
from hmr_core.priors.task import load_decoder
from smpl_jax.errors import InputError, MissingFileError
from smpl_jax.fitting import gaussian
from smpl_jax.motion import Motion, write_amass
from tests.smpl.test_bvh import TREE, bvh_text


@pytest.fixture
def mocap(tmp_path):
    """An AMASS subject who stands upright with a bent left knee, and a BVH subject at rest."""
    for subject in ("anna", "ben"):
        (tmp_path / "mocap" / subject).mkdir(parents=True)
    rotvecs = np.zeros((60, 52, 3))
    rotvecs[:, 0, 0], rotvecs[:, 4, 0] = np.pi / 2, 1.0
    write_amass(tmp_path / "mocap/anna/walk_poses.npz", Motion(rotvecs=rotvecs, transl=np.zeros((60, 3)), fps=120))
    np.savez(tmp_path / "mocap/anna/shape.npz", betas=np.zeros(16))
    np.savez(tmp_path / "mocap/anna/female_stagei.npz", betas=np.zeros(16))
    (tmp_path / "mocap/ben/._rest.bvh").write_bytes(b"\0\5\26\7Mac OS X")
    (tmp_path / "mocap/ben/rest.BVH").write_text(bvh_text(np.zeros((5, len(TREE), 3))))
    return tmp_path / "mocap"


def test_amass_and_bvh_are_read_upright_thinned_and_mirrored(mocap):
    poses = read_poses(mocap)
    assert poses.subjects == ("anna", "ben")
    np.testing.assert_allclose(poses.rotvecs[:, 0], 0, atol=1e-6)
    np.testing.assert_allclose(poses.rotvecs[:, [4, 5], 0], [[1, 0]] * 5 + [[0, 0]] * 2 + [[0, 1]] * 5 + [[0, 0]] * 2)


def test_a_folder_without_motion_is_refused(tmp_path):
    with pytest.raises(MissingFileError, match=r"config\.data"):
        read_poses(tmp_path)


def test_poses_that_are_not_finite_are_refused_by_name(mocap):
    write_amass(mocap / "anna/lost.npz", Motion(np.full((1, 52, 3), np.nan), np.zeros((1, 3)), fps=120))
    with pytest.raises(InputError, match=r"lost\.npz.*not finite"):
        read_poses(mocap)


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ("file,label", "needs the columns"),
        ("\ufeffset,clip,subject,description\nabsent,a,ben,walk", r"absent\.tar\.xz"),
        ("set,clip,subject,description\nempty,a,ben,walk", "no train clip"),
    ],
)
def test_a_wrong_index_is_refused_by_name(tmp_path, index, message):
    (tmp_path / "index.csv").write_text(index, encoding="utf-8")
    tarfile.open(tmp_path / "empty.tar.xz", "w:xz").close()
    with pytest.raises((InputError, MissingFileError), match=message):
        read_poses(tmp_path)


def test_every_training_clip_starts_with_a_t_pose(shared_data):
    assert {"94", "102"}.isdisjoint(read_poses(shared_data / "mocap").subjects)


def test_training_learns_the_poses_and_leaves_a_decoder(mocap, tmp_path):
    settings = {"data": mocap, "model.width": 32, "model.latents": 4, "train.steps": 300, "train.batch_size": 16}
    overrides = [f"--config.{key}={value}" for key, value in (settings | {"train.log_every": 10}).items()]
    assert main(["train", "--config", "prior:starter", "--workdir", str(tmp_path / "run"), *overrides]) == 0
    first, *_, last = map(json.loads, (tmp_path / "run/metrics.jsonl").read_text().splitlines())
    assert last["vertices"] < 0.7 * first["vertices"]
    assert load_decoder(tmp_path / "run").decode(np.zeros(4)).shape == (21, 3, 3)


def test_the_shipped_gaussian_saw_the_training_subjects_only():
    assert tuple(np.load(gaussian.SHIPPED_FILE)["subjects"]) == PosePrior.load("train").subjects
