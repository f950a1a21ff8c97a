import json
import unicodedata

import cv2
import numpy as np
import pytest

from hmr_core import Lens, load_calibration
from hmr_core.io.calibration import read_calibration
from smpl_jax.errors import InputError, MissingFileError
from tests import calibration_files as files

RIG = files.make_rig()
POINTS = np.random.default_rng(0).normal(0, 0.5, (30, 3))


def assert_is_the_rig(cameras, rig=RIG):
    assert sorted(cameras) == sorted(rig)
    for name, true in rig.items():
        expected, _ = cv2.projectPoints(POINTS, true["rvec"], true["t"], true["K"], true["dist"])
        np.testing.assert_allclose(cameras[name].project(POINTS), expected[:, 0], atol=1e-6)
        assert cameras[name].size == true["size"]


def with_first_camera(folder, *drop, **keys):
    first, *others = files.opencv_entries(RIG)
    first = {key: value for key, value in first.items() if key not in drop} | keys
    return files.write_json(folder / "rig.json", {"cameras": [first, *others]})


@pytest.mark.parametrize("name", files.WRITERS)
def test_every_format_gives_the_same_cameras(name, tmp_path):
    rig = files.make_rig([f"cam{number}" for number in range(12)])  # Anipose writes cam_10 before cam_2
    path = files.WRITERS[name](tmp_path, rig)
    assert read_calibration(path).format == name
    assert_is_the_rig(load_calibration(str(path)), rig)
    for file in tmp_path.iterdir():  # as Notepad saves it
        file.write_text(file.read_text(), "utf-8-sig", newline="\r\n")
    assert_is_the_rig(load_calibration(path), rig)


def test_the_real_rig_reprojects_its_keypoints(shared_data):
    folder = shared_data / "real" / "multiview"
    calibration, labels = read_calibration(folder / "cameras.json"), np.load(folder / "model_labelled.npz")
    assert (calibration.unit, calibration.frame_rate) == ("m", 60)
    pixels = np.stack([camera.project(labels["keypoints3d"]) for camera in calibration.cameras.values()], 1)
    assert np.nanmedian(np.linalg.norm(pixels - labels["keypoints2d"][..., :2], axis=-1)) < 15


def test_common_variations_of_json(tmp_path):
    def matrix(value):
        return {"type_id": "opencv-matrix", "rows": len(value), "cols": value[0].size, "data": value.ravel()}

    rig = files.make_rig(["D", "W", "H"])  # names that are also keys
    by_name = {
        name: {"Camera Matrix": matrix(c["K"]), "rvec": c["rvec"][:, None], "tvec": 1000 * c["t"][:, None]}
        | {"distCoeffs": c["dist"][None], "image_size": {"width": c["size"][0], "height": c["size"][1]}}
        for name, c in rig.items()
    }
    for content in ({"cameras": by_name, "unit": "mm"}, by_name | {"Units": "Millimeters", "notes": {"by": "x"}}):
        assert_is_the_rig(load_calibration(files.write_json(tmp_path / "RIG.JSON", content)), rig)
    assert_is_the_rig(load_calibration(files.write_json(tmp_path / "list.json", files.opencv_entries(RIG))))


def test_names_are_tidied(tmp_path):
    assert "côté" in load_calibration(with_first_camera(tmp_path, name=unicodedata.normalize("NFD", " côté")))


@pytest.mark.parametrize(("unit", "metres"), [("m", 1), ("cm", 0.01), ("MM", 0.001), ("in", 0.0254), ("feet", 0.3048)])
def test_the_given_unit_overrides_the_files(unit, metres, tmp_path):
    path = files.write_json(tmp_path / "rig.json", {"unit": "cm", "cameras": files.opencv_entries(RIG)})
    np.testing.assert_allclose(load_calibration(path, unit)["cam02"].translation, metres * RIG["cam02"]["t"])


@pytest.mark.parametrize(("scale", "unit"), [(1, "m"), (1000, "mm")])
def test_aniposes_board_may_be_in_metres_or_millimetres(scale, unit, tmp_path):
    calibration = read_calibration(files.write_anipose(tmp_path, RIG, scale))
    assert calibration.unit == unit
    assert_is_the_rig(calibration.cameras)


def test_a_format_with_a_unit_keeps_it_however_odd_the_rig(tmp_path):
    huge = {name: camera | {"t": 1000 * camera["t"]} for name, camera in RIG.items()}
    assert read_calibration(files.write_pose2sim(tmp_path, huge)).unit == "m"


def test_easymocap_by_either_file_with_bare_numbers_and_no_sizes(tmp_path):
    rig = files.make_rig(["01", "02", "3"])
    files.write_easymocap(tmp_path, rig, sizes=False, quote="")
    sizes = {name: camera["size"] for name, camera in rig.items()}
    for file in ("intri.yml", "extri.yml"):
        assert_is_the_rig(read_calibration(tmp_path / file, sizes=sizes).cameras, rig)
    unsized = load_calibration(tmp_path)["02"]
    unsized.require_fit((672, 480), "the image")
    assert unsized.sized((672, 480)).size == (672, 480)
    with pytest.raises(InputError, match="is for images of"):
        unsized.sized((672, 480)).require_fit((640, 480), "the image")

    (tmp_path / "extri.yml").write_text((tmp_path / "extri.yml").read_text().replace("T_02", "T_2x"))
    with pytest.raises(InputError, match=r"extri\.yml, camera 02: 'T_02' is missing"):
        load_calibration(tmp_path)
    (tmp_path / "extri.yml").unlink()
    with pytest.raises(InputError, match=r"lacks extri\.yml"):
        load_calibration(tmp_path / "intri.yml")


@pytest.mark.parametrize(
    ("keys", "lens"),
    [
        ({"dist": [0] * 5}, None),
        ({"dist": None}, None),
        ({"dist": [0.1, 0.2]}, Lens((0.1, 0.2, 0, 0))),
        ({"dist": [0.1, 0, 0, 0], "model": "plumb_bob", "fisheye": "false"}, Lens((0.1, 0, 0, 0))),
        ({"dist": [0] * 4, "fisheye": True}, Lens((0, 0, 0, 0), "fisheye")),
        ({"dist": [0.1, 0, 0, 0.2, 0], "model": "OPENCV_FISHEYE"}, Lens((0.1, 0, 0, 0.2), "fisheye")),
        ({"dist": [0.1, 0, 0, 0], "type": "fisheye"}, Lens((0.1, 0, 0, 0), "fisheye")),
        ({"dist": None, "lens": {"model": "fisheye", "coefficients": [1, 0, 0, 0]}}, Lens((1, 0, 0, 0), "fisheye")),
    ],
)
def test_lenses(keys, lens, tmp_path):
    assert load_calibration(with_first_camera(tmp_path, **keys))["cam01"].lens == lens


@pytest.mark.parametrize(
    ("drop", "keys", "message"),
    [
        ("K", {}, "camera cam01: the key 'K'"),
        ("t", {"position": [1, 2, 3]}, "camera cam01: the key 't'"),
        ("name", {}, "camera number 1 has no 'name'"),
        ("dist", {"k1": 0.1}, "camera cam01: 'k1' is not read"),
        ("", {"name": "cam02"}, "more than one camera named cam02"),
        ("", {"K": RIG["cam01"]["K"].T}, "camera cam01: 'K' .* Transpose it"),
        ("", {"t": [1, None, 3]}, "camera cam01: 't' must hold 3"),
        ("", {"R": [[1, 0, 0], [0, 1]]}, "camera cam01: 'R' must hold 3 or 9"),
        ("", {"R": [90, 0, 45]}, "camera cam01: 'R' .* radians"),
        ("", {"dist": [0.1] * 6}, "camera cam01: 'dist': .* 4 or 5 or 8 or 12"),
        ("", {"model": "omnidirectional"}, "camera cam01: the lens model 'omnidirectional' is unknown"),
        ("", {"unit": "furlong"}, "camera cam01: The unit 'furlong'"),
        ("", {"width": 0}, "camera cam01: the image size"),
    ],
)
def test_a_mistake_names_the_file_camera_and_key(drop, keys, message, tmp_path):
    with pytest.raises(InputError, match=rf"rig\.json.* {message}"):
        read_calibration(with_first_camera(tmp_path, drop, **keys))


@pytest.mark.parametrize("factor", [np.diag([1, -1, 1]), 2 * np.eye(3)])
def test_an_improper_rotation_is_refused_but_passed_on_to_the_checks(factor, tmp_path):
    rotation = factor @ files.matrix_of(RIG["cam01"])
    path = with_first_camera(tmp_path, R=rotation)
    np.testing.assert_array_equal(read_calibration(path).cameras["cam01"].rotation, rotation)
    with pytest.raises(InputError, match="camera cam01: R is not a rotation"):
        load_calibration(path)


@pytest.mark.parametrize("name", ["a.json", "a.toml", "intri.yml", "a.xml"])
@pytest.mark.parametrize("content", [b"", b"3", b"[{", b"\xff\xfe\0", json.dumps({"a": {}}).encode()])
def test_other_content_is_refused_by_file(name, content, tmp_path):
    with pytest.raises(MissingFileError):
        load_calibration(tmp_path / name)
    files.write_easymocap(tmp_path, RIG)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        load_calibration(tmp_path / name)


def test_a_name_that_is_a_key_twice_is_refused(tmp_path):
    (tmp_path / "rig.json").write_text('{"a": {"t": [1]}, "a": {"t": [2]}}')
    with pytest.raises(InputError, match="'a' appears twice"):
        load_calibration(tmp_path / "rig.json")
