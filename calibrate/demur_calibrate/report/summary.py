"""The figures as text, for the terminal."""

from demur.promises.intervals import with_interval
from demur.promises.promise import Promise
from demur_calibrate.figures.held_out import Figures
from demur_calibrate.figures.outcomes import STAND_IN

FEW_ERRORS = 30


def headline(figures: Figures) -> str:
    alarms = f"{figures['false_reject']['value']:.1%} of good images"
    if figures["caught"] is None:
        return f"Rejects {alarms}; there were no real errors to catch"
    msp = figures["msp"]["caught"]
    return f"Catches {figures['caught']:.0%} of errors (softmax: {msp:.0%}) for {alarms}"


def few_errors_caution(figures: Figures) -> str | None:
    counts = {name: kind["count"] for name, kind in figures["kinds"].items()}
    few = [f"{name}: {count}" for name, count in counts.items() if count < FEW_ERRORS]
    if not few:
        return None
    return (
        f"Few errors were tested ({', '.join(few)}), so these figures are rough, and those kinds' "
        "AUROC intervals too narrow. Give more images."
    )


def promised_figure(figures: Figures, promise: Promise) -> Figures | None:
    figure: Figures | None = figures["error" if promise.reads_mistakes else "false_reject"]
    return figure


def summary(figures: Figures, promise: Promise) -> str:
    kinds = figures["kinds"]
    rows = [("Held out", "images", "AUROC (95% interval)", "caught", "msp AUROC", "msp caught")]
    for name, kind in kinds.items():
        msp = f"{kind['msp']['auroc']:.3f}", f"{kind['msp']['caught']:.1%}"
        auroc, caught = with_interval(kind["auroc"], ".3f"), f"{kind['caught']['value']:.1%}"
        rows.append((name, f"{kind['count']:,}", auroc, caught, *msp))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    ]
    lines += [
        "msp is softmax confidence, rejecting as many good images.",
        "",
        f"Promised: {promise}",
        f"Good images rejected: {with_interval(figures['false_reject'])}",
        f"Accuracy: {figures['accuracy']['value']:.1%} on all clean images, "
        f"{with_interval(figures['accepted_accuracy'])} on those accepted",
        f"AUGRC (lower is better): {figures['augrc']:.4f}; msp {figures['msp']['augrc']:.4f}",
    ]
    if promise.reads_mistakes:
        lines.append(
            f"Wrong among the {figures['coverage']:.1%} accepted: {with_interval(figures['error'])}"
        )
    if figures["degraded_rejected"]:
        lines.append(
            "Corrupted but still correct images rejected: "
            f"{with_interval(figures['degraded_rejected'])}; "
            f"msp {figures['msp']['degraded_rejected']:.1%}"
        )
    if tracks := figures["tracks"]:
        whole, last = (
            f"{one['accepted']['value']:.1%} accepted, "
            f"{(one['error'] or {}).get('value', 0):.1%} of them wrong"
            for one in (tracks["whole"], tracks["last_frame"])
        )
        lines.append(f"{tracks['count']:,} whole tracks: {whole} (last frame alone: {last})")
    scope = " (mean of the kinds" + (f", without {STAND_IN})" if STAND_IN in kinds else ")")
    lines.append(headline(figures) + (scope if figures["caught"] is not None else "") + ".")
    if caution := few_errors_caution(figures):
        lines.append(caution)
    return "\n".join(lines)
