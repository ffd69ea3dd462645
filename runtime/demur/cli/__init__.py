"""The `demur` command. Workstation subcommands join it through entry points."""

import contextlib
import errno
import io
import sys
import warnings
from collections.abc import Iterator
from importlib.metadata import entry_points
from typing import Any

import click
from PIL import Image

from demur.cli.bench import bench_command
from demur.cli.common import printable, warn
from demur.cli.inspect import inspect_command
from demur.cli.monitor import monitor_command
from demur.cli.retune import retune_command
from demur.cli.run import run_command
from demur.cli.survey import survey_command
from demur.cli.verify import verify_command
from demur.errors import DemurError
from demur.version import __version__


@contextlib.contextmanager
def _printable_usage_errors() -> Iterator[None]:
    """They quote the argument that was wrong, which may hold a password."""
    try:
        yield
    except click.exceptions.NoArgsIsHelpError:
        raise
    except click.UsageError as error:
        raise click.UsageError(printable(error.format_message()), error.ctx) from None


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(entry_points(group="demur.commands").names) + list(self.commands)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.commands:
            for entry in entry_points(group="demur.commands", name=cmd_name):
                command: click.Command = entry.load()
                return command
        return self.commands.get(cmd_name)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _printable_usage_errors():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings(), _printable_usage_errors():
            warnings.showwarning = lambda message, *_: warn(str(message))
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # our limit is lower
            try:
                return super().invoke(ctx)
            except DemurError as error:
                raise click.ClickException("\n".join(map(printable, error.lines))) from error
            except OSError as error:
                if error.errno == errno.EPIPE:
                    raise
                full = error.errno == errno.ENOSPC
                fix = "Free some space" if full else "Check the path and its permissions"
                raise click.ClickException(
                    printable(f"{error}. {fix}, then run this again.")
                ) from error


@click.group(
    cls=_Commands,
    commands=[
        run_command,
        monitor_command,
        verify_command,
        retune_command,
        bench_command,
        inspect_command,
        survey_command,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="demur")
def main() -> None:
    """Teach an image classifier to say "don't trust this one"."""
    # A pipe on Windows is not UTF-8, and a name that it cannot carry must not end the run.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
