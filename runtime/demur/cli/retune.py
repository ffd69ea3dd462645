"""`demur retune`."""

import json
from pathlib import Path
from typing import Any

import click

from demur.cli.common import (
    PATH,
    group_option,
    guard_argument,
    json_option,
    printable,
    provider_option,
    rate_options,
    setting_options,
)
from demur.format.card_text import class_notes
from demur.jobs.retune import retune
from demur.promises.intervals import with_interval
from demur.promises.measuring import promise_lines


@click.command("retune")
@guard_argument
@click.argument("data", type=PATH)
@click.option("-o", "--output", required=True, type=PATH, help="The new guard file.")
@rate_options
@setting_options
@group_option
@provider_option
@click.option("--allow-looser", is_flag=True, help="Go on though the images look degraded.")
@json_option
def retune_command(guard_path: Path, as_json: bool, **options: Any) -> None:
    """Set the threshold again from labelled images, on the provider that will run the guard."""
    card = retune(guard_path, **options)
    figures = card.figures
    if as_json:
        session = {"provider": card.provider, **card.promise.as_json, "threshold": card.threshold}
        click.echo(json.dumps({**session, **figures}))
        return
    for line in (
        card.notes[-1],
        *class_notes(card),
        f"Promised: {card.promise}, on {card.provider} (threshold {card.threshold:.4f})",
        f"Right answers rejected: {with_interval(figures['false_reject'])}",
        f"Wrong among the {figures['coverage']:.1%} accepted: {with_interval(figures['error'])}",
        *promise_lines(figures, card.promise),
        f"Wrote {options['output']}.",
    ):
        click.echo(printable(line))
