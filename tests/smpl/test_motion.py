import dataclasses

import numpy as np
import pytest

from smpl_jax import InputError, families
from smpl_jax.motion import Motion, read_amass, read_smpl, write_amass, write_smpl
from smpl_jax.motion.clip import BODY_FAMILIES
from smpl_jax.rotations import matrix_from_rotvec
from tests.bodies import load_seeded, random_params


def random_motion(family):
    rng = np.random.default_rng(0)
    rotvecs, transl, betas = (rng.random(shape, np.float32) for shape in [(4, len(family.skeleton), 3), (4, 3), 10])
    return Motion(rotvecs, transl, 30.0, betas, "female")


def save(path, **arrays):
    with path.open("wb") as stream:
        np.savez(stream, **arrays)
    return path


@pytest.mark.parametrize("family", BODY_FAMILIES, ids=str)
def test_a_motion_poses_the_same_body_after_either_file(tmp_path, family):
    body = load_seeded(tmp_path, family)
    params = random_params(body, (4,))
    params["betas"][:] = params["betas"][0]
    for write, read in [(write_amass, read_amass), (write_smpl, read_smpl)]:
        write(tmp_path / write.__name__ / "motion", Motion.from_params(body, params, fps=25, gender="male"))
        motion = read(tmp_path / write.__name__ / "motion")
        assert (motion.family, motion.fps, motion.gender, len(motion)) == (family, 25, "male", 4)
        posed = body.pose(motion.rotations_for(body), motion.betas, motion.transl, motion.expression)
        np.testing.assert_allclose(posed.vertices, body(**params).vertices, atol=1e-5)


@pytest.mark.parametrize("family", BODY_FAMILIES, ids=str)
def test_the_reference_codec_reads_our_files_and_we_read_its(tmp_path, family):
    smplcodec = pytest.importorskip("smplcodec")
    motion = random_motion(family)
    write_smpl(tmp_path / "ours.smpl", motion)
    np.testing.assert_array_equal(smplcodec.SMPLCodec.from_file(tmp_path / "ours.smpl").full_pose, motion.rotvecs)
    write_amass(tmp_path / "ours.npz", motion)
    smplcodec.SMPLCodec.from_amass_npz(tmp_path / "ours.npz").write(tmp_path / "theirs.smpl")
    np.testing.assert_equal(dataclasses.asdict(read_smpl(tmp_path / "theirs.smpl")), dataclasses.asdict(motion))


def test_an_amass_motion_poses_smpl_with_its_hands_at_rest(tmp_path, open_body):
    poses = np.random.default_rng(0).normal(size=(4, 156))
    path = save(tmp_path / "a.npz", poses=poses, trans=np.ones((4, 3)), gender=b"female", mocap_framerate=120.0)
    motion = read_amass(path)
    assert (motion.gender, motion.fps) == ("female", 120)
    expected = matrix_from_rotvec(np.pad(poses[:, :66], [(0, 0), (0, 6)]).reshape(4, 24, 3))
    np.testing.assert_array_equal(motion.rotations_for(open_body), expected)


@pytest.mark.parametrize(
    "change",
    [
        {"gender": "b'female'"},
        {"gender": "Female"},
        {"betas": np.arange(16.0)[None]},
        {"betas": np.tile(np.arange(16.0), (4, 1))},
        {"mocap_framerate": [120]},
        {"poses": np.arange(4 * 156.0).reshape(4, 52, 3)},
    ],
)
def test_an_amass_motion_that_a_script_saved_again_reads_the_same(tmp_path, change):
    arrays = {"poses": np.arange(4 * 156.0).reshape(4, 156), "trans": np.ones((4, 3)), "betas": np.arange(16.0)}
    arrays |= {"gender": "female", "mocap_framerate": 120.0}
    motion, expected = (read_amass(save(tmp_path / "a.npz", **keys)) for keys in (arrays | change, arrays))
    np.testing.assert_equal(dataclasses.asdict(motion), dataclasses.asdict(expected))


def test_the_open_bodys_betas_are_not_passed_off_as_smpls(open_body):
    assert Motion.from_params(open_body, random_params(open_body, (4,)), fps=30).betas is None


def test_a_shape_alone_is_one_frame_at_rest_and_offsets_are_not_dropped_silently(tmp_path):
    path = save(tmp_path / "a.smpl", smplVersion=2, shapeParameters=np.ones(10), vertexOffsets=np.ones((10475, 3)))
    with pytest.warns(UserWarning, match="vertexOffsets"):
        motion = read_smpl(path)
    np.testing.assert_array_equal(motion.rotvecs, np.zeros((1, 55, 3)), strict=False)
    assert motion.family is families.SMPLX


@pytest.mark.parametrize(
    ("read", "arrays", "message"),
    [
        (read_amass, {"betas": np.zeros(16)}, "lacks 'poses'"),
        (read_amass, {"poses": np.zeros((2, 66)), "trans": np.zeros((2, 3)), "mocap_framerate": 60}, "24, 52 or 55"),
        (read_amass, {"poses": np.zeros((2, 72)), "trans": np.zeros((3, 3)), "mocap_framerate": 60}, "translations"),
        (read_amass, {"poses": np.zeros((2, 72)), "trans": np.zeros((2, 3)), "mocap_framerate": 0}, "frame rate"),
        (read_smpl, {"smplVersion": 0, "gender": -1}, "gender"),
        (read_smpl, {"smplVersion": 5}, "smplVersion"),
        (read_smpl, {"smplVersion": 0, "codecVersion": 3}, "codecVersion"),
        (read_smpl, {"smplVersion": 0, "frameCount": 1, "bodyPose": np.zeros((1, 22, 3))}, "bodyPose"),
    ],
)
def test_a_wrong_motion_file_is_refused_by_name(tmp_path, read, arrays, message):
    with pytest.raises(InputError, match=f"clip: .*{message}"):
        read(save(tmp_path / "clip", **arrays))
