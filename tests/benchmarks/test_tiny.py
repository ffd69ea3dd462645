"""Every benchmark, end to end, at a tiny size: `make benchmarks-tiny`."""

import importlib
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks import tables
from benchmarks.support.results import RESULTS, saved_results
from tests.workstation import without_report

pytestmark = pytest.mark.benchmarks
CHECKOUT = Path(__file__).parents[2]
# script: its options, and the tables of the docs that it must give
RUNS = {
    "detection": (
        "--models resnet20 --variants looks",
        "detection-runs detection-resnet20 caught mistakes cameras reasons further-sets",
    ),
    "own_camera": (
        "--cameras boards",
        "own-camera own-camera-changes strangers refit absent",
    ),
    "finetuning": (
        "--cameras blur --counts 300 --absent blur",
        "headline finetune finetune-absent finetune-promise",
    ),
    "few_labels": ("", "few-labels"),
    "ablation": ("", "ablation"),
    "parity": ("--models resnet20 resnet18", "parity"),
    "precision": ("--models resnet18 --precisions fp32 int8", "precision"),
    "promises": ("--sets signs cifar10 resnet18", "video stills dead-frames not-dead escapes"),
    "promise_grid": ("", "promise-grid"),
    "wrong_labels": ("", "wrong-labels"),
    "field": ("", "tracks monitor monitor-strangers monitor-grid monitor-peers"),
    "unseen": ("", "unseen"),
    "white_box": ("", "white-box"),
    "latency": (
        "--models resnet20 resnet18 --variants int8",
        "latency latency-variants start-up memory",
    ),
    "frames": ("--models resnet18", "frames frames-accuracy"),
    "dropout_speed": ("", "dropout"),
    "calibration_time": ("--models resnet20", "calibration-time"),
    "scale": ("", "calibration"),
    "papers.__main__": (
        "--sets mnist imagenet",
        "feinman feinman-attacks gorbett gorbett-sets papers-bank",
    ),
}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


def manual():
    return "".join(
        page.read_text("utf-8")
        for page in (CHECKOUT / "README.md", *CHECKOUT.glob("benchmarks/*.md"))
    )


def test_no_script_or_table_is_left_out():
    scripts = {path.stem for path in CHECKOUT.glob("benchmarks/*.py")} - {"__init__", "tables"}
    assert scripts | {"papers.__main__"} == set(RUNS)
    given = {name for _, names in RUNS.values() for name in names.split()}
    other_models = {f"detection-{name}" for name in ("signs", "mobilenet-large", "resnet18")}
    assert set(re.findall(r"<!-- table: (\S+) -->\n", manual())) == given | other_models | {
        "engine-layers"
    }


@pytest.mark.parametrize("script", RUNS)
def test_a_benchmark_gives_its_tables(cache, script, tmp_path):
    options, names = RUNS[script]
    with without_report():
        importlib.import_module(f"benchmarks.{script}").main(
            ["--tiny", "--cache", str(cache), *options.split()]
        )
    assert not saved_results(cache / RESULTS), "tiny figures must never reach the docs"
    found = {result.table.name: result.table for result in saved_results(cache / "tiny" / RESULTS)}
    for name in names.split():
        table = found[name]
        assert table.rows and all(len(row) == len(table.header) for row in table.rows)
        assert not re.search(r"\b(nan|inf)\b", table.markdown())
        # With other columns, a rerun would drop the rows that it did not measure.
        header = f"<!-- table: {name} -->\n" + replace(table, rows=[]).markdown()
        assert header in manual()

    shutil.copytree(CHECKOUT / "benchmarks", tmp_path / "benchmarks")
    shutil.copy(CHECKOUT / "README.md", tmp_path)
    tables.main(["--cache", str(cache / "tiny"), "--checkout", str(tmp_path)])
    rewritten = "".join(page.read_text("utf-8") for page in tmp_path.rglob("*.md"))
    assert all(
        line in rewritten for name in names.split() for line in found[name].markdown().splitlines()
    )


def test_no_table_has_an_empty_column():
    for name, table in re.findall(r"<!-- table: (\S+) -->\n((?:\|.*\n)*)", manual()):
        rows = [line[1:-1].split("|") for line in table.splitlines()[2:]]
        assert rows and all("".join(column).strip(" -") for column in zip(*rows, strict=True)), name
