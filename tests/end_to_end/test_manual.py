"""Every `demur` command in the README and the docs runs as it is written, on stand-in files."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import filmed, write_folders, write_kept, write_video
from tests.workstation import Wrapped, save_onnx, without_report

CHECKOUT = Path(__file__).parents[2]
COMMANDS = [
    command
    for page in (CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md")))
    for block in re.findall(r"```(?:sh|console)\n(.*?)```", page.read_text("utf-8"), re.S)
    for command in re.findall(r"^(?:\$ )?demur (\w.*)", block.replace("\\\n", ""), re.M)
]
OOD_RECIPES = {"MODEL": "net.onnx", "DATA": "fresh.npz"}
NAMES = np.array([f"sign {letter}" for letter in "abcdefghij"])


@pytest.fixture(scope="module")
def workspace(once, files, network, digits, guard_path, small_calibration):
    def write(folder):
        shutil.copytree(small_calibration.path, folder / "cal")
        shutil.copy(files / "net.onnx", folder)
        for name in ("guard.onnx", "update.onnx"):
            shutil.copy(guard_path, folder / name)
        images, labels = digits["fresh"]
        np.savez(folder / "fresh.npz", images=images[:700], labels=labels[:700], track=range(700))
        for name in ("new", "images-or-video", "labelled-images"):
            write_folders(folder / name, images[:60], labels[:60])

        # Like most ONNX files, it knows neither its scaling nor its classes.
        save_onnx(Wrapped(network, before=lambda x: x * 0.27 + 0.35), folder / "signs.onnx")
        save_onnx(Wrapped(network, before=lambda x: x * 0.25 + 0.5), folder / "pcb.onnx")
        np.savez(folder / "boards.npz", images=images[:300], labels=labels[:300], board=range(300))
        (folder / "classes.txt").write_text("\n".join(NAMES))
        for at in range(240):
            clip = folder / "clips" / NAMES[labels[at]] / f"{at}.mkv"
            write_video(clip, filmed(images[at : at + 1], 2))

        write_kept(folder / "DIR", images[700:], labels[700:])
        write_kept(folder / "DIR", 255 - images[:20], ["ood"] * 20, "rejected")

    return once("manual", write)


def test_the_commands_are_found():
    assert {"calibrate", "export", "run", "retune"} <= {line.split()[0] for line in COMMANDS}


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_of_the_manual_runs(cli, workspace, tmp_path, monkeypatch, command):
    monkeypatch.chdir(shutil.copytree(workspace, tmp_path / "here"))
    words = [OOD_RECIPES.get(word, word) for word in shlex.split(command, comments=True)]
    with without_report():
        result = cli(*words, *["--seconds", "0"] * (words[0] == "survey"))
    assert result.exit_code == 0, result.output
