"""The options and messages that several commands share."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from demur.errors import DemurError
from demur.guard import Guard, load

PATH = click.Path(path_type=Path)
RATE = click.FloatRange(0, 1, min_open=True, max_open=True)
guard_argument = click.argument("guard_path", metavar="GUARD", type=PATH)
provider_option = click.option(
    "--provider", default="auto", help="auto, tensorrt, cuda, cpu, or any other installed one."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
rate_option = click.option("--false-reject", type=RATE, help="Use another of the guard's rates.")
threads_option = click.option("--threads", type=click.IntRange(1), help="Default: every core.")
self_test_option = click.option(
    "--no-self-test", is_flag=True, help="Do not check the provider's numbers when loading."
)


def warn(message: str) -> None:
    click.echo(f"Warning: {message}", err=True)


@contextlib.contextmanager
def workstation_imports(command: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise DemurError(
            f"`demur {command}` needs {error.name}, which is not installed. Install demur with "
            'its `workstation` extra, on Python 3.11 or later: pip install ".[cpu,workstation]" '
            "in a checkout."
        ) from error


def announced_load(path: Path, provider: str, **options: Any) -> Guard:
    guard = load(path, provider, **options)
    click.echo(f"Provider: {guard.provider}. False-reject rate: {guard.false_reject:g}.", err=True)
    if guard.cpu_nodes:
        warn(f"{len(guard.cpu_nodes)} nodes run on the CPU. `demur inspect` lists them.")
    return guard
