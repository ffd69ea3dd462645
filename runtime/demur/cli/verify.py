"""`demur verify`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from demur.cli.common import (
    PATH,
    announced_load,
    group_option,
    guard_argument,
    json_option,
    printable,
    provider_option,
    rate_options,
    self_test_option,
    warn,
)
from demur.jobs.verify import Verification, verify
from demur.promises.intervals import with_interval


@click.command("verify")
@guard_argument
@click.argument("data", type=PATH)
@group_option
@provider_option
@rate_options
@self_test_option
@json_option
def verify_command(
    guard_path: Path,
    data: Path,
    group: str | None,
    no_self_test: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Measure the promise on labelled images, here. Exits 1 when it is broken."""
    guard = announced_load(guard_path, self_test=not no_self_test, max_batch=1, **options)
    result = verify(guard, data, group=group)
    for warning in [*(f"Skipped {line}" for line in result.unreadable), *result.warnings]:
        warn(warning)
    if as_json:
        click.echo(json.dumps(asdict(result)))
    else:
        span = "(95% interval {:.1%} to {:.1%})".format
        click.echo(
            f"Images         {result.images:,} on {result.provider}\n"
            f"Accepted       {result.accepted:.1%} {span(*result.accepted_interval)}\n"
            f"Accuracy       {result.accuracy:.1%} {span(*result.accuracy_interval)}\n"
            f"False rejects  {result.false_reject:.1%} {span(*result.false_reject_interval)}\n"
            f"Wrong answers  {result.error or 0:.1%} of those accepted "
            f"{span(*result.error_interval)}"
        )
        for one in result.escapes:
            words = f'of images that are not "{one["class"]}" are accepted as it'
            click.echo(printable(f"Escapes        {with_interval(one['escaped'])} {words}"))
        click.echo(printable(f"The promise, that {guard.promise}, {_outcome(result)}"))
        if result.broken_classes:
            click.echo(f"Broken for: {printable(', '.join(result.broken_classes))}")
        if result.outcome == "too_few" and result.undecided_classes:
            click.echo(f"Undecided for: {printable(', '.join(result.undecided_classes))}")
    if result.promise_broken:
        raise SystemExit(1)


def _outcome(result: Verification) -> str:
    if result.outcome == "kept":
        return "is KEPT on these images."
    if result.outcome == "broken":
        return "is BROKEN here. Calibrate on images like these, on this provider."
    remedy = (
        f"About {result.images_needed:,} like them, in all, would tell."
        if result.images_needed
        else "Add images of every class, and name their groups if a warning asks for them."
    )
    return f"may or may not hold: these are TOO FEW images to tell. {remedy}"
