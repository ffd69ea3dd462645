"""Cameras on the loopback address."""

import contextlib
import io
import itertools
import json
import os
import socket
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import av
import pytest
from PIL import Image

import demur

SECRET = "hunter2"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def serving(respond, port=0, tls=None):
    """`respond(handler, stopped)` answers each request. `tls` is a certificate and its key."""
    stopped = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with contextlib.suppress(OSError):
                respond(self, stopped)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        if tls:
            (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(*tls)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"http{'s' * bool(tls)}://admin:{SECRET}@127.0.0.1:{server.server_port}/video"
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


@contextlib.contextmanager
def rtsp_camera(port, folder, images, lost=(), more=None):
    """It leaves out the frames whose places in the cycle are `lost`. `more` are server settings."""
    others = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False)
    user = {
        "user": "admin",
        "pass": SECRET,
        "permissions": [{"action": "publish"}, {"action": "read"}],
    }
    settings = {"rtspAddress": f"127.0.0.1:{port}", "rtspTransports": ["tcp"], "paths": {"cam": {}}}
    (folder / "mtx.yml").write_text(
        json.dumps(settings | others | (more or {}) | {"authInternalUsers": [user]})
    )
    address, stopped = f"rtsp://admin:{SECRET}@127.0.0.1:{port}/cam", threading.Event()

    def publish():
        with av.open(address, "w", "rtsp", {"rtsp_transport": "tcp"}) as out:
            options = {"tune": "zerolatency", "g": "10", "sc_threshold": "0"}
            stream = out.add_stream("libx264", 50, options, width=28, height=28, pix_fmt="yuv420p")
            for at, image in itertools.cycle(enumerate(images)):
                packets = stream.encode(av.VideoFrame.from_ndarray(image[..., 0], "gray"))
                out.mux([] if at in lost else packets)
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


def command(*words):
    words = [sys.executable, "-m", "demur", *words, "--threads", "1", "--json"]
    return subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def sending(parts, kind, length=None, visits=None):
    """Answers with these parts, in chunks unless it states a length."""

    def respond(request, stopped):
        if visits is not None:
            visits.append(request.path)
        request.protocol_version = "HTTP/1.1"
        request.send_response(200)
        request.send_header("Content-Type", kind)
        request.send_header(
            *("Content-Length", length) if length else ("Transfer-Encoding", "chunked")
        )
        request.end_headers()
        for part in [*parts, b""]:
            request.wfile.write(part if length else b"%x\r\n%s\r\n" % (len(part), part))
            stopped.wait(0.01)

    return respond


def first_frames(address, count, **options):
    with contextlib.closing(demur.read_video(address, **options)) as frames:
        return list(itertools.islice(frames, count))


needs_a_server = pytest.mark.skipif(
    "DEMUR_TEST_PLATFORMS" not in os.environ, reason="needs .ci/platforms' mediamtx"
)
