import io
import os
import struct
import warnings
import zlib
from dataclasses import replace

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps

from demur import ImageError
from demur.images.decoding import decode
from demur.images.preparing import Preparation, prepare

SMALL = Preparation(40, 48, 3)


@pytest.fixture(scope="module")
def photo(photo):
    return Image.fromarray(photo)


def difference(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).max()


@pytest.mark.parametrize("name", ["a.PNG", "b.bmp", "写真.tiff", "фото.WebP"])
def test_lossless_files_give_the_same_bytes(photo, tmp_path, name):
    photo.save(tmp_path / name, lossless=True)
    assert difference(prepare(tmp_path / name, SMALL), prepare(np.asarray(photo), SMALL)) == 0


@pytest.mark.parametrize(
    ("mode", "name"), [("CMYK", "a.jpg"), ("CMYK", "a.tif"), ("RGBA", "a.png")]
)
def test_colour_modes(photo, tmp_path, mode, name):
    photo.convert(mode).save(tmp_path / name, **({"quality": 98} if "jpg" in name else {}))
    assert difference(prepare(tmp_path / name, SMALL), prepare(photo, SMALL)) <= 2


@pytest.mark.parametrize("mode", ["P", "L", "1", "LA"])
def test_palette_and_grey(photo, tmp_path, mode):
    photo.convert(mode).save(tmp_path / "a.png")
    expected = prepare(np.asarray(photo.convert(mode).convert("RGB")), SMALL)
    assert difference(prepare(tmp_path / "a.png", SMALL), expected) == 0


@pytest.mark.parametrize("name", ["a.jpg", "a.tif", "a.png"])
def test_exif_rotation_is_applied(photo, tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    quality = {"quality": 100, "subsampling": 0} if "jpg" in name else {}
    photo.transpose(Image.Transpose.ROTATE_90).save(tmp_path / name, exif=exif, **quality)
    for given_as in (tmp_path / name, Image.open(tmp_path / name)):
        assert difference(prepare(given_as, SMALL), prepare(photo, SMALL)) <= 3


@pytest.mark.parametrize(("name", "dtype"), [("a.png", "<u2"), ("a.tif", "<u2"), ("a.tif", ">u2")])
def test_sixteen_bits_are_scaled(photo, tmp_path, name, dtype):
    grey = np.asarray(photo.convert("L"))
    Image.fromarray((grey.astype(np.uint16) * 257).astype(dtype)).save(tmp_path / name)
    assert difference(prepare(tmp_path / name, SMALL), prepare(grey, SMALL)) == 0


def test_transparency_lies_on_white(tmp_path):
    Image.new("P", (9, 9), 0).save(tmp_path / "a.png", transparency=0)
    assert (prepare(tmp_path / "a.png", SMALL) == 255).all()
    assert (prepare(np.full((9, 9, 4), [0, 0, 0, 51], np.uint8), SMALL) == 204).all()


sides = st.integers(1, 70)


@given(
    sides,
    sides,
    sides,
    sides,
    st.sampled_from([1, 3]),
    st.sampled_from(["crop", "stretch", "pad"]),
    st.booleans(),
)
def test_any_image_comes_out_at_the_size_and_stays_there(
    height, width, rows, columns, channels, resize, staged
):
    preparation = Preparation(rows, columns, channels, resize, staged=staged)
    prepared = prepare(Image.new("RGB", (width, height), (90, 90, 90)), preparation)
    assert prepared.shape == (rows, columns, channels) and prepared.dtype == np.uint8
    assert set(prepared.ravel()) - {0} == {90}
    assert resize == "pad" or prepared.all()
    assert (prepare(prepared, preparation) == prepared).all()


@pytest.mark.workstation
@pytest.mark.parametrize("method", ["bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize(
    ("size", "mean", "most"),
    [((300, 200), 0.01, 1), ((640, 427), 0.01, 1), ((1920, 1080), 1, 15), ((1001, 3003), 1, 15)],
)
def test_staged_resizing_stays_near_torchvisions(photo, method, size, mean, most):
    from torchvision import transforms

    frame, mode = photo.resize(size), transforms.InterpolationMode(method)
    theirs = transforms.CenterCrop(224)(transforms.Resize(235, mode)(frame))
    whole = Preparation(224, 224, 3, "crop", method, (235, 235))
    assert difference(prepare(frame, whole), theirs) == 0
    staged = replace(whole, staged=True)
    errors = np.abs(prepare(frame, staged) - np.asarray(theirs, float))
    assert errors.mean() <= mean and errors.max() <= most
    from_camera = prepare(np.asarray(frame)[..., ::-1].copy(), staged, bgr=True)
    assert difference(from_camera, prepare(frame, staged)) == 0


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
def test_a_large_frame_gives_the_same_bytes_in_every_form(photo, mode, channels):
    picture, preparation = (
        photo.resize((1443, 1022)).convert(mode),
        Preparation(40, 48, channels, "pad", staged=True),
    )
    if mode == "RGBA":
        picture.putalpha(200)
    frame, expected = np.asarray(picture), prepare(picture, preparation)
    assert difference(expected, prepare(picture, replace(preparation, staged=False))) <= 2
    from_opencv = frame if mode == "L" else frame[..., [2, 1, 0, 3][: len(mode)]]
    for image, bgr in ((frame, False), (np.asfortranarray(frame), False), (from_opencv, True)):
        assert difference(prepare(image, preparation, bgr=bgr), expected) == 0


def test_the_largest_blocks_do_not_overflow():
    white = np.full((6000, 6000), 255, np.uint8)
    assert (prepare(white, Preparation(8, 8, 1, staged=True)) == 255).all()


def test_staged_resizing_averages_a_sensors_noise():
    """A resize that skips pixels would pass all of it on, to a guard calibrated on clean stills."""
    frame = np.random.default_rng(0).normal(128, 20, (1080, 1920, 3)).round().astype(np.uint8)
    prepared = prepare(frame, Preparation(224, 224, 3, staged=True))
    assert prepared.std() < 20 / 4.8 and prepared.mean() == pytest.approx(128, abs=0.2)


def test_pad_keeps_the_whole_image_centred():
    prepared = prepare(np.full((10, 40), 200, np.uint8), Preparation(8, 8, 1, "pad"))
    assert prepared[:, 0, 0].tolist() == [0, 0, 0, 200, 200, 0, 0, 0]


@pytest.mark.parametrize("size", [(48, 40), (100, 70)])
def test_camera_frames(photo, size):
    frame = np.asarray(photo.resize(size))
    strided = np.repeat(frame, 2, 1)[:, ::2]
    for image, bgr in (
        (frame[..., ::-1], True),
        (strided, False),
        (np.asfortranarray(frame), False),
    ):
        prepared = prepare(image, SMALL, bgr=bgr)
        assert prepared.flags.c_contiguous and (prepared == prepare(frame, SMALL)).all()


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((40, 48, 3), np.float32), "not uint8.*255"),
        (np.zeros((3, 40, 48), np.uint8), r"transpose\(1, 2, 0\)"),
        (np.zeros((2, 40, 48, 3), np.uint8), "predict_batch"),
        (np.zeros((0, 48, 3), np.uint8), "not one image"),
        (Image.new("F", (9, 9)), "8 or 16 bits"),
        (Image.new("L", (1, 60_000)), "limit"),
        (None, "not an image"),
        ("no/such.png", "no/such.png does not exist"),
    ],
)
def test_bad_images_are_refused_with_the_fix(image, message):
    with pytest.raises(ImageError, match=message):
        prepare(image, SMALL)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_truncated_and_huge_files_are_refused(photo, tmp_path):
    photo.save(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:5000])
    Image.new("1", (10_000, 10_000)).save(tmp_path / "huge.png")
    for name, message in (("cut.jpg", "truncated"), ("huge.png", "limit is 80,000,000")):
        with pytest.raises(ImageError, match=message):
            prepare(tmp_path / name, SMALL)


@pytest.mark.filterwarnings("error")
def test_a_huge_file_is_one_images_error_where_warnings_are_errors(tmp_path):
    Image.new("1", (10_000, 10_000)).save(tmp_path / "huge.png")
    with pytest.raises(ImageError, match="exceeds limit"):
        prepare(tmp_path / "huge.png", SMALL)


def test_decoding_leaves_other_threads_their_warning_filters(photo, tmp_path):
    class Watched(os.PathLike):
        def __fspath__(self):
            seen.append(list(warnings.filters))
            return str(tmp_path / "a.png")

    seen = []
    photo.save(tmp_path / "a.png")
    prepare(Watched(), SMALL)
    assert seen and all(filters == warnings.filters for filters in seen)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_pillows_even_beside_a_damaged_tag(photo, tmp_path, orientation):
    tags = (
        struct.pack("<HHII", 0x0112, 3, 1, orientation),
        struct.pack("<HHI4s", 0x0128, 2, 3, b"in"),
    )
    for count in (1, 2):
        exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, count) + b"".join(tags[:count]) + bytes(4)
        photo.save(tmp_path / f"{count}.jpg", exif=exif)
    expected = prepare(np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "1.jpg"))), SMALL)
    assert all(difference(prepare(file, SMALL), expected) == 0 for file in tmp_path.iterdir())


def test_32_bit_integers_are_refused_and_16_bit_pgm_is_read(photo, tmp_path):
    grey = np.asarray(photo.convert("L"))
    Image.fromarray(grey.astype(np.int32)).save(tmp_path / "a.tif")
    with pytest.raises(ImageError, match="8 or 16 bits"):
        prepare(tmp_path / "a.tif", SMALL)
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "a.pgm")
    assert difference(prepare(tmp_path / "a.pgm", SMALL), prepare(grey, SMALL)) == 0


def test_a_large_transparent_image_is_laid_on_white_whole():
    pixels = np.random.default_rng(0).integers(0, 256, (1500, 1001, 4), np.uint8)
    whole = Image.alpha_composite(Image.new("RGBA", (1001, 1500), "white"), Image.fromarray(pixels))
    assert decode(pixels) == whole.convert("RGB")


@pytest.mark.filterwarnings("ignore")
@given(
    st.sampled_from(["png", "jpeg", "tiff", "gif", "bmp", "webp"]),
    st.integers(0, 300),
    st.integers(1, 255),
)
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, form, place, change):
    content, path = io.BytesIO(), tmp_path_factory.getbasetemp() / "damaged"
    Image.effect_mandelbrot((20, 20), (-2, -1, 1, 1), 50).save(content, form)
    content.getbuffer()[place % content.tell()] ^= change
    path.write_bytes(content.getvalue())
    try:
        assert prepare(path, SMALL).shape == SMALL.shape
    except ImageError as error:
        assert str(error).endswith(("again.", "down.", "bits."))


@pytest.mark.parametrize("suffix", ["avif", "heic"])
def test_phone_photographs_are_read_upright(photo, tmp_path, suffix):
    small, path = photo.resize((96, 64)), tmp_path / f"a.{suffix}"
    exif = Image.Exif()
    exif[274] = 6
    turned = small.transpose(Image.Transpose.ROTATE_90)
    saver = pillow_heif.from_pillow(turned) if suffix == "heic" else turned
    saver.save(path, quality=95, exif=exif.tobytes())
    assert np.abs(np.asarray(decode(path)) - np.asarray(small, float)).mean() < 5


def png_of_16_bit_colour(values):
    def chunk(kind, content):
        return (
            struct.pack(">I", len(content))
            + kind
            + content
            + struct.pack(">I", zlib.crc32(kind + content))
        )

    header = struct.pack(">IIBBBBB", values.shape[1], len(values), 16, 2, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    parts = chunk(b"IHDR", header), chunk(b"IDAT", zlib.compress(rows)), chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(parts)


@pytest.mark.parametrize("bits", [10, 12, 14])
def test_fewer_bits_in_sixteen_are_never_read_as_black(photo, tmp_path, bits):
    colour = np.asarray(photo.resize((40, 30)))
    values = (colour / 255 * (2**bits - 1)).round().astype(np.uint16)
    for name in ("a.png", "a.tif"):
        Image.fromarray(values[..., 0]).save(tmp_path / name)
    (tmp_path / "b.png").write_bytes(png_of_16_bit_colour(values))
    for name in ("a.png", "a.tif", "b.png"):
        with pytest.raises(ImageError, match=f"{bits}-bit data"):
            decode(tmp_path / name)
    (tmp_path / "b.png").write_bytes(png_of_16_bit_colour(values << (16 - bits)))
    assert difference(decode(tmp_path / "b.png"), colour) <= 1
    header = b"P5 40 30 %d\n" % (2**bits - 1)
    (tmp_path / "a.pgm").write_bytes(header + values[..., 0].astype(">u2").tobytes())
    assert difference(decode(tmp_path / "a.pgm"), colour[..., 0]) <= 1


def test_a_dark_image_that_was_scaled_up_is_read(photo, tmp_path):
    dark = np.asarray(photo.convert("L")) // 20
    Image.fromarray(dark.astype(np.uint16) * 257).save(tmp_path / "a.png")
    assert np.array_equal(decode(tmp_path / "a.png"), dark)


@pytest.mark.parametrize("suffix", ["tif", "gif", "webp", "png"])
def test_several_pages_are_refused(photo, tmp_path, suffix):
    small, path = photo.resize((40, 30)), tmp_path / f"a.{suffix}"
    small.save(path, save_all=True, append_images=[small.rotate(180)])
    with pytest.raises(ImageError, match="several pages or frames"):
        decode(path)


def test_a_preview_is_no_page_and_a_colour_profile_changes_nothing(photo, tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("LAB")).tobytes()
    photo.save(
        tmp_path / "a.tif", save_all=True, append_images=[photo.reduce(4)], icc_profile=profile
    )
    assert np.array_equal(decode(tmp_path / "a.tif"), photo)


def test_an_hdr_still_is_refused(photo, tmp_path):
    heif = pillow_heif.from_pillow(photo.resize((64, 64)))
    heif.save(tmp_path / "a.heic", transfer_characteristics=16)
    with pytest.raises(ImageError, match="HDR"):
        decode(tmp_path / "a.heic")


LARGE = Preparation(224, 224, 3, "crop", "bicubic", (256, 256), staged=True, direct=True)


@pytest.mark.parametrize("method", ["bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize(
    ("size", "resize", "box"),  # the model's own cut, to the nearest pixel of the frame
    [
        ((1920, 1080), "crop", (489, 68, 1435, 1013)),
        ((1920, 1080), "stretch", (120, 68, 1800, 1013)),
        ((1001, 3003), "crop", (63, 1064, 938, 1939)),
    ],
)
def test_a_large_frame_is_filtered_as_pillow_filters_it(photo, method, size, resize, box):
    frame, form = (
        np.asarray(photo.resize(size)),
        replace(LARGE, interpolation=method, resize=resize),
    )
    ours = prepare(frame, form)
    theirs = Image.fromarray(frame).crop(box).resize((224, 224), Image.Resampling[method.upper()])
    assert np.abs(ours - np.asarray(theirs, float)).mean() < 0.6  # as for a hub's preprocessing
    for other, bgr in ((frame[..., ::-1], True), (Image.fromarray(frame), False)):
        assert np.array_equal(prepare(other, form, bgr=bgr), ours)


@pytest.mark.parametrize("method", ["bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("period", [2, 2.3, 2.7, 3, 3.5, 4.1])
def test_stripes_too_fine_to_show_become_grey(method, axis, period):
    """Of a swing of 254 levels, a resize that skips pixels leaves nearly all."""
    wave = 127.5 + 127 * np.cos(2 * np.pi * np.indices((1080, 1920))[axis] / period)
    frame = wave.round().astype(np.uint8)[..., None].repeat(3, 2)
    forms = (replace(LARGE, interpolation=method, staged=staged) for staged in (True, False))
    ours, pillows = (prepare(frame, form)[3:-3, 3:-3].astype(int) for form in forms)
    assert np.ptp(ours) <= np.ptp(pillows) + 8 <= 25 and abs(ours.mean() - 127.5) < 4


def test_format_3_keeps_its_bytes_of_a_large_frame():
    frame = (np.indices((1080, 1920, 3)).prod(0) * 37 % 251).astype(np.uint8)
    assert zlib.crc32(prepare(frame, replace(LARGE, direct=False))) == 3785207855  # as 0.2.0 gives
