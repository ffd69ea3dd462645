"""The refitted last layer, on invented activations whose mistakes are systematic."""

import numpy as np
import pytest
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from demur_calibrate.detectors.examples import Examples, Training
from demur_calibrate.detectors.second_opinion import fit_opinion
from demur_calibrate.detectors.table import DETECTORS
from demur_calibrate.figures.metrics import softmax_doubt
from demur_calibrate.folder.tensor_names import PENULTIMATE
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


def test_it_is_as_likely_as_scikit_learns_own_layer():
    data, fresh = seen_through(0.8, 200, 0), seen_through(0.8, 400, 1)
    x, rows = fresh.features[PENULTIMATE], (np.arange(len(fresh)), fresh.label)
    ours = log_softmax(fit_opinion(data).layer(x, fresh.features["logits"]), 1)[rows].mean()
    scaler = StandardScaler().fit(data.features[PENULTIMATE])
    probe = LogisticRegression().fit(scaler.transform(data.features[PENULTIMATE]), data.label)
    assert ours > probe.predict_log_proba(scaler.transform(x))[rows].mean() - 0.01


@pytest.mark.parametrize(("twist", "counts"), [(0, 100), (0, [700] + [40] * 7), (0.4, 2)])
def test_with_nothing_to_learn_it_falls_away(twist, counts):
    assert fit_opinion(seen_through(twist, counts, 0)) is None


@pytest.mark.parametrize("twist", [0.3, 0.5])
@pytest.mark.parametrize("few", [0, 1, 5, 30, 60])
def test_a_rare_or_absent_class_is_not_punished(twist, few):
    fresh = seen_through(twist, 600, 1)
    fitted, logits = (
        bank_on(seen_through(twist, [few] * 2 + [150] * 6, 0)),
        fresh.features["logits"],
    )
    rare = fresh.label < 2
    ours, theirs = (
        rejected(scores, fresh, rare & (fresh.outcome == "good"), ~rare)
        for scores in (
            run_plainly(fitted.model, fresh.features)["score"],
            softmax_doubt(logits, logits.argmax(1)),
        )
    )
    assert fitted.opinion and ours <= max(0.12, theirs + 0.04)


def test_absent_classes_keep_the_probability_of_the_logits():
    layer = fit_opinion(seen_through(0.4, [0] * 2 + [150] * 6, 0)).layer
    logits, x = seen_through(0.4, 20, 1).features.values()
    expected = softmax(layer.own_scale * logits, 1)[:, :2]
    assert softmax(layer(x, logits), 1)[:, :2] == pytest.approx(expected, abs=1e-4)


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
