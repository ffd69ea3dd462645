"""`demur bench`."""

import json
import re
from pathlib import Path
from typing import Any

import click

from demur.cli.common import PATH, guard_argument, json_option, provider_option, threads_option
from demur.jobs import latency
from demur.limits import MAX_PIXELS


def _frame_size(context: click.Context, option: click.Parameter, text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,9}) ?[xX] ?([0-9]{1,9})", text)
    if not (found and 0 < int(found[1]) * int(found[2]) <= MAX_PIXELS):
        raise click.BadParameter(
            f"Give the width and the height, as 1920x1080, of at most {MAX_PIXELS:,} pixels."
        )
    return int(found[1]), int(found[2])


@click.command("bench")
@guard_argument
@provider_option
@click.option("--batch", default=1, type=click.IntRange(1), help="Images a call.")
@threads_option
@click.option("--against", type=PATH, help="An ONNX classifier, instead of the guard's own.")
@click.option("--seconds", default=5.0, type=click.FloatRange(0), help="How long to measure.")
@click.option(
    "--frame",
    default="1280x720",
    metavar="WxH",
    callback=_frame_size,
    help="The camera's frame, for the time from frame to verdict. Default: 1280x720.",
)
@json_option
def bench_command(guard_path: Path, as_json: bool, **options: Any) -> None:
    """Time the guard beside the bare classifier."""
    result = latency.bench(guard_path, **options)
    if as_json:
        click.echo(json.dumps(result))
        return
    click.echo(
        f"{result['provider']} provider, ONNX Runtime {result['onnxruntime']}, threads: "
        f"{result['threads'] or 'all'}, batch {result['batch']}, {result['rounds']} rounds\n"
        f"{result['hardware']}\n\n"
        f"{'':5}{'p50 ms':>10}{'p95 ms':>10}{'p99 ms':>10}{'worst ms':>10}{'images/s':>10}"
    )
    for name in ("guard", "bare"):
        *times, rate = result[name].values()
        click.echo(f"{name:5}" + "".join(f"{value:10.3f}" for value in times) + f"{rate:10.1f}")
    frame = "{width} x {height}".format(**result["frame"])
    click.echo(
        f"\nGuard / bare  {result['ratio']:.3f}\n"
        f"One frame     {result['frame_to_verdict_ms']:.2f} ms from {frame} BGR to a verdict: "
        f"preparation {result['preparation_ms']:.2f}, network and detector "
        f"{result['inference_ms']:.2f}\n"
        f"Load          {result['load_seconds']:.2f} s"
    )
    if result["peak_memory_mb"]:
        click.echo(f"Peak memory   {result['peak_memory_mb']:.0f} MB")
