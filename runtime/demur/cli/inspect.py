"""`demur inspect`."""

import json
from pathlib import Path
from typing import Any

import click

from demur.cli.common import (
    PATH,
    guard_argument,
    json_option,
    printable,
    provider_option,
    rate_options,
)
from demur.format.card_text import class_notes, refit_note, scaling, shown_name, whose_answer
from demur.loading import load


@click.command("inspect")
@guard_argument
@provider_option
@rate_options
@click.option("--max-batch", default=8, type=click.IntRange(1), help="As the app will load it.")
@click.option("--gpu", default=0, type=click.IntRange(0), help="As the app will load it.")
@click.option("--cuda-graph", is_flag=True, help="As the app will load it.")
@click.option("--cache-dir", type=PATH, help="Where TensorRT engines are kept.")
@json_option
def inspect_command(guard_path: Path, as_json: bool, **options: Any) -> None:
    """Show the card and run the self-test. On TensorRT this builds and caches the engine."""
    guard = load(guard_path, **options)
    card = guard.card
    if as_json:
        session = {"provider": guard.provider, "self_test": "passed", "cpu_nodes": guard.cpu_nodes}
        click.echo(json.dumps({**session, "card": json.loads(card.to_json())}))
        return
    form = card.preparation
    size = " x ".join(map(str, form.shape))
    on_cpu = "unknown" if guard.cpu_nodes is None else ", ".join(guard.cpu_nodes) or "none"
    lines = {
        "Format": f"{card.format}, written by demur {card.demur_version}, opset {card.opset}",
        "Classes": f"{len(card.classes)}: {', '.join(card.classes[:5])}"
        + (", ..." if len(card.classes) > 5 else ""),
        "Input": f"{card.input}, {size}, {form.resize}, {form.interpolation}",
        "Scaling": scaling(card),
        "Detector": f"{card.detector}, {card.precision}, calibrated on {card.provider}",
        "Answer": whose_answer(card),
        "Second look": card.view or "none",
        "Promise": f"{guard.promise} (threshold {guard.threshold:.4f})",
        "Self-test": f"passed on {guard.provider}",
    }
    if made := card.made_from:
        lines["Made from"] = f"{made.model}, {made.data} {made.options}".strip()
    if guard.provider != "cpu":
        lines["On the CPU"] = on_cpu
    for name, text in lines.items():
        click.echo(f"{name:12}{printable(text)}")
    columns = list(card.operating_points[0].rejected)
    click.echo("\nShare of held-out images rejected:")
    click.echo(
        f"{'promise':>8}{'threshold':>11}" + "".join(f"{shown_name(name):>15}" for name in columns)
    )
    for point in card.operating_points:
        shares = "".join(f"{point.rejected[name]:15.1%}" for name in columns)
        click.echo(f"{point.promise.rate:8g}{point.threshold:11.3f}{shares}")
    for note in filter(None, (*card.notes, *class_notes(card), refit_note(card))):
        click.echo(f"Note: {printable(note)}")
