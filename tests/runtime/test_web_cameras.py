"""Streams and snapshots as web cameras send them, their logins and their certificates."""

import base64
import hashlib
import io
import shutil
import subprocess
from urllib.parse import quote

import numpy as np
import pytest
from PIL import Image

import demur
from demur.images import live
from demur.images.connecting import Trust
from tests.cameras import (
    SECRET,
    first_frames,
    free_port,
    needs_a_server,
    rtsp_camera,
    sending,
    serving,
)
from tests.helpers import write_video


def jpeg_of(photo, level=0):
    Image.fromarray(photo[:200, :300] // 2 + level).save(
        content := io.BytesIO(), "JPEG", quality=95
    )
    return content.getvalue()


def shows(frame, photo):
    return frame.live and np.abs(frame.pixels - photo[:200, :300] / 2).mean() < 3


@pytest.mark.parametrize("length", [None, 2**31 - 1, 10**6])
@pytest.mark.parametrize(
    "part",
    [
        b"--edge\r\nContent-Type: image/jpeg\r\nContent-Length: LENGTH\r\n\r\nPICTURE\r\n",
        b"\r\n--edge\r\nContent-Type: image/jpeg\r\nContent-Length: LENGTH\r\n\r\nPICTURE",
        b"Content-Type: image/jpeg\r\nContent-Length: LENGTH\r\n\r\nPICTURE\r\n--edge\r\n",
        b"Content-type: image/jpeg\r\n\r\nPICTURE\r\n--edge\r\n",
        b"--edge\nContent-Type: image/jpeg\n\nPICTURE\n",
        b"edge\r\nContent-Type: image/jpg\r\nContent-Length: LENGTH\r\n\r\nPICTURE\r\n",
    ],
    ids=["before", "blank line first", "after", "after, with no length", "bare line feeds", "odd"],
)
def test_multipart_is_live_wherever_its_boundary_stands(photo, part, length, monkeypatch):
    monkeypatch.setattr(live, "_PAUSE", 0.05)
    content, visits = jpeg_of(photo), []
    parts = [part.replace(b"LENGTH", b"%d" % len(content)).replace(b"PICTURE", content)] * 5
    with serving(sending(parts, "multipart/x-mixed-replace;boundary=edge", length, visits)) as url:
        frames = first_frames(url, 7)
    assert len(frames) == 7 and all(shows(frame, photo) for frame in frames) and len(visits) > 1


@pytest.mark.parametrize("states_length", [False, True])
@pytest.mark.parametrize(
    ("suffix", "kind"),
    [
        (".jpg", "image/jpeg"),
        (".cgi?channel=1", "image/jpeg"),
        ("", "application/octet-stream"),
        (".png", "image/png"),
    ],
)
def test_a_snapshot_is_polled(photo, suffix, kind, states_length, monkeypatch):
    monkeypatch.setattr(live, "_PAUSE", 0.05)
    content, visits = jpeg_of(photo), []
    if kind == "image/png":
        Image.open(io.BytesIO(content)).save(saved := io.BytesIO(), "PNG")
        content = saved.getvalue()
    with serving(sending([content], kind, states_length and len(content), visits)) as address:
        frames = first_frames(address + suffix, 3)
    assert len(frames) == 3 <= len(visits) and all(shows(frame, photo) for frame in frames)


@pytest.mark.parametrize("length", [2**31 - 1, 2**32, 999_999_999])
def test_a_video_stream_that_states_an_endless_length_is_live(tmp_path, length):
    frames = np.zeros((40, 32, 32, 1), np.uint8)
    content = write_video(tmp_path / "a.ts", frames, "libx264", "yuv420p").read_bytes()
    with serving(sending([content], "video/mp2t", length)) as address:
        assert first_frames(address, 1)[0].live


def test_a_stream_is_read_from_its_first_response(photo, tmp_path):
    """Some cameras allow only one, and some label their parts wrongly."""
    frames, content = np.zeros((40, 32, 32, 1), np.uint8), jpeg_of(photo)
    video = write_video(tmp_path / "a.ts", frames, "libx264", "yuv420p").read_bytes()
    part = b"--edge\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(content)
    for one, kind in ((video, "video/mp2t"), (part + content + b"\r\n", "image/jpeg")):
        with serving(sending([one] * 500, kind, None, visits := [])) as address:
            assert first_frames(address, 1)[0].live and len(visits) == 1


def test_many_pictures_of_a_stated_length_are_a_recording(photo):
    content = jpeg_of(photo) * 20
    with serving(sending([content], "application/octet-stream", len(content))) as address:
        assert [frame.live for frame in first_frames(address, 30)] == [False] * 20


def test_a_page_is_not_blamed_on_the_password():
    with (
        serving(sending([b"<html>Camera</html>"], "text/html")) as address,
        pytest.raises(demur.ImageError, match="not of its page") as caught,
    ):
        first_frames(address, 1)
    assert "password" not in str(caught.value)


@pytest.mark.parametrize("scheme", ["Basic", "Digest", "Negotiate"])
def test_a_percent_encoded_password_reaches_the_camera(photo, scheme):
    content = jpeg_of(photo)
    password, picture = "a/b#c? d@", sending([content], "image/jpeg", len(content))

    def md5(*parts):
        return hashlib.md5(":".join(parts).encode()).hexdigest()

    expected = {
        "Basic": base64.b64encode(f"admin:{password}".encode()).decode(),
        "Digest": md5(md5("admin", "cam", password), "once", md5("GET", "/video")),
    }

    expected["Negotiate"] = expected["Basic"]  # which the server offers second

    def respond(request, stopped):
        if expected[scheme] in request.headers.get("Authorization", ""):
            return picture(request, stopped)
        request.send_response(401)
        request.send_header("WWW-Authenticate", f'{scheme} realm="cam", nonce="once"')
        if scheme == "Negotiate":
            request.send_header("WWW-Authenticate", 'Basic realm="cam"')
        return request.end_headers()

    with serving(respond) as address:
        [frame] = first_frames(address.replace(SECRET, quote(password, safe="")), 1)
        assert frame.pixels.shape == (200, 300, 3)
        with pytest.raises(demur.ImageError, match=r"401.*password"):
            first_frames(address, 1)


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """Two that are self-signed, and name no address, as cameras' are. Each has its key."""
    if not shutil.which("openssl"):
        pytest.skip("needs the openssl command")
    folder = tmp_path_factory.mktemp("tls")
    pairs = [(folder / f"{name}.pem", folder / f"{name}.key") for name in "ab"]
    for certificate, key in pairs:
        options = [
            "req",
            "-x509",
            "-newkey",
            "rsa:2048",
            "-nodes",
            "-subj",
            "/CN=camera",
            "-days",
            "2",
        ]
        command = ["openssl", *options, "-out", certificate, "-keyout", key]
        subprocess.run(command, check=True, capture_output=True)
    return pairs


@pytest.mark.parametrize("kind", ["image/jpeg", "video/x-matroska"])
def test_a_certificate_is_checked_before_any_request(
    cli, guard_path, certificates, photo, tmp_path, kind
):
    (own, key), (other, _), visits = *certificates, []
    video = write_video(tmp_path / "a.mkv", [photo[:32, :32]] * 3).read_bytes()
    content = jpeg_of(photo) if kind == "image/jpeg" else video
    with serving(sending([content], kind, len(content), visits), tls=(own, key)) as address:
        for certificate in (None, other):
            with pytest.raises(demur.ImageError, match=r"not trusted.*--certificate") as caught:
                first_frames(address, 1, certificate=certificate)
            assert "password" not in str(caught.value) and not visits
        assert len(first_frames(address, 2, certificate=own)) == 2
        if kind != "image/jpeg":
            assert cli("run", guard_path, address, "--certificate", own).exit_code == 0
        with pytest.raises(demur.DemurError, match="Give a PEM file"):
            first_frames(address, 1, certificate=key)


@needs_a_server
def test_rtsps_checks_its_certificate(certificates, digits, tmp_path, monkeypatch):
    (own, key), (other, _), port, secure = *certificates, free_port(), free_port()
    more = {"rtspEncryption": "optional", "rtspsAddress": f"127.0.0.1:{secure}"}
    more |= {"rtspServerCert": str(own), "rtspServerKey": str(key)}
    with rtsp_camera(port, tmp_path, digits["fresh"][0], more=more) as plain:
        address = plain.replace("rtsp:", "rtsps:").replace(f":{port}/", f":{secure}/")
        with pytest.raises(demur.ImageError, match="not trusted"):
            first_frames(address, 1)
        assert first_frames(address, 1, certificate=own)[0].live
        # FFmpeg's own connection must check it too.
        monkeypatch.setattr(Trust, "checked_name", lambda *_: "camera")
        with pytest.raises(demur.ImageError, match="Cannot open"):
            first_frames(address, 1, certificate=other)
