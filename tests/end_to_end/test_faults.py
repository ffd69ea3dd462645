import errno
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import demur
from demur_calibrate import Calibration
from demur_calibrate.activations.harvest import Harvest
from demur_calibrate.folder.calibration import claimed
from demur_export import export
from tests.helpers import QUICK, Wrapped, save_onnx

KILLED_AT_THE_THIRD_WRITE = f"""
import itertools, os, signal, sys
from demur_calibrate import calibrate
writes = itertools.count(1)
os.fsync = lambda _: next(writes) == 3 and os.kill(os.getpid(), signal.SIGKILL)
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
    killed = subprocess.run([sys.executable, "-c", KILLED_AT_THE_THIRD_WRITE, *arguments])
    assert killed.returncode == -signal.SIGKILL
    with pytest.raises(demur.DemurError, match="unfinished"):
        export(tmp_path / "cal", tmp_path / "g.onnx")
    resumed = quick()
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

    for writes in (1, 5):  # within the data files, and at the manifest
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
    (folder / "calibration.json").write_text('{"format": 2}')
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
