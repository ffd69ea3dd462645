"""The HTML report: one file, with no script and nothing to fetch."""

import base64
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from demur.format.card import Card
from demur.format.card_text import class_notes, refit_note, scaling, shown_name, whose_answer
from demur.images.decoding import decode
from demur.images.preparing import Pixels
from demur.promises.intervals import with_interval
from demur.promises.measuring import promise_lines
from demur.promises.refusal import RefusedError
from demur.version import __version__
from demur_calibrate.data.catalogue import Catalogue
from demur_calibrate.families.corruptions import CORRUPTIONS, SEVERITIES
from demur_calibrate.families.family import Family
from demur_calibrate.figures.confusion import confusion
from demur_calibrate.figures.outcomes import GOOD, SYNTHETIC_OOD
from demur_calibrate.figures.scored import Scored
from demur_calibrate.figures.summary import (
    by_origin,
    few_errors_caution,
    headline,
    outcome_table,
    overcharged_caution,
    with_a_class,
)
from demur_calibrate.folder.suspects import Suspect, shown
from demur_calibrate.report import charts
from demur_calibrate.report.comparison import conclusion, in_points, in_words

_THUMBNAILS_A_ROW, _THUMBNAIL_SIZE = 7, 112
_HANDFUL = 10  # fewer images are no evidence
_GALLERY_TITLES = {
    "misclassified": "Wrong answers that got through",
    "ood": "Strangers that got through",
    GOOD: "Right answers that were rejected",
    "corrupted": "Corrupted images that got through",
    "adversarial": "Attacks that got through",
}


def render_report(
    title: str,
    card: Card,
    scored: Scored,
    method: Mapping[str, str],
    images: Catalogue | None,
    families: Sequence[Family],
    advice: str | None = None,
    fair: bool = True,
    suspects: Sequence[Suspect] | None = None,
    refusal: RefusedError | None = None,
    own: Scored | None = None,
) -> str:
    """Without `images`, the report holds no thumbnail and no file name. Only a `fair` sample
    can show that the promise is broken. `own` is the classifier, where the answer is learnt."""
    loader = jinja2.PackageLoader("demur_calibrate", "report")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"interval": with_interval, "percent": "{:.1%}".format}
    environment.filters |= {
        "named": shown_name,
        "refit_note": refit_note,
        "scaling": scaling,
        "whose_answer": whose_answer,
    }
    environment.filters |= {"points": in_points, "words": in_words, "conclusion": conclusion}
    outcomes = outcome_table(card.figures, card)
    names = [row[0] for row in outcomes[1:]]
    drawn = {
        "histograms": charts.histograms(scored, card.threshold),
        "roc": charts.roc_curves(scored),
        "trade_off": charts.trade_off(scored.clean, (own or scored).clean, names),
    }
    cautions = overcharged_caution(card.figures), few_errors_caution(card.figures)
    page = environment.get_template("report.html").render(
        title=title,
        version=__version__,
        card=card,
        figures=card.figures,
        promised=card.figures["promised_share"],
        headline=headline(card.figures),
        outcomes=outcomes,
        notes=[*filter(None, cautions), *card.notes, *class_notes(card)],
        handful=_HANDFUL,
        promise_lines=promise_lines(card.figures, card.promise),
        tables=by_origin(card.figures, card.skipped),
        confusion=confusion(scored, card.classes),
        method=method,
        advice=advice,
        fair=fair,
        classes=sorted(
            card.figures["classes"], key=lambda row: -row["rejected"] / (row["good"] + 5)
        ),
        charts={name: _data_address("svg+xml", svg) for name, svg in drawn.items()},
        corruptions=_corruption_map(scored),
        gallery_titles=_GALLERY_TITLES,
        galleries=_galleries(scored, card, images, families) if images else None,
        with_a_class=with_a_class(card.figures),
        suspects=suspects,
        suspect_pictures=[
            (suspects[row], _thumbnail(images.pixels(suspects[row].entry)))
            for row in shown(suspects)
        ]
        if images and suspects
        else [],
        refusal=refusal,
    )
    return page.encode(errors="replace").decode()  # a file's name need not be valid Unicode


def is_report(path: Path) -> bool:
    """Whether any release of demur wrote this page. An empty file may be replaced too."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(2**14)
    return not start or bool(re.search(rb'<div class="quiet">demur \S+ \S+ \w+ report ', start))


def _data_address(image_type: str, content: bytes) -> str:
    return f"data:image/{image_type};base64,{base64.b64encode(content).decode()}"


def _thumbnail(pixels: Pixels) -> str:
    picture, content = decode(pixels), io.BytesIO()
    picture.thumbnail((_THUMBNAIL_SIZE, _THUMBNAIL_SIZE), Image.Resampling.LANCZOS)
    picture.save(content, "PNG")
    return _data_address("png", content.getvalue())


def _corruption_map(scored: Scored) -> dict[str, list[tuple[int, int]]]:
    """For each corruption and severity: how many errors were caught, and of how many."""
    errors = scored.only("corrupted")

    def cell(name: str, severity: int) -> tuple[int, int]:
        caught = errors.rejected[(errors.family == name) & (errors.severity == severity)]
        return int(caught.sum()), len(caught)

    return {
        name: [cell(name, severity + 1) for severity in range(SEVERITIES)]
        for name in CORRUPTIONS
        if name in scored.family
    }


def _galleries(
    scored: Scored, card: Card, images: Catalogue, families: Sequence[Family]
) -> dict[str, list[dict[str, Any]]]:
    def thumbnail(rows: Scored, row: int) -> dict[str, Any]:
        family, position = families[rows.family_index[row]], int(rows.position[row])
        made = family.name + (f" {rows.severity[row]}" if rows.severity[row] else "")
        return {
            "address": _thumbnail(family.render(position)),
            "name": images.name(family.sources[position]),
            "made": made + (", shown before the attack" if family.attack else ""),
            "generated": rows.generated[row],
            "truth": card.classes[rows.label[row]] if rows.label[row] >= 0 else None,
            "answer": card.classes[rows.predicted[row]],
            "score": rows.score[row],
        }

    galleries = {}
    for kind in [*(kind for kind in scored.error_kinds if kind != SYNTHETIC_OOD), GOOD]:
        rows = scored.only(kind)
        rows = rows[rows.rejected == (kind == GOOD)]
        worst = np.argsort(-rows.score if kind == GOOD else rows.score, kind="stable")
        galleries[kind] = [thumbnail(rows, row) for row in worst[:_THUMBNAILS_A_ROW]]
    return galleries
