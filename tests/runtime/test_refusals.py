import pickle
import re
from dataclasses import replace

import numpy as np
import pytest

from demur.promises.offers import nearest
from demur.promises.promise import Promise
from demur.promises.refusal import RefusedError, setting_for
from demur.promises.sample import Sample
from demur.promises.setting import setting_or_none


def drawn(rng, count, size=1, floor=0.01):
    """Scores are uniform, and an answer is wrong with probability floor + score^4 / 2."""
    scores, truth = rng.random(count * size), rng.integers(2, size=count * size)
    wrong = rng.random(count * size) < floor + scores**4 / 2
    return Sample(scores, truth ^ wrong, np.arange(count).repeat(size), truth)


def refusal_of(sample, promise):
    with pytest.raises(RefusedError) as raised:
        setting_for(sample, promise, 2)
    return raised.value


ASKED = {
    "errors": Promise("max_error", 0.01),
    "errors by class": Promise("max_error", 0.005, per_class=True),
    "false rejects": Promise("false_reject", 0.002),
    "escapes": Promise(rate=0.1).with_escapes({"a b": 0.002}, ["a b", "c"]),
    "both": Promise("max_error", 0.005).with_escapes({"a b": 0.002}, ["a b", "c"]),
}


@pytest.mark.parametrize("size", [1, 5])
@pytest.mark.parametrize("asked", ASKED.values(), ids=ASKED)
def test_every_row_is_granted_and_gives_its_figures(asked, size):
    rng = np.random.default_rng(0)
    sample, fresh = drawn(rng, 400, size), drawn(rng, 50_000)
    refusal = refusal_of(sample, asked)
    assert 3 <= len(refusal.offers) <= 6
    assert {offer.promise.confidence for offer in refusal.offers} == {0.95, 0.8, 0.5}
    for offer in refusal.offers:
        accepted = fresh.score <= setting_for(sample, offer.promise, 2).limits(fresh.answer)
        assert offer.accepted == pytest.approx(accepted.mean(), abs=0.1)
        assert offer.error["low"] <= fresh.wrong[accepted].mean() <= offer.error["high"]
        row = rf"{re.escape(offer.options)} +{offer.accepted:.0%} +{offer.error['value']:.1%} \("
        assert re.search(row, str(refusal))
    assert not asked.escapes or "--max-escape 'a b=" in refusal.offers[0].options
    assert str(pickle.loads(pickle.dumps(refusal))) == str(refusal)


@pytest.mark.parametrize("size", [1, 8])
def test_the_first_row_is_the_lowest_rate_whichever_was_asked(size):
    sample = drawn(np.random.default_rng(0), 300, size, floor=0.04)
    firsts = {refusal_of(sample, Promise("max_error", r)).offers[0].promise for r in (0.01, 0.03)}
    rates = [*(r / 1000 for r in range(10, 100)), *(r / 100 for r in range(10, 30))]
    holding = [r for r in rates if setting_or_none(sample, Promise("max_error", r), 2)]
    assert firsts == {Promise("max_error", min(holding))}


@pytest.mark.parametrize("confidence", [0.95, 0.8])
def test_the_nearest_promise_holds_though_the_images_chose_its_rate(confidence):
    rng, broken = np.random.default_rng(0), []
    for _ in range(200):
        sample = drawn(rng, 300)
        promise = nearest(sample, Promise("max_error", 0.001, confidence=confidence), 2)
        broken.append(0.01 + setting_for(sample, promise, 2).threshold ** 4 / 10 > promise.rate)
    assert np.mean(broken) <= 1 - confidence


@pytest.mark.parametrize("size", [1, 5])
@pytest.mark.parametrize("asked", ASKED.values(), ids=ASKED)
def test_so_many_more_labels_just_like_these_are_enough(asked, size):
    sample = drawn(np.random.default_rng(1), 300, size, floor=0)
    fitted = replace(sample[:100], group=-1 - sample.group[:100])
    message = str(refusal_of(replace(sample, fitted=fitted), asked))
    more, total = (
        int(number.replace(",", ""))
        for number in re.search(
            r"about (\S+) more labelled images.* \((\S+) images in all", message
        ).groups()
    )
    assert total - more == len(sample) + 100

    def granted(times):
        rows = np.arange(times * len(sample))
        repeated = replace(sample[rows % len(sample)], group=rows // size)
        return setting_or_none(repeated, asked, 2) is not None

    times = total / (len(sample) + 100)
    assert granted(int(times) + 1) and not granted(max(int(0.8 * times), 1))


def test_labels_are_not_asked_for_where_they_cannot_help():
    refusal = refusal_of(drawn(np.random.default_rng(0), 2000, floor=0.1), Promise("max_error"))
    assert "would not be enough" in str(refusal) and "more labelled" not in str(refusal)
