import json
import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from demur_calibrate import evaluate
from demur_calibrate.figures.summary import summary
from tests.helpers import filmed, run_plainly, write_folders
from tests.workstation import with_card

MARKUP = '<img src=x onerror="alert(1)"> & $\\frac$'
FEW = {"skip": ["blur", "weather", "digital", "occlusion"], "progress": False}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    @property
    def sources(self):
        return [attributes["src"] for _, attributes in self.tags if "src" in attributes]


def test_evaluate_agrees_with_a_plain_session(cli, guard_path, files, digits, tmp_path):
    images, labels = digits["fresh"]
    strange = images[:100].transpose(0, 2, 1, 3)
    np.savez(tmp_path / "ood.npz", images=strange)
    options = ["--ood", tmp_path / "ood.npz", "--report", tmp_path / "r.html", "--skip", "blur"]
    found = json.loads(cli("evaluate", guard_path, files / "fresh.npz", "--json", *options).stdout)
    clean, ood = run_plainly(guard_path, images), run_plainly(guard_path, strange)
    good = clean["label"] == labels
    area = roc_auc_score([0] * good.sum() + [1] * 100, [*clean["score"][good], *ood["score"]])
    auroc = found["kinds"]["ood"]["auroc"]
    assert auroc["low"] < auroc["value"] == pytest.approx(area, abs=1e-4)
    assert found["kinds"]["ood"]["caught"]["value"] == ood["reject"].mean()
    assert found["kinds"]["ood"]["reason_right"]["value"] == pytest.approx(
        (ood["reason"][ood["reject"]] == 1).mean()
    )
    assert found["false_reject"]["value"] == pytest.approx(clean["reject"][good].mean())
    assert found["accepted_accuracy"]["value"] == pytest.approx(good[~clean["reject"]].mean())
    assert set(found["kinds"]) == {"misclassified", "ood", "corrupted"} and not found["warnings"]
    as_many = np.sort(clean["confidence"][good])[clean["reject"][good].sum()]
    assert found["kinds"]["ood"]["msp"]["caught"] == (ood["confidence"] < as_many).mean()
    assert found["msp"]["accepted_accuracy"] == good[clean["confidence"] >= as_many].mean()
    reasons = np.bincount(ood["reason"][ood["reject"]], minlength=4)
    assert list(found["reasons"]["ood"].values()) == reasons.tolist()
    text = Page(tmp_path / "r.html").text
    through = 1000 * (~good & ~clean["reject"]).mean()
    assert f"{1000 * clean['reject'].mean():.0f} go to a person, and {through:.0f} wrong" in text
    assert re.search(r"adversarial\s*(skipped|none to test)", text)


def test_evaluate_warns_of_the_calibrations_own_images(guard_path, files):
    with pytest.warns(UserWarning, match=r"400 .*calibrat"):
        evaluate(guard_path, files / "small.npz", **FEW)


def test_frames_with_no_group_get_the_intervals_of_their_tracks(cli, guard_path, digits, tmp_path):
    images, labels = (values[:150] for values in digits["fresh"])
    data, track = tmp_path / "frames.npz", np.arange(150).repeat(8)
    np.savez(data, images=filmed(images, 8), labels=labels.repeat(8), track=track)
    options = {"skip": ["corrupted", "camera-changes"], "progress": False}
    with pytest.warns(UserWarning, match="frames or copies of one thing"):
        found = evaluate(guard_path, data, against=guard_path, **options)
    named, alone = (evaluate(guard_path, data, group=g, **options) for g in ("track", ".*"))
    widths = [f["accuracy"]["high"] - f["accuracy"]["low"] for f in (found, named, alone)]
    assert widths[0] == pytest.approx(widths[1], rel=0.3) and widths[0] > 1.5 * widths[2]
    assert named["tracks"]["count"] == 150 and not alone["tracks"]
    verified = json.loads(cli("verify", guard_path, data, "--json").stdout)
    assert np.ptp(verified["accuracy_interval"]) == pytest.approx(widths[0], rel=0.2)
    assert any("frames or copies of one thing" in warning for warning in verified["warnings"])


def test_the_summary_gives_softmaxs_false_alarms_too(calibration):
    share = calibration.figures["msp"]["degraded_rejected"]
    line = rf"still correct images rejected: .*; softmax {share:.1%}"
    assert re.search(line, "\n".join(summary(calibration.card)))


def test_the_report_is_one_file_that_answers_first(calibration):
    page = Page(calibration.path / "report.html")
    assert all(source.startswith("data:image/") for source in page.sources)
    assert not {"script", "link"} & {tag for tag, _ in page.tags}
    assert re.search(
        r"In every 1,000 of your images, \d+ go to a person, and \d+ wrong answers get through",
        page.text,
    )
    assert sum("image/svg" in source for source in page.sources) == 3
    assert any("image/png" in source for source in page.sources)


@pytest.mark.parametrize("thumbnails", [True, False])
def test_names_stay_text_and_thumbnails_are_a_choice(guard_path, digits, tmp_path, thumbnails):
    images, labels = (values[:200] for values in digits["fresh"])
    names = [f"{MARKUP}{digit}" for digit in range(10)]
    data = write_folders(
        tmp_path / "data",
        images,
        [names[label] for label in labels],
        [f"<script>{row}.png" for row in range(200)],
    )
    guard = with_card(guard_path, tmp_path / "g.onnx", classes=names)
    evaluate(guard, data, report=tmp_path / "r.html", thumbnails=thumbnails, **FEW)
    page = Page(tmp_path / "r.html")
    assert MARKUP in page.text and ("<script>" in page.text) == thumbnails
    assert all(tag != "script" and "onerror" not in attributes for tag, attributes in page.tags)
    assert any("image/png" in source for source in page.sources) == thumbnails


def test_figures_from_few_errors_are_called_rough(small_calibration):
    figures = small_calibration.figures
    count = figures["kinds"]["misclassified"]["count"]
    assert f"Few errors were tested (misclassified: {count}" in "".join(
        summary(small_calibration.card)
    )
    assert f"(misclassified: {count}" in Page(small_calibration.path / "report.html").text
    enough = {name: kind | {"count": 30} for name, kind in figures["kinds"].items()}
    assert "Few errors" not in "".join(
        summary(replace(small_calibration.card, figures=figures | {"kinds": enough}))
    )
