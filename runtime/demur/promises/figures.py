"""The shape of a guard's figures. They are plain JSON values, and a card's cannot be changed."""

from typing import Any, NoReturn, TypedDict


class _Ends(TypedDict):
    value: float
    low: float
    high: float


class Interval(_Ends, total=False):
    count: int  # of images, where it is a share of them


_Escape = TypedDict(
    "_Escape",
    {"class": str, "promised": float, "escaped": Interval | None, "accepted": Interval | None},
)


class EscapeFigures(_Escape, total=False):
    ood: Interval | None


class KindFigures(TypedDict):
    count: int
    generated: int
    caught: Interval
    auroc: Interval
    aupr: Interval
    fpr_at_95_tpr: Interval
    reason_right: Interval | None
    msp: dict[str, float]


class _OfCleanImages(TypedDict):
    false_reject: Interval | None
    accuracy: Interval  # on the images that have a class
    coverage: float
    accepted_accuracy: Interval | None
    error: Interval | None
    promised_share: Interval | None
    escapes: list[EscapeFigures]


class Figures(_OfCleanImages, total=False):
    """A retuned guard has few of these, and an older one lacks some."""

    with_class: float  # the share of the images that are not labelled `ood`
    caught: float | None
    per_thousand: dict[str, dict[str, float]]
    before_learning: bool  # whether its other rows are the classifier's, where the answer is learnt
    degraded_rejected: Interval | None
    augrc: float
    msp: dict[str, float | None]
    kinds: dict[str, KindFigures]
    tracks: dict[str, Any] | None
    reasons: dict[str, dict[str, int]]
    camera_changes: dict[str, dict[str, float]]
    risk_coverage: list[dict[str, float]]
    most_rejected_classes: list[dict[str, Any]]
    classes: list[dict[str, Any]]
    overcharged: list[dict[str, Any]]
    unused_rate: dict[str, dict[str, float]] | None
    calibration_accuracy: Interval | None


def _refuse(*_: object, **__: object) -> NoReturn:
    raise TypeError("A card's figures cannot be changed. Change a copy.deepcopy of them.")


# Unlike a mapping proxy and a tuple, these still equal, pickle and dump as JSON's own types do.
class _FrozenDict(dict[str, Any]):
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class _FrozenList(list[Any]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = append = clear = extend = _refuse
    insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def frozen(value: Any) -> Any:
    """A copy of a JSON value whose dicts and lists, at every depth, refuse to be changed."""
    if isinstance(value, dict):
        return _FrozenDict({name: frozen(inner) for name, inner in value.items()})
    if isinstance(value, list):
        return _FrozenList(map(frozen, value))
    return value
