"""A setting for a promise, or a refusal that says why not and what to do next."""

from collections.abc import Sequence

import numpy as np

from demur.cells import aligned
from demur.errors import DemurError
from demur.promises.claim import rounded_up
from demur.promises.intervals import share, with_interval
from demur.promises.offers import MOST_TIMES, Offer, offers, times_as_many
from demur.promises.promise import Escape, Promise
from demur.promises.sample import Sample
from demur.promises.setting import Setting, main_setting, setting_or_none
from demur.promises.threshold import threshold_for


class RefusedError(DemurError):
    """The images cannot support the promise."""

    def __init__(self, *lines: str, reasons: Sequence[str] = (), offers: Sequence[Offer] = ()):
        super().__init__(*lines)
        self.reasons = reasons  # the message's sentences
        self.offers = offers  # the rows of its table


def setting_for(sample: Sample, promise: Promise, classes: int) -> Setting:
    """The thresholds that keep the promise. Raises `RefusedError` if there are none."""
    if setting := setting_or_none(sample, promise, classes):
        return setting
    reasons = [_cause(sample, promise, classes), _more_labels(sample, promise, classes)]
    found = offers(sample, promise, classes)
    raise RefusedError(*reasons, *_table(found, sample), reasons=reasons, offers=found)


def _cause(sample: Sample, promise: Promise, classes: int) -> str:
    """A sentence that names the clause which the sample cannot support, and says why."""
    main = sample.under_main_promise(promise)
    risk = promise.risk
    clause: Promise | Escape = promise
    if main_setting(main, promise, classes):
        clause = next(
            escape for escape in promise.escapes if threshold_for(sample, escape, risk) is None
        )
        cause = _shortfall(sample, clause, promise, "images of other classes")
    elif not main.is_enough(promise, risk):
        what = "images" if promise.reads_mistakes else "right answers"
        if promise.escapes:
            what += " of classes with no --max-escape"
        cause = _shortfall(main, promise, promise, what)
    elif promise.reads_mistakes:
        cause = (
            "the answers with the best scores are too few, or too often wrong, to be "
            f"{100 * promise.confidence:g}% sure of it"
        )
    else:
        cause = (
            "too many right answers look dead, or get a score that is not finite. Check the "
            "images, and the scaling and precision that the guard was calibrated with; if plain "
            "images are usual, calibrate with --skip dead-frames"
        )
    return f"These images cannot promise {clause.as_option}: {cause}."


def _shortfall(sample: Sample, clause: Promise | Escape, promise: Promise, what: str) -> str:
    """Words for how many of `what` the clause needs, and how many the sample has."""
    claim = sample.claim(clause, promise.risk)
    sizes = sample.sizes(clause)
    unit = ""
    if claim.longest > 1:
        what = f"groups of {what}"
        unit = " groups"
    return (
        f"at {100 * promise.confidence:g}% confidence it needs {claim.groups_needed(sizes):,} "
        f"{what} to set the threshold, and they have {len(sizes):,}{unit}"
    )


def _more_labels(sample: Sample, promise: Promise, classes: int) -> str:
    """A sentence that forecasts how many more labelled images would support the promise."""
    times = times_as_many(sample, promise, classes)
    if times is None:
        return f"Even {MOST_TIMES} times as many labelled images like these would not be enough."
    given = sum(len(part) for part in sample.parts)
    more = rounded_up((times - 1) * given)
    groups = sum(len(np.unique(part.group)) for part in sample.parts)
    new = f" in {rounded_up((times - 1) * groups):,} new groups" if groups < given else ""
    return (
        f"It would need about {more:,} more labelled images{new} ({given + more:,} images in all), "
        "if they are just like these."
    )


def _table(found: Sequence[Offer], sample: Sample) -> list[str]:
    """The lines of a table of the offers, with a last row for no guard at all."""
    if not found:
        return ["They support no other rate."]
    rows = [("They do support", "accepted", "wrong among those (95% interval)")]
    for offer in found:
        rows.append((f"  {offer.options}", f"{offer.accepted:.0%}", with_interval(offer.error)))
    rows.append(("Rejecting nothing", "100%", with_interval(share(sample.wrong, sample.group))))
    return ["", *aligned(rows), ""]
