"""Folders of Parquet files, as Hugging Face, Spark and pandas leave them."""

import io
import json

import pyarrow
import pytest
from PIL import Image
from pyarrow import parquet

from demur import DemurError
from demur.data.labels import class_indices
from demur.data.opening import open_images

Image.new("L", (4, 4)).save(PNG := io.BytesIO(), "PNG")


def shard(path, labels=(0, 1), names=("cat", "dog"), **more):
    columns = {"image": [{"bytes": PNG.getvalue(), "path": None}] * len(labels or [0]), **more}
    features = {"label": {"names": names}} if names else {}
    table = pyarrow.table(columns | ({"label": labels} if labels else {}))
    described = {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(table.replace_schema_metadata(described), path, version="2.6")
    return path


def labels_in(path):
    return list(open_images(path, labelled=True).labels)


def test_each_shard_has_its_own_class_names_and_columns(tmp_path):
    shard(tmp_path / "day2.parquet", lot=["a", "b"])
    shard(tmp_path / "day10.parquet", names=("dog", "fox"))
    shard(tmp_path / "day11.parquet", ["hen"], None)
    images = open_images(tmp_path, labelled=True)
    assert images.labels == ["cat", "dog", "dog", "fox", "hen"] and images.class_names is None
    assert images.columns["lot"] == ["a", "b", "", "", ""]
    shard(tmp_path / "day12.parquet", names=None)
    with pytest.raises(DemurError, match=r"day12\.parquet has only numbers"):
        labels_in(tmp_path)


@pytest.mark.parametrize("picture", ["teaser.png", "assets/example.png"])
@pytest.mark.parametrize("labelled", [True, False])
def test_pictures_beside_the_shards_do_not_hide_them(tmp_path, picture, labelled):
    shard(tmp_path / "data/part-0.parquet", [0, 1, 0])
    (tmp_path / "assets").mkdir()
    (tmp_path / picture).write_bytes(PNG.getvalue())
    images = open_images(tmp_path, labelled=labelled)
    assert len(images) == 3 and "not the 1 pictures" in images.notes[0]


@pytest.mark.parametrize("name", ["metadata.parquet", "sizes.parquet"])
def test_a_table_beside_class_folders_does_not_hide_them(tmp_path, name):
    (tmp_path / "cat").mkdir()
    (tmp_path / "cat/a.png").write_bytes(PNG.getvalue())
    parquet.write_table(pyarrow.table({"file_name": ["cat/a.png"]}), tmp_path / name)
    assert labels_in(tmp_path) == ["cat"]


@pytest.mark.parametrize("hidden", ["._a", ".ipynb_checkpoints/a", "_temporary/0/a", "__MACOSX/a"])
def test_hidden_shards_are_passed_over(tmp_path, hidden):
    shard(tmp_path / "a.parquet")
    shard(tmp_path / f"{hidden}.parquet")
    assert labels_in(tmp_path) == ["cat", "dog"]


def test_sparks_folders(tmp_path):
    for split, label in (
        ("train", "bus"),
        ("val", "bus"),
        ("val", "fire%20engine"),
        ("val", "train"),
    ):
        shard(tmp_path / f"{split}.parquet/label={label}/part-00000.snappy.parquet", None, None)
    (tmp_path / "val.parquet/_SUCCESS").touch()
    for folder in (tmp_path, tmp_path / "val.parquet"):
        assert labels_in(folder) == ["bus", "fire engine", "train"]


@pytest.mark.parametrize(
    "kind", [pyarrow.timestamp("ns"), pyarrow.timestamp("ns", "UTC"), pyarrow.duration("ns")]
)
def test_a_column_of_nanoseconds_can_name_groups(tmp_path, kind):
    taken = pyarrow.array([1700000000123456789, 1700000000123456788, None], kind)
    images = open_images(shard(tmp_path / "a.parquet", [0.0, 1.0, 1.0], taken=taken), labelled=True)
    assert images.columns["taken"] == ["1700000000123456789", "1700000000123456788", ""]
    assert images.labels == ["cat", "dog", "dog"]


@pytest.mark.parametrize("second", ["crane", "crane2", "crane (machine)"])
def test_two_classes_of_one_name_go_by_their_order(tmp_path, second):
    classes, names = ["tench", "crane", "hen", "crane"], ["tench", "crane", "hen", second]
    images = open_images(shard(tmp_path / "a.parquet", [3, 1, 0], names), labelled=True)
    assert class_indices(images, classes, {}).tolist() == [3, 1, 0]
    with pytest.raises(DemurError, match="crane"):
        class_indices(images, ["hen", "crane", "tench", "crane"], {})
