import struct
import unicodedata
import zlib

import cv2
import numpy as np
import PIL.Image
import PIL.ImageFile
import pillow_heif
import pytest
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import IFDRational

from hmr_core.io import images
from hmr_core.io.images import UnreadableImageError, find_files, find_images, read_image, read_size, write_image
from hmr_core.io.outputs import claim
from hmr_core.io.photos import check_focal, list_photos, read_photo
from smpl_jax import InputError

pillow_heif.register_heif_opener()

SCENE = cv2.resize(np.random.default_rng(0).integers(0, 255, (3, 2, 3), np.uint8), (64, 96))
# What the camera stored under each orientation tag, from the standard's table of where row 0 and column 0 belong.
STORED = {1: SCENE, 2: SCENE[:, ::-1], 3: SCENE[::-1, ::-1], 4: SCENE[::-1]}
STORED |= {tag + 4: pixels.swapaxes(0, 1) for tag, pixels in STORED.items()}


def touch(folder, *names, size=(8, 6)):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.new("RGB", size).save(folder / name, "PNG")


def save(path, image, orientation=1, **camera_tags):
    exif = PIL.Image.Exif()
    exif[Tag.Orientation], exif[Tag.Make] = orientation, "Maker"
    exif.get_ifd(IFD.Exif).update({Tag[name]: value for name, value in camera_tags.items()})
    image.save(path, exif=exif.tobytes())
    return path


def assert_shows(path, expected):
    pixels = read_image(path)
    assert (pixels.shape, pixels.dtype, read_size(path)) == (expected.shape, np.uint8, expected.shape[1::-1])
    assert np.abs(pixels.astype(int) - expected).mean() < 4


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "avif", "tif", "heic"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_every_rotation_tag_is_applied_once(tmp_path, suffix, mode):
    for tag, stored in STORED.items():
        path = save(tmp_path / f"{tag}.{suffix}", PIL.Image.fromarray(stored).convert(mode), tag)
        assert_shows(path, np.asarray(PIL.Image.fromarray(SCENE).convert(mode).convert("RGB")))


def test_a_turned_photo_is_read_though_another_tag_has_the_wrong_type(tmp_path):
    path = save(tmp_path / "a.jpg", PIL.Image.fromarray(STORED[6]), 6)
    maker, bits = (struct.pack(">HH", tag, 2) for tag in (Tag.Make, Tag.BitsPerSample))
    assert maker in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(maker, bits))
    assert_shows(path, SCENE)


@pytest.mark.parametrize(
    "kind",
    ["L.jpg", "LA.png", "P.png", "PA.tif", "P.gif", "RGBA.png", "RGBA.webp", "RGBA.heic", "CMYK.jpg", "CMYK.tif"],
)
def test_every_kind_of_pixel_becomes_rgb(tmp_path, kind):
    mode = kind.split(".")[0]
    colour = (102,) * 3 if mode[0] == "L" else (204, 102, 51)
    PIL.Image.new("RGB", (8, 6), colour).convert(mode).save(tmp_path / kind)
    assert_shows(tmp_path / kind, np.full((6, 8, 3), colour))


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path, suffix):
    path, deep = tmp_path / f"a.{suffix}", SCENE.astype(np.uint16) * 257
    for written, expected in ((deep[..., ::-1], SCENE), (deep[..., 0], SCENE[..., [0, 0, 0]])):
        cv2.imwrite(str(path), written)
        np.testing.assert_array_equal(read_image(path), expected)


def test_names_may_be_in_any_script_and_case(tmp_path):
    names = ["фото 1.JPG", "写真.PNG", "صورة.WebP", "IMG_²٣.HEIC", unicodedata.normalize("NFD", "été 🏃.Jpeg")]
    for name in names:
        write_image(tmp_path / name, SCENE)
    photos = list_photos([tmp_path], tmp_path / "out")
    assert sorted(photos) == sorted(names)
    for path in photos.values():
        assert_shows(path, SCENE)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "avif", "tif", "heic", "bmp", "gif"])
def test_a_file_cut_short_is_refused_by_name(tmp_path, suffix):
    write_image(path := tmp_path / f"cut.{suffix}", SCENE)
    whole = path.read_bytes()
    for tenths in range(10):
        path.write_bytes(whole[: len(whole) * tenths // 10])
        with pytest.raises(UnreadableImageError, match=path.name):
            read_image(path)


def test_other_unreadable_files_are_refused_by_name(tmp_path):
    (tmp_path / "text.jpg").write_text("hello")
    write_image(path := tmp_path / "blanked.avif", SCENE)
    head, box, pixels = path.read_bytes().partition(b"mdat")
    path.write_bytes(head + box + bytes(len(pixels)))
    for name in ("text.jpg", "absent.jpg", "blanked.avif"):
        with pytest.raises(UnreadableImageError, match=name):
            read_image(tmp_path / name)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [12_300, 60_000])
def test_an_image_past_the_limit_is_refused_before_it_is_decoded(tmp_path, monkeypatch, side):
    write_image(path := tmp_path / "huge.png", SCENE)
    whole = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + whole[24:29]
    path.write_bytes(whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:])
    monkeypatch.setattr(PIL.ImageFile.ImageFile, "load", lambda _: pytest.fail("decoded"))
    for read in (read_image, read_size):
        with pytest.raises(InputError, match=r"huge\.png has more than 150 megapixels"):
            read(path)


def focal_of(path, given=None):
    camera = read_photo("", path, given).views[0].camera
    return camera and camera.intrinsics[0, 0]


@pytest.mark.parametrize("suffix", ["jpg", "heic", "webp"])
def test_the_focal_length_comes_from_exif_unless_it_is_given(tmp_path, suffix):
    # The photo is 96 pixels long, and film 36 mm.
    tags = {"FocalLengthIn35mmFilm": 27, "ExifImageWidth": 96, "ExifImageHeight": 64}
    path = save(tmp_path / f"a.{suffix}", PIL.Image.fromarray(STORED[6]), 6, **tags)
    np.testing.assert_allclose(
        read_photo("", path, None).views[0].camera.intrinsics, [[72, 0, 31.5], [0, 72, 47.5], [0, 0, 1]]
    )
    assert focal_of(path, 100) == 100


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"FocalLength": 50.0, "FocalPlaneXResolution": 96 / 24 * 25.4}, pytest.approx(200)),
        ({"FocalLength": 50.0, "FocalPlaneXResolution": 40.0, "FocalPlaneResolutionUnit": 3}, pytest.approx(200)),
        ({"FocalLength": 50.0, "FocalPlaneXResolution": 254.0}, None),  # shrunk since
        ({"FocalLength": IFDRational(0, 0), "FocalPlaneXResolution": 101.6, "FocalLengthIn35mmFilm": 0}, None),
        ({"FocalLength": 50.0}, None),
        ({"FocalLengthIn35mmFilm": 65535}, None),
        ({}, None),
    ],
)
def test_millimetres_count_only_with_a_believable_sensor(tmp_path, tags, expected):
    assert focal_of(save(tmp_path / "a.jpg", PIL.Image.fromarray(SCENE), **tags)) == expected


def test_exif_that_predates_a_crop_is_not_trusted(tmp_path):
    tags = {"FocalLengthIn35mmFilm": 27, "ExifImageWidth": 4032, "ExifImageHeight": 3024}
    with pytest.warns(UserWarning, match="cropped"):
        assert focal_of(save(tmp_path / "a.jpg", PIL.Image.fromarray(SCENE), **tags)) is None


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


def test_files_that_are_left_out_are_named_with_the_extra_that_reads_them(tmp_path, monkeypatch):
    touch(tmp_path, "1.jpg", "3.CR2")
    write_image(tmp_path / "phone/2.HEIC", SCENE)
    monkeypatch.setattr(images, "_READS_HEIC", False)
    monkeypatch.setattr(images, "_formats", images._formats.__wrapped__)
    with pytest.warns(UserWarning, match=r"3\.CR2, 2\.HEIC.*hmr-jax\[heic\]"):
        assert list(list_photos([tmp_path], tmp_path / "out")) == ["1.jpg"]
    with pytest.raises(InputError, match=r"hmr-jax\[heic\]"):
        list_photos([tmp_path / "phone"], tmp_path / "out")
    with pytest.raises(InputError, match=r"hmr-jax\[heic\]"):
        read_image(tmp_path / "phone/2.HEIC")


def test_a_focal_length_in_millimetres_is_refused(tmp_path):
    touch(tmp_path, "a.png", size=(640, 480))
    with pytest.raises(InputError, match="Give it in pixels"):
        check_focal(50, find_images(tmp_path))


def test_one_focal_length_needs_one_image_size(tmp_path):
    touch(tmp_path, "wide.png")
    touch(tmp_path, "tall.png", size=(6, 8))
    check_focal(10, find_images(tmp_path))
    touch(tmp_path, "large.png", size=(16, 12))
    with pytest.raises(InputError, match="different sizes"):
        check_focal(10, find_images(tmp_path))
