import importlib
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from torch import nn

from benchmarks import tables
from benchmarks.support import cache as caching
from benchmarks.support.cache import Cache, code_of, key
from benchmarks.support.guards import HARVESTING
from benchmarks.support.results import RESULTS, Result, Table, save_result, with_table
from benchmarks.support.run import version_of

PAGE = """Before.

<!-- table: speed -->
| Model | ms |
|---|---|
| small | 1 |
| large | 9 |

After | this.
"""


def test_a_result_replaces_only_the_rows_that_it_measured():
    table = Table.of("speed", ["Model", "ms"], [["small", 0.5], ["new", r"\1"]])
    expected = PAGE.replace("small | 1", "small | 0.500").replace("9 |\n", "9 |\n| new | \\1 |\n")
    assert with_table(PAGE, table) == expected
    assert with_table(PAGE, replace(table, name="spee")) == PAGE
    assert "large" not in with_table(PAGE, replace(table, header=["Model", "seconds"]))


def test_a_models_rows_stay_together():
    header, page = ["Model", "Looks"], "<!-- table: looks -->\n"
    for rows in ([["b", 1], ["a", 1]], [["b", 2]]):
        page = with_table(page, Table.of("looks", header, rows, keys=2))
    assert page.endswith("| b | 1 |\n| b | 2 |\n| a | 1 |\n")


def test_results_of_other_code_stay_out_of_the_docs(tmp_path, capsys):
    (tmp_path / "README.md").write_text(PAGE)
    script = "benchmarks.parity"
    for model, code in (("small", version_of(script)), ("large", "of an earlier commit")):
        save_result(
            tmp_path / RESULTS,
            Result(Table.of("speed", ["Model", "ms"], [[model, 7]]), script, code),
        )
    tables.main(["--cache", str(tmp_path), "--checkout", str(tmp_path)])
    assert (tmp_path / "README.md").read_text() == PAGE.replace("small | 1", "small | 7")
    assert f"Left out: results of {script}" in capsys.readouterr().out


def test_a_networks_code_is_part_of_its_key(tmp_path):
    def keyed(name, factor):
        code = (
            f"import torch\nclass Net(torch.nn.Module):\n def forward(self, x): return {factor} * x"
        )
        (tmp_path / name).write_text(code)
        return key(runpy.run_path(str(tmp_path / name))["Net"]())

    assert keyed("a.py", 2) == keyed("b.py", 2) != keyed("c.py", 3)


def test_a_step_runs_again_when_an_argument_changes_and_only_then(tmp_path, monkeypatch):
    monkeypatch.setattr(caching, "code_of", lambda module: code)
    cache, file, network, images = (
        Cache(tmp_path / "cache"),
        tmp_path / "a",
        nn.Linear(2, 2),
        np.zeros(3),
    )
    code, runs = "first", []

    def step(*arguments, seed):
        runs.append(seed)
        return len(runs)

    def twice(seed=0):
        return [cache(step, file, network, {"images": images}, seed=seed) for _ in range(2)]

    file.write_text("one")
    assert twice() == [1, 1] and twice(seed=1) == [2, 2]
    file = file.rename(tmp_path / "b")
    assert twice() == [1, 1]
    file.write_text("another")
    assert twice() == [3, 3]
    images[2] = 1
    assert twice() == [4, 4]
    nn.init.zeros_(network.bias)
    assert twice() == [5, 5]
    code = "second"
    assert twice() == [6, 6]


@pytest.mark.parametrize(
    ("edited", "stale"),
    [
        ("demur_calibrate.detectors.bank.signals", {"guards"}),
        ("demur_calibrate.families.attacks.gradient", {"guards", "harvests", "papers' attacks"}),
        ("benchmarks.support.spoiling", {"test sets"}),
        ("benchmarks.support.peers", {"peers"}),
    ],
)
def test_an_edit_makes_stale_just_what_it_decides(monkeypatch, edited, stale):
    steps = {
        "guards": ["benchmarks.support.guards"],
        "harvests": HARVESTING,
        "papers' attacks": ["benchmarks.papers.attacking"],
        "test sets": ["benchmarks.support.spoiling"],
        "peers": ["benchmarks.support.peers"],
    }
    file, read = Path(importlib.util.find_spec(edited).origin), Path.read_bytes

    def changed_by(added):
        monkeypatch.setattr(Path, "read_bytes", lambda path: read(path) + added * (path == file))
        return {
            name for name, modules in steps.items() if code_of.__wrapped__(*modules) != before[name]
        }

    before = {name: code_of(*modules) for name, modules in steps.items()}
    assert changed_by(b"# a comment\n") == set()
    assert changed_by(b"STRENGTH = 2\n") == stale
