"""How often each promise fails, and how much of its rate it uses, on made-up scores."""

from collections.abc import Sequence

import numpy as np

from benchmarks.support.populations import CONFIDENCES, POPULATIONS, PROMISES, RATE, true_shares
from benchmarks.support.run import Run, parser

DRAWS = 2000


def cell(shares: np.ndarray) -> str:
    """A calibration that is refused breaks no promise, and uses none of the rate."""
    broken, used = np.mean(shares > RATE), np.nan_to_num(shares).mean() / RATE
    refused = f", {np.isnan(shares).mean():.0%} refused" if np.isnan(shares).mean() > 0.005 else ""
    return f"{broken:.1%} broken, {used:.0%} used{refused}"


def main(argv: Sequence[str] | None = None) -> None:
    run = Run.of(__name__, parser(__doc__).parse_args(argv))
    rows = [
        [population, f"`{option}`"]
        + [cell(true_shares(population, option, one, run.size(DRAWS, 3))) for one in CONFIDENCES]
        for population in run.size(list(POPULATIONS), list(POPULATIONS)[:1])
        for option in PROMISES
    ]
    header = ["Population", "Promise", *(f"Confidence {one}" for one in CONFIDENCES)]
    run.report("promise-grid", header, rows, keys=2)


if __name__ == "__main__":
    main()
