"""Every `demur` command in the README and the docs runs as it is written, on files made for it."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import filmed, write_folders, write_kept, write_video
from tests.workstation import SEED, Wrapped, save_onnx, without_report

CHECKOUT = Path(__file__).parents[2]
WALKTHROUGH = CHECKOUT / "docs" / "walkthrough.md"


def commands_of(page):
    blocks = re.findall(r"```(?:sh|console)\n(.*?)```", page.read_text("utf-8"), re.S)
    return re.findall(r"^(?:\$ )?demur (\w.*)", "".join(blocks).replace("\\\n", ""), re.M)


PAGES = sorted({CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md")} - {WALKTHROUGH})
COMMANDS = [command for page in PAGES for command in commands_of(page)]
PLACEHOLDERS = {"MODEL": "net.onnx", "DATA": "fresh.npz"}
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
def test_a_command_of_the_manual_runs(cli, workspace, short_runs, tmp_path, monkeypatch, command):
    monkeypatch.chdir(shutil.copytree(workspace, tmp_path / "here"))
    words = [PLACEHOLDERS.get(word, word) for word in shlex.split(command, comments=True)]
    with without_report():
        result = cli(*words, *["--seconds", "0"] * (words[0] == "survey"))
    assert result.exit_code == 0, result.output


def test_the_walkthrough_runs_from_start_to_end(cli, tmp_path, monkeypatch):
    assert "python examples/digits.py job" in WALKTHROUGH.read_text("utf-8")
    runpy.run_path(str(CHECKOUT / "examples" / "digits.py"))["write_job"](tmp_path, SEED)
    monkeypatch.chdir(tmp_path)
    outputs = {}
    for words in map(shlex.split, commands_of(WALKTHROUGH)):
        result = cli(*words)
        assert result.exit_code == (words[0] == "monitor"), result.output  # an alarm exits 1
        outputs[words[0]] = result.stdout
    assert list(outputs) == ["calibrate", "export", "run", "verify", "monitor", "retune"]
    assert re.search(r"noisy-.*REJECT", outputs["run"]) and "accept" in outputs["run"]
    # The letter lies so near the threshold that its verdict differs by machine.
    *clean, letter, _ = map(float, re.findall(r"score (\S+)", outputs["run"]))
    assert letter > np.median(clean)
    assert int(re.search(r"#(\d+).*ALARM drift", outputs["monitor"])[1]) > 150


def test_the_manual_stays_short_and_its_links_lead_somewhere():
    pages = {page: page.read_text("utf-8") for page in (*PAGES, WALKTHROUGH)}
    assert len(pages[CHECKOUT / "README.md"].split()) < 1000
    assert sum(len(text.split()) for text in pages.values()) < 12_500
    for page in (*pages, CHECKOUT / "CHANGELOG.md", *CHECKOUT.glob("benchmarks/*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            assert anchor in anchors, (page.name, path, anchor)
