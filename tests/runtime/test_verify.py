import json
import math
import re
from collections import Counter
from dataclasses import asdict

import numpy as np
import pytest

import demur
from demur.promises.checking import check
from demur.promises.promise import Promise
from demur.promises.sample import Sample
from tests.helpers import filmed, run_plainly, save_good_images


@pytest.mark.workstation
def test_verify_measures_the_promise(cli, guard, guard_path, files, digits):
    from scipy.stats import binomtest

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
    assert (
        "400 of these images were also in the calibration"
        in cli("verify", guard_path, files / "small.npz").stderr
    )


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


@pytest.mark.parametrize(
    ("rejected", "outcome", "words"),
    [
        (0, "kept", "KEPT"),
        (3, "too_few", "TOO FEW"),
        (10, "too_few", "TOO FEW"),
        (11, "broken", "BROKEN"),
    ],
)
def test_three_outcomes_in_words_in_json_and_in_python(
    cli, guard, guard_path, digits, tmp_path, rejected, outcome, words
):
    chosen = save_good_images(guard_path, digits["fresh"][0], rejected, tmp_path / "chosen.npz")
    result, text = demur.verify(guard, chosen), cli("verify", guard_path, chosen).stdout
    assert (result.outcome, result.accepted) == (outcome, (100 - rejected) / 100)
    assert words in text and re.search(rf"Accepted +{100 - rejected}.0%", text)
    if outcome == "too_few":
        assert result.images_needed > 100 and f"About {result.images_needed:,} like" in text
    else:
        assert result.images_needed is None
    printed = json.loads(cli("verify", guard_path, chosen, "--json").stdout)
    assert printed == json.loads(json.dumps(asdict(demur.verify(guard_path, chosen))))


def finding(failed, rate, size=1):
    """`failed` says of each group whether it fails whole."""
    failures = np.repeat(failed, size)
    zeros = np.zeros(len(failures), np.int64)
    sample = Sample(1.0 * zeros, zeros, np.arange(len(zeros)) // size, zeros)
    return check(sample, Promise(rate=rate), zeros == 0, failures, len(zeros), 1)


@pytest.mark.parametrize("size", [1, 10])
@pytest.mark.parametrize(
    ("failed", "rate"), [(0, 0.01), (3, 0.01), (1, 0.03), (8, 0.05), (3, 0.05)]
)
def test_the_number_of_images_that_would_tell_does(failed, rate, size):
    first = finding(np.arange(100) < failed, rate, size)
    assert first.outcome == "too_few"
    times = first.images_needed / (100 * size)

    def outcome(times):
        return finding(np.arange(100 * times) % 100 < failed, rate, size).outcome

    assert outcome(int(times) + 1) == ("kept" if failed < 100 * rate else "broken")
    assert outcome(max(int(0.7 * times), 1)) == "too_few"


@pytest.mark.parametrize("size", [1, 10])
@pytest.mark.parametrize("count", [60, 400])
def test_a_share_at_the_rate_is_seldom_called_kept_or_broken(count, size):
    chances = Counter()
    for failed in range(count // 6):
        chance = math.comb(count, failed) * 0.05**failed * 0.95 ** (count - failed)
        chances[finding(np.arange(count) < failed, 0.05, size).outcome] += chance
    assert chances["kept"] <= 0.025 and 1 - chances["kept"] - chances["too_few"] <= 0.025


def test_rejected_strangers_are_not_lost_accuracy(cli, guard, digits, tmp_path):
    images, labels = (values[:500] for values in digits["fresh"])
    strangers = np.random.default_rng(0).integers(0, 256, images.shape, np.uint8)
    names = [*"0123456789", "ood"]
    np.savez(tmp_path / "plain.npz", images=images, labels=labels)
    mixed = {"images": np.r_[images, strangers], "labels": np.r_[labels, [10] * 500]}
    np.savez(tmp_path / "mixed.npz", **mixed, class_names=names)
    plain, found = (demur.verify(guard, tmp_path / f"{name}.npz") for name in ("plain", "mixed"))
    assert found.accuracy == plain.accuracy and found.accepted < 0.6 * plain.accepted
    assert found.warnings == plain.warnings


def test_lost_accuracy_on_the_cpu_is_not_blamed_on_the_provider(guard, digits, tmp_path):
    images, labels = digits["fresh"]
    np.savez(tmp_path / "d.npz", images=images, labels=np.where(labels < 3, 9, labels))
    [warning] = demur.verify(guard, tmp_path / "d.npz").warnings
    assert "Accuracy is below" in warning and "provider" not in warning


def test_a_class_that_the_images_lack_is_not_called_kept(guard_path, digits, tmp_path):
    images, labels = digits["fresh"]
    np.savez(tmp_path / "all.npz", images=images, labels=labels)
    path, options = tmp_path / "g.onnx", {"false_reject": 0.3, "per_class": True}
    demur.retune(guard_path, tmp_path / "all.npz", path, **options)
    found = run_plainly(path, images)
    for lacking, outcome in ((None, "kept"), (1, "too_few")):
        rows = ~found["reject"] & (found["label"] != lacking)
        np.savez(tmp_path / "d.npz", images=images[rows], labels=found["label"][rows])
        result = demur.verify(path, tmp_path / "d.npz")
        assert (result.outcome, result.images_needed) == (outcome, None)
    assert result.undecided_classes == ["1"]


def test_dead_frames_under_many_labels_still_lower_the_share_accepted(guard, digits, tmp_path):
    images, labels = (values[:500].copy() for values in digits["fresh"])
    images[::5] = 0
    np.savez(tmp_path / "d.npz", images=images, labels=labels)
    result = demur.verify(guard, tmp_path / "d.npz")
    assert result.accepted == np.mean([not v.rejected for v in guard.predict_batch(images)]) < 0.8
    assert sum("check the camera" in warning for warning in result.warnings) == 1


def test_images_whose_groups_are_unknown_do_not_show_a_promise_kept(guard_path, digits, tmp_path):
    images, labels = (values[:200] for values in digits["fresh"])
    video = {"images": filmed(images, 6), "labels": labels.repeat(6), "track": np.arange(1200) // 6}
    np.savez(tmp_path / "video.npz", **video)
    options = {"group": "track", "false_reject": 0.2}
    demur.retune(guard_path, tmp_path / "video.npz", path := tmp_path / "g.onnx", **options)
    stills = save_good_images(path, digits["fresh"][0][200:], 0, tmp_path / "stills.npz")
    unknown = demur.verify(path, stills)
    assert (unknown.outcome, unknown.images_needed) == ("too_few", None)
    assert "--group" in unknown.warnings[0]
    assert demur.verify(path, stills, group=".*").outcome == "kept"
