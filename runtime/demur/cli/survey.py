"""`demur survey`."""

import platform
from collections import Counter
from itertools import islice
from pathlib import Path

import click

from demur.cli.common import guard_argument, paths_argument, printable, threads_option
from demur.cli.stream import Stream
from demur.engine.providers import onnx_runtime
from demur.errors import DemurError
from demur.guard import load
from demur.jobs import survey
from demur.jobs.machine import hardware
from demur.version import __version__

_MOST_IMAGES = 1000
_MAY_DIFFER = 0.01  # an image at the threshold can fall either way
_COLUMNS = (
    "Provider",
    "Self-test",
    "Same label",
    "Same decision",
    "Largest score difference",
    "Left to the CPU",
    "p50 ms",
    "p99 ms",
    "Guard / bare",
    "Load, s",
)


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
        f"{_row(*_COLUMNS)}\n|{'---|' * len(_COLUMNS)}"
    )
    faults = []
    for way in survey.ways(card.precision):
        try:
            found = survey.try_out(guard_path, way, images, expected, threads, seconds)
        except DemurError as error:
            click.echo(_row(str(way), "failed", *[""] * (len(_COLUMNS) - 2)))
            faults.append(f"{way}: {error}")
            continue
        click.echo(_row(str(way), "passed", *_cells(found, len(images))))
        if min(found.same_labels, found.same_decisions) < (1 - _MAY_DIFFER) * len(images):
            faults.append(
                f"{way}: over {_MAY_DIFFER:.0%} of its verdicts differ. Run `demur verify` on it, "
                "and `demur retune` if the promise fails."
            )
    if faults:
        click.echo("".join(f"\n- {printable(fault)}" for fault in faults))
        raise SystemExit(1)


def _cells(found: survey.Finding, count: int) -> list[str]:
    operators = Counter(node.split()[0] for node in found.cpu_nodes or [])
    left = ", ".join(f"{times} {operator}" for operator, times in operators.items()) or "none"
    return [
        f"{found.same_labels} of {count}",
        f"{found.same_decisions} of {count}",
        f"{found.score_difference:.1g}",
        "unknown" if found.cpu_nodes is None else printable(left),
        *(f"{value:.3f}" for value in (found.median_ms, found.slow_ms, found.ratio)),
        f"{found.load_seconds:.1f}",
    ]


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
