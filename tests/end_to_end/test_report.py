"""What the summary and the report tell a customer, and what they must not."""

import json
import re
import runpy
import shutil
import threading
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import pytest

import demur
from demur_calibrate import Calibration, evaluate
from demur_calibrate.classifier.tensors import to_unit
from demur_calibrate.figures.summary import headline
from demur_calibrate.stages.provenance import provenance
from demur_export import export
from tests.helpers import tilted, write_folders

CHEAP = {"skip": ["corrupted", "ood", "adversarial", "input-check"], "attacks": []}
CHECKOUT = Path(__file__).parents[2]


@pytest.mark.parametrize("learning", [{}, {"refit": True}, {"finetune": True}], ids=str)
def test_the_other_rows_are_the_users_own_network(
    quick, network, digits, tmp_path, short_runs, learning
):
    images, labels = tilted(digits["data"][0][:800]), digits["data"][1][:800]
    np.savez(tmp_path / "d.npz", images=images, labels=labels)
    strangers = digits["fresh"][0][:300].transpose(0, 2, 1, 3)
    np.savez(tmp_path / "ood.npz", images=strangers)
    made = quick(data=tmp_path / "d.npz", ood=tmp_path / "ood.npz", report=True, **CHEAP | learning)
    test = made.read_scores().test

    def doubts_and_answers(pixels):
        top = network(to_unit(pixels)).double().softmax(1).max(1)
        return -top.values.numpy(), top.indices.numpy()

    doubts, answers = doubts_and_answers(images[test.clean.position])
    wrong, rows = answers != labels[test.clean.position], made.figures["per_thousand"]
    limit = np.sort(doubts)[-1 - round(rows["demur"]["rejected"] * len(doubts) / 1000)]
    passed = doubts_and_answers(strangers[test.only("ood").position])[0] <= limit
    assert rows["no guard"]["wrong_accepted"] == pytest.approx(1000 * wrong.mean())
    assert rows["softmax"]["rejected"] == pytest.approx(rows["demur"]["rejected"])
    assert rows["softmax"]["wrong_accepted"] == pytest.approx(
        1000 * np.mean(wrong * (doubts <= limit))
    )
    assert rows["softmax"]["strangers_accepted"] == pytest.approx(1000 * passed.mean())
    missed = 1 - made.figures["kinds"]["ood"]["caught"]["value"]
    for text in (repr(made), (made.path / "report.html").read_text("utf-8")):
        assert (
            float(re.search(r"So do (.*?)% of the", text)[1])
            == pytest.approx(100 * missed, abs=0.51)
            and "your network with" in text
        )

    # Another promise compares with the same network, which a guard file alone no longer holds.
    guard = export(Calibration(made.path), tmp_path / "g.onnx", false_reject=0.1)
    page = tmp_path / "evaluation.html"
    evaluate(guard, tmp_path / "d.npz", skip=["corrupted"], report=page, progress=False)
    assert ("your network with" in page.read_text("utf-8")) == (not learning)


def test_the_page_answers_the_main_question_first(calibration):
    page = (calibration.path / "report.html").read_text("utf-8")
    marks = ["go to a person", "more checking", "Operating points", "Where the guard erred"]
    places = [page.index(mark) for mark in (*marks, "Labels to check", "For specialists")]
    words = re.sub(r'"data:[^"]*"', "", page[: places[-1]])
    assert places == sorted(places) and not re.search("AUROC|AUPR|AUGRC|adversarial", words)
    coloured = re.findall(r'hsl\(.*?">of (\d+)<', page)
    assert min(map(int, coloured), default=10) >= 10 and re.search(r'"quiet">\d of \d<', page)


def test_an_operating_point_is_what_its_option_gives(calibration, tmp_path):
    for point in calibration.card.operating_points[::3]:
        path = export(calibration, tmp_path / "g.onnx", false_reject=point.false_reject)
        figures = demur.load(path).card.figures
        assert (point.accepted, point.error) == (figures["coverage"], figures["error"]["value"])


def test_it_names_what_made_it_but_no_folder(quick, files, digits, tmp_path):
    guards = []
    for home in (tmp_path / "alice", tmp_path / "bob"):
        home.mkdir()
        model, data = (shutil.copy(files / name, home) for name in ("net.onnx", "small.npz"))
        np.savez(home / "odd ones.npz", images=255 - digits["fresh"][0][:50])
        options = {"ood": [home / "odd ones.npz"], "group": f"{home}/x|.*", "size": 28, "seed": 3}
        made = quick(model, data, home / "cal", report=True, **CHEAP | options)
        guards.append(export(made, home / "g.onnx").read_bytes())
        page = (made.path / "report.html").read_bytes()
        assert home.name.encode() not in re.sub(rb'"data:[^"]*"', b"", page) and b"--seed 3" in page
    told = made.card.made_from
    assert (told.model, told.data) == ("net.onnx", "small.npz") and guards[0] == guards[1]
    assert told.options.startswith("--group PATTERN --size 28 --ood 'odd ones.npz' --skip corr")


@pytest.mark.parametrize(
    ("group", "told"),
    [
        (r"track(\d+)", r"'track(\d+)'"),
        ("/(.*)/", "'/(.*)/'"),
        (r"(?i)^(/home/alice\.smith/[^/]+)/", "PATTERN"),
        (r"C:\\Users\\alice\\(\w+)", "PATTERN"),
    ],
)
def test_no_folder_hides_in_a_pattern_or_a_hubs_name(tmp_path, group, told):
    def function(model, data, group=None): ...

    given = {"model": f"timm:local-dir:{tmp_path}", "data": "d", "group": group}
    made = provenance(function, given)
    assert (made.model, made.options) == (f"timm:{tmp_path.name}", f"--group {told}")


def test_what_is_rare_is_not_rounded_to_nothing():
    counts = {"rejected": 0.4, "wrong_accepted": 1.2, "strangers_accepted": 4}
    assert headline({"per_thousand": {"demur": counts}}).endswith(
        "0.4 go to a person, and 1 wrong answer gets through. So do 0.4% of the strangers"
    )


def test_a_notebook_shows_the_summary_and_the_promise(calibration, guard):
    assert repr(calibration).startswith("In every 1,000") and str(guard.promise) in repr(guard)
    for folder in CHECKOUT.glob("tests/fixtures/format-*/calibration"):
        assert str(Calibration(folder).card.promise) in repr(Calibration(folder))


def test_the_example_serves_verdicts_and_alarms_over_http(guard, digits, tmp_path):
    server = runpy.run_path(str(CHECKOUT / "examples" / "serve.py"))["server_for"](guard, 0)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    client = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(content):
        with client.open(f"http://127.0.0.1:{server.server_port}", content) as answer:
            return json.load(answer)

    images = digits["fresh"][0][:5]
    pictures = sorted(write_folders(tmp_path, images, ["all"] * 5).rglob("*.png"))
    with server:
        assert [post(picture.read_bytes()) for picture in pictures] == [
            {"label": v.label, "rejected": v.rejected, "reason": v.reason, "alarm": None}
            for v in guard.predict_batch(images)
        ]
        with pytest.raises(urllib.error.HTTPError, match="400"):
            post(b"no picture")
        assert "frozen" in [post(pictures[0].read_bytes()) for _ in range(25)][-1]["alarm"]
        server.shutdown()


@pytest.mark.parametrize("promise", [("--false-reject", 0.2), ("--max-error", 0.05)])
def test_export_tells_the_work_that_another_promise_makes(cli, calibration, tmp_path, promise):
    told = cli("export", calibration.path, "-o", tmp_path / "g.onnx", *promise).stdout
    figures = demur.load(tmp_path / "g.onnx").card.figures
    assert figures["coverage"] != calibration.figures["coverage"]
    sent = float(re.match(r"In every 1,000 of your images, (\S+) go", told)[1])
    assert sent == pytest.approx(1000 * (1 - figures["coverage"]), abs=0.5)


def test_accuracy_names_the_images_that_it_was_measured_on(calibration):
    held_out = len(calibration.read_scores().test.clean)
    assert held_out < 1500 and f"on the {held_out:,} images tested" in repr(calibration)


def test_a_rate_in_percent_is_told_how_to_write_it(cli, calibration, tmp_path):
    result = cli("export", calibration.path, "-o", tmp_path / "g.onnx", "--max-error", "2%")
    assert result.exit_code == 2 and "0.02" in result.stderr
