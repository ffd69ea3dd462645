"""The refitted last layer, on invented activations whose mistakes are systematic."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from demur_calibrate.detectors.examples import Examples, Training
from demur_calibrate.detectors.second_opinion import fit_opinion
from demur_calibrate.detectors.table import DETECTORS
from demur_calibrate.figures.metrics import softmax_doubt
from demur_calibrate.tensor_names import PENULTIMATE
from tests.helpers import run_plainly

CLASSES, WIDTH = 8, 24
CENTRES, TWIST = (np.random.default_rng(n).normal(size=(CLASSES, WIDTH)) * 0.75 for n in (0, 1))


def seen_through(twist, counts, seed, gain=1):
    """The logits are the best there are for a twist of 0."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(CLASSES).repeat(counts))
    hidden = (CENTRES + twist * (TWIST - CENTRES))[labels] + rng.normal(size=(len(labels), WIDTH))
    logits = gain * (hidden @ CENTRES.T - (CENTRES**2).sum(1) / 2)
    features = {"logits": logits.astype(np.float32), PENULTIMATE: hidden.astype(np.float32)}
    outcome = np.where(logits.argmax(1) == labels, "good", "misclassified")
    member, groups = np.full(len(labels), "clean"), np.arange(len(labels))
    return Examples(features, outcome, member, labels, groups, groups % 4)


def bank_on(examples):
    return DETECTORS["bank"].fit(Training(examples, {"logits": CLASSES, PENULTIMATE: WIDTH}, []))


def rejected(scores, fresh, among, setting):
    return np.mean(scores[among] > np.quantile(scores[setting & (fresh.outcome == "good")], 0.95))


@pytest.mark.parametrize("gain", [0.05, 1, 1000])
def test_bank_catches_systematic_mistakes_and_keeps_the_classifiers_answer(gain):
    fresh = seen_through(0.4, 400, 1, gain)
    found, logits = (
        run_plainly(bank_on(seen_through(0.4, 100, 0, gain)).model, fresh.features),
        fresh.features["logits"],
    )
    assert np.array_equal(found["label"], logits.argmax(1))
    assert found["confidence"] == pytest.approx(softmax(logits, 1).max(1), abs=1e-4)
    ours, theirs = (
        rejected(scores, fresh, fresh.outcome != "good", True)
        for scores in (found["score"], softmax_doubt(logits, found["label"]))
    )
    assert ours > theirs + 0.2


def test_it_is_nearly_as_likely_as_scikit_learns_own_layer():
    data, fresh = seen_through(0.8, 200, 0), seen_through(0.8, 400, 1)
    x, rows = fresh.features[PENULTIMATE], (np.arange(len(fresh)), fresh.label)
    ours = log_softmax(fit_opinion(data).layer(x, fresh.features["logits"]), 1)[rows].mean()
    scaler = StandardScaler().fit(data.features[PENULTIMATE])
    probe = LogisticRegression().fit(scaler.transform(data.features[PENULTIMATE]), data.label)
    # Logistic regression is the true model of these activations. Ridge regression falls 0.04 short
    # of it here, and on real activations did better.
    assert ours > probe.predict_log_proba(scaler.transform(x))[rows].mean() - 0.05


def caught_beside_softmax(data, fresh):
    found, logits = run_plainly(bank_on(data).model, fresh.features), fresh.features["logits"]
    ours, theirs = (
        rejected(scores, fresh, fresh.outcome != "good", True)
        for scores in (found["score"], softmax_doubt(logits, found["label"]))
    )
    return ours - theirs


@pytest.mark.parametrize("counts", [10, 100, [700] + [40] * 7, [80] * 2 + [6] * 6])
@pytest.mark.parametrize(("twist", "least"), [(0, -0.03), (0.5, 0.1)])
def test_it_gains_from_few_or_skewed_labels_and_loses_little_without_a_twist(counts, twist, least):
    fresh = seen_through(twist, 2000, 9)
    gains = [caught_beside_softmax(seen_through(twist, counts, seed), fresh) for seed in range(8)]
    assert np.mean(gains) > least


def test_stray_labels_of_other_classes_change_nothing():
    data = seen_through(0.4, [0] * 3 + [150] * 5, 0)
    strayed = replace(data, label=np.r_[0, 1, 2, data.label[3:]])
    without, kept = (fit_opinion(examples).layer for examples in (data[3:], strayed))
    assert kept.weights == pytest.approx(without.weights)


def test_with_no_mistake_it_falls_away():
    data = seen_through(0.4, 100, 0)
    assert fit_opinion(data[data.outcome == "good"]) is None


def test_with_two_images_a_class_it_falls_away():
    assert fit_opinion(seen_through(0.4, 2, 0)) is None


def test_taps_that_predict_nothing_mostly_shrink_it_to_the_logits():
    def opinion(seed):
        data = seen_through(0, 100, seed)
        data.features[PENULTIMATE] = np.random.default_rng(seed).permutation(
            data.features[PENULTIMATE]
        )
        return fit_opinion(data)

    assert [*map(opinion, range(20))].count(None) >= 8


@pytest.mark.parametrize("twist", [0.3, 0.5])
@pytest.mark.parametrize("few", [0, 1, 5, 30, 60])
def test_a_rare_or_absent_class_is_not_punished(twist, few):
    fresh = seen_through(twist, 600, 1)
    logits, rare = fresh.features["logits"], fresh.label < 2

    def share_rejected(scores):
        return rejected(scores, fresh, rare & (fresh.outcome == "good"), ~rare)

    def with_bank(count):
        fitted = bank_on(seen_through(twist, [count] * 2 + [150] * 6, 0))
        assert fitted.opinion
        return share_rejected(run_plainly(fitted.model, fresh.features)["score"])

    # After the twist these two classes are hard: with as many labels as the rest, they lose up to
    # 12% of their right answers. That is not for being rare, so it is the mark once known.
    usual = with_bank(150) if few >= 30 else share_rejected(softmax_doubt(logits, logits.argmax(1)))
    assert with_bank(few) <= max(0.12, usual + 0.04)


def test_an_answer_of_an_absent_class_is_left_alone():
    layer = fit_opinion(seen_through(0.4, [0] * 2 + [150] * 6, 0)).layer
    logits, x = seen_through(0.4, 20, 1).features.values()
    absent = logits.argmax(1) < 2
    assert absent.any()
    assert layer(x, logits)[absent] == pytest.approx(layer.own_scale * logits[absent], abs=1e-4)


@pytest.mark.parametrize("few", [0, 1, 10])
def test_the_members_that_learn_errors_do_not_punish_a_rare_class(few):
    """The strangers lie where the rare classes do, and further out."""

    def strangers(distance, seed):
        hidden = distance * CENTRES[:2].repeat(150, 0) + np.random.default_rng(seed).normal(
            size=(300, WIDTH)
        )
        return {"logits": (hidden @ CENTRES.T).astype("f"), PENULTIMATE: hidden.astype("f")}

    data, fresh = seen_through(0, [few] * 2 + [150] * 6, 0), seen_through(0, 600, 1)
    features = {
        name: np.r_[data.features[name], values] for name, values in strangers(2.5, 0).items()
    }
    outcome, member = (np.r_[values, ["ood"] * 300] for values in (data.outcome, data.member))
    label = np.r_[data.label, [-1] * 300]
    model = bank_on(
        Examples(features, outcome, member, label, rows := np.arange(len(label)), rows % 4)
    ).model
    scores, rare = run_plainly(model, fresh.features)["score"], fresh.label < 2
    assert rejected(scores, fresh, rare & (fresh.outcome == "good"), ~rare) <= 0.12
    limit = np.quantile(scores[~rare & (fresh.outcome == "good")], 0.95)
    assert (run_plainly(model, strangers(4, 1))["score"] > limit).mean() > 0.9
