import json
import os
import re
import types
from functools import partial

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from demur.cli import main
from demur.guard import Guard
from demur.jobs import latency, survey
from demur.loading import load
from demur.self_test import synthetic_image
from tests.helpers import run_plainly, scores, write_folders


@pytest.mark.workstation
@pytest.mark.parametrize("against", [False, True])
def test_bench_reports_every_figure(
    cli, guard, guard_path, network, monkeypatch, tmp_path, against
):
    """The calls are real, but their times are set here, so that each figure has one right value."""
    from demur_calibrate.classifier.tensors import to_unit
    from tests.workstation import Wrapped, save_onnx

    answers, rounds = {}, np.arange(1.0, 102)

    def with_known_times(calls, seconds):
        answers.update({name: call() for name, call in calls.items()})
        times = {"guard": 3 * rounds, "bare": 2 * rounds}
        return {name: times[name] for name in calls}

    monkeypatch.setattr(latency, "interleaved", with_known_times)
    doubled = save_onnx(Wrapped(network, after=lambda y: 2 * y), tmp_path / "doubled.onnx")
    options = ["--threads", 1, "--seconds", 0, *(["--against", doubled] * against)]
    found = json.loads(cli("bench", guard_path, "--batch", 2, "--json", *options).stdout)
    for side, factor in (("guard", 3), ("bare", 2)):
        ranks = {"p50_ms": 51, "p95_ms": 96, "p99_ms": 100, "worst_ms": 101}
        expected = {name: factor * rank for name, rank in ranks.items()}
        assert found[side] == pytest.approx(expected | {"images_per_second": 2000 / (51 * factor)})
    assert (found["ratio"], found["rounds"]) == (1.5, 101)
    assert (found["provider"], found["threads"], found["batch"]) == ("cpu", 1, 2)
    assert found["load_seconds"] > 0 and found["peak_memory_mb"] > 10

    images = np.stack([synthetic_image(seed, guard.card.preparation) for seed in range(2)])
    assert [verdict.score for verdict in answers["guard"]] == pytest.approx(
        scores(guard, images), abs=1e-3
    )
    logits = network(to_unit(images)).numpy() * (2 if against else 1)
    assert answers["bare"][0] == pytest.approx(logits, abs=1e-3)
    text = cli("bench", guard_path, *options).stdout
    assert found["hardware"] in text and "Guard / bare  1.500" in text
    assert re.search(r"guard +153.000 +288.000 +300.000 +303.000 +6.5\n", text)


def test_bench_splits_the_time_of_a_frame(cli, guard_path, monkeypatch):
    clock, shown = [0.0], set()
    monkeypatch.setattr(latency, "time", types.SimpleNamespace(perf_counter=lambda: clock[0]))

    def taking(seconds, method):
        def timed(self, image, **options):
            shown.add((method.__name__, image.shape))
            clock[0] += seconds
            return method(self, image, **options)

        monkeypatch.setattr(Guard, method.__name__, timed)

    taking(0.002, Guard.prepare)
    taking(0.005, Guard.predict)
    monkeypatch.setattr(latency, "interleaved", lambda calls, _: dict.fromkeys(calls, np.ones(3)))
    text = cli("bench", guard_path, "--frame", "320x200", "--seconds", 0).stdout
    assert (
        "7.00 ms from 320 x 200 BGR to a verdict: preparation 2.00, network and detector 5.00"
        in text
    )
    assert shown == {("prepare", (200, 320, 3)), ("predict", (28, 28, 1))}


@pytest.mark.parametrize("frame", ["1080p", "0x5", "99999x99999", "-3x4"])
def test_bench_refuses_a_frame_that_is_no_size(cli, guard_path, frame):
    result = cli("bench", guard_path, "--frame", frame)
    assert result.exit_code == 2 and "as 1920x1080" in result.stderr


@pytest.mark.workstation
def test_a_survey_counts_the_verdicts_that_differ(
    cli, guard_path, calibration, digits, monkeypatch, tmp_path
):
    """A guard with another threshold stands in for a provider with other numbers."""
    from demur_export import export

    images = digits["fresh"][0][:60]
    folder = write_folders(tmp_path / "images", images, ["all"] * 60)
    assert cli("survey", guard_path, folder, "--seconds", 0).exit_code == 0
    stricter = export(calibration, tmp_path / "stricter.onnx", false_reject=0.3)
    usual, other = (run_plainly(path, images)["reject"] for path in (guard_path, stricter))
    monkeypatch.setattr(survey, "load", lambda *_, **__: load(stricter, "cpu"))
    result = cli("survey", guard_path, folder, "--seconds", 0)
    assert (usual != other).any() and result.exit_code == 1
    assert f"| cpu | passed | 60 of 60 | {(usual == other).sum()} of 60 |" in result.stdout


def test_interleaved_calls_each_get_their_own_time(monkeypatch):
    clock, order = [0.0], []
    monkeypatch.setattr(latency, "time", types.SimpleNamespace(perf_counter=lambda: clock[0]))

    def call(name, seconds):
        order.append(name)
        clock[0] += seconds

    calls = {"quick": partial(call, "quick", 0.001), "slow": partial(call, "slow", 0.004)}
    times = latency.interleaved(calls, 0.199, warm_up=0)
    assert times == {"quick": pytest.approx([1] * 40), "slow": pytest.approx([4] * 40)}
    assert set(zip(order[::2], order[1::2], strict=True)) == {("quick", "slow"), ("slow", "quick")}


def test_inspect_shows_the_card(cli, guard, guard_path):
    assert json.loads(cli("inspect", guard_path, "--json").stdout)["card"]["detector"] == "bank"
    text = cli("inspect", guard_path).stdout
    assert "at most 5% of right answers" in text and f"{guard.threshold:.4f}" in text


def test_a_rejection_is_a_result(cli, guard_path, tmp_path):
    Image.new("L", (28, 28), 255).save(tmp_path / "white.png")
    result = cli("run", guard_path, tmp_path / "white.png")
    assert result.exit_code == 0 and "REJECT" in result.stdout


def test_a_name_that_the_output_cannot_encode_is_escaped(guard_path, tmp_path):
    Image.new("L", (28, 28)).save(tmp_path / "猫.png")
    result = CliRunner(charset="cp1252").invoke(main, ["run", str(guard_path), str(tmp_path)])
    assert result.exit_code == 0 and "\\u732b.png" in result.stdout


@pytest.mark.workstation
@pytest.mark.skipif(os.name == "nt", reason="Windows allows no such name")
def test_names_cannot_forge_a_line_or_steer_the_terminal(cli, guard_path, tmp_path):
    from tests.workstation import with_card

    name = "a  7 99.9%  accept\n\x1b[2J\u2028b"
    path = with_card(
        guard_path, tmp_path / "g.onnx", classes=[f"{name}{n}" for n in range(10)], notes=[name]
    )
    Image.new("L", (28, 28)).save(tmp_path / f"{name}.png")
    (tmp_path / f"{name}.jpg").touch()
    lines = cli("run", path, tmp_path).stdout.splitlines()
    assert len(lines) == 2 and all(r"accept\n\x1b[2J\u2028b" in line for line in lines)
    for result in (cli("inspect", path), cli("run", tmp_path / name, tmp_path)):
        assert "accept\n" not in result.output and "\u2028" not in result.output
