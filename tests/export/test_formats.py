"""Each format, read back by another program's reader."""

import json

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

import smpl_jax
from hmr_core import load_results
from hmr_core.export.glb import strongest_influences
from hmr_core.export.trc import foot_vertices
from smpl_jax.motion import read_amass
from smpl_jax.skeletons import COCO
from tests.export.recordings import (
    CAMERA,
    FLIP,
    NUDGE,
    Actor,
    export,
    furthest,
    in_three,
    joints_of,
    without_correctives,
    write_results,
    write_rig,
)

Z_UP = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])
TENTH_OF_A_MILLIMETRE = 1e-4


def test_a_glb_is_valid_and_moves_everyone_as_we_do(footage, actors, open_body, tmp_path):
    assert export(footage, "glb", tmp_path / "people.glb") == 0
    times = [0.0, 0.44, 0.6, 2.0, 3.08, 3.3, 3.9]
    report = in_three(tmp_path / "people.glb", *times)
    assert report["duration"] == pytest.approx(3.96)
    plain = {track: Actor(without_correctives(open_body), track) for track in (1, 2, 3)}
    there = {1: times, 2: [0.44, 0.6, 3.08, 3.3], 3: [0.0]}
    for time, pose in zip(times, report["poses"], strict=True):
        for track in (1, 2):
            skin = np.array(pose["vertices"][f"person{track}_mesh"])
            assert (np.ptp(skin, axis=0).max() > 0.5) if time in there[track] else not np.ptp(skin, axis=0).any()
        for track in (track for track in there if time in there[track]):
            joints, vertices, _ = plain[track].at([time])
            assert furthest(joints_of(pose, open_body, f"person{track}_"), joints[0]) < TENTH_OF_A_MILLIMETRE
            assert furthest(pose["vertices"][f"person{track}_mesh"], vertices[0, ::10]) < TENTH_OF_A_MILLIMETRE
        # The photo stands still, and keeps its correctives.
        assert furthest(pose["vertices"]["person0_mesh"], actors[0].at([0.0])[1][0, ::10]) < TENTH_OF_A_MILLIMETRE


def test_a_far_tilted_rig_stands_upright_with_its_cameras(stand_in_file, tmp_path):
    body = smpl_jax.load(stand_in_file)
    actor = Actor(body, 1)
    results = write_rig(tmp_path / "results.npz", body, actor, NUDGE, origin=(4e5, -6e6, 300))
    assert export(results, "glb", tmp_path / "take.glb", "--body", stand_in_file) == 0
    (pose,) = in_three(tmp_path / "take.glb", 0.04)["poses"]
    found, true = joints_of(pose, body, "person0_"), actor.at([0.04])[0][0]
    assert np.abs(found).max() < 3
    np.testing.assert_allclose(found[:, 1] - found[0, 1], true[:, 1] - true[0, 1], atol=TENTH_OF_A_MILLIMETRE)
    for name, position in {"left": (-3.0, 1, 0), "right": (2.0, 1, -1)}.items():
        clip = np.column_stack([found, np.ones(24)]) @ np.reshape(pose["cameras"][name], (4, 4)).T
        pixels = (clip[:, :2] / clip[:, 3:] * (1, -1) + 1) * CAMERA.size / 2 - 0.5
        assert furthest(pixels, CAMERA.looking_at(actor.place, position=np.array(position)).project(true)) < 0.02


@pytest.mark.slow
def test_a_glb_follows_the_joints_of_a_shape_that_varies(open_body, actors, tmp_path):
    rows = actors[1].rows("clip", 0, [0, 1, 2], [0.0, 0.1, 0.2])
    rows["betas"] += np.float32([[0], [1], [-1]])
    results = write_results(tmp_path / "raw.npz", open_body, [rows], {"clip": [5.0, 5.1, 5.2]}, frame_rate=10.0)
    assert export(results, "glb", tmp_path / "raw.glb") == 0
    (pose,) = in_three(tmp_path / "raw.glb", 0.1)["poses"]
    true = open_body(**{name: rows[name][1] for name in ("betas", "global_orient", "body_pose", "transl")}).joints
    assert furthest(joints_of(pose, open_body, "person0_"), true @ FLIP) < TENTH_OF_A_MILLIMETRE
    with pytest.warns(UserWarning, match="shape varies"):
        assert export(results, "bvh", tmp_path / "raw.bvh") == 0


def test_a_vertex_keeps_its_four_heaviest_joints():
    joints, weights = strongest_influences(np.array([[0.1, 0.3, 0.05, 0.25, 0.3], [0, 0, 1, 0, 0]]))
    assert joints.tolist() == [[1, 4, 3, 0], [2, 0, 0, 0]]
    np.testing.assert_allclose(weights, [np.array([0.3, 0.3, 0.25, 0.1]) / 0.95, [1, 0, 0, 0]])


def test_bvh_is_resampled_by_time_in_centimetres(footage, actors, open_body, tmp_path):
    with pytest.warns(UserWarning, match="unseen for over"):
        assert export(footage, "bvh", tmp_path) == 0
    index = json.loads((tmp_path / "index-bvh.json").read_text())
    assert (index["unit"], index["up_axis"]) == ("cm", "y")
    assert [(file["track"], file["frames"], file["start"]) for file in index["files"]] == [
        *[(0, 1, 0), (1, 100, 0), (2, 78, 0.44), (3, 8, 0)]
    ]
    for track, frames in {0: [0], 1: [1, 14, 63, 99], 3: [1, 2, 7]}.items():
        file = index["files"][track]
        times = np.array(frames) / (file["frame_rate"] or 1)
        poses = in_three(tmp_path / file["file"], *times)["poses"]
        found = np.array([joints_of(pose, open_body) for pose in poses]) / 100
        assert furthest(found, actors[track].at(times)[0]) < TENTH_OF_A_MILLIMETRE
    # This person spins three times, and no channel jumps.
    lines = (tmp_path / "clip.mp4_person1.bvh").read_text().splitlines()
    assert np.abs(np.diff(np.loadtxt(lines[-100:]), axis=0)).max() < 45


@pytest.mark.parametrize(("form", "suffix", "up"), [("smpl", "smpl", np.eye(3)), ("amass", "npz", Z_UP)])
def test_motion_files_hold_smpls_parameters(stand_in_file, tmp_path, form, suffix, up):
    body = smpl_jax.load(stand_in_file)
    actor, out = Actor(body, 2), tmp_path / f"motion.{suffix}"
    results = write_rig(tmp_path / "results.npz", body, actor, Z_UP)
    (tmp_path / "SMPL_FEMALE.pkl").symlink_to(stand_in_file)
    assert export(results, form, out, "--body", tmp_path / "SMPL_FEMALE.pkl", "--fps", 100) == 0
    if form == "smpl":
        file = pytest.importorskip("smplcodec").SMPLCodec.from_file(out)
        assert (file.smpl_version.name, file.gender.name, file.frame_rate) == ("SMPL", "FEMALE", 100)
        poses, betas, transl = file.full_pose.reshape(5, 72), file.shape_parameters, file.body_translation
    else:
        with np.load(out) as file:
            assert (file["gender"], file["mocap_framerate"]) == ("female", 100)
            poses, betas, transl = file["poses"], file["betas"], file["trans"]
        assert len(read_amass(out)) == 5
    last = [body(betas=betas, global_orient=poses[n, :3], body_pose=poses[n, 3:], transl=transl[n]) for n in (1, 4)]
    assert furthest([one.vertices for one in last], actor.at([0.01, 0.04])[1] @ up.T) < TENTH_OF_A_MILLIMETRE


@pytest.mark.parametrize("form", ["obj", "ply"])
def test_meshes_are_the_posed_body(footage, actors, open_body, tmp_path, form):
    assert export(footage, form, tmp_path / "all", "--source", "ntsc.mkv") == 0
    assert len(list((tmp_path / "all").glob(f"*.{form}"))) == 8
    mesh = trimesh.load(tmp_path / "all" / f"ntsc.mkv_person3_000006.{form}", process=False)
    assert furthest(mesh.vertices, actors[3].at([6 * 1001 / 30000])[1][0]) < TENTH_OF_A_MILLIMETRE
    assert np.array_equal(mesh.faces, open_body.faces) and mesh.volume > 0


def test_resampled_meshes_leave_out_a_long_absence(footage, tmp_path):
    assert export(footage, "ply", tmp_path, "--track", 2, "--fps", 5) == 0
    files = json.loads((tmp_path / "index-ply.json").read_text())["files"]
    assert [file["time"] for file in files] == [0.4, 0.6, 0.8, 3.0, 3.2, 3.4]


def test_trc_holds_named_markers_on_the_sources_clock(footage, actors, open_body, tmp_path):
    reader = pytest.importorskip("trc").TRCData()
    with pytest.warns(UserWarning, match="unseen"):
        assert export(footage, "trc", tmp_path / "a b.trc", "--track", 2) == 0
    reader.load(tmp_path / "a b.trc")
    assert (reader["Units"], reader["DataRate"], reader["NumFrames"], reader["Frame#"][0]) == ("m", 25, 78, 12)
    _, vertices, keypoints = actors[2].at(reader["Time"][:12])
    true = {"Nose": keypoints[:, 0], "RWrist": keypoints[:, COCO.index("right_wrist")]}
    true |= {"Hip": keypoints[:, 11:13].mean(1), "LHeel": vertices[:, foot_vertices(open_body)[2]]}
    for name, points in true.items():
        assert furthest(reader[name][:12], points) < TENTH_OF_A_MILLIMETRE


def test_foot_markers_are_toes_and_heels(either_body):
    big, small, heel = np.asarray(either_body.template)[foot_vertices(either_body)].reshape(2, 3, 3).swapaxes(0, 1)
    assert big[0, 0] > 0 > big[1, 0] and (np.abs(small[:, 0]) - np.abs(big[:, 0]) > 0.03).all()
    assert (big[:, 2] - heel[:, 2] > 0.2).all() and (small[:, 2] - heel[:, 2] > 0.15).all()


def test_pycocotools_scores_perfect_keypoints_perfectly(open_body, actors, tmp_path, capsys):
    coco, evaluation = (pytest.importorskip(f"pycocotools.{name}") for name in ("coco", "cocoeval"))
    names = {"b.jpg": 70, "in/café.jpg": 9}
    parts = [actors[track].rows(name, track, [0], [0.0]) for track, name in enumerate(names)]
    results = write_results(tmp_path / "results.npz", open_body, parts, {name: [None] for name in names})
    triples = np.dstack([load_results(results)[0].keypoints2d, np.full((2, 17), 2)]).reshape(2, -1).tolist()
    person = {"category_id": 3, "iscrowd": 0, "area": 9000, "bbox": [0, 0, 9, 9], "num_keypoints": 17}
    labels = {
        "info": {},
        "images": [
            {"id": id_, "file_name": f"val/{name}", "width": 1280, "height": 720} for name, id_ in names.items()
        ],
        "annotations": [
            {"id": id_, "image_id": id_, "keypoints": own, **person}
            for id_, own in zip(names.values(), triples, strict=True)
        ],
        "categories": [{"id": 3, "name": "person"}],
    }
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    assert export(results, "coco", tmp_path / "found.json", "--annotations", tmp_path / "labels.json") == 0
    truth = coco.COCO(tmp_path / "labels.json")
    scores = evaluation.COCOeval(truth, truth.loadRes(str(tmp_path / "found.json")), "keypoints")
    scores.evaluate(), scores.accumulate(), scores.summarize()
    assert scores.stats[0] == pytest.approx(1)

    for change, problem in [({"width": 640}, "at their size"), ({"file_name": "c.jpg"}, "b.jpg is not a photo")]:
        changed = labels | {"images": [labels["images"][0] | change, labels["images"][1]]}
        (tmp_path / "labels.json").write_text("\ufeff" + json.dumps(changed))
        assert export(results, "coco", tmp_path / "other.json", "--annotations", tmp_path / "labels.json") == 2
        assert problem in capsys.readouterr().err


def test_coco_ids_without_annotations(footage, open_body, actors, tmp_path):
    assert export(footage, "coco", tmp_path / "a.json") == 0
    found = json.loads((tmp_path / "a.json").read_text())
    assert [(own["image_id"], own["frame"]) for own in (found[0], found[1], found[-1])] == [(1, 0), (3, 0), (110, 7)]
    name = "COCO_val2014_000000000139.jpg"
    results = write_results(tmp_path / "r.npz", open_body, [actors[0].rows(name, 0, [0], [0.0])], {name: [None]})
    assert export(results, "coco", tmp_path / "b.json") == 0
    assert json.loads((tmp_path / "b.json").read_text())[0]["image_id"] == 139


@pytest.mark.parametrize(("estimated", "options"), [(True, ()), (False, ("--up", "z"))])
def test_a_level_calibration_keeps_its_axes(open_body, actors, tmp_path, estimated, options):
    stray = Rotation.from_rotvec([0.05, 0, 0]).apply([0, 0, 1])
    results = write_rig(tmp_path / "r.npz", open_body, actors[0], Z_UP, up=stray, up_estimated=estimated)
    assert export(results, "ply", tmp_path, *options) == 0
    mesh = trimesh.load(tmp_path / "take_person0_000000.ply", process=False)
    assert furthest(mesh.vertices, actors[0].at([0.0])[1][0]) < TENTH_OF_A_MILLIMETRE
