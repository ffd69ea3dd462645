"""The subcommands that need only the device install: run, verify, bench and inspect."""

import contextlib
import json
import math
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from demur.data.opening import image_files, open_images
from demur.errors import DemurError, ImageError
from demur.guard import Guard, Verdict, load
from demur.jobs import latency
from demur.jobs.verify import verify as verify_guard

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
            'its `workstation` extra: pip install ".[cpu,workstation]" in a checkout.'
        ) from error


def announced_load(path: Path, provider: str, **options: Any) -> Guard:
    guard = load(path, provider, **options)
    click.echo(f"Provider: {guard.provider}. False-reject rate: {guard.false_reject:g}.", err=True)
    if guard.cpu_nodes:
        warn(f"{len(guard.cpu_nodes)} nodes run on the CPU. `demur inspect` lists them.")
    return guard


@click.command()
@guard_argument
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=PATH)
@provider_option
@rate_option
@threads_option
@self_test_option
@json_option
def run(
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
                click.echo(record if as_json else f"{click.format_filename(file)}  error: {error}")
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
    return (
        f"{click.format_filename(path)}  {verdict.label} {verdict.confidence:.1%}  "
        f"score {verdict.score:+.2f}  {decision}{reason}"
    )


@click.command()
@guard_argument
@click.argument("data", type=PATH)
@provider_option
@rate_option
@self_test_option
@json_option
def verify(guard_path: Path, data: Path, no_self_test: bool, as_json: bool, **options: Any) -> None:
    """Measure the promise on labelled images, here. Exits 1 when it is broken."""
    guard = announced_load(guard_path, self_test=not no_self_test, max_batch=1, **options)
    result = verify_guard(guard, open_images(data, labelled=True))
    for warning in [*(f"Skipped {line}" for line in result.unreadable), *result.warnings]:
        warn(warning)
    if as_json:
        click.echo(json.dumps(asdict(result)))
    else:
        span = "(95% interval {:.1%} to {:.1%})".format
        click.echo(
            f"Images         {result.images:,} on {result.provider}\n"
            f"Accuracy       {result.accuracy:.1%} {span(*result.accuracy_interval)}\n"
            f"False rejects  {result.false_reject:.1%} {span(*result.false_reject_interval)}\n"
            f"The promise of {100 * result.promised:g}% "
            + (
                "is BROKEN here. Calibrate on images like these, on this provider."
                if result.promise_broken
                else "agrees with these images."
            )
        )
    if result.promise_broken:
        raise SystemExit(1)


@click.command()
@guard_argument
@provider_option
@click.option("--batch", default=1, type=click.IntRange(1), help="Images a call.")
@threads_option
@click.option("--against", type=PATH, help="An ONNX classifier, instead of the guard's own.")
@click.option("--seconds", default=5.0, type=click.FloatRange(0), help="How long to measure.")
@json_option
def bench(guard_path: Path, as_json: bool, **options: Any) -> None:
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
    height, width = latency.CAMERA_FRAME
    click.echo(
        f"\nGuard / bare  {result['ratio']:.3f}\n"
        f"Preparation   {result['preparation_ms']:.2f} ms for a {width} x {height} frame, "
        f"not counted above\nLoad          {result['load_seconds']:.2f} s"
    )
    if result["peak_memory_mb"]:
        click.echo(f"Peak memory   {result['peak_memory_mb']:.0f} MB")


@click.command()
@guard_argument
@provider_option
@rate_option
@click.option("--max-batch", default=8, type=click.IntRange(1), help="As the app will load it.")
@click.option("--cuda-graph", is_flag=True, help="As the app will load it.")
@click.option("--cache-dir", type=PATH, help="Where TensorRT engines are kept.")
@json_option
def inspect(guard_path: Path, as_json: bool, **options: Any) -> None:
    """Show the card and run the self-test. On TensorRT this builds and caches the engine."""
    guard = load(guard_path, **options)
    card = guard._card
    if as_json:
        session = {"provider": guard.provider, "self_test": "passed", "cpu_nodes": guard.cpu_nodes}
        click.echo(json.dumps({**session, "card": json.loads(card.to_json())}))
        return
    size = " x ".join(map(str, card.preparation.shape))
    on_cpu = "unknown" if guard.cpu_nodes is None else ", ".join(guard.cpu_nodes) or "none"
    lines = {
        "Format": f"{card.format}, written by demur {card.demur_version}, opset {card.opset}",
        "Classes": f"{len(card.classes)}: {', '.join(card.classes[:5])}"
        + (", ..." if len(card.classes) > 5 else ""),
        "Input": f"{card.input}, {size}, {card.preparation.resize}",
        "Detector": f"{card.detector}, {card.precision}, calibrated on {card.provider}",
        "Promise": f"at most {100 * guard.false_reject:g}% of good images rejected, with "
        f"{card.confidence:.0%} confidence (threshold {guard.threshold:.4f})",
        "Self-test": f"passed on {guard.provider}",
    }
    if guard.provider != "cpu":
        lines["On the CPU"] = on_cpu
    for name, text in lines.items():
        click.echo(f"{name:12}{text}")
    columns = list(card.operating_points[0].rejected)
    click.echo("\nShare of held-out images rejected:")
    click.echo(f"{'promise':>8}{'threshold':>11}" + "".join(f"{name:>15}" for name in columns))
    for point in card.operating_points:
        shares = "".join(f"{point.rejected[name]:15.1%}" for name in columns)
        click.echo(f"{point.false_reject:8g}{point.threshold:11.3f}{shares}")
    for note in card.notes:
        click.echo(f"Note: {note}")
