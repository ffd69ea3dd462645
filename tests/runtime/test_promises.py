import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from demur import DemurError
from demur.promises import binomial
from demur.promises.threshold import images_needed, promised_threshold, threshold_or_none


@pytest.mark.parametrize(("count", "rate"), [(59, 0.05), (400, 0.05), (1000, 0.01), (150, 0.2)])
def test_the_promise_holds_at_its_confidence_over_many_resamples(count, rate):
    # For uniform scores, the true false-reject rate of a threshold t is 1 - t.
    samples = np.random.default_rng(0).random((4000, count))
    broken = sum(1 - promised_threshold(sample, rate) > rate for sample in samples)
    assert stats.binomtest(broken, len(samples), 0.05, "greater").pvalue > 0.01
    assert broken > 0.02 * len(samples), "the threshold should not be needlessly strict"


@given(st.integers(1, 3000), st.floats(0.002, 0.5), st.integers(0, 99))
def test_the_threshold_is_the_lowest_that_scipys_bound_allows(count, rate, seed):
    scores = np.random.default_rng(seed).normal(size=count)
    threshold = threshold_or_none(scores, rate)
    assert (threshold is None) == (count < images_needed(rate))
    if threshold is not None:
        above = (scores > threshold).sum()
        assert stats.binom.cdf(above, count, rate) <= 0.05 < stats.binom.cdf(above + 1, count, rate)


def test_images_needed():
    assert [images_needed(rate) for rate in (0.05, 0.01, 0.001)] == [59, 299, 2995]


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_scores_that_are_not_finite_count_as_rejected(bad):
    scores = np.arange(400.0)
    assert (
        promised_threshold(np.r_[[bad] * 3, scores[3:]], 0.05)
        == promised_threshold(scores, 0.05) + 3
    )
    with pytest.raises(DemurError, match="not finite"):
        promised_threshold(np.r_[[bad] * 40, scores], 0.05)


@given(st.integers(1, 5000), st.floats(0, 1))
def test_intervals_are_scipys(trials, share):
    hits = round(share * trials)
    expected = stats.binomtest(hits, trials).proportion_ci()
    assert binomial.interval(hits, trials) == pytest.approx(tuple(expected), abs=1e-6)
