"""Each reader of single photos recovers the scenes that were written in its layout."""

import pickle

import numpy as np
import pytest

import smpl_jax
from hmr_core.data.datasets import Locations, open_dataset
from hmr_core.data.truth import Truth
from smpl_jax import InputError, MissingFileError
from smpl_jax.skeletons import H36M, SUPERSET
from tests.datasets.layouts import photos
from tests.datasets.layouts.stage import frame_shown


def read(folder, name, split="train", **options):
    return open_dataset(name, split, Locations(datasets={name: folder}), **options)


def pairs(dataset, written):
    """Yields each person as read and as written, once the images have been compared."""
    assert [scene.views[0].source for scene in dataset] == list(written)
    for scene, true in zip(dataset, written.values(), strict=True):
        assert scene.views[0].size == (128, 96) and frame_shown(scene.views[0].load()) == true.key.frame
        yield from zip(scene.people, true.people, strict=True)


def assert_same_points(found, true, names, centre=0.0):
    found = found.as_skeleton(SUPERSET)
    assert set(np.array(SUPERSET.joints)[found.labelled]) == set(names) - {None}
    np.testing.assert_allclose(found.points[found.labelled], (true.points - centre)[found.labelled], atol=1e-4)


CASES = {
    "coco": ("coco", photos.write_coco, photos.COCO_JOINTS, "left_eye", {"nose"}),
    "mpii": ("mpii", photos.write_mpii, photos.MPII_JOINTS, "right_knee", {"right_ankle"}),
    "mpii h5": ("mpii", photos.write_mpii_h5, photos.MPII_JOINTS, "right_knee", {"right_ankle"}),
    "lsp": ("lsp", photos.write_lsp, photos.LSP_JOINTS, None, {"right_ankle"}),
    "lspet": ("lspet", photos.write_lspet, photos.LSP_JOINTS, None, {"right_ankle"}),
    "first lspet": ("lspet", lambda *given: photos.write_lspet(*given, False), photos.LSP_JOINTS, "right_ankle", set()),
    "posetrack": ("posetrack", photos.write_posetrack, photos.POSETRACK_JOINTS, "nose", set()),
}


@pytest.mark.parametrize(("name", "write", "joints", "unlabelled", "hidden"), CASES.values(), ids=CASES)
def test_keypoints_come_back_with_their_names_and_flags(tmp_path, open_body, name, write, joints, unlabelled, hidden):
    written = write(tmp_path, open_body)
    dataset = read(tmp_path, name)
    assert dataset.subjects == {name: []} and not dataset.missing_images()
    assert dataset[0].views[0].all_people_listed == (name in ("coco", "posetrack"))
    for person, true in pairs(dataset, written):
        (seen,), (truly,) = person.sightings, true.sightings
        assert_same_points(seen.keypoints, truly.keypoints, set(joints) - {unlabelled})
        assert set(np.array(seen.keypoints.skeleton.joints)[seen.keypoints.labelled & ~seen.visible]) == hidden
        np.testing.assert_allclose(seen.box, truly.box, atol=0.3 * np.ptp(truly.box[1::2]))
        assert not (person.keypoints3d or person.body)


def test_coco_keeps_empty_photos_only_for_scoring_and_ignores_crowds(tmp_path, open_body):
    written = photos.write_coco(tmp_path, open_body, "val2014")
    *scenes, empty = read(tmp_path, "coco", "val", year="2014")  # as a command line gives it
    assert len(scenes) == len(written) and not empty.people
    assert [tuple(region.box) for region in scenes[1].views[0].ignore] == [photos.CROWD]
    assert [(seen.order, seen.area) for _, seen in scenes[1].sighted(0)] == [(1, 99), (2, 99)]


def test_posetrack_ignores_regions_and_heads_without_bodies(tmp_path, open_body):
    photos.write_posetrack(tmp_path, open_body, "val")
    scene = read(tmp_path, "posetrack", "val")[2]
    assert (scene.key.sequence, scene.key.frame) == ("000001_bonn_val", 32)
    assert {tuple(region.box) for region in scene.views[0].ignore} == {photos.CROWD, (100, 2, 108, 11)}
    assert [person.extra["track"] for person in scene.people] == [0, 1]


def test_lsp_tests_on_what_follows_its_first_thousand(tmp_path, open_body):
    written = photos.write_lsp(tmp_path, open_body, before=1000)
    assert len(list(pairs(read(tmp_path, "lsp", "test"), written))) == 3


def test_mixed_up_and_damaged_files_are_refused(tmp_path, open_body):
    photos.write_lspet(tmp_path, open_body, high_resolution=False)
    with pytest.raises(InputError, match="Is this lspet's file"):
        read(tmp_path, "lsp")
    (tmp_path / "images" / "im00008.jpg").unlink()
    with pytest.raises(MissingFileError, match=r"labels 3 images, but .* holds 2"):
        read(tmp_path, "lspet")
    for name, file in (("lsp", "joints.mat"), ("mpii", "mpii_human_pose_v1_u12_1.mat")):
        for content in (b"", b"<html>Please log in</html>" * 9):
            (tmp_path / file).write_bytes(content)
            with pytest.raises(InputError, match=rf"{file} is truncated, damaged"):
                read(tmp_path, name)


@pytest.mark.parametrize("roots", [False, True])
def test_a_crmh_pickle_gives_its_labels_under_the_datasets_name(tmp_path, open_body, roots):
    written = photos.write_crmh(tmp_path, open_body, roots)
    dataset = read(tmp_path, "h36m", prepared="rcnn/train.pkl")
    assert dataset.subjects == {"h36m": ["S5", "S6", "S7"]}
    assert [bool(person.body) for person in dataset[1].people] == [True, False]
    for person, true in pairs(dataset, written):
        pelvis = 0 if roots else true.keypoints3d.pelvis
        assert_same_points(person.keypoints3d, true.keypoints3d, photos.PREPARED_JOINTS[:23], pelvis)
        assert_same_points(person.sightings[0].keypoints, true.sightings[0].keypoints, photos.PREPARED_JOINTS[:23])
        np.testing.assert_allclose(person.sightings[0].box, true.sightings[0].box, atol=1e-4)
        assert person.absolute == roots


def test_crmhs_photo_datasets_lose_their_estimates_and_posetrack_gets_its_head_back(tmp_path, open_body):
    photos.write_crmh(tmp_path, open_body)
    records = pickle.loads((path := tmp_path / "rcnn/train.pkl").read_bytes())
    for record in records:
        record["kpts2d"][:, [20, 21]], record["kpts2d"][:, [12, 13]] = record["kpts2d"][:, [12, 13]], 0
    path.write_bytes(pickle.dumps(records))
    (person,), (true,) = read(tmp_path, "posetrack", prepared=str(path))[0].people, photos.album(open_body, 2)[0].people
    names = set(photos.PREPARED_JOINTS[:23]) - {"left_eye", "right_eye"}
    assert_same_points(person.sightings[0].keypoints, true.sightings[0].keypoints, names)
    assert not (person.keypoints3d or person.body)


def test_spins_rows_gather_by_image_and_its_bodies_stand_on_the_labelled_pelvis(tmp_path, stand_in_file):
    body = smpl_jax.load(stand_in_file)
    written = photos.write_spin(tmp_path, body)
    dataset, truth = read(tmp_path, "h36m", prepared="train.npz"), Truth(body)
    for person, true in pairs(dataset, written):
        pelvis, box = true.keypoints3d.pelvis, true.sightings[0].box
        assert_same_points(person.keypoints3d, true.keypoints3d, photos.PREPARED_JOINTS[:23], pelvis)
        np.testing.assert_allclose(truth.vertices(person), true.vertices - pelvis, atol=1e-5)
        np.testing.assert_allclose(person.sightings[0].box, box, atol=0.15 * np.ptp(box[1::2]))
        assert not person.absolute


def test_gendered_labels_are_posed_with_their_own_file(tmp_path, stand_in_file):
    neutral = smpl_jax.load(stand_in_file)
    written = photos.write_spin(tmp_path, neutral, keypoints=False, gender=["f"] * 5)
    (person, true), *_ = pairs(read(tmp_path, "3dpw", prepared="train.npz"), written)
    assert np.ptp(person.sightings[0].box.reshape(2, 2), axis=0) == pytest.approx(np.ptp(true.sightings[0].box[1::2]))
    truth = Truth(neutral, Locations(tmp_path, files={"smpl_female": tmp_path / "female.npz"}))
    with pytest.raises(MissingFileError, match=r"female\.npz: the female SMPL model"):
        truth.joints(person)

    neutral.save(tmp_path / "female.npz")
    arrays = dict(np.load(tmp_path / "female.npz"))
    np.savez(
        tmp_path / "female.npz", **arrays | {key: 0.9 * arrays[key] for key in ("v_template", "shapedirs", "posedirs")}
    )
    np.testing.assert_allclose(truth.vertices(person), 0.9 * (true.vertices - true.keypoints3d.pelvis), atol=1e-5)
    adapted, joints = truth.adapted(person), true.keypoints3d.as_skeleton(H36M).points
    np.testing.assert_allclose(adapted.keypoints3d.points, 0.9 * (joints - joints[0]), atol=1e-5)
    assert adapted.body is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"S": np.arange(480.0).reshape(5, 24, 4)}, "must be in metres"),
        ({"part": np.ones((5, 17, 3))}, r"part has shape \(5, 17, 3\)"),
        ({"gender": ["x"] * 5}, "gender holds 'x'"),
    ],
)
def test_a_prepared_file_in_another_convention_is_refused(tmp_path, open_body, change, message):
    photos.write_spin(tmp_path, open_body, **change)
    with pytest.raises(InputError, match=message):
        read(tmp_path, "mpii", prepared="train.npz")
