"""`predict.py` on photos, with stand-ins for the network."""

import cv2
import numpy as np
import pytest

import bmp_jax
from hmr_cli.main import main
from hmr_core import load_results
from hmr_core.io.images import write_image
from tests.capture.clips import Oracle, people_of, write_weights


class NearSighted(Oracle):
    """Sees white bars as people, if they fill an eighth of the image that it is shown."""

    def _people(self, scene):
        (view,) = scene.views
        camera = view.camera or self.assumed_camera(view.size)
        boxes = cv2.connectedComponentsWithStats(np.ascontiguousarray(view.load()[..., 0]))[2][1:, :4]
        boxes = boxes[boxes[:, 3] > max(view.size) / 8]
        transl = camera.rays(boxes[:, :2] + boxes[:, 2:] / 2) * camera.intrinsics[0, 0] * 1.7 / boxes[:, 3:]
        upright = np.tile([np.pi] + [0] * 71, (len(boxes), 1))
        return people_of(camera, np.zeros((len(boxes), 10)), upright, transl, view.source)


def predict(*arguments):
    return main(["predict", *map(str, arguments), "--no-overlays"])


@pytest.fixture
def photo(tmp_path):
    image = np.zeros((600, 900, 3), np.uint8)
    image[100:500, 100:120] = image[270:330, 590:610] = 255
    write_image(tmp_path / "photo.png", image)
    return tmp_path / "photo.png"


def test_tiles_find_the_small_person_and_each_run_states_its_smallest(photo, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(bmp_jax, "load", lambda *_, **__: NearSighted())
    for name, options, heights in (("whole", [], [400]), ("tiled", ["--tiles", 3], [60, 400])):
        assert predict(photo, "--focal", 1200, "--out", tmp_path / name, *options) == 0
        people, meta = load_results(tmp_path / name / "results.npz")
        np.testing.assert_allclose(np.sort(1200 * 1.7 / people.transl[:, 2]), heights, rtol=1e-5)
        np.testing.assert_array_equal(people.intrinsics[:, 0], [[1200, 0, 449.5]] * len(heights))
        assert meta["smallest_height"] == pytest.approx(heights[0], rel=0.2)
        assert f"The smallest is {meta['smallest_height']:.0f} pixels tall" in capsys.readouterr().out


@pytest.mark.parametrize("kept", [0, 5, 100, -1])
def test_truncated_weights_are_refused_by_name(photo, tmp_path, open_body, capsys, kept):
    weights = write_weights(tmp_path, open_body)
    weights.write_bytes(weights.read_bytes()[:kept])
    assert predict(photo, "--weights", weights, "--out", tmp_path / "out") == 2
    assert f"{weights} is cut short" in capsys.readouterr().err and not (tmp_path / "out").exists()
