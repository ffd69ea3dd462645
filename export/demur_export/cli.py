"""`demur export`."""

from pathlib import Path
from typing import Any

import click

from demur.cli.common import PATH, printable, promise_options, setting_options, workstation_imports
from demur.format.card_text import class_notes
from demur.format.guard_file import read_guard
from demur.promises.measuring import promise_lines


@click.command("export")
@click.argument("calibration", metavar="DIR", type=PATH)
@click.option("-o", "--output", required=True, type=PATH, help="The guard file to write.")
@promise_options("the calibration's promise")
@setting_options
@click.option(
    "--input",
    "input_type",
    default="uint8",
    type=click.Choice(["uint8", "float"]),
    help="uint8 images (default), or the classifier's own normalised tensor.",
)
def export_command(calibration: Path, output: Path, input_type: str, **promise: Any) -> None:
    """Fuse classifier, detector and threshold into one checked ONNX file."""
    with workstation_imports("export"):
        from demur_calibrate.figures.summary import headline
        from demur_calibrate.folder.calibration import Calibration
        from demur_export.exporting import export

    export(calibration, output, input=input_type, **promise)
    card = read_guard(output)[1]
    lines = [f"{headline(card.figures)}.", f"Promised: {card.promise}"]
    lines += promise_lines(card.figures, card.promise)
    is_cautious = card.promise.reads_mistakes and card.figures.get("unused_rate")
    if is_cautious and not Calibration(calibration).card.promise.reads_mistakes:
        lines.append(
            "`demur calibrate --max-error` holds out the most images, so may reject fewer."
        )
    for line in (*lines, *class_notes(card)):
        click.echo(printable(line))
    size = output.stat().st_size / 1e6
    click.echo(f"Wrote {output} ({size:.1f} MB). Its scores and decisions match the calibration's.")
