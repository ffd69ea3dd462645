"""`demur calibrate` and `demur evaluate`. Heavy imports wait until a command runs."""

import json
import re
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any, cast, get_args

import click

from demur.cli.common import (
    PATH,
    group_option,
    guard_argument,
    json_option,
    printable,
    promise_options,
    provider_option,
    rate_options,
    setting_options,
    workstation_imports,
)
from demur.errors import DemurError
from demur.format.card import Precision
from demur.format.guard_file import read_guard
from demur.images.preparing import Interpolation, Resize
from demur.promises.figures import Figures
from demur.promises.promise import DEFAULT_RATE
from demur_calibrate.options import DEGRADED_CHOICES


def _size(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (found := re.fullmatch(r"(\d+)(?:[xX](\d+))?", text)):
        raise DemurError(f"--size {text} is not understood. Give N, or HxW such as 240x320.")
    return int(found[1]), int(found[2] or found[1])


def _numbers(_: click.Context, option: click.Parameter, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(Fraction(part)) for part in text.split(",")]
    except (ValueError, ZeroDivisionError, OverflowError) as error:
        raise DemurError(
            f"--{option.name} {text} is not understood. Give one number or three, such as "
            "0.485,0.456,0.406 or 1/255."
        ) from error


def _pairs(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[tuple[str, Path]]:
    pairs = [text.partition("=") for text in texts]
    for kind, _separator, path in pairs:
        if not path:
            raise DemurError(f"--errors {kind} is not KIND=PATH. Give, say, corrupted=fog/.")
    return [(kind, Path(path).expanduser()) for kind, _separator, path in pairs]


_ood = click.option("--ood", multiple=True, type=PATH, help="Images of none of the classes.")
_errors = click.option(
    "--errors",
    multiple=True,
    callback=_pairs,
    metavar="KIND=PATH",
    help="Your own labelled errors.",
)
_skip = click.option("--skip", multiple=True, metavar="FAMILY", help="Do not make these errors.")
_seed = click.option("--seed", default=0, help="The same seed gives the same result.")
_no_thumbnails = click.option("--no-thumbnails", is_flag=True, help="Keep no image in the report.")


@click.command("calibrate", context_settings={"show_default": True})
@click.argument("model")
@click.argument("data", type=PATH)
@click.option("-o", "--output", required=True, type=PATH, help="The calibration folder.")
@click.option("--weights", type=PATH, help="Safetensors, or a torch checkpoint.")
@click.option("--classes", type=PATH, help="Class names, one a line, in the outputs' order.")
@group_option
@click.option(
    "--size", callback=_size, metavar="N|HxW", help="Default: the model's, or the data's."
)
@click.option(
    "--resize", type=click.Choice(get_args(Resize)), help="Default: the model's, or crop."
)
@click.option(
    "--interpolation",
    type=click.Choice(get_args(Interpolation)),
    help="Pillow's filter, or `linear` for OpenCV and Keras. Default: the model's, or bilinear.",
)
@click.option("--mean", callback=_numbers, metavar="V[,V,V]", help="Taken from pixels in 0..1.")
@click.option(
    "--std", callback=_numbers, metavar="V[,V,V]", help="Divides them next; 1/255 gives 0..255."
)
@click.option("--bgr/--no-bgr", default=None, help="The model takes blue first. Images stay RGB.")
@_ood
@_errors
@click.option("--attack", "attacks", multiple=True, metavar="NAME", help="Instead of the defaults.")
@_skip
@click.option("--detector", default="bank", metavar="NAME", help="bank, gorbett, feinman or msp.")
@click.option(
    "--degraded",
    type=click.Choice(DEGRADED_CHOICES),
    help="Whether `bank` learns to pass corrupted images that are still classified correctly. "
    "Default: keep.",
)
@click.option("--tap", "taps", multiple=True, metavar="NAME", help="Layers for `bank` to read.")
@click.option("--looks", default=1, metavar="1|2", help="2 also runs a changed view of each image.")
@click.option("--refit", is_flag=True, help="Answer with a last layer that is refitted on DATA.")
@click.option("--finetune", is_flag=True, help="Train the network on DATA, where that is better.")
@click.option("--reference", type=PATH, help="Training images, for `feinman`.")
@click.option("--bandwidth", type=float, help="Of `feinman`'s density. Default: the likeliest.")
@promise_options(str(DEFAULT_RATE))
@setting_options
@_no_thumbnails
@click.option("--precision", default="fp32", type=click.Choice(get_args(Precision)))
@_seed
@click.option("--device", default="auto", help="auto, cpu, cuda or cuda:N.")
def calibrate_command(no_thumbnails: bool, **arguments: Any) -> None:
    """Fit a detector to a classifier, from labelled images that it was not trained on.

    MODEL is timm:NAME, torchvision:NAME, hf:NAME, file.py:factory, package.module:factory,
    model.pt2, TorchScript or model.onnx. DATA is a folder of class folders with images or videos,
    a CSV of path and label, Parquet, or an .npz.
    """
    with workstation_imports("calibrate"):
        from demur_calibrate.figures.summary import calibration_summary
        from demur_calibrate.folder.calibration import REPORT
        from demur_calibrate.folder.suspects import SUSPECTS
        from demur_calibrate.pipeline import calibrate

    result = calibrate(thumbnails=not no_thumbnails, **arguments)
    click.echo("\n".join(map(printable, calibration_summary(result.card))))
    kept = "" if no_thumbnails else " (with thumbnails of your images)"
    click.echo(f"Labels to check: {result.path / SUSPECTS}", err=True)
    click.echo(f"Report: {result.path / REPORT}{kept}", err=True)


@click.command("evaluate")
@guard_argument
@click.argument("data", type=PATH)
@_ood
@_errors
@_skip
@group_option
@click.option("--against", type=PATH, metavar="OLD", help="Compare with this guard.")
@provider_option
@rate_options
@click.option("--report", type=PATH, help="Default: GUARD's name with -evaluation.html, beside it.")
@_no_thumbnails
@_seed
@json_option
def evaluate_command(
    guard_path: Path, report: Path | None, no_thumbnails: bool, as_json: bool, **arguments: Any
) -> None:
    """Write a full report of a guard on new labelled images, and on corrupted copies of them."""
    with workstation_imports("evaluate"):
        from demur_calibrate.evaluation.pipeline import evaluate
        from demur_calibrate.figures.summary import summary
        from demur_calibrate.report.comparison import comparison_lines

    report = report or guard_path.with_name(f"{guard_path.stem}-evaluation.html")
    figures = evaluate(guard_path, report=report, thumbnails=not no_thumbnails, **arguments)
    if as_json:
        click.echo(json.dumps(figures))
    else:
        card = read_guard(guard_path)[1]
        rate = replace(card.promise, rate=figures["promised"]).as_fields
        measured = replace(card, figures=cast(Figures, figures), skipped=figures["skipped"], **rate)
        click.echo("\n".join(map(printable, summary(measured))))
        rejected = [
            f"{c['class']} {c['rejected']}/{c['good']}" for c in figures["most_rejected_classes"]
        ]
        click.echo(f"Classes rejected most: {printable(', '.join(rejected[:5])) or 'none'}")
        if "against" in figures:
            click.echo("\n" + "\n".join(map(printable, comparison_lines(figures["against"]))))
    kept = "" if no_thumbnails else " (with thumbnails of your images)"
    click.echo(f"Report: {report}{kept}", err=True)
