"""`demur run`."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from demur.cli.common import (
    PATH,
    announced_load,
    guard_argument,
    json_option,
    paths_argument,
    printable,
    provider_option,
    rate_options,
    self_test_option,
    threads_option,
)
from demur.cli.stream import Place, error_line, judged
from demur.errors import DemurError
from demur.field.keeper import DEFAULT_MEGABYTES
from demur.verdict import Verdict


@click.command("run")
@guard_argument
@paths_argument
@provider_option
@rate_options
@threads_option
@self_test_option
@click.option("--keep", type=PATH, metavar="DIR", help="Save frames that are worth labelling.")
@click.option("--keep-mb", type=float, help=f"The folder's cap. Default: {DEFAULT_MEGABYTES}.")
@json_option
def run_command(
    guard_path: Path,
    paths: tuple[Path, ...],
    no_self_test: bool,
    keep: Path | None,
    keep_mb: float | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Judge images, videos or folders. A rejection is a result; an unreadable file exits 1."""
    if keep_mb is not None and keep is None:
        raise DemurError("--keep-mb caps the folder of --keep. Give that too.")
    guard = announced_load(guard_path, self_test=not no_self_test, max_batch=1, **options)
    cap = DEFAULT_MEGABYTES if keep_mb is None else keep_mb
    keeper, failed = keep and guard.keeper(keep, megabytes=cap), False
    for place, result in judged(guard, paths):
        if isinstance(result, DemurError):
            failed = True
            click.echo(error_line(place, result, as_json))
            continue
        click.echo(_verdict_line(place, result, as_json))
        if keeper:
            seconds = place.frame.time if place.frame else 0.0
            group = None if place.frame else ""
            keeper.offer(place.image, result, source=str(place.path), seconds=seconds, group=group)
    if failed:
        raise SystemExit(1)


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
