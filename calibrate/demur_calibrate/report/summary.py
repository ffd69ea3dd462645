"""The figures as text, for the terminal."""

from collections.abc import Collection, Sequence

from demur.cells import aligned
from demur.promises.figures import Figures, KindFigures
from demur.promises.intervals import with_interval
from demur.promises.measuring import promise_lines
from demur.promises.promise import Promise
from demur_calibrate.figures.outcomes import ERRORS

FEW_ERRORS = 30
_YOURS, _GENERATED = "Errors in your images", "Errors that demur generated"


def headline(figures: Figures) -> str:
    bare, softmax, own = (round(one["wrong_accepted"]) for one in figures["per_thousand"].values())
    return (
        f"Of 1,000 of your images, {figures['per_thousand']['demur']['rejected']:.0f} are rejected "
        f"and {own} wrong answers get through (with softmax {softmax}, with no guard {bare})"
    )


def with_a_class(figures: Figures) -> str:
    """The images that accuracy is measured on."""
    return "all of your images" if figures.get("with_class", 1) == 1 else "images of its classes"


def by_origin(
    figures: Figures, skipped: Collection[str]
) -> dict[str, dict[str, KindFigures | str]]:
    """Each kind's figures, or why it has none. One with any generated image counts as generated."""
    tables: dict[str, dict[str, KindFigures | str]] = {_YOURS: {}, _GENERATED: {}}
    for name in ERRORS:
        kind = figures["kinds"].get(name)
        generated = kind["generated"] if kind else name not in ("misclassified", "ood")
        lack = "skipped" if name in skipped else "none to test" if name != "ood" else "none given"
        tables[_GENERATED if generated else _YOURS][name] = kind or lack
    return tables


def few_errors_caution(figures: Figures) -> str | None:
    counts = {name: kind["count"] for name, kind in figures["kinds"].items()}
    few = [f"{name}: {count}" for name, count in counts.items() if count < FEW_ERRORS]
    if not few:
        return None
    return (
        f"Few errors were tested ({', '.join(few)}), so these figures are rough, and those kinds' "
        "AUROC intervals too narrow. Give more images."
    )


def overcharged_caution(figures: Figures) -> str | None:
    if not figures["overcharged"]:
        return None
    named = [f'{one["rejected"]:.0%} for "{one["class"]}"' for one in figures["overcharged"][:5]]
    return (
        f"Some classes pay far more than the promised rate: right answers rejected are "
        f"{', '.join(named)}. --per-class keeps the promise for each class that has enough images."
    )


def _tables(figures: Figures, skipped: Collection[str]) -> list[str]:
    outcomes: list[Sequence[str]] = [
        ("Of 1,000 of your images", "rejected", "right but rejected", "wrong but accepted")
    ]
    outcomes += [
        (name, *(f"{count:.0f}" for count in counts.values()))
        for name, counts in figures["per_thousand"].items()
    ]
    rows: list[Sequence[str]] = []
    for title, kinds in by_origin(figures, skipped).items():
        rows.append((title, "images", "caught", "by softmax", "AUROC (95% interval)", "softmax's"))
        for name, kind in kinds.items():
            if isinstance(kind, str):
                rows.append((f"  {name}", kind))
                continue
            caught = f"{kind['caught']['value']:.1%}", f"{kind['msp']['caught']:.1%}"
            areas = with_interval(kind["auroc"], ".3f"), f"{kind['msp']['auroc']:.3f}"
            rows.append((f"  {name}", f"{kind['count']:,}", *caught, *areas))
    return [*aligned(outcomes), "", *aligned(rows)]


def summary(figures: Figures, promise: Promise, skipped: Collection[str]) -> list[str]:
    lines = [
        *_tables(figures, skipped),
        "Held out. Softmax is a threshold on confidence, rejecting as many right answers.",
        "",
        f"Promised: {promise}",
        f"Right answers rejected: {with_interval(figures['false_reject'])}",
        f"Accuracy: {figures['accuracy']['value']:.1%} on {with_a_class(figures)}, "
        f"{with_interval(figures['accepted_accuracy'])} on those accepted",
        f"AUGRC (lower is better): {figures['augrc']:.4f}; softmax {figures['msp']['augrc']:.4f}",
    ]
    if promise.reads_mistakes:
        lines.append(
            f"Wrong among the {figures['coverage']:.1%} accepted: {with_interval(figures['error'])}"
        )
    if figures["degraded_rejected"]:
        lines.append(
            "Corrupted but still correct images rejected: "
            f"{with_interval(figures['degraded_rejected'])}; "
            f"softmax {figures['msp']['degraded_rejected']:.1%}"
        )
    if tracks := figures["tracks"]:
        whole, last = (
            f"{one['accepted']['value']:.1%} accepted, "
            f"{(one['error'] or {}).get('value', 0):.1%} of them wrong"
            for one in (tracks["whole"], tracks["last_frame"])
        )
        lines.append(f"{tracks['count']:,} whole tracks: {whole} (last frame alone: {last})")
    lines += promise_lines(figures)
    return [*lines, *filter(None, (overcharged_caution(figures), few_errors_caution(figures)))]
