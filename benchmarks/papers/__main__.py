"""Both papers' tables beside ours. Trains their small networks first; every step is cached."""

from pathlib import Path

from benchmarks.papers import feinman as feinman_tables
from benchmarks.papers import gorbett as gorbett_tables
from benchmarks.support.run import parser

SETS = tuple({**feinman_tables.SETTINGS, **gorbett_tables.PUBLISHED})
EXTRAS = {
    "imagenet-a": "class folders named by WordNet id",
    "imagenet-o": "a folder of images",
    "tiny-imagenet": "validation images in class folders, whose sorted names are the class order",
    "tiny-model": "file.py:factory of a trained Tiny ImageNet network (ImageNet's mean and std)",
}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--only", choices=("feinman", "gorbett"))
    options.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    for name, description in EXTRAS.items():
        options.add_argument(f"--{name}", dest=name, type=Path, help=description)
    arguments = options.parse_args()
    extras = {name: path for name in EXTRAS if (path := getattr(arguments, name))}
    if ("tiny-imagenet" in extras) != ("tiny-model" in extras):
        options.error("--tiny-imagenet and --tiny-model go together")
    feinman, gorbett = (
        [name for name in names if name in arguments.sets]
        for names in (feinman_tables.SETTINGS, gorbett_tables.PUBLISHED)
    )
    if feinman and arguments.only != "gorbett":
        feinman_tables.report(feinman, arguments.data, arguments.cache)
    if arguments.only != "feinman":
        gorbett_tables.report(gorbett, arguments.data, arguments.cache, extras)


if __name__ == "__main__":
    main()
