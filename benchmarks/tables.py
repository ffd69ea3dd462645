"""Rewrite the tables of the README and of this folder's pages from the saved results."""

import argparse
import difflib
from collections.abc import Sequence
from pathlib import Path

from benchmarks.support.results import DEFAULT_CACHE, RESULTS, saved_results, with_table
from benchmarks.support.run import version_of
from demur.files import write_atomically

CHECKOUT = Path(__file__).parents[1]


def main(argv: Sequence[str] | None = None) -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument(
        "--cache", type=Path, default=DEFAULT_CACHE, help="as the benchmarks had it"
    )
    options.add_argument("--checkout", type=Path, default=CHECKOUT, help="whose pages to rewrite")
    arguments = options.parse_args(argv)
    results = saved_results(arguments.cache / RESULTS)
    if not results:
        raise SystemExit(f"{arguments.cache} holds no results. Run a benchmark first.")
    stale = [result for result in results if result.code != version_of(result.benchmark)]
    for benchmark in sorted({result.benchmark for result in stale}):
        print(f"Left out: results of {benchmark} from before the code changed. Run it again.")
    pages = sorted(arguments.checkout.glob("benchmarks/*.md"))
    for page in (arguments.checkout / "README.md", *pages):
        text = before = page.read_text("utf-8")
        for result in results:
            text = text if result in stale else with_table(text, result.table)
        if text != before:
            write_atomically(page, text.encode())
            lines = difflib.unified_diff(before.splitlines(), text.splitlines(), n=0, lineterm="")
            print(f"Rewrote {page.name}. Check that its sentences still agree, and what was lost:")
            print(*list(lines)[2:], sep="\n")


if __name__ == "__main__":
    main()
