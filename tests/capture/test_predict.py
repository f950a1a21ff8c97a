"""`predict.py take/ --calibration FILE`. All rigs have four cameras, so that the fitter compiles once."""

import dataclasses
import json
import types

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import lmt_jax
import smpl_jax
from hmr_cli.main import main
from hmr_core import load_results, read_image
from hmr_core.data.poses import PosePrior
from hmr_core.io.images import write_image
from hmr_core.io.journal import Journal
from hmr_core.io.video import Video
from tests import calibration_files, takes
from tests.capture.clips import assert_same_results, write_weights
from tests.capture.studio import detect, distance, moved, person, ring
from tests.people import people_at

NAMES = ["cam01", "cam02", "cam03", "cam04"]
FRAMES, EMPTY = list(range(0, 40, 2)), 14
CAMERAS = ring(4)


@pytest.fixture(scope="module")
def truth(open_body):
    """Two people who cross: the keypoints and vertices, each (frames, people, points, 3)."""
    rng, along = np.random.default_rng(3), np.linspace(0, 1, len(FRAMES))[:, None, None]
    first, last = np.reshape([PosePrior.load("held_out").sample(rng) for _ in range(4)], (2, 2, 72))
    poses, paths = first + along * (last - first), (2 * along - 1) * [[1, 0, 0], [-1, 0, 0]]
    betas, transl = rng.normal(size=(2, 10)), paths + np.array([[0, 1.1, 0.3], [0, 1.1, -0.3]])
    posed = open_body(betas=betas, global_orient=poses[..., :3], body_pose=poses[..., 3:], transl=transl)
    return np.asarray(open_body.keypoints(posed, "coco"), float), np.asarray(posed.vertices, float)


def write_calibration(path, cameras, names=NAMES):
    entries = [
        {"name": name, "size": c.size, "K": c.intrinsics, "R": c.rotation, "t": c.translation}
        | ({"dist": c.lens.coefficients, "model": c.lens.model} if c.lens else {})
        for name, c in zip(names, cameras, strict=True)
    ]
    return calibration_files.write_json(path, {"fps": 20, "cameras": entries})


def write_keypoints(folder, frames, detections, names=NAMES):
    for frame, views in zip(frames, detections, strict=True):
        for name, seen in zip(names, views, strict=True):
            (folder / name).mkdir(parents=True, exist_ok=True)
            people = [{"pose_keypoints_2d": each.ravel()} for each in seen]
            calibration_files.write_json(folder / name / f"{frame:03d}.json", {"people": people})
    return folder


@pytest.fixture(scope="module")
def studio(tmp_path_factory, truth):
    """A take with an empty frame, whose people are listed in any order, and a bystander in one view."""
    folder, rng, detections = tmp_path_factory.mktemp("studio"), np.random.default_rng(0), []
    for name, camera in zip(NAMES, CAMERAS, strict=True):
        for frame in FRAMES:
            write_image(folder / "take" / name / f"{frame:03d}.jpg", np.zeros((*camera.size[::-1], 3), np.uint8))
    for frame, people in zip(FRAMES, truth[0], strict=True):
        views = [rng.permutation(seen)[: 2 * (frame != EMPTY)] for seen in detect(CAMERAS, people, 0.005, frame)]
        detections.append([np.concatenate([views[0], *detect(CAMERAS[:1], person(5, 2, -2))]), *views[1:]])
    write_keypoints(folder / "keypoints", FRAMES, detections)
    write_calibration(folder / "cameras.json", CAMERAS)
    return folder


def command(studio, out, *options, calibration=None, keypoints=True):
    arguments = [studio / "take", "--calibration", calibration or studio / "cameras.json", "--out", out, *options]
    return main(["predict", *map(str, arguments + ["--keypoints", studio / "keypoints"] * keypoints)])


def predict(studio, out, *options, **inputs):
    assert command(studio, out, *options, **inputs) == 0
    return load_results(out / "results.npz")


@pytest.fixture(scope="module")
def plain(studio):
    return predict(studio, studio / "out")


def true_rows(people, truth):
    """The truth for each row, taking each track to be whoever it began as."""
    frames = np.searchsorted(FRAMES, people.frame)
    who = distance(people.keypoints3d[:2, None], truth[0][0]).argmin(1)[people.track]
    return truth[0][frames, who], truth[1][frames, who]


def meshes(body, people):
    posed = body(betas=people.betas, global_orient=people.global_orient, body_pose=people.body_pose)
    return (np.asarray(points) + people.transl[:, None] for points in (body.keypoints(posed, "coco"), posed.vertices))


def test_crossing_people_keep_their_tracks_and_shapes(plain, truth, open_body):
    people, meta = plain
    keypoints, vertices = meshes(open_body, people)
    assert np.bincount(people.track).tolist() == [len(FRAMES) - 1] * 2
    assert len(np.unique(people.betas, axis=0)) == 2
    np.testing.assert_allclose(people.keypoints3d, keypoints, atol=1e-5)
    assert distance(keypoints, true_rows(people, truth)[0]).max() < 0.01
    assert distance(vertices, true_rows(people, truth)[1]).mean() < 0.03
    assert people.residual.max() < 0.01 and meta["bad_fits"] == []


def test_every_frame_is_listed_and_drawn(plain, studio):
    people, meta = plain
    listed = [(frame["frame"], frame["time"], frame["people"]) for frame in meta["frames"]]
    assert listed == [(frame, frame / 20, 2 * (frame != EMPTY)) for frame in FRAMES]
    assert meta["complete"] and meta["coordinates"] == "world" and meta["up_axis"] == "y" and meta["up_estimated"]
    assert set(people.source) == {"take"} and people.transl.dtype == np.float64
    pictures = [read_image(studio / "out" / "overlays" / f"{frame:06d}.jpg") for frame in (EMPTY, EMPTY + 2)]
    empty, drawn = (np.mean(np.ptp(picture, axis=-1) > 30) for picture in pictures)
    assert drawn > empty + 0.005


def test_reprojection_errors_are_in_each_cameras_pixels(plain):
    people, meta = plain
    for view, (name, camera) in enumerate(zip(NAMES, CAMERAS, strict=True)):
        pixels = np.linalg.norm(camera.project(people.keypoints3d) - people.observed[:, view, :, :2], axis=-1)
        expected = {"median": np.median(pixels), "mean": pixels.mean(), "matched": len(people)}
        assert meta["reprojection_error"][name] == pytest.approx(expected, abs=1e-3)


def test_results_follow_a_tilted_distant_world_in_millimetres(plain, studio, tmp_path, open_body):
    tilt, shift = Rotation.from_rotvec([0.7, -1.1, 0.4]).as_matrix(), np.array([4e5, -6e6, 300])
    file = write_calibration(tmp_path / "c.json", moved(CAMERAS, tilt, 1000 * shift, 1000)[::-1], NAMES[::-1])
    people, meta = predict(studio, tmp_path, "--unit", "mm", "--no-overlays", calibration=file)
    for there, here in zip(meshes(open_body, people), meshes(open_body, plain[0]), strict=True):
        assert distance((there - shift) @ tilt, here).max() < 1e-3
    np.testing.assert_allclose(meta["up"], tilt @ plain[1]["up"], atol=1e-6)
    assert not list((tmp_path / "overlays").glob("*.jpg"))


@pytest.mark.filterwarnings("ignore:The cameras do not all have the same frames")
def test_videos_with_an_offset_need_no_new_compilation(plain, truth, tmp_path):
    rows = [[0, 1, 2, 3, 4], [0, 0, 0, 1, 2, 3, 4], [0, 1, 2, 3, 4], [0, 1, 2, 3, 4]]
    for name, camera, own in zip(NAMES, CAMERAS, rows, strict=True):
        takes.write_video(tmp_path / "take" / f"{name}.avi", own, 25, camera.size)
        write_keypoints(tmp_path / "keypoints", range(len(own)), [detect([camera], truth[0][r]) for r in own], [name])
    takes.write_video(tmp_path / "take" / "spare.avi", rows[0], 25)
    write_calibration(tmp_path / "cameras.json", [*CAMERAS, CAMERAS[0]], [*NAMES, "spare"])
    with jax.no_tracing():
        people, meta = predict(tmp_path, tmp_path / "out", "--offset", "cam02=2", "--exclude", "spare", "--no-overlays")
    assert list(meta["cameras"]) == NAMES and meta["frame_rate"] == pytest.approx(25) and len(people) == 10
    assert distance(people.keypoints3d[:, None], truth[0][people.frame]).min(1).max() < 0.005


def test_a_wrong_camera_stops_the_run_or_stands_out(plain, studio, tmp_path, capsys):
    wrong = dataclasses.replace(CAMERAS[1], translation=CAMERAS[1].translation + np.array([0, 0.8, 0]))
    file = write_calibration(tmp_path / "c.json", [CAMERAS[0], wrong, *CAMERAS[2:]])
    assert command(studio, tmp_path / "out", calibration=file) == 2
    assert "cam02" in capsys.readouterr().err and not (tmp_path / "out").exists()

    people, meta = predict(studio, tmp_path, "--skip-checks", "--no-overlays", "--up", "-y", calibration=file)
    errors = [meta["reprojection_error"][name]["median"] for name in NAMES]
    printed = capsys.readouterr().out
    assert errors.pop(1) > 20 > 2 > max(errors) and "cam02" in printed and "Nobody was found in 1 of 20" in printed
    assert len(people) == len(plain[0]) and meta["up"] == [0, -1, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--focal", "900"], "--focal is for photos"),
        (["--up", "sideways"], "not a direction"),
        (["--exclude", "cam9"], "cam9"),
        (["--exclude", *NAMES[1:]], "two or more"),
        (["--offset", "cam01=2", "cam01=4"], "two offsets"),
        (["--single-view", "w"], "Add --weights"),
    ],
)
def test_mistaken_options_are_refused(studio, tmp_path, capsys, options, message):
    assert command(studio, tmp_path, *options) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("option", [["--keypoints", "k"], ["--up", "z"], ["--fps", "30"], ["--skip-checks"]])
def test_a_rigs_options_are_refused_for_photos(tmp_path, capsys, option):
    assert main(["predict", "photo.jpg", "--out", str(tmp_path), *option]) == 2
    assert f"{option[0]} is for a take" in capsys.readouterr().err


@pytest.fixture
def oracle(monkeypatch, truth, open_body):
    """Stands in for LMT with the true points, each frame's with a shape of its own."""
    network = types.SimpleNamespace(body=open_body, indices=np.arange(0, 6890, 64), stop_at=None, describe=dict)
    network.solver = "lm"

    def predict(scenes):
        (scene,) = scenes
        if scene.key.frame == network.stop_at:
            raise KeyboardInterrupt
        keypoints, vertices = (points[FRAMES.index(scene.key.frame)] for points in truth)
        who = [0, 1]
        if scene.hints is not None:
            who = [distance(keypoints[:, 11:13], hint.pelvis).argmin() for hint in scene.hints]
        filled = {"betas": np.full((len(who), 10), scene.key.frame / 1000), "residual": np.zeros(len(who))}
        found = {"keypoints3d": keypoints[who], "points": vertices[who][:, network.indices]}
        people = people_at(np.zeros((len(who), 17, 2)), np.ones(len(who)), **filled | found)
        return [dataclasses.replace(people, keypoints2d=None, intrinsics=None)]

    network.predict, network.detect = predict, lambda scene: detect(CAMERAS, truth[0][FRAMES.index(scene.key.frame)])
    monkeypatch.setattr(lmt_jax, "load", lambda *_, **__: network)
    monkeypatch.setattr("hmr_cli.methods.method_of", lambda *_, **__: "lmt")
    return network


@pytest.mark.parametrize("keypoints", [False, True])
def test_a_networks_points_are_refitted_with_one_shape(oracle, studio, tmp_path, truth, open_body, keypoints):
    people, meta = predict(studio, tmp_path, "--weights", "w", "--no-overlays", keypoints=keypoints)
    assert len(people) == 2 * (len(FRAMES) - keypoints) and len(np.unique(people.betas, axis=0)) == 2
    assert distance(list(meshes(open_body, people))[1], true_rows(people, truth)[1]).max() < 1e-3
    assert (meta["reprojection_error"]["cam01"]["median"] is not None) == keypoints


def test_a_networks_joints_are_refitted_with_one_shape_too(oracle, studio, tmp_path, open_body):
    posed, with_vertices = open_body(betas=np.ones(10)), oracle.predict
    joints, keypoints = (np.asarray(open_body.keypoints(posed, name)) for name in ("h36m", "coco"))

    def with_joints(scenes):
        (people,) = with_vertices(scenes)
        places = people.keypoints3d[:, 11:13].mean(1, keepdims=True)
        return [dataclasses.replace(people, points=joints + places, keypoints3d=keypoints + places)]

    oracle.predict, oracle.indices = with_joints, None
    people, _ = predict(studio, tmp_path, "--weights", "w", "--no-overlays", keypoints=False)
    assert len(np.unique(people.betas, axis=0)) == 2 and people.residual.max() < 0.003


def test_a_given_up_axis_serves_the_checks_too_and_is_doubted_aloud(oracle, studio, tmp_path):
    ups, detect_in = set(), oracle.detect
    oracle.detect = lambda scene: ups.add(scene.up) or detect_in(scene)
    with pytest.warns(UserWarning, match=r"--up is \d+ degrees from .*1\.00"):
        _, meta = predict(studio, tmp_path, "--up", "z", "--no-overlays", keypoints=False)
    assert ups == {(0, 0, 1)} and meta["up"] == [0, 0, 1]


def test_a_threshold_that_leaves_nobody_is_blamed(studio, tmp_path):
    with pytest.warns(UserWarning, match="Lower --threshold from 1"):
        predict(studio, tmp_path, "--no-overlays", "--skip-checks", "--up", "y", "--threshold", "1")


def test_an_interrupted_run_keeps_what_it_found(oracle, studio, tmp_path):
    oracle.stop_at = FRAMES[3]
    assert command(studio, tmp_path, "--skip-checks", "--up", "y", keypoints=False) == 130
    people, meta = load_results(tmp_path / "results.npz")
    assert people.frame.tolist() == np.repeat(FRAMES[:3], 2).tolist() and not meta["complete"]
    assert people.track.tolist() == [0, 1] * 3


def test_a_stopped_run_resumes_to_the_same_result_unless_the_rig_changed(oracle, studio, tmp_path, capsys):
    options = ["--skip-checks", "--up", "y", "--no-overlays"]
    whole = predict(studio, tmp_path / "whole", *options, keypoints=False)
    oracle.stop_at = FRAMES[5]
    assert command(studio, tmp_path / "out", *options, keypoints=False) == 130
    other = write_calibration(tmp_path / "c.json", moved(CAMERAS, np.eye(3), (0, 0.001, 0)))
    assert command(studio, tmp_path / "out", *options, keypoints=False, calibration=other) == 2
    assert "changed since: --calibration." in capsys.readouterr().err
    oracle.stop_at = FRAMES[0]  # which is not looked at again
    assert_same_results(predict(studio, tmp_path / "out", *options, keypoints=False), whole)


def test_a_run_stopped_within_a_window_of_fits_resumes_and_smooths(plain, studio, tmp_path, truth, monkeypatch):
    append = Journal.append

    def stopping(journal, entry):
        if "betas" in entry.columns and entry.frame == FRAMES[-2]:
            raise KeyboardInterrupt
        append(journal, entry)

    options = ["--skip-checks", "--up", "y", "--no-overlays", "--smooth"]
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "append", stopping)
        assert command(studio, tmp_path, *options) == 130
    assert len(load_results(tmp_path / "results.npz")[1]["frames"]) == len(FRAMES) - 2
    people, meta = predict(studio, tmp_path, *options)
    raw, _ = load_results(tmp_path / "results_raw.npz")
    assert_same_results((raw, {}), (plain[0], {}))
    assert meta["smoothed"] and not plain[1]["smoothed"] and (people.betas == raw.betas).all()
    errors = [distance(each.keypoints3d, true_rows(each, truth)[0]).mean() for each in (people, raw)]
    assert errors[0] < errors[1] and people.transl.dtype == np.float64


def test_a_take_has_an_overlay_video_at_its_own_rate(plain, studio):
    video = Video.open(studio / "out" / "overlays" / "take.mp4")
    assert (video.frame_rate, len(video.times)) == (pytest.approx(10), len(FRAMES))


@pytest.mark.slow
def test_a_networks_people_are_refitted_to_another_body(oracle, studio, tmp_path, open_body, stand_in_file, capsys):
    options = ["--skip-checks", "--up", "y", "--top-view", "--weights", write_weights(tmp_path, open_body)]
    people, meta = predict(studio, tmp_path / "out", *options, "--body", stand_in_file, keypoints=False)
    body = smpl_jax.load(stand_in_file)
    assert meta["fingerprint"]["shape_space"] == body.fingerprint.shape_space and "residual" in capsys.readouterr().out
    np.testing.assert_allclose(people.keypoints3d, next(meshes(body, people)), atol=1e-4)
    assert len(np.unique(people.betas, axis=0)) == 2 and people.residual.max() < 1e-3


@pytest.fixture(scope="module")
def real(shared_data, tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("real"), shared_data / "real" / "multiview"
    labels = dict(np.load(source / "model_labelled.npz"))
    (folder / "take").symlink_to(source / "single")
    (folder / "cameras.json").symlink_to(source / "cameras.json")
    write_keypoints(folder / "keypoints", labels["frames"], labels["keypoints2d"][:, :, None])
    return folder, labels, predict(folder, folder / "out", "--no-overlays")


def limb_error(people, labels):
    assert people.frame.tolist() == labels["frames"].tolist() and not people.track.any()
    true = np.where(labels["valid3d"][..., None], labels["keypoints3d"], np.nan)
    return distance(people.keypoints3d[:, 5:], true[:, 5:]).mean()


def test_the_real_take_is_met_within_30_mm(real):
    _, labels, (people, meta) = real
    assert limb_error(people, labels) < 0.03
    assert len(np.unique(people.betas, axis=0)) == 1 and np.abs(people.betas).max() < 2
    assert meta["up"][2] > np.cos(np.radians(8)) and not meta["bad_fits"]


@pytest.mark.parametrize("kept", [(0, 1, 3), (2, 3)])
@pytest.mark.filterwarnings("ignore:.*[Nn]obody")
def test_fewer_real_views_and_a_bystander_give_the_same_person(real, tmp_path, kept):
    folder, labels, _ = real
    detections = [[view[None] for view in views] for views in labels["keypoints2d"]]
    for views in detections:
        views[:] = [seen if view in kept else seen[:0] for view, seen in enumerate(views)]
        views[3] = np.concatenate([labels["keypoints2d"][:1, 0] * (0.4, 0.4, 1), views[3]])
    keypoints = write_keypoints(tmp_path / "keypoints", labels["frames"], detections)
    people, _ = predict(folder, tmp_path, "--no-overlays", "--keypoints", keypoints, keypoints=False)
    assert limb_error(people, labels) < 0.04


@pytest.mark.parametrize("kind", ["Panoptic", "EasyMocap"])
def test_the_real_calibration_gives_one_result_in_each_unit_and_format(real, tmp_path, kind):
    folder, _, (expected, _) = real
    rig = {
        c["name"]: {key: np.array(c[key]) for key in ("K", "t", "dist")}
        | {"size": (c["width"], c["height"]), "rvec": Rotation.from_matrix(c["R"]).as_rotvec()}
        for c in json.loads((folder / "cameras.json").read_text())["cameras"]
    }
    file = calibration_files.WRITERS[kind](tmp_path, rig)
    people, _ = predict(folder, tmp_path / "out", "--no-overlays", "--skip-checks", "--up", "z", calibration=file)
    assert distance(people.keypoints3d, expected.keypoints3d).max() < 1e-3
