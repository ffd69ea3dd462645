"""What float16 and INT8 cost in accuracy and in detection, on the held-out images."""

from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.support.held_out import held_out_sets
from benchmarks.support.run import cached_json, parser, print_table
from benchmarks.support.scoring import guard_for, measure, run_whole
from benchmarks.support.subjects import Subject

MODELS = ("resnet20", "resnet18", "resnet50")
PRECISIONS = ("int8", "int8-tensorrt", "fp16")


def result(subject: Subject, precision: str, cache: Path) -> dict[str, Any]:
    sets = held_out_sets(subject, "test", cache)
    name = "bank" if precision == "fp32" else precision
    guard = guard_for(subject, cache, name, precision=precision)
    return measure(sets, run_whole(guard, sets)) | {"megabytes": guard.stat().st_size / 1e6}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    options.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    arguments = options.parse_args()
    rows = []
    for model in arguments.models:
        for precision in ("fp32", *arguments.precisions):
            compute = partial(result, Subject(model, arguments.data), precision, arguments.cache)
            found = cached_json(arguments.cache / "results" / f"{model}-{precision}.json", compute)
            shares = (f"{found[key]:.1%}" for key in ("accuracy", "false reject", "degraded"))
            rows.append([model, precision, *shares, found["mean"], f"{found['megabytes']:.1f}"])
    header = ["Model", "Precision", "Top-1", "Good rejected", "Degraded rejected", "Mean AUROC"]
    print_table("Precision", [*header, "MB"], rows)


if __name__ == "__main__":
    main()
