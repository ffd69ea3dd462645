"""Cameras on the loopback address: MJPEG over HTTP, and H.264 from a real RTSP server."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import demur
from demur.images import live
from tests.cameras import (
    SECRET,
    Camera,
    command,
    first_frames,
    free_port,
    needs_a_server,
    rtsp_camera,
    serving,
)
from tests.helpers import write_video


def test_a_slow_reader_gets_the_newest_frame_and_the_count_of_the_rest():
    with serving(camera := Camera()) as address:
        frames, ages = [], []
        for frame in itertools.islice(demur.read_video(address), 8):
            frames.append(frame)
            ages.append((camera.sent - int(frame.pixels[0, 0, 0]) + 1) % 256)
            start = camera.sent
            while camera.sent < start + 15:
                time.sleep(0.01)
    assert min(ages[4:]) < 10  # reading them all, it would be 60 behind by now
    assert sum(frame.skipped + 1 for frame in frames) == frames[-1].number + 1 > 50


def test_it_reconnects_and_tells_of_silence(monkeypatch):
    monkeypatch.setattr(live, "SILENT_SECONDS", 1)
    port, silences = free_port(), []
    with contextlib.ExitStack() as servers:

        def restart():
            if not silences:
                servers.enter_context(serving(Camera(), port))
            silences.append(True)

        with serving(Camera(), port) as address:
            patient, plain = (
                demur.read_video(address, on_silence=restart),
                demur.read_video(address),
            )
            first, _ = next(patient), next(plain)
        with pytest.raises(demur.ImageError, match="has sent no frame") as caught:
            list(plain)
        assert SECRET not in str(caught.value)
        later = next(frame for frame in patient if silences)
        patient.close()
    assert later.number > first.number and later.time > first.time + 1


def test_a_recording_on_a_server_is_read_whole_and_cannot_name_a_file(tmp_path):
    frames = np.arange(40, dtype=np.uint8).repeat(32 * 32).reshape(40, 32, 32, 1)
    video = write_video(tmp_path / "a.mkv", frames)
    segment = write_video(tmp_path / "a.ts", frames, "libx264", "yuv420p")
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nfile:{segment}\n#EXT-X-ENDLIST\n"

    def respond(request, _):
        file = segment if request.path.endswith("ts") else video
        body = playlist.encode() if request.path.endswith("m3u8") else file.read_bytes()
        request.send_response(200)
        request.send_header("Content-Length", str(len(body)))
        request.end_headers()
        request.wfile.write(body)

    with serving(respond) as address:
        assert [frame.pixels[0, 0, 0] for frame in demur.read_video(address)] == [*range(40)]
        assert len(list(itertools.islice(demur.read_video(f"{address}.ts"), 50))) == 40
        with pytest.raises(demur.ImageError, match="Cannot open"):
            next(demur.read_video(f"{address}.m3u8"))


def test_nothing_may_follow_a_camera(cli, guard_path):
    result = cli("run", guard_path, "/dev/video986", "/dev/video987")
    assert result.exit_code == 1 and "one command for each camera" in result.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_run_cleanly(guard_path, tmp_path, number):
    with (
        serving(Camera()) as address,
        command("run", guard_path, address, "--keep", tmp_path) as run,
    ):
        first = [json.loads(run.stdout.readline()) for _ in range(5)]
        run.send_signal(number)
        rest = "".join(run.communicate())
    table = (tmp_path / "kept-verdicts.csv").read_text("utf-8")
    assert run.returncode == 0 and "Traceback" not in rest and "skipped" in first[0]
    assert SECRET not in f"{first}{rest}{table}" and "http://127.0.0.1" in table
    assert len(table.splitlines()) == 1 + len(list(tmp_path.glob("*.png")))


@pytest.mark.workstation
@needs_a_server
def test_the_monitor_outlives_a_restart_of_an_rtsp_server(guard, guard_path, digits, tmp_path):
    port, images, state = free_port(), digits["fresh"][0], tmp_path / "state.json"

    def wait_for_more_frames_than(count):
        for _ in range(600):
            if state.exists() and (saved := guard.monitor(state=state.read_text())).frames > count:
                return saved
            time.sleep(0.1)
        raise TimeoutError

    with contextlib.ExitStack() as stack:
        with rtsp_camera(port, tmp_path, images) as address:
            run = stack.enter_context(command("monitor", guard_path, address, "--state", state))
            stack.callback(run.kill)
            wait_for_more_frames_than(0)
        alarm = json.loads(run.stdout.readline())["alarm"]
        assert alarm["cause"] == guard.monitor(state=state.read_text()).alarm.cause == "silent"
        # The same pictures again would be a replay, which the monitor rightly calls frozen.
        with rtsp_camera(port, tmp_path, digits["data"][0]):
            assert wait_for_more_frames_than(alarm["frame"]).alarm is None
            run.terminate()
            out, err = run.communicate()
    totals = json.loads(out)
    assert (run.returncode, totals["alarms"]) == (1, 1) and SECRET not in out + err
    assert totals["frames"] == guard.monitor(state=state.read_text()).frames


@needs_a_server
def test_a_camera_skips_and_counts_the_frames_that_are_built_on_a_lost_one(tmp_path):
    """The scene turns bright with the frame that is lost, four after each second key frame."""
    images = np.repeat([40, 200], [4, 16]).astype(np.uint8).repeat(28 * 28).reshape(20, 28, 28, 1)
    with rtsp_camera(free_port(), tmp_path, images, lost=[4]) as address:
        frames = first_frames(address, 60)
    dark = np.array([frame.pixels.mean() < 120 for frame in frames])
    assert dark.any() and np.convolve(dark, np.ones(5), "valid").max() != 5
    assert sum(frame.skipped >= 5 for frame in frames) >= 3


def test_a_signal_ends_a_run_whose_reader_has_stalled(guard_path):
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writing, bytes(4096))
    os.set_blocking(writing, True)
    with serving(camera := Camera()) as address:
        line = [sys.executable, "-m", "demur", "run", guard_path, address, "--threads", "1"]
        with subprocess.Popen(line, stdout=writing, stderr=subprocess.DEVNULL) as run:
            try:
                while camera.sent < 200 and run.poll() is None:
                    time.sleep(0.05)
                run.terminate()
                assert run.wait(60) == 128 + signal.SIGTERM
            finally:
                run.kill(), os.close(reading), os.close(writing)
