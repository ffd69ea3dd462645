"""Cameras on the loopback address: MJPEG over HTTP, and H.264 from a real RTSP server."""

import contextlib
import io
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

import demur
from demur.addresses import without_password
from demur.cli.common import printable
from demur.images import live
from tests.helpers import write_video

SECRET = "hunter2"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def serving(respond, port=0):
    """`respond(handler, stopped)` answers each request."""
    stopped = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with contextlib.suppress(OSError):
                respond(self, stopped)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"http://admin:{SECRET}@127.0.0.1:{server.server_port}/video"
        finally:
            stopped.set()
            server.shutdown()


class Camera:
    """Each frame's brightness counts the frames sent."""

    sent = 0

    def __call__(self, request, stopped):
        request.send_response(200)
        request.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        request.end_headers()
        while not stopped.wait(0.01):
            self.sent += 1
            Image.new("L", (64, 48), self.sent % 256).save(
                jpeg := io.BytesIO(), "JPEG", quality=100
            )
            head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {jpeg.tell()}\r\n\r\n"
            request.wfile.write(head.encode() + jpeg.getvalue() + b"\r\n")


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


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("rtsp://admin:{}@127.0.0.1:554/main", "rtsp://127.0.0.1:554/main"),
        ("RTMP://admin:a@ {}@127.0.0.1/main", "RTMP://127.0.0.1/main"),
        ("http://admin:a@b/{}#c@127.0.0.1/main", "http://***"),
        ("http://127.0.0.1/video?u=admin&p={}", "http://127.0.0.1/video"),
        ("http://127.0.0.1/video?pwd=P@{}", "http://***"),
        ("rtsp://127.0.0.1/user=admin_password={}_channel=1", "rtsp://127.0.0.1/***"),
        ("admin:{}@127.0.0.1/main", "***"),
        ("/data/cam1:/img@2x.png", "/data/cam1:/img@2x.png"),
        ("C:/frames/img@2x.png", "C:/frames/img@2x.png"),
    ],
)
def test_no_password_is_shown(address, shown):
    assert without_password(address.format(SECRET)) == shown == printable(shown)


def test_nothing_may_follow_a_camera(cli, guard_path):
    result = cli("run", guard_path, "/dev/video986", "/dev/video987")
    assert result.exit_code == 1 and "one command for each camera" in result.stderr


def test_no_error_holds_a_password(cli, guard_path):
    with serving(lambda request, _: request.send_error(401)) as refusing:
        closed = f"rtsp://admin:{SECRET}@127.0.0.1:{free_port()}/main"
        for address in (refusing, closed, closed.replace("rtsp", "ftp"), Path(closed)):
            with pytest.raises(demur.ImageError, match=r"Cannot (open|read)") as caught:
                next(demur.read_video(address))
            assert SECRET not in str(caught.value) and caught.value.__context__ is None
            for words in (("run", guard_path, address, "--json"), ("monitor", address, guard_path)):
                result = cli(*words)
                assert result.exit_code == 1 and SECRET not in result.output
    with pytest.raises(demur.ImageError, match="Cannot open /dev/video987"):
        next(demur.read_video("/dev/video987"))


def command(*words):
    words = [sys.executable, "-m", "demur", *words, "--threads", "1", "--json"]
    return subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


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


@contextlib.contextmanager
def rtsp_camera(port, folder, images):
    others = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False)
    user = {
        "user": "admin",
        "pass": SECRET,
        "permissions": [{"action": "publish"}, {"action": "read"}],
    }
    settings = {"rtspAddress": f"127.0.0.1:{port}", "rtspTransports": ["tcp"], "paths": {"cam": {}}}
    (folder / "mtx.yml").write_text(json.dumps(settings | others | {"authInternalUsers": [user]}))
    address, stopped = f"rtsp://admin:{SECRET}@127.0.0.1:{port}/cam", threading.Event()

    def publish():
        with av.open(address, "w", "rtsp", {"rtsp_transport": "tcp"}) as out:
            options = {"tune": "zerolatency", "g": "10"}
            stream = out.add_stream("libx264", 50, options, width=28, height=28, pix_fmt="yuv420p")
            for image in itertools.cycle(images):
                out.mux(stream.encode(av.VideoFrame.from_ndarray(image[..., 0], "gray")))
                if stopped.wait(0.02):
                    return

    program = Path(os.environ["DEMUR_TEST_PLATFORMS"], "camera", "bin", "mediamtx")
    publisher = threading.Thread(target=publish)
    with subprocess.Popen([program, "mtx.yml"], cwd=folder, stdout=subprocess.PIPE) as server:
        try:
            assert any(b"[RTSP]" in line for line in server.stdout)
            publisher.start()
            assert any(b"is publishing" in line for line in server.stdout)
            yield address
        finally:
            stopped.set()
            if publisher.ident:
                publisher.join()
            server.kill()


@pytest.mark.workstation
@pytest.mark.skipif(
    "DEMUR_TEST_PLATFORMS" not in os.environ, reason="needs .ci/platforms' mediamtx"
)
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
        with rtsp_camera(port, tmp_path, images):
            assert wait_for_more_frames_than(alarm["frame"]).alarm is None
            run.terminate()
            out, err = run.communicate()
    totals = json.loads(out)
    assert (run.returncode, totals["alarms"]) == (1, 1) and SECRET not in out + err
    assert totals["frames"] == guard.monitor(state=state.read_text()).frames
