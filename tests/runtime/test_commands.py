import json

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from scipy.stats import binomtest

from demur.cli import main
from tests.helpers import run_plainly, save_good_images


def test_verify_measures_the_promise(cli, guard, guard_path, files, digits):
    images, labels = digits["fresh"]
    plain = run_plainly(guard_path, images)
    good = plain["label"] == labels
    result = cli("verify", guard_path, files / "fresh.npz", "--json")
    found = json.loads(result.stdout)
    interval = binomtest(int(plain["reject"][good].sum()), int(good.sum())).proportion_ci()
    assert found["false_reject_interval"] == pytest.approx(tuple(interval), abs=1e-4)
    assert result.exit_code == found["promise_broken"] == (interval.low > 0.05)
    assert found["accuracy"] == pytest.approx(good.mean())
    assert found["false_reject"] == pytest.approx(plain["reject"][good].mean())
    assert "calibrat" in cli("verify", guard_path, files / "small.npz").stderr


@pytest.mark.parametrize(("rejected", "broken"), [(0, False), (10, False), (11, True)])
def test_verify_fails_when_the_whole_interval_is_above_the_promise(
    cli, guard_path, digits, tmp_path, rejected, broken
):
    chosen = save_good_images(guard_path, digits["fresh"][0], rejected, tmp_path / "chosen.npz")
    result = cli("verify", guard_path, chosen)
    assert result.exit_code == ("BROKEN" in result.stdout) == broken


def test_verify_fails_on_images_unlike_the_calibrations(cli, guard_path, digits, tmp_path):
    images, labels = digits["fresh"]
    np.savez(tmp_path / "dim.npz", images=images[:200] // 5 + 40, labels=labels[:200])
    result = cli("verify", guard_path, tmp_path / "dim.npz")
    assert result.exit_code == 1 and "BROKEN" in result.stdout


@pytest.mark.parametrize("against", [False, True])
def test_bench_reports_every_figure(cli, guard_path, files, against):
    options = ["--seconds", 0, "--threads", 1, *(["--against", files / "net.onnx"] * against)]
    found = json.loads(cli("bench", guard_path, "--batch", 2, "--json", *options).stdout)
    for side in (found["guard"], found["bare"]):
        assert 0 < side["p50_ms"] <= side["p95_ms"] <= side["p99_ms"] <= side["worst_ms"]
    assert (found["provider"], found["threads"], found["batch"]) == ("cpu", 1, 2)
    assert found["hardware"] in cli("bench", guard_path, *options).stdout


def test_inspect_shows_the_card(cli, guard, guard_path):
    assert json.loads(cli("inspect", guard_path, "--json").stdout)["card"]["detector"] == "bank"
    text = cli("inspect", guard_path).stdout
    assert "at most 5% of good images" in text and f"{guard.threshold:.4f}" in text


def test_a_rejection_is_a_result(cli, guard_path, tmp_path):
    Image.new("L", (28, 28), 255).save(tmp_path / "white.png")
    result = cli("run", guard_path, tmp_path / "white.png")
    assert result.exit_code == 0 and "REJECT" in result.stdout


def test_a_name_that_the_output_cannot_encode_is_escaped(guard_path, tmp_path):
    Image.new("L", (28, 28)).save(tmp_path / "猫.png")
    result = CliRunner(charset="cp1252").invoke(main, ["run", str(guard_path), str(tmp_path)])
    assert result.exit_code == 0 and "\\u732b.png" in result.stdout
