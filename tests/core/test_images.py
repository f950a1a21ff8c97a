import numpy as np
import PIL.Image
import pytest

from hmr_core.io import images
from hmr_core.io.images import find_files, find_images, read_image, read_size
from hmr_core.io.outputs import claim
from hmr_core.io.photos import check_focal, list_photos
from smpl_jax import InputError


def touch(folder, *names, size=(8, 6)):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.new("RGB", size).save(folder / name, "PNG")


def test_a_rotation_tag_is_applied_once(tmp_path):
    upright = np.random.default_rng(0).integers(0, 255, (9, 5, 3), np.uint8)
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    PIL.Image.fromarray(np.rot90(upright)).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), upright)
    assert read_size(tmp_path / "a.png") == (5, 9)


@pytest.mark.parametrize(
    ("mode", "suffix"), [("L", "png"), ("P", "png"), ("RGBA", "png"), ("CMYK", "jpg"), ("I;16", "png"), ("RGB", "webp")]
)
def test_every_kind_of_pixel_becomes_rgb(tmp_path, mode, suffix):
    grey = PIL.Image.new("RGB", (8, 6), (102,) * 3)
    image = PIL.Image.new(mode, (8, 6), 102 * 257) if mode == "I;16" else grey.convert(mode)
    image.save(tmp_path / f"фото.{suffix}")
    pixels = read_image(tmp_path / f"фото.{suffix}")
    assert (pixels.shape, pixels.dtype) == ((6, 8, 3), np.uint8)
    np.testing.assert_allclose(pixels, 102, atol=2)


def test_broken_and_huge_files_are_refused_by_name(tmp_path, monkeypatch):
    PIL.Image.effect_noise((64, 64), 50).save(tmp_path / "whole.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:900])
    (tmp_path / "text.jpg").write_text("hello")
    for name in ("cut.jpg", "text.jpg", "absent.jpg"):
        with pytest.raises(InputError, match=name):
            read_image(tmp_path / name)
    monkeypatch.setattr(images, "MAX_PIXELS", 1000)
    with pytest.raises(InputError, match="megapixels"):
        read_image(tmp_path / "whole.jpg")


def test_folders_are_listed_in_natural_order_without_hidden_files(tmp_path):
    touch(tmp_path, "10.jpg", "2.JPG", "._2.JPG", ".cache/1.png", "notes.txt", "sub/1.png")
    assert [path.relative_to(tmp_path).as_posix() for path in find_images(tmp_path)] == ["2.JPG", "10.jpg", "sub/1.png"]


def test_no_two_inputs_share_a_source(tmp_path):
    touch(tmp_path, "a/1.jpg", "a/2.jpg", "b/1.jpg", "b/deep/3.jpg")
    photos = list_photos([tmp_path / "a", tmp_path / "b", tmp_path / "a/2.jpg"], tmp_path / "out")
    assert list(photos) == ["a/1.jpg", "2.jpg", "b/1.jpg", "deep/3.jpg"]
    assert photos["b/1.jpg"] == tmp_path / "b/1.jpg"


def test_our_overlays_are_never_inputs(tmp_path):
    claim(tmp_path / "out", [], "overlays", overwrite=False)
    touch(tmp_path, "1.jpg", "out/overlays/1.jpg", "out/results.npz", "mine/overlays/2.jpg")
    assert list(list_photos([tmp_path], tmp_path / "new")) == ["1.jpg", "mine/overlays/2.jpg"]
    with pytest.raises(InputError, match="another --out"):
        list_photos([tmp_path / "out/overlays"], tmp_path / "out")


def test_overwriting_clears_our_old_output_and_spares_the_users_pictures(tmp_path):
    claim(tmp_path / "out", ["results.npz"], "overlays", overwrite=False)
    touch(tmp_path, "out/overlays/old.jpg", "out/results.npz", "out/photo.jpg", "mine/overlays/2.jpg")
    claim(tmp_path / "out", ["results.npz"], "overlays", overwrite=True)
    with pytest.raises(InputError, match="did not write"):
        claim(tmp_path / "mine", ["results.npz"], "overlays", overwrite=True)
    assert [path.name for path in find_files(tmp_path)] == ["2.jpg", "photo.jpg"]


def test_files_that_are_left_out_are_named(tmp_path):
    touch(tmp_path, "1.jpg", "2.HEIC")
    with pytest.warns(UserWarning, match=r"2\.HEIC"):
        assert list(list_photos([tmp_path], tmp_path / "out")) == ["1.jpg"]


def test_one_focal_length_needs_one_image_size(tmp_path):
    touch(tmp_path, "wide.png")
    touch(tmp_path, "tall.png", size=(6, 8))
    check_focal(10, find_images(tmp_path))
    touch(tmp_path, "large.png", size=(16, 12))
    with pytest.raises(InputError, match="different sizes"):
        check_focal(10, find_images(tmp_path))
