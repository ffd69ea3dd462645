import json
import sys

import av
import numpy as np
import pytest

import demur
from demur.data.opening import open_images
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
