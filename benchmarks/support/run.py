"""The options that every benchmark takes, and where its results go."""

import argparse
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import torch

from benchmarks.support.cache import Cache, code_of, key, module_name
from benchmarks.support.results import DEFAULT_CACHE, RESULTS, Result, Table, save_result
from benchmarks.support.tiny import write_tiny_data
from benchmarks.support.training import NETWORKS
from demur.jobs.machine import hardware

_Size = TypeVar("_Size")


@dataclass(frozen=True)
class Run:
    benchmark: str
    code: str
    data: Path
    cache: Cache
    tiny: bool

    @classmethod
    def of(cls, module: str, arguments: argparse.Namespace) -> "Run":
        # Tiny results lie apart, where `benchmarks.tables` does not look.
        cache = Cache(arguments.cache / "tiny" if arguments.tiny else arguments.cache)
        data = cache.file("", write_tiny_data, NETWORKS) if arguments.tiny else arguments.data
        if not (data / "small").is_dir():
            raise SystemExit(
                f"{data} has no `small` folder. benchmarks/README.md lists what it holds."
            )
        benchmark = module_name(module)
        return cls(benchmark, version_of(benchmark), data, cache, arguments.tiny)

    def size(self, full: _Size, tiny: _Size) -> _Size:
        return tiny if self.tiny else full

    def report(
        self, name: str, header: Sequence[str], rows: Iterable[Sequence[object]], keys: int = 1
    ) -> None:
        table = Table.of(name, header, rows, keys)
        print(f"\n### {name}\n\n{table.markdown()}", end="", flush=True)
        save_result(self.cache.folder / RESULTS, Result(table, self.benchmark, self.code))


def version_of(benchmark: str) -> str:
    return key(code_of(benchmark), NETWORKS)


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    data = options.add_mutually_exclusive_group(required=True)
    data.add_argument("--data", type=Path, help="see benchmarks/README.md")
    data.add_argument("--tiny", action="store_true", help="try the script on a few digits")
    options.add_argument("--cache", type=Path, default=DEFAULT_CACHE, help="for finished steps")
    return options


def processor() -> str:
    """A virtual machine's name for it is vague, so the instructions that matter are added."""
    name = re.sub(r"\((R|TM)\)| CPU| Processor", "", hardware("cpu").split(",")[0])
    has = torch.cpu.get_capabilities()
    wide = {"avx2": "AVX2", "avx512_f": "AVX-512", "avx512_vnni": "VNNI", "avx512_bf16": "bfloat16"}
    return ", ".join([name, *[text for flag, text in wide.items() if has.get(flag)][-1:]])
