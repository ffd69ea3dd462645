import traceback
from pathlib import Path

import pytest

import demur
from demur.addresses import without_password, without_passwords
from demur.cli.common import printable
from demur.images import connecting
from tests.cameras import SECRET, free_port, serving


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("rtsp://admin:{}@127.0.0.1:554/main", "rtsp://127.0.0.1:554/main"),
        ("RTMP://admin:a@ {}@127.0.0.1/main", "RTMP://127.0.0.1/main"),
        ("http://admin:a@b/{}#c@127.0.0.1/main", "http://***"),
        ("http://127.0.0.1/video?u=admin&p={}", "http://127.0.0.1/video"),
        ("http://127.0.0.1/video?pwd=P@{}", "http://***"),
        ("rtsp://127.0.0.1/user=admin_password={}_channel=1", "rtsp://127.0.0.1/***?channel=1"),
        ("admin:{}@127.0.0.1/main", "***"),
        ("/data/cam1:/img@2x.png", "/data/cam1:/img@2x.png"),
        ("C:/frames/img@2x.png", "C:/frames/img@2x.png"),
    ],
)
def test_no_password_is_shown(address, shown):
    assert without_password(address.format(SECRET)) == shown == printable(shown)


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


@pytest.mark.parametrize(
    "form",
    [
        "http://admin:{secret}@127.0.0.1/video.cgi?channel={channel}&subtype=1",
        "http://127.0.0.1/video.cgi?user=admin&pwd={secret}&chn={channel}",
        "rtsp://127.0.0.1/user=admin_password={secret}_channel={channel}_stream=0.sdp",
        "http://127.0.0.1/api/stream.mp4?src=door{channel}&token={secret}",
    ],
)
def test_two_channels_of_one_recorder_are_told_apart(form):
    shown = [without_password(form.format(secret=SECRET, channel=number)) for number in (1, 2)]
    assert shown[0] != shown[1] and SECRET not in "".join(shown)
    for one in shown:
        assert without_password(one) == one
        assert without_passwords(f"Cannot open {one}. Check it.") == f"Cannot open {one}. Check it."


PASSWORDS = [SECRET, f"a {SECRET}", f"a/{SECRET}", f"a#{SECRET}", f"a?{SECRET}", f"80/{SECRET}"]


@pytest.mark.parametrize("password", [*PASSWORDS, f"a b c'{SECRET}", f"12 {SECRET}"])
def test_an_address_in_the_wrong_place_keeps_no_password(
    cli, guard, guard_path, tmp_path, password
):
    address = f"http://admin:{password}@127.0.0.1:{free_port()}/video"
    for words in (
        ["bench", guard_path, address],
        ["inspect", address],
        ["verify", guard_path, address],
        ["run", guard_path, "a.png", "--threads", address],
        ["run", guard_path, "a.png", f"--camera={address}"],
        [address],
    ):
        result = cli(*words)
        assert result.exit_code and SECRET not in result.output
    for call in (
        guard.predict,
        demur.load,
        guard.keeper,
        lambda data: guard.predict(Path(data)),
        lambda data: demur.verify(guard, data),
        lambda data: demur.retune(guard_path, data, tmp_path / "new.onnx"),
        lambda data: demur.load(guard_path, data),
    ):
        with pytest.raises(demur.DemurError) as caught:
            call(address)
        assert SECRET not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("password", PASSWORDS[2:])
def test_an_ambiguous_address_is_refused_before_connecting(password, monkeypatch):
    monkeypatch.setattr(connecting, "_opened", lambda *_: pytest.fail("it connected"))
    for scheme in ("http", "rtsp"):
        with pytest.raises(demur.ImageError, match="Percent-encode") as caught:
            next(demur.read_video(f"{scheme}://admin:{password}@127.0.0.1/video"))
        assert SECRET not in str(caught.value)


@pytest.mark.parametrize(
    "address",
    ["admin:{}@127.0.0.1", "/home/u/rtsp:/admin:{}@127.0.0.1/x", "rtsp://a:p@ss {}@127.0.0.1/x"],
)
def test_a_password_is_hidden_inside_any_error(address):
    assert SECRET not in str(demur.DemurError(f"Cannot read {address.format(SECRET)}: it is gone."))


@pytest.mark.parametrize(
    "text", ["hf:org@main failed.", "/data/cam1:img@2x.png", "At 10:30, a@2x.png", "C:/a@2x.png"]
)
def test_other_text_stays_as_it_is(text):
    assert str(demur.DemurError(text)) == text
