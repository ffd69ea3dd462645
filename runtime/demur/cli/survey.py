"""`demur survey`."""

import platform
from itertools import islice
from pathlib import Path

import click

from demur.cli.common import guard_argument, paths_argument, printable, threads_option
from demur.cli.stream import Stream
from demur.engine.providers import onnx_runtime
from demur.errors import DemurError
from demur.jobs.machine import hardware
from demur.jobs.survey import COLUMNS, markdown_row, survey
from demur.loading import load
from demur.version import __version__

_MOST_IMAGES = 1000


@click.command("survey")
@guard_argument
@paths_argument
@threads_option
@click.option("--seconds", default=5.0, type=click.FloatRange(0), help="To time each provider.")
def survey_command(
    guard_path: Path, paths: tuple[str, ...], threads: int | None, seconds: float
) -> None:
    """Check verdicts, node placement and latency on every provider, as a Markdown table."""
    reference, images, expected = load(guard_path, "cpu", spin=False), [], []
    for place, result in islice(Stream(reference, paths, None), _MOST_IMAGES):
        if isinstance(result, DemurError):
            raise DemurError(f"{place}: {result}")
        images.append(reference.prepare(place.image))
        expected.append(result)
    card = reference.card
    click.echo(
        f"demur {__version__}, ONNX Runtime {onnx_runtime().__version__}, {platform.platform()}\n"
        f"{printable(hardware('cuda'))}; threads: {threads or 'all'}\n"
        f"`{card.detector}`, `{card.precision}`, {'two looks' if card.view else 'one look'}, "
        f"{' x '.join(map(str, card.preparation.shape))}; verdicts beside the CPU provider's\n\n"
        f"{markdown_row(COLUMNS)}\n|{'---|' * len(COLUMNS)}"
    )
    rows = []
    for row in survey(guard_path, card.precision, images, expected, threads, seconds):
        rows.append(row)
        if row.cells:
            click.echo(printable(markdown_row(row.cells)))
    if remarks := [row.summary for row in rows if row.remark]:
        click.echo("".join(f"\n- {printable(remark)}" for remark in remarks))
    if any(row.is_faulty for row in rows):
        raise SystemExit(1)
