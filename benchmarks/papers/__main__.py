"""Both papers' tables beside ours. Trains their small networks first."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.papers import feinman, gorbett
from benchmarks.support.run import Run, parser

SETS = tuple({**feinman.BANDWIDTHS, **gorbett.PUBLISHED})
EXTRAS = {
    "imagenet-a": "class folders named by WordNet id",
    "imagenet-o": "a folder of images",
    "tiny-imagenet": "validation images in class folders, whose sorted names are the class order",
    "tiny-model": "file.py:factory of a trained Tiny ImageNet network (ImageNet's mean and std)",
}


def main(argv: Sequence[str] | None = None) -> None:
    options = parser(__doc__)
    options.add_argument("--only", choices=("feinman", "gorbett"))
    options.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    for name, description in EXTRAS.items():
        options.add_argument(f"--{name}", dest=name, type=Path, help=description)
    arguments = options.parse_args(argv)
    extras = {name: path for name in EXTRAS if (path := getattr(arguments, name))}
    if ("tiny-imagenet" in extras) != ("tiny-model" in extras):
        options.error("--tiny-imagenet and --tiny-model go together")
    run = Run.of(__name__, arguments)
    for name in arguments.sets:
        if name in feinman.BANDWIDTHS and arguments.only != "gorbett":
            feinman.report(run, name)
        if name == "tiny-imagenet" and name not in extras:
            print("\nNot run: Tiny ImageNet, which needs --tiny-imagenet and --tiny-model.")
        elif name in gorbett.PUBLISHED and arguments.only != "feinman":
            gorbett.report(run, name, extras)


if __name__ == "__main__":
    main()
