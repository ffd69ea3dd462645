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
    printable,
    provider_option,
    rate_options,
    self_test_option,
    threads_option,
)
from demur.data.folders import image_files
from demur.errors import ImageError
from demur.guard import Verdict


@click.command("run")
@guard_argument
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=PATH)
@provider_option
@rate_options
@threads_option
@self_test_option
@json_option
def run_command(
    guard_path: Path, paths: tuple[Path, ...], no_self_test: bool, as_json: bool, **options: Any
) -> None:
    """Judge images, or folders of them. A rejection is a result; an unreadable image exits 1."""
    guard = announced_load(guard_path, self_test=not no_self_test, max_batch=1, **options)
    failed = False
    for path in paths:
        files = list(image_files(path)) if path.is_dir() else [path]
        for file in files or [path]:
            try:
                if not files:
                    raise ImageError("The folder holds no images. Check the path.")
                click.echo(_verdict_line(file, guard.predict(file), as_json))
            except ImageError as error:
                failed = True
                record = json.dumps({"path": str(file), "error": str(error)})
                click.echo(record if as_json else printable(f"{file}  error: {error}"))
    if failed:
        raise SystemExit(1)


def _verdict_line(path: Path, verdict: Verdict, as_json: bool) -> str:
    if as_json:
        fields = {
            key: None if isinstance(value, float) and not math.isfinite(value) else value
            for key, value in asdict(verdict).items()
        }
        return json.dumps({"path": str(path), **fields})
    decision = "REJECT" if verdict.rejected else "accept"
    reason = f" ({verdict.reason})" if verdict.reason else ""
    return printable(
        f"{path}  {verdict.label} {verdict.confidence:.1%}  "
        f"score {verdict.score:+.2f}  {decision}{reason}"
    )
