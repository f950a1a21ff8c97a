import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from smpl_jax.errors import InputError, MissingFileError
from smpl_jax.motion.bvh import parse_bvh, read_bvh, retarget

TREE = {"Hips": None, "ToSpine": "Hips", "Spine": "ToSpine", "Spine1": "Spine", "Neck": "Spine1", "Head": "Neck"}
for side in ("Left", "Right"):
    for parent, limb in (("Spine1", "Shoulder Arm ForeArm Hand"), ("Hips", "UpLeg Leg Foot ToeBase")):
        names = [side + name for name in limb.split()]
        TREE |= dict(zip(names, [parent, *names], strict=False))


def offset(name):
    """At rest the skeleton stands in a T pose."""
    if name.endswith(("Shoulder", "Arm", "Hand")):
        return "1 0 0" if name.startswith("Left") else "-1 0 0"
    return "0 -1 0" if name.startswith(("Left", "Right")) else "0 1 0"


def bvh_text(degrees):
    """A file on ACCAD's skeleton from (frames, joints, 3) angles in Z X Y order, with the joints in TREE's order."""
    order = []

    def block(name):
        order.append(list(TREE).index(name))
        head = (
            f"JOINT {name} {{ CHANNELS 3" if TREE[name] else f"ROOT {name} {{ CHANNELS 6 Xposition Yposition Zposition"
        )
        children = "".join(block(child) for child in TREE if TREE[child] == name) or "End Site { OFFSET 0 1 0 }"
        return f"{head} Zrotation Xrotation Yrotation\nOFFSET {offset(name)}\n{children}\n}}\n"

    hierarchy = block("Hips")
    rows = ["5 6 7 " + " ".join(map(str, frame[order].ravel())) for frame in degrees]
    return f"HIERARCHY\n{hierarchy}MOTION\nFrames: {len(rows)}\nFrame Time: 0.04\n" + "\n".join(rows)


def test_channels_compose_as_intrinsic_rotations(tmp_path):
    degrees = np.random.default_rng(0).uniform(-90, 90, (3, len(TREE), 3))
    (tmp_path / "clip.bvh").write_text(bvh_text(degrees))
    clip = read_bvh(tmp_path / "clip.bvh")
    expected = Rotation.identity()
    for name in ("Hips", "RightUpLeg", "RightLeg"):
        expected = expected * Rotation.from_euler("ZXY", degrees[:, list(TREE).index(name)], degrees=True)
    np.testing.assert_allclose(clip.world_rotations[:, clip.names.index("RightLeg")], expected.as_matrix(), atol=1e-12)
    assert clip.fps == 25


def test_the_first_frame_becomes_the_rest_pose():
    degrees = np.random.default_rng(0).uniform(-4, 4, (1, len(TREE), 3)).repeat(2, axis=0)
    rotations = retarget(parse_bvh(bvh_text(degrees), "clip"))
    np.testing.assert_allclose(rotations, np.broadcast_to(np.eye(3), (1, 24, 3, 3)), atol=1e-12)


@pytest.mark.parametrize(
    ("joint", "angles", "message"),
    [
        ("LeftArm", (-45, 0, 0), "left upper arm is 45"),
        ("RightLeg", (0, 60, 0), "right shin is 60"),
        ("Hips", (0, 0, 180), "left upper arm is 180"),
        ("Hips", (0, 90, 0), "left thigh is 90"),
    ],
    ids=["A pose", "mid-stride", "facing -z", "z up"],
)
def test_any_first_frame_but_a_t_pose_is_refused(joint, angles, message):
    degrees = np.zeros((2, len(TREE), 3))
    degrees[0, list(TREE).index(joint)] = angles
    with pytest.raises(InputError, match=f"clip does not start with a T pose: its {message} degrees"):
        retarget(parse_bvh(bvh_text(degrees), "clip"))


def test_the_header_needs_no_space_after_its_colons():
    clip = parse_bvh(bvh_text(np.zeros((2, len(TREE), 3))).replace(": ", ":"), "clip")
    assert (len(clip.world_rotations), clip.fps) == (2, 25)


def test_a_still_collar_follows_a_raised_arm_without_moving_it():
    degrees = np.zeros((2, len(TREE), 3))
    degrees[1, list(TREE).index("LeftArm"), 0] = 90
    degrees[1, list(TREE).index("RightLeg"), 1] = 40
    (pose,) = retarget(parse_bvh(bvh_text(degrees), "clip"))
    angles = Rotation.from_matrix(pose).as_rotvec(degrees=True)
    np.testing.assert_allclose(angles[[5, 13, 16]], [[40, 0, 0], [0, 0, 25], [0, 0, 65]], atol=1e-6)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-20], "not a complete"),
        (lambda text: text.replace("MOTION", ""), "not a complete"),
        (lambda text: text.replace("5 6 7", "5 nan 7"), "not finite"),
        (lambda text: text.replace("0.04", "-0.04"), "frame time"),
        (lambda text: text.replace("LeftHand", "Paw"), "unknown skeleton"),
    ],
)
def test_bad_files_are_refused_by_name(damage, message):
    with pytest.raises(InputError, match=f"clip.bvh.*{message}"):
        retarget(parse_bvh(damage(bvh_text(np.zeros((2, len(TREE), 3)))), "clip.bvh"))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(MissingFileError, match="absent"):
        read_bvh(tmp_path / "absent.bvh")
