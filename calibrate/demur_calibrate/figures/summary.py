"""The figures as text, for the terminal."""

from collections.abc import Collection, Sequence

from demur.cells import aligned
from demur.format.card import Card
from demur.format.card_text import class_notes, refit_note
from demur.promises.figures import Figures, KindFigures
from demur.promises.intervals import with_interval
from demur.promises.measuring import promise_lines
from demur.promises.promise import Promise
from demur_calibrate.figures.outcomes import ERRORS

FEW_ERRORS = 30
_YOURS, _GENERATED = "Errors in your images", "Errors that demur generated"
_COLUMNS = {
    "rejected": "rejected",
    "right_rejected": "right but rejected",
    "wrong_accepted": "wrong but accepted",
    "strangers_accepted": "strangers accepted",
}


def headline(figures: Figures) -> str:
    own = figures["per_thousand"]["demur"]
    rejected, wrong = _count(own["rejected"]), _count(own["wrong_accepted"])
    text = (
        f"In every 1,000 of your images, {rejected} {'goes' if rejected == '1' else 'go'} to a "
        f"person, and {wrong} wrong {'answer gets' if wrong == '1' else 'answers get'} through"
    )
    if "strangers_accepted" in own:
        text += f". So do {_count(own['strangers_accepted'] / 10)}% of the strangers"
    return text


def _count(value: float) -> str:
    """What is rare is not rounded to nothing."""
    return f"{value:.1g}" if 0 < value < 1 else f"{value:,.0f}"


def outcome_table(figures: Figures, card: Card) -> list[Sequence[str]]:
    """A heading, and a row for the network alone, for it with softmax, and for the guard."""
    is_learnt = card.finetuned or card.refit == "answer"
    network = "your network"
    if is_learnt and not figures.get("before_learning"):  # the file holds no other
        network = f"the {'fine-tuned' if card.finetuned else 'refitted'} network"
    names = network, f"{network} with a softmax threshold", "demur"
    rows = figures["per_thousand"].values()
    columns = [name for name in _COLUMNS if all(name in row for row in rows)]
    return [
        ("In every 1,000", *(_COLUMNS[name] for name in columns)),
        *(
            (name, *(_count(row[c]) for c in columns))
            for name, row in zip(names, rows, strict=True)
        ),
    ]


def with_a_class(figures: Figures) -> str:
    """The images that accuracy is measured on."""
    count = figures["accuracy"].get("count")
    tested = f"the {count:,} images tested" if count else "the images tested"
    return tested if figures.get("with_class", 1) == 1 else f"{tested} that have a class"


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
        f"Few errors were tested ({', '.join(few)}), so these figures are rough. Give more images."
    )


def overcharged_caution(figures: Figures) -> str | None:
    if not figures["overcharged"]:
        return None
    right_answers = {row["class"]: row["good"] for row in figures["classes"]}
    named = [
        f'{one["rejected"]:.0%} of {right_answers[one["class"]]:,} for "{one["class"]}"'
        for one in figures["overcharged"][:5]
    ]
    return (
        f"Some classes pay far more than the promised rate: right answers rejected are "
        f"{', '.join(named)}. --per-class keeps the promise for each class that has enough images."
    )


def _for_specialists(figures: Figures, skipped: Collection[str]) -> list[str]:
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
    lines = [
        "For specialists. Here softmax judges the guard's answers, and rejects as many right ones.",
        *aligned(rows),
        f"AUGRC (lower is better): {figures['augrc']:.4f}; softmax {figures['msp']['augrc']:.4f}",
    ]
    if figures["degraded_rejected"]:
        lines.append(
            "Corrupted but still correct images rejected: "
            f"{with_interval(figures['degraded_rejected'])}; "
            f"softmax {figures['msp']['degraded_rejected']:.1%}"
        )
    return lines


def _on_the_promise(figures: Figures, promise: Promise) -> list[str]:
    lines = [
        f"Promised: {promise}",
        f"Right answers rejected: {with_interval(figures['false_reject'])}",
        f"Accuracy: {figures['accuracy']['value']:.1%} on {with_a_class(figures)}, "
        f"{with_interval(figures['accepted_accuracy'])} on those accepted",
    ]
    if promise.reads_mistakes:
        lines.append(
            f"Wrong among the {figures['coverage']:.1%} accepted: {with_interval(figures['error'])}"
        )
    if tracks := figures["tracks"]:
        whole, last = (
            f"{one['accepted']['value']:.1%} accepted, "
            f"{(one['error'] or {}).get('value', 0):.1%} of them wrong"
            for one in (tracks["whole"], tracks["last_frame"])
        )
        lines.append(f"{tracks['count']:,} whole tracks: {whole} (last frame alone: {last})")
    lines += promise_lines(figures, promise)
    return [*lines, *filter(None, (overcharged_caution(figures), few_errors_caution(figures)))]


def summary(card: Card, notes: Sequence[str] = ()) -> list[str]:
    """Of the card's figures, with the main question first."""
    figures = card.figures
    return [
        f"{headline(figures)}.",
        "",
        *aligned(outcome_table(figures, card)),
        "",
        *_on_the_promise(figures, card.promise),
        *notes,
        "",
        *_for_specialists(figures, card.skipped),
    ]


def calibration_summary(card: Card) -> list[str]:
    notes = [f"Note: {note}" for note in (*card.notes, *class_notes(card))]
    return summary(card, [*filter(None, [refit_note(card)]), *notes])
