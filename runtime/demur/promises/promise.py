"""What a guard promises. Each kind of promise is a share: of which images, how many may fail."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from demur.errors import DemurError

Mask = NDArray[np.bool_]
Kind = Literal["false_reject", "max_error"]
DEFAULT_RATE = 0.05
_WORDS = {"false_reject": "right answers are rejected", "max_error": "accepted answers are wrong"}


@dataclass(frozen=True)
class Promise:
    kind: Kind = "false_reject"
    rate: float = DEFAULT_RATE
    per_class: bool = False

    @classmethod
    def asked(cls, false_reject: float | None, max_error: float | None) -> "Promise | None":
        if false_reject is not None and max_error is not None:
            raise DemurError(
                "One threshold cannot keep two promises. Give --false-reject or --max-error."
            )
        if max_error is not None:
            return cls("max_error", max_error)
        return None if false_reject is None else cls("false_reject", false_reject)

    def __post_init__(self) -> None:
        if not 0 < self.rate < 1:
            raise DemurError(f"{self.as_option} is not between 0 and 1. 5% is 0.05.")

    def __str__(self) -> str:
        scope = ", in each class (rare ones together)" if self.per_class else ""
        return f"at most {100 * self.rate:g}% of {_WORDS[self.kind]}{scope}"

    @property
    def option(self) -> str:
        return "--" + self.kind.replace("_", "-")

    @property
    def as_option(self) -> str:
        return f"{self.option} {self.rate:g}"

    @property
    def as_fields(self) -> dict[str, Any]:
        """As a card stores it."""
        return dict.fromkeys(get_args(Kind)) | {self.kind: self.rate}

    @property
    def as_json(self) -> dict[str, Any]:
        """As the commands print it."""
        return {"promise": self.kind, "promised": self.rate, "per_class": self.per_class}

    @property
    def reads_mistakes(self) -> bool:
        return self.kind == "max_error"

    def read(self, wrong: Mask) -> Mask:
        """The clean images that have a say in the threshold."""
        return ~wrong | self.reads_mistakes

    def counted(self, wrong: Mask, rejected: Mask) -> tuple[Mask, Mask]:
        """The clean images that it is a share of, and those of them that fail."""
        if self.reads_mistakes:
            return ~rejected, ~rejected & wrong
        return ~wrong, ~wrong & rejected
