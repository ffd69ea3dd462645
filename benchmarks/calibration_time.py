"""Minutes that a default calibration takes, on every core. Use a quiet machine."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.support.guards import pool_options
from benchmarks.support.run import Run, parser, processor
from benchmarks.support.subjects import NAMES, Subject
from demur_calibrate.pipeline import calibrate


def main(argv: Sequence[str] | None = None) -> None:
    options = parser(__doc__)
    options.add_argument("--models", nargs="+", choices=NAMES, default=NAMES)
    arguments = options.parse_args(argv)
    run = Run.of(__name__, arguments)
    for name in arguments.models:
        subject = Subject.named(name, run)
        with tempfile.TemporaryDirectory() as folder:
            given, start = (
                subject.options | pool_options(subject, Path(folder)),
                time.perf_counter(),
            )
            calibrate(output=Path(folder, "cal"), **given)
            minutes = f"{(time.perf_counter() - start) / 60:.1f}"
        row = [subject.title, f"{subject.parts['pool'].labelled.stop:,}", minutes, processor()]
        run.report("calibration-time", ["Model", "Labelled images", "Minutes", "Processor"], [row])


if __name__ == "__main__":
    main()
