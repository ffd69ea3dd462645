import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from demur import DemurError
from demur.promises.bound import Bound, groups_needed
from demur.promises.intervals import interval
from demur.promises.promise import Promise
from demur.promises.setting import setting_for, setting_or_none
from demur.promises.threshold import ALWAYS_REJECTED, Sample, threshold_for

FALSE_REJECT, MAX_ERROR = Promise(), Promise("max_error", 0.05)


def sample_of(scores, wrong=False, answers=0, groups=None):
    count = len(scores)
    groups = np.arange(count) if groups is None else groups
    return Sample(scores, np.broadcast_to(wrong, count), np.broadcast_to(answers, count), groups)


def threshold_of(scores, rate=0.05):
    return setting_for(sample_of(scores), Promise(rate=rate), 1).thresholds[0]


@pytest.mark.workstation
@pytest.mark.parametrize(("count", "rate"), [(59, 0.05), (400, 0.05), (1000, 0.01), (150, 0.2)])
def test_the_promise_holds_at_its_confidence_over_many_resamples(count, rate):
    # For uniform scores, the true false-reject rate of a threshold t is 1 - t.
    from scipy import stats

    samples = np.random.default_rng(0).random((1500, count))
    broken = sum(
        1 - threshold_for(sample_of(sample), Promise(rate=rate)) > rate for sample in samples
    )
    assert stats.binomtest(broken, len(samples), 0.05, "greater").pvalue > 0.01
    assert broken > 0.02 * len(samples), "the threshold should not be needlessly strict"


@pytest.mark.workstation
@given(st.integers(1, 3000), st.floats(0.002, 0.5), st.integers(0, 99))
def test_the_threshold_is_the_lowest_that_scipys_bound_allows(count, rate, seed):
    from scipy import stats

    scores = np.random.default_rng(seed).normal(size=count)
    threshold = threshold_for(sample_of(scores), Promise(rate=rate))
    assert (threshold is None) == (stats.binom.cdf(0, count, rate) > 0.05)
    if threshold is not None:
        above = (scores > threshold).sum()
        assert stats.binom.cdf(above, count, rate) <= 0.05 < stats.binom.cdf(above + 1, count, rate)


def test_images_needed():
    assert [groups_needed(np.ones(9, int), rate) for rate in (0.05, 0.01, 0.001)] == [59, 299, 2995]


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, ALWAYS_REJECTED])
def test_scores_that_are_not_finite_count_as_rejected(bad):
    scores = np.arange(400.0)
    assert threshold_of(np.r_[[bad] * 3, scores[3:]]) == threshold_of(scores) + 3
    with pytest.raises(DemurError, match="not finite"):
        threshold_of(np.r_[[bad] * 40, scores])


SIZES = {
    "equal": lambda rng, count: np.full(count, 15),
    "unequal": lambda rng, count: np.ceil(rng.lognormal(1.5, 0.7, count)).astype(int),
    "a few large": lambda rng, count: np.where(rng.random(count) < 0.1, 12, 1),
    "a few pairs": lambda rng, count: np.where(rng.random(count) < 0.004, 2, 1),
}


def stream(rng, sizes, correlation, count):
    """Larger groups score worse, so a promise about groups would fail for images."""
    from scipy import stats

    sizes = SIZES[sizes](rng, count)
    groups = np.arange(count).repeat(sizes)
    shared, own = rng.normal(size=count)[groups], rng.normal(size=len(groups))
    scores = np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * own
    scores += 0.5 * np.log(sizes / sizes.min())[groups]
    luck = stats.norm.cdf(
        rng.normal(size=count)[groups] if correlation > 0.9 else rng.normal(size=len(groups))
    )
    return sample_of(
        scores, luck < 1 / (1 + np.exp(4 - 1.5 * (scores - np.median(scores)))), groups=groups
    )


@pytest.mark.workstation
@pytest.mark.parametrize("promise", [FALSE_REJECT, MAX_ERROR], ids=str)
@pytest.mark.parametrize(
    ("sizes", "correlation"),
    [
        ("equal", 0.3),
        ("equal", 1),
        ("unequal", 0.3),
        ("unequal", 0.95),
        ("a few large", 1),
        ("a few pairs", 1),
    ],
)
def test_a_promise_about_images_fails_in_at_most_5_percent_of_draws(promise, sizes, correlation):
    rng, shares = np.random.default_rng(0), []
    truth = stream(rng, sizes, correlation, 40_000)
    order = np.argsort(truth.score)
    scores, wrong = truth.score[order], truth.wrong[order]
    true_shares = (
        wrong.cumsum() / np.arange(1, len(wrong) + 1)
        if promise.reads_mistakes
        else 1 - (~wrong).cumsum() / (~wrong).sum()
    )
    for _ in range(100):
        threshold = threshold_for(stream(rng, sizes, correlation, 2000), promise)
        shares.append(
            0 if threshold is None else true_shares[np.searchsorted(scores, threshold) - 1]
        )
    assert np.mean(np.array(shares) > promise.rate) <= 0.05
    assert np.median(shares) > 0.3 * promise.rate, "it should not be needlessly strict"


def test_every_frame_steadies_the_threshold():
    rng, groups = np.random.default_rng(0), np.arange(210).repeat(15)
    draws = (rng.normal(size=(100, 210, 1)) + rng.normal(size=(100, 210, 15))) / np.sqrt(2)
    every = [threshold_for(sample_of(draw.ravel(), groups=groups), FALSE_REJECT) for draw in draws]
    one = [threshold_for(sample_of(draw[:, 0]), FALSE_REJECT) for draw in draws]
    assert np.std(every) < 0.6 * np.std(one) and np.mean(every) < np.mean(one)


def test_too_few_groups_are_refused_with_the_number_needed():
    def setting(count):
        groups = np.arange(count).repeat(15)
        return setting_for(sample_of(np.arange(len(groups)) * 1.0, groups=groups), FALSE_REJECT, 1)

    with pytest.raises(
        DemurError, match="groups of right answers to set the threshold, and they have 80"
    ) as refusal:
        setting(80)
    needed = int(re.search(r"needs (\d+)", str(refusal.value))[1])
    assert setting(needed).thresholds[0] < 0.995 * 15 * needed


def doubtful(rng, count):
    scores = rng.random(count)
    return sample_of(scores, rng.random(count) < 0.002 + 0.4 * scores**4)


@pytest.mark.workstation
@pytest.mark.parametrize("seed", range(3))
def test_max_error_accepts_as_many_as_mapie(seed):
    from mapie.risk_control import BinaryClassificationController
    from mapie.risk_control.methods import compute_hoeffding_bentkus_p_value

    sample = doubtful(np.random.default_rng(seed), 3000)
    # "Accept" is MAPIE's positive class, and so the share of right answers its precision.
    controller = BinaryClassificationController(
        lambda scores: np.c_[scores, 1 - scores], "precision", 0.98, confidence_level=0.95
    )
    controller.calibrate(sample.score, 1 - sample.wrong)
    theirs = 1 - np.min(controller.valid_predict_params)
    ours = threshold_for(sample, Promise("max_error", 0.02))
    assert ours >= theirs - 0.01
    accepted = sample.score <= ours
    bound = Bound(sample.group, 0.02, 0.05)
    expected = compute_hoeffding_bentkus_p_value(
        np.array([sample.wrong[accepted].mean()]), int(accepted.sum()), 0.02, binary=True
    )
    assert bound.p_value(accepted, accepted & sample.wrong) == pytest.approx(
        expected.item(), rel=1e-6
    )
    assert 0.002 + 0.08 * ours**4 <= 0.02


def test_one_confident_mistake_does_not_end_the_search():
    sample = doubtful(np.random.default_rng(0), 3000)
    spoilt = replace(sample, wrong=sample.wrong | (sample.score < 0.0015))
    assert threshold_for(spoilt, Promise("max_error", 0.02)) > 0.5


def test_an_unreachable_error_rate_is_refused_with_the_best_one():
    rng = np.random.default_rng(0)
    sample = sample_of(rng.random(2000), rng.random(2000) < 0.1)
    with pytest.raises(DemurError, match="The best that they support is --max-error") as refusal:
        setting_for(sample, MAX_ERROR, 1)
    best = float(str(refusal.value).split()[-1].rstrip("."))
    assert 0.09 < best < 0.14 and setting_or_none(sample, Promise("max_error", best), 1)


@pytest.mark.workstation
def test_each_class_keeps_the_promise_and_rare_ones_share_a_threshold():
    from scipy import stats

    rng, broken = np.random.default_rng(0), 0
    answers = np.repeat(range(6), [500, 400, 300, 60, 50, 20])
    centres = np.array([0, 3, -2, 1, 1, 1])
    for _ in range(200):
        sample = sample_of(rng.normal(centres[answers]), answers=answers)
        setting = setting_for(sample, Promise(per_class=True), 7)
        assert setting.pools.tolist() == [1, 2, 3, 0, 0, 0, 0]
        broken += (stats.norm.sf(setting.limits(np.arange(6)) - centres) > 0.05).any()
    assert 0 < broken <= 10


def test_a_class_that_is_often_wrong_is_never_accepted():
    rng, answers = np.random.default_rng(0), np.arange(3000) % 3
    sample = sample_of(
        rng.random(3000), rng.random(3000) < np.array([0, 0.3, 0.01])[answers], answers
    )
    limits = setting_for(sample, replace(MAX_ERROR, per_class=True), 3).limits(np.arange(3))
    assert limits[1] == -ALWAYS_REJECTED and (limits[[0, 2]] > 0.99).all()


def test_cross_fitted_figures_do_not_flatter():
    """With 80 images the threshold is the highest score, so on its own images it rejects none."""
    rng, measured, true = np.random.default_rng(0), [], []
    for _ in range(60):
        sample = sample_of(rng.random(80))
        setting = setting_for(sample, FALSE_REJECT, 1)
        measured.append(
            np.mean(sample.score > setting.cross_fitted(sample, sample.answer, sample.group))
        )
        true.append(1 - setting.thresholds[0])
    assert np.mean(measured) == pytest.approx(np.mean(true), abs=0.004)


@pytest.mark.workstation
@given(st.integers(1, 5000), st.floats(0, 1))
def test_intervals_are_scipys(trials, share):
    from scipy import stats

    hits = round(share * trials)
    expected = stats.binomtest(hits, trials).proportion_ci()
    assert interval(hits, trials) == pytest.approx(tuple(expected), abs=1e-6)


def test_a_small_class_with_a_dead_image_shares_the_common_threshold():
    answers = np.repeat([0, 1, 2], [2000, 85, 2000])
    scores = np.random.default_rng(0).normal(size=len(answers))
    sample = Sample(scores, answers < 0, answers, np.arange(len(answers)))
    scores[2000] = np.inf
    assert setting_for(sample, Promise(per_class=True), 3).pools[1] == 0
