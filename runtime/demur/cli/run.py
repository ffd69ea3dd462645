"""`demur run`."""

import contextlib
import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from demur.cli.common import (
    PATH,
    announced_load,
    certificate_option,
    guard_argument,
    json_option,
    paths_argument,
    printable,
    provider_option,
    rate_options,
    self_test_option,
    threads_option,
    warn,
)
from demur.cli.stream import FOR_A_STREAM, Place, Stream, error_line
from demur.data import kept
from demur.errors import DemurError
from demur.field.keeper import DEFAULT_MEGABYTES, RANDOM_SHARE
from demur.images.live import SILENT_SECONDS
from demur.verdict import Verdict

_SILENT = DemurError(f"ALARM silent: no frame came for {SILENT_SECONDS:g} seconds. Still trying.")


@click.command("run")
@guard_argument
@paths_argument
@certificate_option
@provider_option
@rate_options
@threads_option
@self_test_option
@click.option("--keep", type=PATH, metavar="DIR", help="Save frames that are worth labelling.")
@click.option("--keep-mb", type=float, help=f"The folder's cap. Default: {DEFAULT_MEGABYTES}.")
@click.option(
    "--keep-random",
    type=click.FloatRange(0, 1),
    metavar="SHARE",
    help=f"Of all frames, to keep whatever their score. Default: {RANDOM_SHARE}.",
)
@json_option
def run_command(
    guard_path: Path,
    paths: tuple[str, ...],
    certificate: Path | None,
    no_self_test: bool,
    keep: Path | None,
    keep_mb: float | None,
    keep_random: float | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Judge images, videos, folders, data sets or a live camera. A rejection is a result; an
    unreadable file or a silent camera exits 1."""
    if keep is None and (keep_mb, keep_random) != (None, None):
        raise DemurError("--keep-mb and --keep-random are for the folder of --keep. Give that too.")
    guard = announced_load(guard_path, self_test=not no_self_test, **FOR_A_STREAM, **options)
    if not as_json:
        legend = "Each line has the answer, its softmax confidence and the guard's score."
        click.echo(f"{legend} A score above {guard.threshold:+.2f} is rejected.", err=True)
    cap = DEFAULT_MEGABYTES if keep_mb is None else keep_mb
    random = RANDOM_SHARE if keep_random is None else keep_random
    keeper, failed = keep and guard.keeper(keep, megabytes=cap, random=random), False
    if keep and (tables := sorted(keep.glob(kept.TABLES))):
        with contextlib.suppress(DemurError):  # a table that cannot be read stops no verdict
            for note in kept.read_rows(tables)[1]:
                warn(note)

    def fail(place: Place, error: DemurError = _SILENT) -> None:
        nonlocal failed
        failed = True
        click.echo(error_line(place, error, as_json))

    with Stream(guard, paths, fail, certificate) as stream:
        for place, result in stream:
            if isinstance(result, DemurError):
                fail(place, result)
                continue
            click.echo(_verdict_line(place, result, as_json))
            if keeper:
                keeper.offer(place.image, result, source=str(place.path), **_when(place))
    if stream.skipped:
        click.echo(
            f"{stream.skipped:,} frames were skipped, to keep up or after a lost one.", err=True
        )
    raise SystemExit(stream.exit_code(failed))


def _when(place: Place) -> dict[str, Any]:
    """A camera's frames get the clock's time, since their own starts again with every run."""
    if place.frame is None:
        return {"seconds": 0.0, "group": ""}
    return {} if place.frame.live else {"seconds": place.frame.time}


def _verdict_line(place: Place, verdict: Verdict, as_json: bool) -> str:
    if as_json:
        fields = {
            key: None if isinstance(value, float) and not math.isfinite(value) else value
            for key, value in asdict(verdict).items()
        }
        return json.dumps(place.as_fields | fields)
    decision = "REJECT" if verdict.rejected else "accept"
    reason = f" ({verdict.reason})" if verdict.reason else ""
    return printable(
        f"{place}  {verdict.label} {verdict.confidence:.1%}  "
        f"score {verdict.score:+.2f}  {decision}{reason}"
    )
