"""What a guard promises. Each kind of promise is a share: of which images, how many may fail."""

import difflib
import numbers
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from demur.errors import DemurError
from demur.promises.binomial import CONFIDENCE

Mask = NDArray[np.bool_]
Kind = Literal["false_reject", "max_error"]
EscapeRates = Mapping[str, float | None] | None
DEFAULT_RATE = 0.05
_RAREST = 1e-12  # of a rate; the images that a lower one needs overflow a count
ON_AVERAGE = 0.5  # the lowest confidence. A monotone share is then promised in expectation
_SUREST = 0.9999  # the highest
_WORDS = {
    "false_reject": "{}right answers are rejected",
    "max_error": "{}accepted answers are wrong",
}


@dataclass(frozen=True)
class Escape:
    """At most this share of the images of the other classes are accepted as one class."""

    name: str
    index: int
    rate: float
    is_monotone: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not _RAREST <= self.rate < 1:
            raise DemurError(f"{self.as_option} is not between 0 and 1. 1% is 0.01.")

    def __str__(self) -> str:
        return (
            f'at most {100 * self.rate:g}% of images that are not "{self.name}" are accepted as it'
        )

    @property
    def as_option(self) -> str:
        return f"--max-escape {shlex.quote(f'{self.name}={self.rate:g}')}"

    def concerns(self, truths: NDArray[np.int64]) -> Mask:
        """Which images the share is of: those of the other classes.

        Images of no class do not count: many frames of an empty belt would dilute the rate.
        """
        return np.asarray((truths >= 0) & (truths != self.index))


@dataclass(frozen=True)
class Promise:
    """A risk-control guarantee: with this confidence, the share that `kind` names is within `rate`.

    This is the main promise. An answer with an escape rate has that promise instead. The main
    promise and each `Escape` are called clauses.
    """

    kind: Kind = "false_reject"
    rate: float = DEFAULT_RATE
    per_class: bool = False
    confidence: float = CONFIDENCE
    escapes: tuple[Escape, ...] = ()

    @classmethod
    def asked(cls, false_reject: float | None, max_error: float | None) -> "Promise | None":
        """The promise that one of these two options asks for; None if neither is given."""
        if false_reject is not None and max_error is not None:
            raise DemurError(
                "One threshold cannot keep two promises. Give --false-reject or --max-error."
            )
        if max_error is not None:
            return cls("max_error", max_error)
        return None if false_reject is None else cls("false_reject", false_reject)

    def changed(
        self,
        false_reject: float | None = None,
        max_error: float | None = None,
        per_class: bool | None = None,
        confidence: float | None = None,
    ) -> "Promise":
        """A copy with the given values. What is None stays as it is."""
        main = Promise.asked(false_reject, max_error) or self
        per_class = self.per_class if per_class is None else per_class
        confidence = self.confidence if confidence is None else confidence
        return Promise(main.kind, main.rate, per_class, confidence, self.escapes)

    def with_escapes(self, rates: EscapeRates, classes: Sequence[str]) -> "Promise":
        """A copy with these escape rates, by class name.

        Other classes keep theirs. A rate of None removes that class's.
        """
        escapes = {escape.index: escape for escape in self.escapes}
        for name, rate in (rates or {}).items():
            name = str(name)
            if classes.count(name) != 1:
                [nearest] = difflib.get_close_matches(name, classes, n=1, cutoff=0)
                raise DemurError(
                    f"--max-escape names {name!r}, which is not just one of the model's classes; "
                    f"the nearest is {nearest!r}. Give a name as the guard prints it."
                )
            index = classes.index(name)
            if rate is None:
                escapes.pop(index, None)
                continue
            if not isinstance(rate, numbers.Real):
                raise DemurError(f"The escape rate of {name!r} is {rate!r}. Pass a number.")
            escapes[index] = Escape(name, index, float(rate))
        if len(escapes) == len(classes):
            raise DemurError("--max-escape names every class. Leave one out, or use --max-error.")
        return replace(self, escapes=tuple(escapes[index] for index in sorted(escapes)))

    def __post_init__(self) -> None:
        if not _RAREST <= self.rate < 1:
            raise DemurError(f"{self.as_option} is not between 0 and 1. 5% is 0.05.")
        if not ON_AVERAGE <= self.confidence <= _SUREST:
            raise DemurError(
                f"--confidence {self.confidence:g} is not from {ON_AVERAGE} to {_SUREST}. "
                "95% is 0.95."
            )

    def __str__(self) -> str:
        words = _WORDS[self.kind].format("the other " if self.escapes else "")
        scope = ", in each class (rare ones together)" if self.per_class else ""
        clauses = [*map(str, self.escapes), f"at most {100 * self.rate:g}% of {words}{scope}"]
        sure = f"with {100 * self.confidence:g}% confidence"
        if self.confidence == ON_AVERAGE and (self.is_monotone or self.escapes):
            sure += " (on average)" if self.is_monotone else " (escapes on average)"
        return f"{', and '.join(clauses)}, {'each ' if self.escapes else ''}{sure}"

    @property
    def risk(self) -> float:
        """The significance level of its tests."""
        return 1 - self.confidence

    @property
    def has_offsets(self) -> bool:
        """Whether answers have thresholds of their own, which the graph takes off their scores."""
        return self.per_class or bool(self.escapes)

    @property
    def option(self) -> str:
        return "--" + self.kind.replace("_", "-")

    @property
    def as_option(self) -> str:
        return f"{self.option} {self.rate:g}"

    @property
    def as_fields(self) -> dict[str, Any]:
        """The card's fields `false_reject` and `max_error`: the rate in one, None in the other."""
        return dict.fromkeys(get_args(Kind)) | {self.kind: self.rate}

    @property
    def as_json(self) -> dict[str, Any]:
        """The promise's fields in a command's JSON output."""
        main = {"promise": self.kind, "promised": self.rate, "per_class": self.per_class}
        return main | {"confidence": self.confidence, "max_escape": self.max_escape}

    @property
    def max_escape(self) -> dict[str, float]:
        return {escape.name: escape.rate for escape in self.escapes}

    def covers(self, answers: NDArray[np.int64]) -> Mask:
        """Which answers the main promise is about: those with no escape rate."""
        return ~np.isin(answers, [escape.index for escape in self.escapes])

    @property
    def reads_mistakes(self) -> bool:
        """Whether it bounds the selective risk, so that wrong answers help to set the threshold."""
        return self.kind == "max_error"

    @property
    def is_monotone(self) -> bool:
        """Whether its share moves only one way with the threshold. Only such a share can be
        promised on average."""
        return not self.reads_mistakes

    def concerns(self, truths: NDArray[np.int64]) -> Mask:
        """Which images its share can be of, whatever the classifier answers.

        An image of no class is never answered rightly, so it counts only towards errors.
        """
        return np.asarray((truths >= 0) | self.reads_mistakes)

    def read(self, wrong: Mask) -> Mask:
        """Which images set the threshold: the right answers, or all for a promise on errors."""
        return ~wrong | self.reads_mistakes

    def counted(self, wrong: Mask, rejected: Mask) -> tuple[Mask, Mask]:
        """(trials, failures): the images that it is a share of, and those of them that fail."""
        if self.reads_mistakes:
            return ~rejected, ~rejected & wrong
        return ~wrong, ~wrong & rejected
