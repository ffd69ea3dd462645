import contextlib
import gc
import json
import pickle
import subprocess
import sys
import threading
import types
from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

import demur
from demur.data.opening import open_images
from demur.images.preparing import Preparation, prepare
from tests.helpers import write_video

FORMS = {
    "a.mkv": ("mpeg4", None),
    "a.avi": ("mpeg4", None),
    "a.mp4": ("libx264", {"movflags": "faststart"}),
    "a.webm": ("libvpx", None),
}


@pytest.fixture(scope="module")
def noise():
    return np.random.default_rng(0).integers(0, 256, (60, 32, 48, 3), np.uint8)


def test_run_gives_each_frames_verdict_with_its_number_and_time(
    cli, guard, guard_path, digits, tmp_path
):
    images = digits["fresh"][0][:12]
    result = cli("run", guard_path, write_video(tmp_path / "clip.mkv", images), "--json")
    found = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.exit_code == 0
    assert [(r["frame"], r["time"]) for r in found] == [(n, n / 25) for n in range(12)]
    expected = [verdict.score for verdict in guard.predict_batch(images)]
    assert [r["score"] for r in found] == pytest.approx(expected, abs=1e-3)
    assert "clip.mkv#11 0.44 s" in cli("run", guard_path, tmp_path).stdout


@pytest.mark.parametrize("turns", [0, 1, 2, 3])
@pytest.mark.parametrize("mirrored", [False, True])
def test_rotation_is_honoured(noise, tmp_path, turns, mirrored):
    def turn(stream):
        stream.set_display_rotation(90 * turns, hflip=mirrored)

    path = write_video(tmp_path / "a.mov", noise[:1], "png", "rgb24", prepare=turn)
    [frame] = demur.read_video(path)
    expected = np.rot90(noise[0], turns)
    assert np.array_equal(frame.pixels, expected[:, ::-1] if mirrored else expected)


@pytest.mark.parametrize("name", FORMS)
def test_a_truncated_file_gives_its_frames_and_then_an_error(noise, tmp_path, name):
    codec, options = FORMS[name]
    path = write_video(tmp_path / name, noise, codec, "yuv420p", options)
    whole = [frame.pixels for frame in demur.read_video(path)]
    assert len(whole) == len(open_images(path, labelled=False)) == 60
    with av.open(path) as video:
        boundary = [packet.pos for packet in video.demux()][30]
    content = path.read_bytes()
    for length in (boundary, boundary + 100):
        path.write_bytes(content[:length])
        found = []
        with pytest.raises(demur.ImageError, match=r"truncated or damaged .* gave \d+ frames"):
            found.extend(frame.pixels for frame in demur.read_video(path))
        assert 25 <= len(found) <= 31 and np.array_equal(found[:25], whole[:25])


def test_one_bad_frame_or_tag_costs_no_other_frame(noise, tmp_path):
    def titled(stream):
        stream.container.metadata["title"] = "Camera"

    path = write_video(tmp_path / "a.avi", noise, "mjpeg", "yuvj420p", prepare=titled)
    with av.open(path) as video:
        start, size = [(packet.pos, packet.size) for packet in video.demux()][8]
    content = path.read_bytes().replace(b"Camera", "Caméra".encode("latin-1"))
    path.write_bytes(content[:start] + bytes(size) + content[start + size :])
    found = []
    with pytest.raises(demur.ImageError, match="gave 59 frames"):
        found.extend(demur.read_video(path))
    assert found[-1].time == 59 / 25


def test_a_longer_sound_track_is_no_truncation(noise, tmp_path):
    for name in ("a.mkv", "a.mp4"):
        with av.open(tmp_path / name, "w") as file:
            video, sound = (
                file.add_stream("mpeg4", 25, width=48, height=32),
                file.add_stream("aac", 8000),
            )
            for image in noise[:10]:
                file.mux(video.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
            silence = av.AudioFrame.from_ndarray(np.zeros((2, 24000), np.float32), "fltp")
            silence.sample_rate = 8000
            file.mux([*video.encode(), *sound.encode(silence), *sound.encode()])
        assert len(list(demur.read_video(tmp_path / name))) == 10


def test_a_bad_video_does_not_stop_the_rest(cli, guard_path, digits, tmp_path):
    (tmp_path / "a.mp4").write_bytes(b"no video")
    write_video(tmp_path / "b.mkv", digits["fresh"][0][:2])
    result = cli("run", guard_path, tmp_path)
    assert result.exit_code == 1
    assert ["Cannot open the video" in line for line in result.stdout.splitlines()] == [1, 0, 0]


def test_without_pyav_the_extra_is_named(monkeypatch, noise, tmp_path):
    path = write_video(tmp_path / "a.mkv", noise[:1])
    monkeypatch.setitem(sys.modules, "av", None)
    for read in (lambda: next(demur.read_video(path)), lambda: open_images(path, labelled=False)):
        with pytest.raises(demur.DemurError, match="`video` extra"):
            read()


@pytest.fixture(scope="module")
def panning(photo):
    return [np.roll(photo[100:228, 100:292], 3 * at, 1) for at in range(40)]


def encode(path, frames, codec="libx264", form="yuv420p", stamps=None, options=None, **context):
    """Of PyAV's own frames, or of RGB arrays. `stamps` are in milliseconds."""
    frames = [av.VideoFrame.from_ndarray(f) if isinstance(f, np.ndarray) else f for f in frames]
    with av.open(path, "w") as file:
        size = {"width": frames[0].width, "height": frames[0].height}
        stream = file.add_stream(codec, 25, options, pix_fmt=form, **size)
        stream.codec_context.time_base = base = Fraction(1, 1000 if stamps else 25)
        for name, value in context.items():
            setattr(stream.codec_context, name, value)
        for at, frame in enumerate(frames):
            frame.pts, frame.time_base = stamps[at] if stamps else at, base
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def of_one_colour(path, rgb, weights, size=(64, 48), **tags):
    """Lossless and in the limited range, by the formula of the standard with these weights."""
    (red, _, blue), (of_red, of_blue) = np.array(rgb) / 255, weights
    luma = np.array(rgb) / 255 @ [of_red, 1 - of_red - of_blue, of_blue]
    chroma = (blue - luma) / (1 - of_blue), (red - luma) / (1 - of_red)
    frame = av.VideoFrame(*size, "yuv444p")
    levels = 16 + 219 * luma, *(128 + 112 * value for value in chroma)
    for plane, level in zip(frame.planes, levels, strict=True):
        plane.update(bytes([round(level)]) * plane.buffer_size)
    frame.colorspace = tags.get("colorspace", 2)
    return encode(path, [frame], form="yuv444p", options={"qp": "0"}, **tags)


def times_of(path):
    return [frame.time for frame in demur.read_video(path)]


BT601, BT709, BT2020 = (0.299, 0.114), (0.2126, 0.0722), (0.2627, 0.0593)


@pytest.mark.parametrize(
    ("weights", "size", "tags"),
    [
        (BT709, (64, 48), {"colorspace": 1}),
        (BT709, (64, 48), {"colorspace": 1, "color_primaries": 1, "color_trc": 9}),  # a log curve
        (BT2020, (64, 48), {"colorspace": 9, "color_primaries": 9, "color_trc": 14}),
        (BT601, (1280, 720), {"colorspace": 6}),
        (BT601, (720, 576), {}),
        (BT709, (1280, 720), {}),
        (BT709, (720, 1280), {}),
    ],
)
def test_colours_follow_the_files_matrix_or_else_its_size(tmp_path, weights, size, tags):
    [frame] = demur.read_video(
        of_one_colour(tmp_path / "a.mp4", (40, 200, 60), weights, size, **tags)
    )
    assert frame.pixels[9, 9].tolist() == pytest.approx([40, 200, 60], abs=3)


@pytest.mark.parametrize(("transfer", "name"), [(16, "PQ"), (18, "HLG")])
def test_hdr_is_refused(tmp_path, transfer, name):
    path = of_one_colour(tmp_path / "a.mp4", (9, 9, 9), BT2020, colorspace=9, color_trc=transfer)
    with pytest.raises(demur.ImageError, match=f"HDR .{name}.* SDR"):
        next(demur.read_video(path))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
@pytest.mark.parametrize("aspect", [Fraction(2), Fraction(4, 3), Fraction(1, 2)])
def test_pixels_that_are_not_square_are_stretched_as_a_player_does(tmp_path, name, aspect):
    stored = np.zeros((48, 96, 3), np.uint8)
    stored[:, 48:] = 255
    [frame] = demur.read_video(encode(tmp_path / name, [stored], sample_aspect_ratio=aspect))
    assert frame.pixels.shape == (48, 96 * aspect, 3)
    assert (frame.pixels[24, :, 0] > 128).sum() == pytest.approx(48 * aspect, abs=1)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts", "a.flv", "a.h264"])
def test_frames_that_are_stored_out_of_order_get_their_own_times(panning, tmp_path, name):
    path = encode(tmp_path / name, panning, options={"bf": "3"})
    assert times_of(path) == pytest.approx(np.arange(40) / 25)


def test_time_goes_on_through_joined_recordings(panning, tmp_path):
    path = encode(tmp_path / "a.ts", panning[:16], "mpeg4")
    content = path.read_bytes()
    path.write_bytes(content * 2)
    found = []
    with contextlib.suppress(demur.ImageError):  # the seam breaks the stream's own counter
        found.extend(frame.time for frame in demur.read_video(path))
    assert len(found) > 20 and (np.diff(found) > 0).all()


@pytest.mark.parametrize("name", ["a.avi", "a.mkv", "a.mp4"])
@pytest.mark.parametrize("steps", [[33] * 20 + [500] * 5 + [33] * 14, [20] * 30 + [700] * 9])
def test_a_variable_rate_is_no_truncation(panning, tmp_path, name, steps):
    stamps = np.cumsum([0, *steps]).tolist()
    path = encode(tmp_path / name, panning, stamps=stamps, options={"bf": "0"})
    assert times_of(path) == pytest.approx(np.array(stamps) / 1000, abs=1e-3)


def test_an_avi_that_was_written_to_a_pipe_is_whole(panning, tmp_path):
    with (tmp_path / "a.avi").open("wb") as file:
        encode(types.SimpleNamespace(write=file.write, name="a.avi"), panning, "mpeg4")
    assert len(times_of(tmp_path / "a.avi")) == 40


@pytest.mark.parametrize("name", ["cut.mkv", "cut.mp4", "cut.ts"])
@pytest.mark.parametrize("late", [0, 4])
@pytest.mark.parametrize(
    ("codec", "options"),
    [
        ("libx264", {"x264-params": "keyint=10:open-gop=1:bframes=3:b-adapt=0:repeat-headers=1"}),
        ("libx265", {"x265-params": "keyint=10:bframes=3:b-adapt=0:log-level=none:pools=none"}),
        ("mpeg2video", {"g": "10", "bf": "2"}),
    ],
)
def test_a_clip_cut_from_a_longer_one_is_whole(panning, tmp_path, codec, options, late, name):
    """At the second key frame, or a few frames before it."""
    whole = encode(tmp_path / "a.mkv", panning, codec, options=options)
    with av.open(whole) as source, av.open(tmp_path / name, "w") as cut:
        stream = cut.add_stream_from_template(source.streams.video[0])
        packets = [packet for packet in source.demux() if packet.size]
        for packet in packets[[at for at, p in enumerate(packets) if p.is_keyframe][1] - late :]:
            packet.stream = stream
            cut.mux(packet)
    found, expected = ([f.pixels for f in demur.read_video(p)] for p in (tmp_path / name, whole))
    assert 26 <= len(found) == len(open_images(tmp_path / name, labelled=False))
    assert np.array_equal(found, expected[-len(found) :])


@pytest.mark.parametrize("at", [3, 8, 11])
@pytest.mark.parametrize(
    ("name", "codec", "form"),
    [
        ("a.mp4", "libx264", "yuv420p"),
        ("a.mkv", "libx264", "yuv420p"),
        ("a.avi", "mpeg4", "yuv420p"),
        ("a.avi", "mjpeg", "yuvj420p"),
    ],
)
def test_damage_is_raised_and_no_spoilt_frame_is_given(panning, tmp_path, name, codec, form, at):
    options = {"g": "8", "bf": "0", "threads": "1"}
    path = encode(tmp_path / name, panning, codec, form, options=options)
    whole = {frame.time: frame.pixels for frame in demur.read_video(path)}
    with av.open(path) as video:
        packet = [bytes(packet) for packet in video.demux()][at]
    kept = len(packet) // 3
    path.write_bytes(path.read_bytes().replace(packet, packet[:kept] + bytes(len(packet) - kept)))
    found = []
    with pytest.raises(demur.ImageError, match="damaged"):
        found.extend(demur.read_video(path))
    assert 32 <= len(found) < 40 and all(np.array_equal(f.pixels, whole[f.time]) for f in found)


@pytest.mark.parametrize("form", ["gray16le", "rgb48le"])
def test_16_bits_that_were_never_scaled_are_refused(tmp_path, form):
    def read(*tops):
        ramps = [np.tile(np.linspace(0, top, 64), (64, 1)).astype(np.uint16) for top in tops]
        arrays = ramps if form == "gray16le" else [np.dstack([ramp] * 3) for ramp in ramps]
        frames = [av.VideoFrame.from_ndarray(array, form) for array in arrays]
        path = encode(tmp_path / "a.mkv", frames, "ffv1", form.replace("rgb48", "gbrp16"))
        return [int(frame.pixels.max()) for frame in demur.read_video(path)]

    assert read(0, 65535, 4095) == pytest.approx([0, 255, 16], abs=1)
    with pytest.raises(demur.ImageError, match="12-bit data"):
        read(0, 4095)


def test_no_frame_waits_for_the_cycle_collector(panning, tmp_path):
    path = encode(tmp_path / "a.mp4", panning)
    gc.collect()
    gc.disable()
    try:
        before = sum(isinstance(one, av.VideoFrame) for one in gc.get_objects())
        assert len(times_of(path)) == 40
        assert sum(isinstance(one, av.VideoFrame) for one in gc.get_objects()) <= before + 2
    finally:
        gc.enable()


def test_frames_go_on_after_a_time_that_steps_back(tmp_path):
    """As when an encoder starts again behind a relay."""
    frames = np.random.default_rng(0).integers(0, 256, (30, 32, 32, 3), np.uint8)
    parts = [
        write_video(tmp_path / "a.ts", frames, "libx264", "yuv420p", options).read_bytes()
        for options in ({"output_ts_offset": "30"}, None)
    ]
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    times = []
    with contextlib.suppress(demur.ImageError):  # the packets' counter jumps at the joint
        times += (frame.time for frame in demur.read_video(tmp_path / "joined.ts"))
    assert len(times) >= 58 and (np.diff(times) > 0).all()


@pytest.mark.parametrize("form", ["yuv420p", "yuvj420p", "yuv422p", "yuv444p", "yuv420p10le"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("matrix", [1, 6])
def test_a_frame_is_prepared_as_its_pixels_are(photo, tmp_path, form, channels, matrix):
    def tagged(stream):
        stream.codec_context.colorspace, stream.options = matrix, {"preset": "ultrafast"}

    picture = np.asarray(Image.fromarray(photo).resize((1282, 722)))
    [frame] = demur.read_video(
        write_video(tmp_path / "a.mp4", [picture], "libx264", form, None, tagged)
    )
    preparation = Preparation(96, 96, channels, "crop", "bicubic", staged=True, direct=True)
    quick = prepare(frame, preparation)
    assert ("pixels" in vars(frame)) == ("10" in form), "only an unusual frame is converted whole"
    # FFmpeg's fast conversion of whole frames is about a level too dark.
    assert np.abs(quick - prepare(frame.pixels, preparation).astype(float)).mean() < 1.6
    old = replace(preparation, direct=False)
    assert np.array_equal(prepare(frame, old), prepare(frame.pixels, old))


def test_a_reader_that_is_dropped_leaves_no_thread(noise, tmp_path):
    before = set(threading.enumerate())
    frames = demur.read_video(write_video(tmp_path / "a.mkv", noise))
    kept = [next(frames) for _ in range(3)]
    frames.close()
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()
    assert np.array_equal([frame.pixels for frame in kept], noise[:3])


def test_a_frame_that_is_stored_bottom_up_changed_or_copied_is_still_its_pixels(photo, tmp_path):
    picture = np.asarray(Image.fromarray(photo).resize((1280, 720)))
    preparation = Preparation(96, 96, 3, staged=True, direct=True)
    [upside_down] = demur.read_video(write_video(tmp_path / "a.avi", [picture], "amv", "yuvj420p"))
    assert np.array_equal(
        prepare(upside_down, preparation), prepare(upside_down.pixels, preparation)
    )
    [frame] = demur.read_video(write_video(tmp_path / "a.mkv", [picture], "ffv1", "yuv420p"))
    copy = pickle.loads(pickle.dumps(frame))
    assert np.array_equal(prepare(copy, preparation), prepare(frame.pixels, preparation))
    frame.pixels[:] = 0
    assert not prepare(frame, preparation).any()


def test_a_reader_may_outlive_the_main_thread_or_be_left_unfinished(noise, tmp_path):
    code = (
        "import demur, sys, threading, time\n"
        "left = demur.read_video(sys.argv[1]); next(left)\n"
        "def count(): time.sleep(0.2); print(len(list(demur.read_video(sys.argv[1]))))\n"
        "threading.Thread(target=count).start()"
    )
    command = [sys.executable, "-c", code, write_video(tmp_path / "a.mkv", noise)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout.strip(), done.stderr) == (0, "60", "")
