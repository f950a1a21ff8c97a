import json

import numpy as np
import pytest

from hmr_cli.main import main


@pytest.fixture(scope="module")
def take(shared_data):
    return shared_data / "real" / "multiview"


def check(take, *options):
    return main(["check", *map(str, [take / "single", "--calibration", take / "cameras.json", *options])])


def write_keypoints(take, folder, late=None):
    """Writes the take's keypoints, with one camera showing each instant five files later."""
    labels = np.load(take / "model_labelled.npz")
    for view, points in enumerate(labels["keypoints2d"].swapaxes(0, 1)):
        (place := folder / f"cam0{view + 1}").mkdir(parents=True)
        for frame, person in zip(labels["frames"], np.roll(points, 5 * (place.name == late), 0), strict=True):
            people = [{"pose_keypoints_2d": person.ravel().tolist()}]
            (place / f"{frame:03}.json").write_text(json.dumps({"people": people}))
    return folder


def test_a_sound_rig_gets_its_table(take, tmp_path, capsys):
    assert check(take, "--keypoints", write_keypoints(take, tmp_path)) == 0
    lines = capsys.readouterr().out.splitlines()
    rows = [line.split() for line in lines if line.startswith("  cam0")]
    assert [row[:2] for row in rows] == [[f"cam0{view}", "1080x1920"] for view in (1, 2, 3, 4)]
    assert all(5 < float(row[-1]) < 25 for row in rows)
    assert lines[-1] == "The rig is sound."


def test_without_detections_it_says_what_it_left_out(take, capsys):
    assert check(take) == 0
    assert "Not checked" in capsys.readouterr().out
    assert check(take, "--unit", "mm") == 2
    assert "--unit m." in capsys.readouterr().err


def test_the_advice_puts_a_late_camera_right(take, tmp_path, capsys):
    keypoints = write_keypoints(take, tmp_path, late="cam03")
    assert check(take, "--keypoints", keypoints) == 2
    assert "--offset cam03=10" in capsys.readouterr().err
    assert check(take, "--keypoints", keypoints, "--exclude", "cam03") == 0
    with pytest.warns(UserWarning, match="cam03"):  # the offset leaves its first and last frames alone
        assert check(take, "--keypoints", keypoints, "--offset", "cam03=10") == 0
