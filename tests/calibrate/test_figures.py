import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from demur_calibrate.figures.held_out import risk_coverage, share
from demur_calibrate.figures.metrics import Ranking, augrc


@given(seed=st.integers(0, 10**6), levels=st.sampled_from([3, 1000]))
def test_metrics_are_scikit_learns(seed, levels):
    rng = np.random.default_rng(seed)
    is_error = np.arange(80) < rng.integers(1, 79)
    values, weights = rng.integers(levels, size=80) + 1.0 * is_error, rng.integers(1, 4, 80)
    false_rate, recall, _ = roc_curve(
        is_error, values, sample_weight=weights, drop_intermediate=False
    )
    expected = (
        roc_auc_score(is_error, values, sample_weight=weights),
        average_precision_score(is_error, values, sample_weight=weights),
        false_rate[np.argmax(recall >= 0.95 - 1e-12)],
    )
    assert Ranking(values, is_error).metrics(weights) == pytest.approx(expected)


@given(seed=st.integers(0, 10**6), levels=st.sampled_from([3, 1000]))
def test_augrc_is_traub_et_als_formula(seed, levels):
    rng = np.random.default_rng(seed)
    wrong = np.arange(80) < rng.integers(1, 79)
    values, error = rng.integers(levels, size=80) + 1.0 * wrong, wrong.mean()
    expected = (1 - roc_auc_score(wrong, values)) * error * (1 - error) + error**2 / 2
    assert augrc(values, wrong) == pytest.approx(expected)


def test_risk_against_coverage():
    coverage, risk = risk_coverage(np.arange(4.0), np.array([False, True, False, True]), 4)
    assert coverage.tolist() == [0.25, 0.5, 0.75, 1]
    assert risk == pytest.approx([0, 1 / 2, 1 / 3, 1 / 2])


def test_copies_do_not_narrow_an_interval():
    hits = np.arange(40) % 4 == 0
    once, copied = share(hits, np.arange(40)), share(hits.repeat(25), np.arange(40).repeat(25))
    assert copied["high"] - copied["low"] > 0.8 * (once["high"] - once["low"])
