"""`demur monitor`."""

import json
import signal
import sys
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
from demur.cli.stream import error_line, judged
from demur.errors import DemurError
from demur.field.monitor import DEFAULT_FRAMES
from demur.files import write_atomically


@click.command("monitor")
@guard_argument
@paths_argument
@click.option(
    "--false-alarm-frames",
    default=float(DEFAULT_FRAMES),
    help=f"The mean number of frames between false alarms. Default: {DEFAULT_FRAMES:,}.",
)
@click.option("--state", "state_path", type=PATH, help="A file to go on from, and to save to.")
@provider_option
@rate_options
@threads_option
@self_test_option
@json_option
def monitor_command(
    guard_path: Path,
    paths: tuple[Path, ...],
    false_alarm_frames: float,
    state_path: Path | None,
    no_self_test: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Watch frames, in order, for drift or a frozen camera. An alarm or a bad file exits 1."""
    guard = announced_load(guard_path, self_test=not no_self_test, max_batch=1, **options)
    saved = state_path and state_path.exists() and state_path.read_text("utf-8", "replace")
    monitor = guard.monitor(false_alarm_frames=false_alarm_frames, state=saved or None)
    earlier, frames, rejected, alarms, failed = monitor.alarm, 0, 0, 0, False
    if earlier:
        click.echo(f"Still in alarm: {earlier}.", err=True)
    # A service is stopped with this signal, and must save its state too.
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        for place, result in judged(guard, paths):
            if isinstance(result, DemurError):
                failed = True
                click.echo(error_line(place, result, as_json))
                continue
            frames, rejected = frames + 1, rejected + result.rejected
            if alarm := monitor.update(result):
                alarms += 1
                record = json.dumps(place.as_fields | {"alarm": asdict(alarm)})
                click.echo(record if as_json else printable(f"{place}  ALARM {alarm}"))
    finally:
        signal.signal(signal.SIGTERM, before)
        if state_path:
            write_atomically(state_path, monitor.state().encode())
    totals = json.dumps({"frames": frames, "rejected": rejected, "alarms": alarms})
    words = f"{frames:,} frames, {rejected:,} rejected. Alarms: {alarms or 'none'}."
    click.echo(totals if as_json else words)
    if alarms or failed or monitor.alarm:
        raise SystemExit(1)
