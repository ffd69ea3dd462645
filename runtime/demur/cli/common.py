"""The options and messages that several commands share."""

import contextlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import click

from demur.addresses import without_passwords
from demur.errors import DemurError
from demur.guard import Guard
from demur.loading import load


class _Rate(click.FloatRange):
    name = "rate"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if str(value).endswith("%"):
            self.fail(f"Give {value} as a share of 1: for 2%, that is 0.02.", param, ctx)
        return super().convert(value, param, ctx)


PATH = click.Path(path_type=Path)
RATE = _Rate(0, 1, min_open=True, max_open=True)
guard_argument = click.argument("guard_path", metavar="GUARD", type=PATH)
paths_argument = click.argument("paths", metavar="PATH...", nargs=-1, required=True)
provider_option = click.option(
    "--provider", default="auto", help="auto, tensorrt, cuda, cpu, or any other installed one."
)
certificate_option = click.option(
    "--certificate", type=PATH, metavar="PEM", help="Trust this TLS certificate of the camera."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
group_option = click.option(
    "--group", metavar="COLUMN|PATTERN", help="What correlated images share."
)
_Command = TypeVar("_Command", bound=Callable[..., Any])


def promise_options(default: str) -> Callable[[_Command], _Command]:
    false_reject = click.option(
        "--false-reject",
        type=RATE,
        help=f"The share of right answers that may be rejected. Default: {default}.",
    )
    max_error = click.option(
        "--max-error", type=RATE, help="Instead, the share of accepted answers that may be wrong."
    )
    return lambda command: false_reject(max_error(command))


def _escapes(
    _: click.Context, __: click.Parameter, texts: tuple[str, ...]
) -> dict[str, float | None] | None:
    rates = {}
    for text in texts:
        name, _equals, rate = text.rpartition("=")
        if not name or name in rates:
            raise click.BadParameter("Give CLASS=RATE, such as good=0.01, once for each class.")
        rates[name] = None if rate == "none" else RATE(rate)
    return rates or None


def setting_options(command: _Command) -> _Command:
    """Of the commands that set a threshold. What is not given stays as it was."""
    for option in (
        click.option("--per-class/--no-per-class", default=None, help="Promise it for each class."),
        click.option(
            "--confidence", type=float, help="Of the promise: 0.95 at first; 0.5 is the lowest."
        ),
        click.option(
            "--max-escape",
            multiple=True,
            callback=_escapes,
            metavar="CLASS=RATE",
            help="The share of other images that may be accepted as CLASS; `none` lifts it.",
        ),
    ):
        command = option(command)
    return command


rate_options = promise_options("the guard's")
threads_option = click.option("--threads", type=click.IntRange(1), help="Default: every core.")
self_test_option = click.option(
    "--no-self-test", is_flag=True, help="Do not check the provider's numbers when loading."
)


def printable(text: object) -> str:
    """A name may hold a line break or a terminal's escape code: show those, and obey none."""
    unsafe = r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
    return re.sub(unsafe, lambda found: ascii(found[0])[1:-1], without_passwords(str(text)))


def warn(message: str) -> None:
    click.echo(f"Warning: {printable(message)}", err=True)


@contextlib.contextmanager
def workstation_imports(command: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise DemurError(
            f"`demur {command}` needs the `workstation` extra, on Python 3.11 or later: "
            f'pip install ".[cpu,workstation]" in a checkout. ({error.name} is not installed.)'
        ) from error


def announced_load(path: Path, provider: str, **options: Any) -> Guard:
    guard = load(path, provider, **options)
    click.echo(printable(f"Provider: {guard.provider}. Promise: {guard.promise}."), err=True)
    if guard.cpu_nodes:
        warn(f"{len(guard.cpu_nodes)} nodes run on the CPU. `demur inspect` lists them.")
    return guard
