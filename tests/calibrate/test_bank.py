"""`bank` on invented activations: its formulas against NumPy's, and adding to it."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import mahalanobis
from scipy.special import logsumexp
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

from demur.format.card import KINDS
from demur.format.guard_file import with_threshold
from demur_calibrate.classifier.refitted import Layer, taps_of
from demur_calibrate.detectors.bank.estimator import Bank
from demur_calibrate.detectors.bank.evidence import Evidence, Formula
from demur_calibrate.detectors.bank.signals import SIGNALS, fit_signals
from demur_calibrate.detectors.examples import Training
from demur_calibrate.detectors.formulas import DetectorGraph
from demur_calibrate.detectors.table import DETECTORS
from demur_calibrate.detectors.verdict import decide
from demur_calibrate.explaining import explain, named_values
from demur_calibrate.tensor_names import DEPTHS, PENULTIMATE, second
from tests.calibrate.test_detectors import invented
from tests.helpers import run_plainly


def fitted(training, signals=SIGNALS):
    return Bank.fit(training.examples, training.tap_widths, signals=signals)


def frozen(bank, training):
    graph = DetectorGraph(training.widths)
    return decide(graph, *bank.add_to(graph), None)


def signals_of(examples, opinion=None):
    widths = [examples.features[PENULTIMATE].shape[1], 6, 3]
    evidence = Evidence(
        examples.features, examples.label, ~examples.is_error, {}, widths, opinion, 0
    )
    graph = DetectorGraph.reading(examples.features)
    values = graph.evaluate(fit_signals(SIGNALS, evidence)(graph), examples.features)
    return {name: column.squeeze() for name, column in values.items()}


@pytest.mark.parametrize("classes", [2, 4, 300])
@pytest.mark.parametrize("offset", [0, -400])
def test_each_log_odds_is_that_of_the_first_looks_answer(classes, offset):
    examples, rng = invented(classes).examples, np.random.default_rng(0)
    features = examples.features
    features["logits"] = features["logits"].round() + offset  # with ties, as INT8 gives
    for name in ("logits", PENULTIMATE, DEPTHS):
        noise = rng.normal(size=features[name].shape)
        features[second(name)] = np.float32(features[name] + noise)
    z, z2 = features["logits"].astype(float), features[second("logits")].astype(float)
    x = (taps_of(features) + np.c_[features[second(PENULTIMATE)], features[second(DEPTHS)]]) / 2
    weights, bias = rng.normal(size=(x.shape[1], classes)) / 5, rng.normal(size=classes)
    found = signals_of(examples, Layer(0.7, weights, bias, np.ones(classes, bool), 1.0))

    def log_odds(values):
        own = np.arange(classes) == z.argmax(1)[:, None]
        return values[own] - logsumexp(np.where(own, -np.inf, values), 1)

    expected = {
        "log odds": log_odds(z),
        "top logit": z.max(1),
        "joint log odds": log_odds((z + z2) / 2),
        "drop in log odds": log_odds(z) - log_odds(z2),
        "refitted log odds": log_odds(2 * (0.7 * (z + z2) / 2 + x @ weights + bias)),
    }
    for name, values in expected.items():
        assert found[name] == pytest.approx(values, abs=2e-3), name


def test_at_full_rank_the_class_distance_is_scipys_mahalanobis_distance():
    examples = invented(count=4000).examples
    mixing = np.eye(8) + np.random.default_rng(0).normal(size=(8, 8)) / 8
    hidden = examples.features[PENULTIMATE] = np.float32(
        examples.features[PENULTIMATE][:, -8:] @ mixing
    )
    good, answers = ~examples.is_error, examples.features["logits"].argmax(1)
    means = np.array([hidden[good & (examples.label == label)].mean(0) for label in range(4)])
    covariance = np.cov((hidden - means[examples.label])[good].T) + np.diag(
        0.02 * hidden[good].var(0)
    )
    expected = [
        mahalanobis(row, means[answer], np.linalg.inv(covariance)) ** 2
        for row, answer in zip(hidden, answers, strict=True)
    ]
    assert np.exp(signals_of(examples)["class distance"]) == pytest.approx(expected, rel=0.02)


def test_the_score_is_the_log_sum_of_its_members():
    training = invented()
    bank, features = fitted(training), training.examples.features
    members = {
        name.removeprefix("member: "): values
        for name, values in named_values(frozen(bank, training), features).items()
        if name.startswith("member: ")
    }
    assert list(members) == ["confidence", "adversarial", "corrupted", "too far"]
    score = run_plainly(frozen(bank, training), features)["score"]
    assert score == pytest.approx(logsumexp([*members.values()], 0), abs=1e-3)


def test_a_nan_in_any_one_member_rejects():
    training = invented()
    bank = fitted(training)

    def rejected(members):
        model = frozen(replace(bank, score=replace(bank.score, members=members)), training)
        model.ParseFromString(with_threshold(model.SerializeToString(), 1e30))
        return run_plainly(model, training.examples.features)["reject"]

    assert not rejected(bank.score.members).any()
    for at, member in enumerate(bank.score.members):
        members = list(bank.score.members)
        members[at] = replace(member, head=replace(member.head, bias=np.array([np.nan])))
        assert rejected(members).all(), member.name


def test_the_order_of_the_table_changes_no_byte():
    training = invented()
    backwards = dict(reversed(SIGNALS.items()))
    assert frozen(fitted(training, backwards), training) == frozen(fitted(training), training)


def test_the_manuals_example_adds_a_signal_that_the_members_learn_from():
    manual = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text("utf-8")
    [example] = re.findall(r"```python\n(.*?def loudest_channel.*?)```", manual, re.DOTALL)
    names = {
        "Evidence": Evidence,
        "Formula": Formula,
        "DetectorGraph": DetectorGraph,
        "DEPTHS": DEPTHS,
    }
    exec(example, names)

    # One loud channel, and the rest quieter: no linear map of the taps shows that.
    training, rng = invented(count=1000, errors=("corrupted",) * 5), np.random.default_rng(0)
    examples = training.examples
    for name, values in examples.features.items():
        values[examples.is_error] = values[:300] if name != DEPTHS else 0
    examples.label[examples.is_error] = examples.label[:300]
    depths = examples.features[DEPTHS]
    depths[:] = rng.normal(size=depths.shape)
    depths[examples.is_error] += 9 * np.eye(9)[rng.integers(9, size=300)] - 1

    without, added = (
        named_values(frozen(fitted(training, signals), training), examples.features)
        for signals in (SIGNALS, SIGNALS | {"loudest channel": names["loudest_channel"]})
    )
    assert spearmanr(added["signal: loudest channel"], depths.max(1)).statistic > 0.999
    assert roc_auc_score(examples.is_error, without["member: corrupted"]) < 0.7
    assert roc_auc_score(examples.is_error, added["member: corrupted"]) > 0.99


def test_a_stored_calibration_explains_its_guards_score(calibration, guard, digits):
    for image in digits["fresh"][0][:3]:
        found = explain(calibration, image)
        members = [value for name, value in found.items() if name.startswith("member: ")]
        assert found["score"] == pytest.approx(guard.predict(image).score, abs=1e-3)
        assert found["score"] == pytest.approx(logsumexp(members), abs=1e-3)
        assert found["signal: top logit"] == pytest.approx(guard.predict(image).logits.max(), 1e-4)


def test_a_faulty_signal_is_named():
    def logarithm(evidence):
        return lambda graph: {"label": graph.op("Log", "logits")}

    with pytest.raises(ValueError, match="The signal 'label' must give finite values"):
        fitted(invented(), SIGNALS | {"faulty": logarithm})


def test_two_signals_cannot_share_a_name():
    with pytest.raises(ValueError, match="Two signals are called 'log odds'"):
        fitted(invented(), SIGNALS | {"again": SIGNALS["confidence"]})


def test_the_reason_names_the_kind_even_where_confidence_gives_it_away():
    training = invented(count=1600, errors=("misclassified", "corrupted", "adversarial") * 4)
    examples = training.examples
    for column, kind in enumerate(("corrupted", "adversarial")):
        examples.features[DEPTHS][examples.outcome == kind, column] += 6
    examples.features["logits"][examples.is_error] /= 10
    unseen = examples.group % 4 == 0
    fitted = DETECTORS["bank"].fit(replace(training, examples=examples[~unseen]))
    errors = examples[unseen & examples.is_error]
    reasons = np.array(KINDS)[run_plainly(fitted.model, errors.features)["reason"]]
    assert set(reasons) - {"ood"} == set(errors.outcome)  # any guard may call the strangest ood
    assert (reasons == errors.outcome).mean() > 0.9


@pytest.mark.parametrize("seed", range(3))
def test_bank_passes_the_images_it_was_fitted_on_when_each_has_its_own_class(seed):
    training = invented(classes=1000, count=600, errors=("ood", "corrupted", "adversarial"))
    examples = training.examples
    depths = np.random.default_rng(seed).normal(size=(len(examples), 600))
    examples.features[DEPTHS] = np.float32(depths + 0.1 * examples.is_error[:, None])
    seen = examples.group % 2 == 0
    widths = training.widths | {DEPTHS: 600}
    fitted = DETECTORS["bank"].fit(Training(examples[seen], widths, [200] * 3))
    score, good = run_plainly(fitted.model, examples.features)["score"], ~examples.is_error
    threshold = np.quantile(score[good & ~seen], 0.95)
    assert (score[good & seen] > threshold).mean() <= 0.1


def test_bank_carries_on_without_errors_and_says_so():
    training = replace(invented(errors=()), attempted=frozenset({"corrupted"}))
    fitted = DETECTORS["bank"].fit(training)
    assert [note.split(" errors")[0] for note in fitted.notes] == [
        "Too few corrupted",
        "Too few misclassified",
    ]
    usual = training.examples.features
    far = usual | {PENULTIMATE: usual[PENULTIMATE] + 4}
    assert (
        np.median(run_plainly(fitted.model, far)["score"])
        > run_plainly(fitted.model, usual)["score"].max()
    )
