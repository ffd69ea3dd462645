"""`demur export`."""

from pathlib import Path

import click

from demur.cli.common import PATH, promise_options, workstation_imports


@click.command("export")
@click.argument("calibration", metavar="DIR", type=PATH)
@click.option("-o", "--output", required=True, type=PATH, help="The guard file to write.")
@promise_options("the calibration's promise")
@click.option(
    "--input",
    "input_type",
    default="uint8",
    type=click.Choice(["uint8", "float"]),
    help="uint8 images (default), or the classifier's own normalised tensor.",
)
def export_command(
    calibration: Path, output: Path, input_type: str, **promise: float | None
) -> None:
    """Fuse classifier, detector and threshold into one checked ONNX file."""
    with workstation_imports("export"):
        from demur_export.exporting import export

    export(calibration, output, input=input_type, **promise)
    size = output.stat().st_size / 1e6
    click.echo(f"Wrote {output} ({size:.1f} MB). Its scores and decisions match the calibration's.")
