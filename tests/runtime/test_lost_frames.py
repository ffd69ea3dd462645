"""No frame that is built on a lost one is given, and no whole video is taken for damaged."""

import contextlib

import av
import numpy as np
import pytest

import demur

_X265 = "log-level=none:pools=none:scenecut=0:keyint=12:"
ENCODINGS = {
    "camera": ("libx264", {"tune": "zerolatency", "profile": "baseline"}),
    "slices": ("libx264", {"bf": "0", "x264-params": "slices=3:cqm=jvt"}),
    "B-frames": ("libx264", {"x264-params": "bframes=3:b-adapt=0:b-pyramid=normal"}),
    "open groups": ("libx264", {"x264-params": "bframes=3:b-adapt=0:open-gop=1"}),
    "interlaced": ("libx264", {"bf": "0", "x264-params": "interlaced=1"}),
    "H.265": ("libx265", {"x265-params": _X265 + "bframes=0"}),
    "H.265 B-frames": ("libx265", {"x265-params": _X265 + "bframes=3:b-adapt=0"}),
}


def saved_without(path, source, lost):
    with av.open(source) as whole, av.open(path, "w") as file:
        stream = file.add_stream_from_template(whole.streams.video[0])
        for at, packet in enumerate(packet for packet in whole.demux() if packet.size):
            if at not in lost:
                packet.stream = stream
                file.mux(packet)
    return path


def encoded(path, photo, encoding, count=36, **more):
    codec, options = ENCODINGS[encoding]
    options = {"g": "12", "sc_threshold": "0", "threads": "1"} | options | more
    with av.open(path, "w") as file:
        stream = file.add_stream(codec, 25, options, width=96, height=96, pix_fmt="yuv420p")
        for at in range(count):
            pixels = np.roll(photo[100:196, 100:196], 3 * at, 1) // 2 + np.uint8(at)
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        file.mux(stream.encode())
    return path


def read(path):
    """The frames' bytes, and whether an error followed."""
    found = []
    with contextlib.suppress(demur.ImageError):
        found.extend(frame.pixels.tobytes() for frame in demur.read_video(path))
        return found, False
    return found, True


@pytest.mark.parametrize("suffix", [".mkv", ".ts"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_whichever_frames_are_lost_only_true_ones_are_given(photo, tmp_path, encoding, suffix):
    source = encoded(tmp_path / "whole.mp4", photo, encoding)
    whole, failed = read(saved_without(tmp_path / f"a{suffix}", source, []))
    assert len(whole) == 36 and not failed
    for lost in [*([at] for at in range(1, 20)), range(3, 6), range(10, 15)]:
        found, failed = read(saved_without(tmp_path / f"a{suffix}", source, lost))
        assert set(found) <= set(whole), lost
        assert failed or len(found) == 36 - len(lost), lost
        assert found[-10:] == whole[-10:], "it goes on at a key frame"


@pytest.mark.parametrize("burst", [1, 2, 14, 15, 17])
def test_a_burst_is_noticed_across_the_end_of_the_count(photo, tmp_path, burst):
    """The count runs to 16 here."""
    source = encoded(tmp_path / "whole.mp4", photo, "camera", 60, g="100")
    assert not read(source)[1]
    found, failed = read(saved_without(tmp_path / "a.mkv", source, range(15, 15 + burst)))
    assert failed and len(found) == 15


@pytest.mark.parametrize("at", range(1, 9))
def test_no_frame_is_given_that_leans_on_a_damaged_later_one(photo, tmp_path, at):
    path = encoded(tmp_path / "a.mkv", photo, "B-frames", qp="10")
    whole, _ = read(path)
    with av.open(path) as video:
        packet = [bytes(packet) for packet in video.demux()][at]
    kept = len(packet) // 3
    path.write_bytes(path.read_bytes().replace(packet, packet[:kept] + bytes(len(packet) - kept)))
    found, failed = read(path)
    assert failed and set(found) <= set(whole)


@pytest.mark.parametrize("encoding", ["camera", "H.265"])
def test_no_frame_is_built_on_one_that_lost_a_transport_packet(photo, tmp_path, encoding):
    path = encoded(tmp_path / "a.ts", photo, encoding)
    content, (whole, _) = path.read_bytes(), read(path)
    with av.open(path) as video:
        start = [packet.pos for packet in video.demux() if packet.is_keyframe][1]
    for at in range(start - 2 * 188, start + 6 * 188, 188):
        path.write_bytes(content[:at] + content[at + 188 :])
        assert set(read(path)[0]) <= set(whole), at - start
