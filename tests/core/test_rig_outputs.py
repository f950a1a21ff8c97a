import dataclasses
import itertools
import types

import cv2
import numpy as np
import pytest
import trimesh

from hmr_core import Camera, Lens, Scene, View, draw_views, load_calibration, load_results, read_image
from hmr_core.io.results import RigResultsWriter
from hmr_core.pipeline import run_predictor
from hmr_core.render.mosaic import LARGEST, arrange
from hmr_core.scene import SceneKey
from tests.calibration_files import write_json
from tests.people import people_at

BALL = trimesh.creation.icosphere(3, radius=0.4)
FAR = np.array([4.5e5, 120.0, 5.4e6])


def camera_at(origin, lens=None, size=(320, 240)):
    return dataclasses.replace(Camera.from_focal(0.6 * size[0], size), lens=lens).looking_at(
        origin + np.array([-0.9, -0.4, 0]), position=origin + np.array([0, 0.3, 2])
    )


def rig_people(count=1, **fields):
    return dataclasses.replace(
        people_at(np.zeros((count, 17, 2)), [1.0] * count, **fields), keypoints2d=None, intrinsics=None
    )


def black(camera):
    return np.zeros((*camera.size[::-1], 3), np.uint8)


@pytest.mark.parametrize("lens", [None, Lens((-0.3, 0.1, 0.01, 0.01)), Lens((0.02, 0, 0, 0), "fisheye")])
@pytest.mark.parametrize(("origin", "size"), [(np.zeros(3), (320, 240)), (FAR, (320, 240)), (FAR, (2000, 1500))])
def test_meshes_are_drawn_through_the_lens_exactly_once(lens, origin, size):
    camera, vertices = camera_at(origin, lens, size), BALL.vertices + origin
    arguments = [black(camera), None], [camera, camera]
    drawn = (
        draw_views(*arguments, rig_people(vertices=vertices[None]), BALL.faces)
        != draw_views(*arguments, None, BALL.faces)
    ).any(-1)

    scale = arrange([size, size])[1][0][2][0] / size[0]
    outline = cv2.convexHull(((camera.project(vertices) + 0.5) * scale - 0.5).astype(np.float32))
    moments = cv2.moments(outline)
    assert drawn.sum() == pytest.approx(moments["m00"], rel=0.02)
    centre = np.array([moments["m01"], moments["m10"]]) / moments["m00"]
    np.testing.assert_allclose(np.argwhere(drawn).mean(0), centre, atol=0.3)


def test_a_mesh_behind_a_lens_or_not_finite_is_not_drawn():
    camera = Camera(np.diag([200, 200, 1]), (64, 48), lens=Lens((-0.3, 0, 0, 0)))
    people = rig_people(2, vertices=BALL.vertices + np.array([(0, 0, -3), (np.nan, 0, 3)])[:, None])
    plain = draw_views([black(camera)], [camera], None, BALL.faces)
    np.testing.assert_array_equal(draw_views([black(camera)], [camera], people, BALL.faces), plain)


@pytest.mark.parametrize("count", [2, 3, 5, 31, 100])
def test_tiles_keep_their_shapes_fit_and_do_not_overlap(count):
    sizes = list(itertools.islice(itertools.cycle([(1920, 1080), (1080, 1920), (640, 480)]), count))
    (width, height), tiles = arrange(sizes)
    assert width <= LARGEST[0] and height <= LARGEST[1] and width % 2 == height % 2 == 0
    cover = np.zeros((height, width), np.uint8)
    for size, (left, top, (across, down)) in zip(sizes, tiles, strict=True):
        assert across == pytest.approx(down * size[0] / size[1], abs=0.5)
        cover[top : top + down, left : left + across] += 1
    assert cover.sum() == sum(across * down for _, _, (across, down) in tiles)
    assert cover.max() == 1 and cover.mean() > 0.6


def test_a_rigs_prediction_is_drawn_as_a_labelled_mosaic(tmp_path):
    cameras = [camera_at(np.zeros(3)), camera_at(np.zeros(3), size=(120, 160))]
    views = tuple(View.of(black(camera), name, camera) for name, camera in zip("ab", cameras, strict=True))
    people = rig_people(vertices=BALL.vertices[None])
    predictor = types.SimpleNamespace(body=BALL, predict=lambda scenes: [people])
    (found,) = run_predictor(predictor, lambda frame: Scene(SceneKey("rig", "", "walk", frame), views), [7], tmp_path)
    arguments = [view.load() for view in views], cameras, people, BALL.faces
    np.testing.assert_array_equal(found.overlay, draw_views(*arguments, ["a", "b"]))
    assert (found.overlay != draw_views(*arguments, ["b", "a"])).any()
    images, cameras = (dict(zip("ab", each, strict=True)) for each in arguments[:2])
    np.testing.assert_array_equal(found.overlay, draw_views(dict(reversed(images.items())), cameras, *arguments[2:]))
    assert read_image(tmp_path / "walk" / "000007.jpg").shape == found.overlay.shape


def test_a_rigs_results_keep_far_positions_empty_frames_and_the_cameras(open_body, tmp_path):
    camera, path = camera_at(FAR, Lens((0.1, 0, 0, 0), "fisheye")), tmp_path / "results.npz"
    writer = RigResultsWriter(open_body, {"method": "test"}, cameras={"a": camera}, up=(0.1, 0, -2), frame_rate=50)
    writer.add("walk", 0, 0.0, rig_people(0))
    writer.write(path, complete=False)
    nobody, meta = load_results(path)
    assert nobody.keypoints3d.shape == (0, 17, 3) and nobody.transl.dtype == np.float64 and not meta["complete"]

    positions = FAR + np.array([[0.0001], [0.0002]])
    writer.add("walk", np.int64(2), 0.04, rig_people(2, transl=positions, observed=np.ones((2, 2, 17, 3))))
    writer.add("walk", 4, 0.08, rig_people(observed=np.ones((1, 3, 17, 3))), cameras={"b": camera})
    writer.write(path, unit="mm")
    people, meta = load_results(path)
    assert (people.frame.tolist(), people.track.tolist(), writer.rows) == ([2, 2, 4], [0, 1, 0], 3)
    np.testing.assert_array_equal(people.transl[:2], positions)
    np.testing.assert_array_equal(people.observed[..., 0, 2], [[1, 1, 0], [1, 1, 0], [1, 1, 1]])
    assert people.intrinsics is None
    assert (meta["coordinates"], meta["up_axis"], meta["unit"]) == ("world", "-z", "mm")
    assert [frame["people"] for frame in meta["frames"]] == [0, 2, 1]
    for cameras in (meta["cameras"], meta["frames"][2]["cameras"]):
        (saved,) = load_calibration(write_json(tmp_path / "saved.json", {"cameras": cameras})).values()
        np.testing.assert_array_equal(saved.project(positions), camera.project(positions))
