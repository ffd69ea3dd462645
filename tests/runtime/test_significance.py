"""Each test against its own formula, and every promise over a grid of populations."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.support.populations import CONFIDENCES, POPULATIONS, PROMISES, RATE, true_shares
from demur.promises.promise import Escape, Promise
from demur.promises.sample import Sample
from demur.promises.setting import setting_or_none
from demur.promises.significance import betting_test, binomial_test, conformal_risk_control

DRAWS = 200


@pytest.mark.workstation
@given(st.integers(1, 2000), st.floats(0, 0.99), st.floats(0.005, 0.5))
def test_the_binomial_test_is_scipys(count, part, rate):
    from scipy.stats import binomtest

    failures = np.arange(count) < int(part * rate * count)
    expected = binomtest(int(failures.sum()), count, rate, "less").pvalue
    assert binomial_test(np.ones(count), failures, rate) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("size", [1, 15])
@pytest.mark.parametrize("failed", [1, 5, 12, 19])
def test_a_bet_on_groups_that_fail_whole_is_chernoffs_bound(size, failed):
    share, rate = failed / 400, 0.05
    entropy = share * math.log(share / rate) + (1 - share) * math.log((1 - share) / (1 - rate))
    found = betting_test(np.full(400, size), size * (np.arange(400) < failed), rate, size)
    assert -math.log(found) == pytest.approx(400 * entropy, rel=0.01)


@pytest.mark.parametrize("risk", [0.05, 0.2, 0.5])
@pytest.mark.parametrize("long", [0.01, 0.5])
def test_a_bet_seldom_wins_where_the_share_is_the_rate(long, risk):
    """Only long groups fail, as often as makes the share of images 5%."""
    rng, wins = np.random.default_rng(0), 0
    failing = 0.05 * (1 + 11 * long) / (12 * long)
    for _ in range(1000):
        sizes = np.where(rng.random(800) < long, 12, 1)
        wins += (
            betting_test(sizes, sizes * (sizes > 1) * (rng.random(800) < failing), 0.05, 12) <= risk
        )
    assert wins <= 1000 * risk


@pytest.mark.parametrize("count", [10, 19, 20, 39, 80, 99, 400])
@pytest.mark.parametrize("rate", [0.009, 0.01, 0.05])
def test_on_average_means_the_mean(count, rate):
    """Of n continuous scores, the one with k above it rejects (k + 1) / (n + 1) on average."""
    scores, zeros = np.arange(count) * 1.0, np.zeros(count, np.int64)
    sample = Sample(scores, zeros, np.arange(count), zeros)
    setting = setting_or_none(sample, Promise(rate=rate, confidence=0.5), 1)
    above = (scores > setting.threshold).sum() if setting else -1
    assert (above + 1) / (count + 1) <= rate < (above + 2) / (count + 1)
    assert not conformal_risk_control(np.ones(count), scores <= above, rate, 1)


@pytest.mark.workstation
@pytest.mark.parametrize("option", PROMISES)
@pytest.mark.parametrize("population", POPULATIONS)
def test_no_promise_fails_more_often_than_it_may(population, option):
    shares = [true_shares(population, option, confidence, DRAWS) for confidence in CONFIDENCES]
    for confidence, found in zip(CONFIDENCES, shares, strict=True):
        assert np.mean(found > RATE) <= 1 - confidence
        assert np.nan_to_num(found).mean() <= RATE
    # Sure mistakes in long groups leave little room for a promise on errors.
    if (population, option) != ("Rare long groups", "--max-error"):
        assert np.nan_to_num(shares[-1]).mean() > 0.3 * RATE, "it should not be needlessly strict"


@pytest.mark.parametrize(("lingering", "frames"), [(0.003, 12), (0.005, 8), (0.01, 4)])
@pytest.mark.parametrize("held_out", [1000, 750])
def test_a_few_long_groups_do_not_break_the_promise(held_out, lingering, frames):
    """A few objects linger, and score above all others. DATA holds some, on either side."""
    rng, broken = np.random.default_rng(0), []
    hard = lingering * frames / (1 + lingering * (frames - 1))
    while len(broken) < 300:
        sizes = np.where(rng.random(1000) < lingering, frames, 1)
        groups = np.arange(1000).repeat(sizes)
        both = Sample(rng.random(len(groups)) + (sizes > 1)[groups], 0 * groups, groups, 0 * groups)
        sample = replace(both[groups < held_out], fitted=both[groups >= held_out])
        if sizes.max() > 1:
            setting = setting_or_none(sample, Promise(), 1)
            limit = setting.threshold if setting else 2
            broken.append(hard * min(2 - limit, 1) + (1 - hard) * max(1 - limit, 0) > 0.05)
    assert np.mean(broken) <= 0.05


@pytest.mark.parametrize("classes", [4, 10])
def test_a_long_object_of_one_class_is_allowed_for_in_every_class(classes):
    """DATA is too small to show one of each."""
    rng, hard, broken = np.random.default_rng(0), 0.036 / 1.033, []
    for _ in range(60):
        sizes = np.where(rng.random(600 * classes) < 0.003, 12, 1)
        groups = np.arange(len(sizes)).repeat(sizes)
        truth = rng.integers(classes, size=len(sizes))[groups]
        both = Sample(rng.random(len(groups)) + (sizes > 1)[groups], truth, groups, truth)
        sample = replace(both[groups % 2 == 0], fitted=both[groups % 2 == 1])
        setting = setting_or_none(sample, Promise(per_class=True), classes)
        limit = setting.thresholds.min() if setting else 2
        broken.append(hard * min(2 - limit, 1) + (1 - hard) * max(1 - limit, 0) > 0.05)
    assert np.mean(broken) <= 0.05


def test_the_longest_group_counts_wherever_it_fell_unless_it_is_of_no_class():
    truth, groups = np.repeat([0, 1, -1], [5, 3, 9]), np.repeat([1, 2, 3], [5, 3, 9])
    one = np.zeros(1, np.int64)
    sample = Sample(1.0 * one, one, one, one, Sample(0.0 * truth, 0 * truth, groups, truth))
    clauses = Promise(), Promise("max_error"), Escape("a", 0, 0.1)
    assert [sample.claim(clause, 0.05).longest for clause in clauses] == [5, 9, 5]


@given(
    st.sampled_from(["false_reject", "max_error", "escape"]),
    st.sampled_from([0.01, 0.03, 0.1]),
    st.integers(20, 700),
    st.sampled_from([1, 1.01, 2, 8]),
    st.booleans(),
    st.integers(0, 10**6),
)
def test_a_lower_confidence_or_a_laxer_rate_is_never_refused_instead(
    kind, rate, count, size, per_class, seed
):
    rng = np.random.default_rng(seed)
    groups = np.arange(count).repeat(rng.geometric(1 / size, count))
    scores, truth = rng.normal(size=len(groups)), rng.integers(2, size=count)[groups]
    sample = Sample(scores, truth ^ (scores + rng.normal(size=len(groups)) > 2), groups, truth)

    def granted(rate, confidence):
        promise = (
            Promise("false_reject", 0.5, per_class, confidence, (Escape("a", 0, rate),))
            if kind == "escape"
            else Promise(kind, rate, per_class, confidence)
        )
        return setting_or_none(sample, promise, 2) is not None

    by_confidence = [granted(rate, c) for c in (0.9999, 0.99, 0.95, 0.8, 0.6, 0.51, 0.5)]
    assert by_confidence == sorted(by_confidence)
    by_rate = [granted(rate * times, 0.95) for times in (0.5, 1, 1.2, 1.5, 2, 4)]
    assert by_rate == sorted(by_rate) or (per_class and kind == "max_error")


def test_only_a_monotone_share_is_said_to_hold_on_average():
    on_errors = Promise("max_error", confidence=0.5)
    assert str(Promise(confidence=0.5)).endswith("50% confidence (on average)")
    assert str(on_errors).endswith("with 50% confidence")
    assert str(on_errors.with_escapes({"a": 0.1}, "ab")).endswith("(escapes on average)")
