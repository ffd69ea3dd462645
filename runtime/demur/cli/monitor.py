"""`demur monitor`."""

import json
import math
import time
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
from demur.errors import DemurError
from demur.field.monitor import DEFAULT_FRAMES, Alarm
from demur.files import require_replaceable, write_atomically

_SAVING_SECONDS = 5


@click.command("monitor")
@guard_argument
@paths_argument
@click.option(
    "--false-alarm-frames",
    default=float(DEFAULT_FRAMES),
    help=f"The mean number of frames between false alarms. Default: {DEFAULT_FRAMES:,}.",
)
@click.option("--state", "state_path", type=PATH, help="A file to go on from, and to save to.")
@certificate_option
@provider_option
@rate_options
@threads_option
@self_test_option
@json_option
def monitor_command(
    guard_path: Path,
    paths: tuple[str, ...],
    false_alarm_frames: float,
    state_path: Path | None,
    certificate: Path | None,
    no_self_test: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Watch frames for drift, or a frozen or silent camera. An alarm or a bad file exits 1."""
    guard = announced_load(guard_path, self_test=not no_self_test, **FOR_A_STREAM, **options)
    if state_path:
        require_replaceable(state_path)
    saved = state_path and state_path.exists() and state_path.read_text("utf-8", "replace")
    monitor = guard.monitor(false_alarm_frames=false_alarm_frames, state=saved or None)
    totals = dict.fromkeys(("frames", "rejected", "alarms"), 0)
    failed, saved_at = False, -math.inf
    if monitor.alarm:
        click.echo(f"Still in alarm: {monitor.alarm}.", err=True)

    def save() -> None:
        nonlocal saved_at
        saved_at = time.monotonic()
        if state_path:
            write_atomically(state_path, monitor.state().encode())

    def tell(place: Place, alarm: Alarm | None) -> None:
        if alarm or time.monotonic() > saved_at + _SAVING_SECONDS:
            try:
                save()
            except OSError as error:  # a full disk must not end the watch
                warn(f"The state was not saved: {error.strerror}.")
        if alarm:
            totals["alarms"] += 1
            record = json.dumps(place.as_fields | {"alarm": asdict(alarm)})
            click.echo(record if as_json else printable(f"{place}  ALARM {alarm}"))

    save()
    with Stream(guard, paths, lambda place: tell(place, monitor.silence()), certificate) as stream:
        try:
            for place, result in stream:
                if isinstance(result, DemurError):
                    failed = True
                    click.echo(error_line(place, result, as_json))
                    continue
                totals["frames"] += 1
                totals["rejected"] += result.rejected
                predicted = bool(place.frame and place.frame.predicted)
                tell(place, monitor.update(result, predicted=predicted))
        finally:
            save()
    frames, rejected, alarms = totals.values()
    skipped = f", {stream.skipped:,} skipped" if stream.skipped else ""
    words = f"{frames:,} frames, {rejected:,} rejected{skipped}. Alarms: {alarms or 'none'}."
    click.echo(json.dumps(totals | {"skipped": stream.skipped}) if as_json else words)
    raise SystemExit(stream.exit_code(bool(alarms or failed or monitor.alarm)))
