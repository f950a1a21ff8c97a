import numpy as np
import pytest

from bmp_jax.canvas import cells_of, letterbox
from bmp_jax.config import LossConfig, ModelConfig
from bmp_jax.targets import assign, build_example
from hmr_core.data.labels import warp_labels
from hmr_core.geometry.affine import Affine, frame_box
from hmr_core.scene import Keypoints, Person, Scene, SceneKey, Sighting, View
from smpl_jax.skeletons import COCO

MODEL = ModelConfig()
GRIDS = MODEL.network.grids


def standing(x, y, width, height, hips=None):
    """A person with a box about (x, y), whose only keypoints are the hips, if given."""
    box = np.array([x - width / 2, y - height / 2, x + width / 2, y + height / 2])
    labelled = np.isin(COCO.joints, ["left_hip", "right_hip"])
    return Person((Sighting(box, width * height, hips and Keypoints(COCO, np.tile(hips, (17, 1)) * 1.0, labelled)),))


def labels_of(body, people, **view):
    scene = Scene(SceneKey("test"), (View("a", MODEL.canvas, None, **view),), tuple(people))
    return warp_labels(scene, 0, Affine.shift(0, 0), MODEL.canvas, body)


def example_of(body, people, slots=64, **view):
    labels, loss = labels_of(body, people, **view), LossConfig(max_cells=slots)
    return build_example(
        np.random.default_rng(0), MODEL, loss, None, labels, np.eye(3), 1.0, np.array(MODEL.canvas) * 1.0
    )


def levels(owners):
    return [
        level.reshape(grid, grid)
        for level, grid in zip(np.split(owners, cells_of(MODEL).starts[1:]), GRIDS, strict=True)
    ]


@pytest.mark.parametrize(("size", "box"), [((1920, 1080), (0, 16, 832, 484)), ((2048, 2048), (160, 0, 672, 512))])
def test_images_lie_on_the_canvas_as_the_authors_put_them(size, box):
    np.testing.assert_allclose(letterbox(size, MODEL.canvas).apply_to_boxes(frame_box(size)) + 0.5, box, atol=1e-9)


@pytest.mark.parametrize(("side", "expected"), [(8, [0]), (50, [0, 1]), (100, [1, 2]), (200, [2, 3]), (300, [3, 4])])
def test_size_chooses_the_papers_levels(open_body, side, expected):
    owners = levels(assign(MODEL, labels_of(open_body, [standing(400, 250, side, side)])))
    assert [number for number, level in enumerate(owners) if (level == 0).any()] == expected


def test_a_standing_person_gets_a_tall_region_about_the_hips(open_body):
    rows, columns = np.nonzero(
        levels(assign(MODEL, labels_of(open_body, [standing(400, 250, 40, 300, (405, 291))])))[1] == 0
    )
    assert (rows.tolist(), columns.tolist()) == ([19, 20, 21], [17, 17, 17])


def test_a_centre_on_a_cell_boundary_is_not_put_one_cell_low(open_body):
    for column in (5, 15, 35):
        owners = assign(MODEL, labels_of(open_body, [standing(400, 250, 6, 6, (column * 832 // 40 - 0.5, 250))]))
        assert levels(owners)[0][19, column] == 0


def test_a_contested_cell_goes_to_the_nearer_person_in_any_order(open_body):
    people = [standing(400, 250, 150, 300), standing(425, 250, 150, 300)]
    forwards, backwards = (assign(MODEL, labels_of(open_body, order)) for order in (people, people[::-1]))
    assert set(forwards) == {-1, 0, 1}
    np.testing.assert_array_equal(forwards == 0, backwards == 1)


def test_crowds_and_unlisted_people_are_not_background(open_body):
    person, crowd = standing(200, 250, 100, 200), Sighting(np.array([500, 0, 832, 512]), 1.0)
    assert example_of(open_body, [person]).counted.all()
    crowded = example_of(open_body, [person], ignore=(crowd,))
    np.testing.assert_array_equal(crowded.counted, cells_of(MODEL).centres[:, 0] < 500)
    unlisted = example_of(open_body, [person], all_people_listed=False)
    assert unlisted.positive.any()
    np.testing.assert_array_equal(unlisted.counted, unlisted.positive)


def test_slots_are_shared_and_people_past_them_stay_positive(open_body):
    people = [standing(x, 250, 150, 300, (x, 250)) for x in (100, 300, 500, 700)]
    roomy, tight = example_of(open_body, people), example_of(open_body, people, slots=4)
    assert roomy.filled.sum() == roomy.positive.sum() > 4
    np.testing.assert_array_equal(tight.positive, roomy.positive)
    assert sorted(tight.keypoints2d[:, 2, 0]) == [100, 300, 500, 700]


def test_a_box_alone_trains_only_the_person_map(open_body):
    example = example_of(open_body, [standing(200, 250, 100, 200)])
    assert example.positive.any()
    assert not example.filled.any()
