from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

from demur.format.card import KINDS
from demur_calibrate.detectors.bank.p_values import PValues
from demur_calibrate.detectors.formulas import DetectorGraph
from tests.calibrate.test_bank import fitted, frozen
from tests.calibrate.test_detectors import invented
from tests.helpers import run_plainly

SHAPES = [stats.norm(5, 100), stats.expon(0, 0.01), stats.lognorm(0.5), stats.logistic()]


def draws(count, seed):
    return np.column_stack([shape.rvs(count, seed + at) for at, shape in enumerate(SHAPES)])


def minus_log_p(fitted_on, outputs):
    p_values = PValues.of(fitted_on, [np.ones(len(fitted_on))] * fitted_on.shape[1])
    graph = DetectorGraph({"logits": 2, "outputs": outputs.shape[1]})
    tensors = {"found": p_values.add_to(graph, "outputs")}
    return graph.evaluate(tensors, {"outputs": np.float32(outputs)})["found"]


def test_outputs_of_any_scale_become_tail_probabilities():
    tails = np.array([0.5, 0.1, 0.03, 0.01, 0.003])
    found = minus_log_p(draws(20_000, 0), np.column_stack([shape.isf(tails) for shape in SHAPES]))
    assert np.exp(-found) == pytest.approx(np.c_[(tails,) * 4], rel=0.25)


def test_each_member_spends_its_share_of_the_false_rejects():
    shares = np.array([0.7, 0.15, 0.1, 0.05])
    members = np.log(shares) + minus_log_p(draws(20_000, 0), draws(100_000, 10))
    scores = logsumexp(members, 1)
    blamed = members[scores > np.quantile(scores, 0.95)].argmax(1)
    assert np.bincount(blamed) / len(blamed) == pytest.approx(shares, abs=0.04)


def test_tied_outputs_stay_finite_and_ordered():
    outputs = np.c_[np.zeros(50), np.arange(50) > 45]
    found = minus_log_p(outputs, np.c_[([-1, 0, 1, 2],) * 2])
    assert np.isfinite(found).all() and (np.diff(found, axis=0) > 0).all()


def halves(training):
    seen = training.examples.group % 2 == 0
    # With no second opinion, the first member is the classifier's own confidence.
    model = frozen(fitted(replace(training, examples=training.examples[seen])), training)
    fresh = training.examples[~seen]
    return fresh, run_plainly(model, fresh.features)


def test_confidence_keeps_most_of_the_budget():
    # In pairs, so that each half has both kinds.
    training = invented(count=16_000, errors=("corrupted",) * 2 + ("adversarial",) * 2)
    logits, is_error = training.examples.features["logits"], training.examples.is_error
    logits[is_error] = logits[: is_error.sum()]  # so that no other member leans on confidence
    fresh, found = halves(training)
    score, confidence = (found[name][~fresh.is_error] for name in ("score", "confidence"))
    unsure = confidence < np.quantile(confidence, 0.05)
    assert (score[unsure] > np.quantile(score, 0.95)).mean() > 0.75


def test_without_attacks_their_share_goes_to_the_rest():
    """By the shares themselves: which images a member rejects here turns on noise."""
    both, one = (
        fitted(invented(errors=errors * 3)).score.shares[0]
        for errors in (("corrupted", "adversarial", "misclassified"), ("corrupted",))
    )
    assert both.sum() == pytest.approx(1) == one.sum() and 0.8 < both[0] < one[0]


def test_attacks_that_look_like_other_errors_are_not_named():
    fresh, found = halves(
        invented(count=4000, errors=("misclassified", "corrupted", "adversarial") * 8)
    )
    rejected = found["score"] > np.quantile(found["score"][~fresh.is_error], 0.95)
    for harmless in (("good", "misclassified"), ("corrupted",)):
        reasons = found["reason"][rejected & np.isin(fresh.outcome, harmless)]
        assert len(reasons) > 100 and (reasons == KINDS.index("adversarial")).mean() <= 0.05
