import re
from dataclasses import replace
from statistics import NormalDist

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from demur import DemurError
from demur.promises.claim import Claim
from demur.promises.intervals import grouped_interval, interval
from demur.promises.measuring import clean_figures, unused_rate
from demur.promises.promise import Escape, Promise
from demur.promises.refusal import setting_for
from demur.promises.sample import Sample
from demur.promises.significance import binomial_test
from demur.promises.threshold import ALWAYS_REJECTED, threshold_for

FALSE_REJECT, MAX_ERROR = Promise(), Promise("max_error", 0.05)


def sample_of(scores, wrong=False, answers=0, groups=None):
    count = len(scores)
    groups = np.arange(count) if groups is None else groups
    answers = np.broadcast_to(answers, count)
    return Sample(scores, answers, groups, np.where(wrong, answers + 1, answers))


def threshold_of(scores, rate=0.05):
    return setting_for(sample_of(scores), Promise(rate=rate), 1).thresholds[0]


@pytest.mark.workstation
@pytest.mark.parametrize(("count", "rate"), [(59, 0.05), (400, 0.05), (1000, 0.01), (150, 0.2)])
def test_the_promise_holds_at_its_confidence_over_many_resamples(count, rate):
    # For uniform scores, the true false-reject rate of a threshold t is 1 - t.
    from scipy import stats

    samples = np.random.default_rng(0).random((1500, count))
    broken = sum(
        1 - threshold_for(sample_of(sample), Promise(rate=rate), 0.05) > rate for sample in samples
    )
    assert stats.binomtest(broken, len(samples), 0.05, "greater").pvalue > 0.01
    assert broken > 0.02 * len(samples), "the threshold should not be needlessly strict"


@pytest.mark.workstation
@given(st.integers(1, 3000), st.floats(0.002, 0.5), st.integers(0, 99))
def test_the_threshold_is_the_lowest_that_scipys_bound_allows(count, rate, seed):
    from scipy import stats

    scores = np.random.default_rng(seed).normal(size=count)
    threshold = threshold_for(sample_of(scores), Promise(rate=rate), 0.05)
    assert (threshold is None) == (stats.binom.cdf(0, count, rate) > 0.05)
    if threshold is not None:
        above = (scores > threshold).sum()
        assert stats.binom.cdf(above, count, rate) <= 0.05 < stats.binom.cdf(above + 1, count, rate)


def test_images_needed():
    needed = [Claim(rate, 0.05).groups_needed(np.ones(9, int)) for rate in (0.05, 0.01, 0.001)]
    assert needed == [59, 299, 2995]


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
        threshold = threshold_for(stream(rng, sizes, correlation, 2000), promise, 0.05)
        shares.append(
            0 if threshold is None else true_shares[np.searchsorted(scores, threshold) - 1]
        )
    assert np.mean(np.array(shares) > promise.rate) <= 0.05
    assert np.median(shares) > 0.3 * promise.rate, "it should not be needlessly strict"


def test_every_frame_steadies_the_threshold():
    rng, groups = np.random.default_rng(0), np.arange(210).repeat(15)
    draws = (rng.normal(size=(100, 210, 1)) + rng.normal(size=(100, 210, 15))) / np.sqrt(2)
    every = [
        threshold_for(sample_of(draw.ravel(), groups=groups), FALSE_REJECT, 0.05) for draw in draws
    ]
    one = [threshold_for(sample_of(draw[:, 0]), FALSE_REJECT, 0.05) for draw in draws]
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
    ours = threshold_for(sample, Promise("max_error", 0.02), 0.05)
    assert ours >= theirs - 0.01
    accepted = sample.score <= ours
    expected = compute_hoeffding_bentkus_p_value(
        np.array([sample.wrong[accepted].mean()]), int(accepted.sum()), 0.02, binary=True
    )
    assert binomial_test(accepted, accepted & sample.wrong, 0.02) == pytest.approx(
        expected.item(), rel=1e-6
    )
    assert 0.002 + 0.08 * ours**4 <= 0.02


def test_one_confident_mistake_does_not_end_the_search():
    sample = doubtful(np.random.default_rng(0), 3000)
    spoilt = replace(sample, truth=sample.truth | (sample.score < 0.0015))
    assert threshold_for(spoilt, Promise("max_error", 0.02), 0.05) > 0.5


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
    sample = Sample(scores, answers, np.arange(len(answers)), answers)
    scores[2000] = np.inf
    assert setting_for(sample, Promise(per_class=True), 3).pools[1] == 0


def inspected(rng, count, size, defects):
    """Half of the defects are called class 0, with a uniform score that their group shares."""
    groups = np.arange(count).repeat(size)
    truth = 1 * (rng.random(count) < defects)[groups]
    answers = np.where(rng.random(count)[groups] < 0.5, 0, truth)
    return Sample(rng.random(count)[groups] - 0.5 * (truth == 0), answers, groups, truth)


@pytest.mark.parametrize("confidence", [0.95, 0.8, 0.5])
@pytest.mark.parametrize(
    ("count", "size", "defects"), [(800, 1, 0.5), (4000, 1, 0.1), (1500, 5, 0.5)]
)
def test_an_escape_rate_fails_no_more_often_than_it_may(count, size, defects, confidence):
    rng, escape = np.random.default_rng(0), Escape("good", 0, 0.02)
    samples = (inspected(rng, count, size, defects) for _ in range(400))
    rates = np.array([threshold_for(one, escape, 1 - confidence) for one in samples]) / 2
    # 400 draws leave two standard errors of doubt on the share that fails.
    allowed = 1 - confidence + 2 * (confidence * (1 - confidence) / 400) ** 0.5
    assert np.mean(rates > 0.02) <= allowed and 0.004 < rates.mean() <= 0.0204


@pytest.mark.parametrize("kind", ["false_reject", "max_error"])
@pytest.mark.parametrize("per_class", [False, True])
def test_an_escape_rate_tightens_one_answer_and_the_others_keep_their_promise(kind, per_class):
    def drawn(count):
        truth = rng.choice(3, count, p=[0.7, 0.15, 0.15])
        answers = np.where(rng.random(count) < 0.15, rng.integers(3, size=count), truth)
        scores = rng.normal(size=count) + 1.5 * (answers != truth) + (truth > 0)
        return Sample(scores, answers, np.arange(count), truth)

    rng, plain = np.random.default_rng(0), Promise(kind, 0.15, per_class)
    promise, sample, fresh = plain.with_escapes({"a": 0.01}, "abc"), drawn(6000), drawn(100_000)
    setting = setting_for(sample, promise, 3)
    assert setting.limits(0) <= setting_for(sample, plain, 3).limits(0)
    figures = clean_figures(fresh, fresh.score > setting.limits(fresh.answer), promise)
    assert 0.004 < figures["escapes"][0]["escaped"]["value"] <= 0.01
    assert 0.075 < figures["promised_share"]["value"] <= 0.15


@pytest.mark.parametrize(
    ("rates", "message"),
    [
        ({"god": 0.1}, "nearest is 'good'"),
        ({"good": 5}, "between 0 and 1"),
        ({"good": 1e-320}, "between 0 and 1"),
        ({"good": "x"}, "number"),
    ],
)
def test_a_bad_escape_rate_is_named(rates, message):
    with pytest.raises(DemurError, match=message):
        Promise().with_escapes(rates, ["good", "dent"])


def test_a_lower_confidence_needs_fewer_groups():
    needed = [
        Claim(0.05, risk, 15).groups_needed(np.full(9, 15)) for risk in (0.01, 0.05, 0.2, 0.5)
    ]
    assert needed == sorted(set(needed), reverse=True) and needed[-1] < 30
    for confidence in (0.4, 1, 95, float("nan")):
        with pytest.raises(DemurError, match="--confidence"):
            Promise(confidence=confidence)


@pytest.mark.parametrize("shared", [0.2, 1])
@pytest.mark.parametrize("uneven", [False, True])
def test_a_confidence_of_one_half_keeps_the_promise_on_average(shared, uneven):
    rng, shares = np.random.default_rng(0), []
    for _ in range(400):
        groups = np.arange(120).repeat(rng.integers(1, 20, 120) if uneven else 10)
        scores = shared**0.5 * rng.normal(size=120)[groups] + (1 - shared) ** 0.5 * rng.normal(
            size=len(groups)
        )
        limit = threshold_for(sample_of(scores, groups=groups), Promise(confidence=0.5), 0.5)
        shares.append(1 - NormalDist().cdf(limit))
    assert 0.03 < np.mean(shares) <= 0.05 and np.median(shares) <= 0.05


def test_an_unused_rate_is_told_with_what_would_use_it():
    rng = np.random.default_rng(0)
    wrong = rng.random(1500) < 0.1
    for size in (11, 1):
        sample = sample_of(rng.normal(size=1500) + 2 * wrong, wrong, groups=np.arange(1500) // size)
        setting = setting_for(sample, Promise(), 2)
        ways = unused_rate(sample, setting, sample.score > setting.threshold)
        if size > 1:
            now, more, bolder = ways.values()
            # Four times the groups can reach the very threshold that holds on average.
            assert now["rejected"] < 0.025 < more["rejected"] <= bolder["rejected"] <= 0.05
            assert now["caught"] < more["caught"] <= bolder["caught"]
    assert ways is None


@pytest.mark.parametrize("count", [15, 40, 200])
@pytest.mark.parametrize("rate", [0.01, 0.05, 0.3])
@pytest.mark.parametrize("whole", [0, 0.5, 1])
def test_grouped_intervals_cover_with_few_failures_too(count, rate, whole):
    """`whole` of the failures come as entire groups."""
    rng, covered = np.random.default_rng(0), []
    for _ in range(100):
        groups = np.arange(count).repeat(rng.integers(5, 30, count))
        alone = 1 - (1 - rate) / (1 - whole * rate)
        hits = (rng.random(count) < whole * rate)[groups] | (rng.random(len(groups)) < alone)
        low, high = grouped_interval(hits, groups)
        covered.append(low <= rate <= high)
    assert np.mean(covered) >= 0.92  # 95%, less the doubt that 100 draws leave


def test_forty_groups_with_no_failure_are_worth_forty_images():
    found = grouped_interval(np.zeros(1200, bool), np.arange(40).repeat(30))
    assert found == pytest.approx(interval(0, 40), abs=0.006)
