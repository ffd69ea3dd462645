"""Pictures as other tools hand them over: the right one, or a refusal."""

import io
import os
import pickle
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from PIL import Image, PngImagePlugin

import demur
from demur.data.text import read_text
from demur.field import kept_folder
from demur.images import direct
from demur.images.decoding import decode
from demur.images.preparing import Preparation, prepare
from demur.images.regions import crops_of
from tests.helpers import write_video

LARGE = Preparation(96, 96, 3, staged=True, direct=True)


@pytest.mark.parametrize("bgr", [False, True])
@pytest.mark.parametrize("size", [(96, 96), (300, 200), (1280, 720)])
def test_a_fourth_byte_of_zero_is_padding(photo, size, bgr):
    picture = np.asarray(Image.fromarray(photo).resize(size))
    padded = np.pad(picture, [(0, 0), (0, 0), (0, 1)])
    assert np.array_equal(prepare(padded, LARGE, bgr=bgr), prepare(picture, LARGE, bgr=bgr))
    assert decode(padded, bgr=bgr) == decode(picture, bgr=bgr)
    assert np.array_equal(crops_of(padded, [[2, 2, 9, 9]], bgr)[0], picture[2:9, 2:9])
    padded[-1, -1, 3] = 255  # now it is a picture that is mostly transparent
    assert (prepare(crops_of(padded, [[2, 2, 9, 9]], bgr)[0], LARGE, bgr=bgr) == 255).all()


def tiff(planes, photometric):
    """Uncompressed, with a strip for each plane."""
    (count, height, width), size = planes.shape, planes[0].nbytes
    tags = {256: [width], 257: [height], 258: [8 * planes.itemsize] * count, 259: [1]}
    tags |= {262: [photometric], 273: [8 + size * at for at in range(count)], 277: [count]}
    tags |= {278: [height], 279: [size] * count, 284: [1 if count == 1 else 2]}
    body, directory = planes.tobytes(), struct.pack("<H", len(tags))
    for tag, numbers in tags.items():
        packed = struct.pack(f"<{len(numbers)}H", *numbers)
        field = packed if len(packed) <= 4 else struct.pack("<I", 8 + len(body))
        body += packed * (len(packed) > 4)
        directory += struct.pack("<HHI4s", tag, 3, len(numbers), field)
    return b"II*\0" + struct.pack("<I", 8 + len(body)) + body + directory + bytes(4)


@pytest.mark.parametrize(("depth", "top"), [("u1", 255), ("<u2", 65535)])
def test_tiffs_in_planes_or_with_zero_for_white(photo, depth, top):
    picture = photo[100:132, 100:140]
    planes = (picture.transpose(2, 0, 1).astype(int) * (top // 255)).astype(depth)
    for photometric, values in ((1, planes[:1]), (0, top - planes[:1])):
        assert np.array_equal(decode(tiff(values.astype(depth), photometric)), picture[..., 0])
    if top == 255:
        assert np.array_equal(decode(tiff(planes, 2)), picture)
    else:
        with pytest.raises(demur.ImageError, match="a plane for each colour"):
            decode(tiff(planes, 2))


@pytest.mark.parametrize("transfer", [13, 16, 18])
@pytest.mark.parametrize("form", ["PNG", "AVIF", "JPEG"])
def test_an_hdr_still_is_refused_as_hdr_video_is(photo, form, transfer):
    (chunks := PngImagePlugin.PngInfo()).add(b"cICP", bytes([9, transfer, 0, 1]))
    profile = {"icc_profile": bytes(128) + b"cicp" + bytes([0, 0, 0, 0, 9, transfer, 0, 1])}
    options = profile if form == "JPEG" else {"pnginfo": chunks}
    Image.fromarray(photo[:32, :32]).save(saved := io.BytesIO(), form, **options)
    content = bytearray(saved.getvalue())
    if form == "AVIF":
        struct.pack_into(">HH", content, content.index(b"nclx") + 4, 9, transfer)
    for image in (content, Image.open(io.BytesIO(content))):
        if transfer == 13:  # sRGB
            assert decode(image).size == (32, 32)
        else:
            with pytest.raises(demur.ImageError, match="HDR"):
                decode(image)


@pytest.mark.parametrize("size", [(1280, 720), (1282, 722)])
def test_looking_at_a_frame_or_copying_it_does_not_change_it(photo, tmp_path, size):
    picture = np.asarray(Image.fromarray(photo).resize(size))
    [frame] = demur.read_video(write_video(tmp_path / "a.mkv", [picture], "mpeg4", "yuv420p"))
    unseen = prepare(frame, LARGE)
    assert frame.pixels.any() and pickle.dumps(frame)
    assert np.array_equal(prepare(frame, LARGE), unseen)
    frame.pixels[300:400, 600:700] = 0
    assert np.array_equal(prepare(frame, LARGE), prepare(frame.pixels, LARGE))


def test_an_image_may_arrive_as_bytes(guard, photo, tmp_path):
    Image.fromarray(photo).save(path := tmp_path / "a.jpg")
    content, expected = path.read_bytes(), guard.predict(path).score
    with path.open("rb") as file:
        for image in (content, bytearray(content), memoryview(content), io.BytesIO(content), file):
            assert guard.predict(image).score == expected
        assert not file.closed
    with pytest.raises(demur.ImageError, match="several images"):
        guard.predict_batch(content)
    for damaged in (b"", content[:300], photo.tobytes()):
        with pytest.raises(demur.ImageError, match="Cannot read the image"):
            guard.predict(damaged)


def test_run_judges_the_images_of_a_data_set(cli, guard, guard_path, digits, tmp_path):
    images = digits["fresh"][0][:3]
    np.savez(tmp_path / "d.npz", images=images)
    result = cli(
        "run", guard_path, tmp_path / "d.npz", "--keep", tmp_path / "k", "--keep-random", 1
    )
    expected = [[f"d.npz[{at}]", v.label] for at, v in enumerate(guard.predict_batch(images))]
    assert [line.split()[:2] for line in result.stdout.splitlines()] == expected
    assert result.exit_code == 0 and len(list(tmp_path.glob("k/*.png"))) == 3


def test_a_guard_loads_in_a_program_with_no_console(guard_path):
    program = (
        "import os, sys; sys.stdout = sys.stderr = None; import demur; demur.load(sys.argv[1])\n"
        "from demur.engine.sessions import _captured_output\n"
        "os.closerange(0, 3)\n"
        "with _captured_output([]): pass"
    )
    assert subprocess.run([sys.executable, "-c", program, guard_path]).returncode == 0


@pytest.mark.skipif(os.name == "nt", reason="it makes a named pipe and a link")
def test_a_state_replaces_neither_a_device_nor_a_link(cli, guard_path, tmp_path):
    Image.new("L", (28, 28)).save(image := tmp_path / "a.png")
    os.mkfifo(pipe := tmp_path / "pipe")
    result = cli("monitor", guard_path, image, "--state", pipe)
    assert result.exit_code == 1 and "left alone" in result.stderr and pipe.is_fifo()
    (link := tmp_path / "link").symlink_to(tmp_path / "state.json")
    cli("monitor", guard_path, image, "--state", link)
    assert link.is_symlink() and "frames" in link.read_text()


def test_a_keeper_does_not_wait_for_its_lock_for_ever(guard, digits, tmp_path, monkeypatch):
    monkeypatch.setattr(kept_folder, "_LOCK_SECONDS", 0.1)
    image, keeper = digits["fresh"][0][0], guard.keeper(tmp_path, random=1)
    with FileLock(tmp_path / ".lock"), pytest.warns(RuntimeWarning, match="holds its lock"):
        assert keeper.offer(image, guard.predict(image)) is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["½ \n", "€,é\r\n", "Größe,“q”\n"])
def test_text_is_read_by_a_fixed_rule(tmp_path, text, encoding):
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a.csv") == text


def test_text_in_an_unknown_encoding_is_refused(tmp_path):
    (tmp_path / "a.csv").write_bytes("a.png,合格。\n".encode("shift_jis"))
    with pytest.raises(demur.DemurError, match="unknown encoding"):
        read_text(tmp_path / "a.csv")


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "lanczos"])
def test_pic_scale_still_gives_the_pixels_that_guards_were_calibrated_on(interpolation):
    """Its kernels for other processors may round a level apart."""
    stored = np.load(Path(__file__).parents[1] / "fixtures" / "pic-scale.npz")[interpolation]
    found = np.asarray(direct.shrunk(pattern(), (32, 24), interpolation))
    assert np.abs(found - stored.astype(int)).max() <= 1


def pattern():
    down, across, colour = np.ogrid[:720, :1280, :3]
    return ((down // (7 + 20 * colour) * 97 + across // 33 * across // 5) % 256).astype(np.uint8)
