"""A comparison of two guards, in words."""

from demur.format.card_text import shown_name
from demur_calibrate.figures.paired import Compared

_SHOWN = 10


def conclusion(against: Compared) -> str:
    better, worse = (
        ", ".join(
            shown_name(name) for name, one in against["overall"].items() if one["change"] == change
        )
        for change in ("better", "worse")
    )
    text = f"Clearly worse than {against['guard']}: {worse or 'nothing'}. "
    return text + f"Clearly better: {better or 'nothing'}."


def in_points(figure: Compared) -> str:
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(
        *(100 * figure[k] for k in ("value", "low", "high"))
    )


def in_words(verdict: Compared) -> str:
    return f"{verdict['answer']}, {'rejected' if verdict['rejected'] else 'accepted'}"


def comparison_lines(against: Compared) -> list[str]:
    def line(name: str, one: Compared) -> str:
        change = "" if one["change"] == "unclear" else one["change"]
        return f"{name:28} {one['old']:7.1%}{one['new']:8.1%}  {in_points(one):26}{change}".rstrip()

    lines = [f"{'Against ' + against['guard']:28} {'old':>7}{'new':>8}  points (95% interval)"]
    lines += [line(shown_name(name), one) for name, one in against["overall"].items()]
    clear = [
        line(f"{label}: {shown_name(name)}", one)
        for label, figures in against["classes"].items()
        for name, one in figures.items()
        if one["change"] != "unclear"
    ]
    lines += clear or ["No class has clearly changed."]
    changed, counts = against["changed"], against["changes"]
    lines.append(
        f"Verdicts changed: {len(changed):,} ({counts.get('worse', 0):,} for the worse, "
        f"{counts.get('better', 0):,} for the better). --json lists them all."
    )
    lines += [
        f"  {one['image']} ({one['label'] or 'ood'}): "
        f"{in_words(one['old'])} -> {in_words(one['new'])}"
        for one in changed[:_SHOWN]
    ]
    return [*lines, conclusion(against)]
