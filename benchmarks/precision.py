"""What float16 and INT8 cost in accuracy and in detection, on the held-out images."""

from collections.abc import Sequence

from benchmarks.support.cache import Cache
from benchmarks.support.guards import guard_for
from benchmarks.support.held_out import held_out_sets
from benchmarks.support.run import Run, parser, processor
from benchmarks.support.scoring import measure, run_whole
from benchmarks.support.subjects import Subject

MODELS = ("mobilenet-small", "mobilenet-large", "resnet18", "resnet20")
PRECISIONS = ("fp32", "int8", "int8-tensorrt", "fp16")


def row(subject: Subject, precision: str, cache: Cache) -> list[object]:
    sets, guard = held_out_sets(subject, cache), guard_for(subject, cache, precision=precision)
    found = measure(sets, cache(run_whole, guard, sets))
    return [
        subject.title,
        f"`{precision}`",
        f"{found['accuracy']:.1%}",
        found["mean"],
        f"{found['false reject']:.1%}",
        f"{found['degraded']:.0%}",
        f"{guard.stat().st_size / 1e6:.1f} MB",
        processor(),
    ]


def main(argv: Sequence[str] | None = None) -> None:
    options = parser(__doc__)
    options.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    options.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    arguments = options.parse_args(argv)
    run = Run.of(__name__, arguments)
    header = [
        "Model",
        "Precision",
        "Top-1",
        "Mean AUROC",
        "Right answers rejected",
        "Degraded rejected",
        "File",
        "Processor",
    ]
    for name in arguments.models:
        subject = Subject.named(name, run)
        rows = [row(subject, precision, run.cache) for precision in arguments.precisions]
        run.report("precision", header, rows, keys=2)


if __name__ == "__main__":
    main()
