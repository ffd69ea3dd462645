import errno
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import demur
from demur_calibrate import Calibration, evaluate
from demur_calibrate.activations.harvest import Harvest
from demur_calibrate.folder.calibration import claimed
from demur_calibrate.report.page import is_report
from demur_export import export
from tests.workstation import QUICK, Wrapped, save_onnx

KILLED_AT_THE_FOURTH_WRITE = f"""
import itertools, os, signal, sys
from demur_calibrate import calibrate
writes = itertools.count(1)
os.fsync = lambda _: next(writes) == 4 and os.kill(os.getpid(), signal.SIGKILL)
calibrate(*sys.argv[1:], **{QUICK})
"""


@pytest.fixture
def harvested(monkeypatch):
    """The family of each image that is made rather than found on disk."""
    names, gather = [], Harvest.gather

    def counting(family):
        return replace(family, render=lambda at: (names.append(family.name), family.render(at))[1])

    monkeypatch.setattr(
        Harvest,
        "gather",
        lambda self, text, families: gather(self, text, [*map(counting, families)]),
    )
    return names


def snapshot(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}


def test_a_killed_calibration_resumes_to_the_same_result(
    quick, small_calibration, files, harvested, tmp_path
):
    arguments = [files / "net.onnx", files / "small.npz", tmp_path / "cal"]
    killed = subprocess.run([sys.executable, "-c", KILLED_AT_THE_FOURTH_WRITE, *arguments])
    assert killed.returncode == -signal.SIGKILL
    with pytest.raises(demur.DemurError, match="unfinished"):
        export(tmp_path / "cal", tmp_path / "g.onnx")
    assert list(tmp_path.rglob("*.partial"))
    resumed = quick()
    assert not list(tmp_path.rglob("*.partial"))
    assert "fgsm" in harvested and "clean" not in harvested
    assert resumed.figures == small_calibration.figures


def test_only_what_changed_is_harvested_again(quick, network, digits, harvested, tmp_path):
    def again(*arguments, **options):
        harvested.clear()
        quick(*arguments, **{"detector": "msp"} | options)
        return set(harvested)

    everything = again()
    assert again(detector="gorbett", false_reject=0.1) == set()
    assert again(attacks=["fgsm", "bim-a"]) == {"bim-a"}
    images, labels = (values[:400].copy() for values in digits["data"])
    images[399, 0, 0] += 1
    np.savez(tmp_path / "retouched.npz", images=images, labels=labels)
    other = save_onnx(Wrapped(network, after=lambda y: y * 1.01), tmp_path / "other.onnx")
    changes = {"data": tmp_path / "retouched.npz", "model": other, "std": 1.01, "seed": 1}
    for count in range(1, len(changes) + 1):
        assert again(**dict(list(changes.items())[:count])) == everything


def test_a_full_disk_leaves_the_old_output_whole(quick, monkeypatch, tmp_path):
    guard = export(quick(detector="msp"), tmp_path / "g.onnx")
    before = snapshot(tmp_path / "cal"), guard.read_bytes()

    def fill_after(writes):
        room = iter(range(writes))

        def fsync(_):
            if next(room, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(os, "fsync", fsync)

    for writes in (2, 7):  # within the data files, and at the manifest
        fill_after(writes)
        with pytest.raises(OSError, match="No space"):
            quick(detector="gorbett")
        assert before[0].items() <= snapshot(tmp_path / "cal").items()
    fill_after(0)
    with pytest.raises(OSError, match="No space"):
        export(tmp_path / "cal", guard, false_reject=0.1)
    assert snapshot(tmp_path) == {"g.onnx": before[1]}


def test_output_never_replaces_what_is_not_ours(quick, calibration, files, tmp_path):
    (tmp_path / "calibration.json").write_text('{"camera": "front"}')
    mine = shutil.copy(files / "net.onnx", tmp_path / "net.onnx")
    before = snapshot(tmp_path)
    for output in (tmp_path, mine):
        with pytest.raises(demur.DemurError, match="left alone"):
            quick(output=output)
        with pytest.raises(demur.DemurError, match="left alone"):
            export(calibration, output)
    assert snapshot(tmp_path) == before


def test_two_calibrations_cannot_share_a_folder(quick, tmp_path):
    with claimed(tmp_path / "cal"), pytest.raises(demur.DemurError, match="Another calibration"):
        quick()


def test_a_damaged_or_newer_calibration_is_named(calibration, tmp_path):
    folder = shutil.copytree(calibration.path, tmp_path / "cal")
    [detector] = folder.glob("detector-*")
    detector.write_bytes(detector.read_bytes()[:-1])
    with pytest.raises(demur.DemurError, match=f"{detector.name} is missing or damaged"):
        export(folder, tmp_path / "g.onnx")
    (folder / "calibration.json").write_text('{"format": 99}')
    with pytest.raises(demur.DemurError, match="Upgrade demur"):
        Calibration(folder)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("calibrate absent.onnx small.npz -o OUT", "absent.onnx"),
        ("calibrate net.onnx absent -o OUT", "absent"),
        ("calibrate timm:resnet1 small.npz -o OUT", "resnet1"),
        ("calibrate json:nothing small.npz -o OUT", "nothing"),
        ("calibrate small.npz net.onnx -o OUT", "net.onnx"),
        ("calibrate net.onnx small.npz -o OUT --mean a,b", "--mean"),
        ("calibrate net.onnx small.npz -o OUT --std 1,2", "--std"),
        ("calibrate net.onnx small.npz -o OUT --size 32", "28"),
        ("calibrate net.onnx small.npz -o OUT --skip blurr", "Choose from"),
        ("calibrate net.onnx small.npz -o OUT --errors foggy=small.npz", "corrupted"),
        ("calibrate net.onnx small.npz -o OUT --device cuda:99", "cuda:99"),
        ("calibrate net.onnx small.npz -o OUT --bandwidth 1", "feinman"),
        ("calibrate net.onnx small.npz -o OUT --reference small.npz", "no use for --reference"),
        *(
            (
                f"calibrate net.onnx small.npz -o OUT --detector {name} {option} {value}",
                f"{name} detector has no use for {option}",
            )
            for name in ("gorbett", "feinman", "msp")
            for option, value in (("--degraded", "keep"), ("--degraded", "reject"), ("--tap", "x"))
        ),
        ("calibrate net.onnx small.npz -o OUT --false-reject .1 --max-error .1", "two promises"),
        ("export . -o OUT", "not a calibration"),
        ("run net.onnx small.npz", "plain ONNX"),
        ("evaluate absent.onnx small.npz", "Cannot read"),
    ],
)
def test_a_mistake_gives_one_line(cli, files, monkeypatch, tmp_path, words, message):
    monkeypatch.chdir(files)
    result = cli(*(tmp_path / "out" if word == "OUT" else word for word in words.split()))
    assert result.exit_code == 1 and not (tmp_path / "out").exists()
    last = result.stderr.splitlines()[-1]
    assert last.startswith("Error: ") and message in last


def test_what_a_killed_export_left_is_cleared(calibration, tmp_path):
    (tmp_path / ".g[1].onnx.99999.partial").write_bytes(b"half")
    (tmp_path / ".mine.partial").touch()
    export(calibration, tmp_path / "g[1].onnx")
    assert set(snapshot(tmp_path)) == {"g[1].onnx", ".mine.partial"}


def test_damaged_activations_are_made_again(quick, small_calibration, tmp_path):
    shutil.copytree(small_calibration.path, tmp_path / "cal")
    for number, shard in enumerate(sorted((tmp_path / "cal" / "demur-work").rglob("*.npz"))):
        content = bytearray(shard.read_bytes())
        content[(len(content) // 2, 30, -40)[number % 3]] ^= 0xFF
        shard.write_bytes(content)
    assert quick().figures == small_calibration.figures


def test_a_report_replaces_only_a_report(guard_path, files, tmp_path):
    run = partial(evaluate, guard_path, files / "fresh.npz", skip="corrupted", progress=False)
    old = shutil.copy(
        Path(__file__).parents[1] / "fixtures/format-1/calibration/report.html", tmp_path
    )
    run(report=old)
    assert "Evaluation report" in Path(old).read_text("utf-8") and is_report(Path(old))
    (tmp_path / "index.html").write_text("<p>Shift notes on demur</p>")
    with pytest.raises(demur.DemurError, match=r"index\.html exists.*left alone"):
        run(report=tmp_path / "index.html")
    assert (tmp_path / "index.html").read_text() == "<p>Shift notes on demur</p>"
