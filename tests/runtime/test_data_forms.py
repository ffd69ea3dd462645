"""Label tables, class lists and folders in the forms that people already have."""

import io
import json
import sys

import numpy as np
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pyarrow import parquet

from demur import DemurError, ImageError
from demur.data.labels import class_indices
from demur.data.opening import open_images
from demur.data.text import read_text
from demur.images.decoding import decode


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4)).save(folder / name, "PNG")
    return folder


def table(folder, text, name="labels.csv"):
    (folder / name).write_text(text, "utf-8")
    return open_images(folder / name, labelled=True)


@given(
    st.text(st.characters(exclude_categories=["Cs", "Cc"], exclude_characters="\ufeff")),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_unicode_is_never_misread(tmp_path_factory, text, encoding):
    path, text = tmp_path_factory.getbasetemp() / "text.txt", f"scratch ≥1mm\n{text}"
    path.write_bytes(text.encode(encoding))
    assert read_text(path) == text


@pytest.mark.parametrize(
    "text",
    [
        "site,image_name,target\nx,a.png,cat\ny,b.jpg,dog",
        "id,image,label\n1,a.png,cat\n2,b.jpg,dog",
        "Bild;Tier\na.png;cat\nb.jpg;dog",
        "id,breed\na,cat\nb,dog",
        "filename, dog, cat, Unlabeled\na.png,0,1,0\nb.jpg,1,0,0",
        "image,site,cat,dog\na,x,1.0,0.0\nb,y,0.0,1.0",
        "cat,a.png\ndog,b.jpg",
        "path,label,split\nc.png,cow,train\na.png,cat,val\nb.jpg,dog,val",
        "path,label,Usage\nc.png,,Training\na.png,cat,PublicTest\nb.jpg,dog,PrivateTest\nd.png,x,",
    ],
)
@pytest.mark.parametrize("place", ["", "images"])
def test_a_label_table(tmp_path, text, place):
    folder, data = touch(tmp_path / place, "a.png", "b.jpg"), table(tmp_path, text)
    assert data.labels == ["cat", "dog"]
    assert [data.read(0), data.read(1)] == [folder / "a.png", folder / "b.jpg"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,cat,dog\nx.png,1,1", "line 2: 2 of the columns cat, dog are marked"),
        ("path,cat,dog\nx.png,1,0\ny.png,0,0", "line 3: 0 of the columns"),
        ("path,site,animal\nx.png,north,cat", "no label column among path, site, animal"),
        ("path,label,label\nx.png,cat,dog", "two columns called 'label'"),
        ("id,label\ntwice,cat", r"twice\.jpg or .*twice\.png"),
        ("id,label\n1,cat", "may be in .*one or .*two"),
    ],
)
def test_an_ambiguous_table_says_why(tmp_path, text, message):
    touch(tmp_path, "twice.png", "twice.jpg", "one/1.png", "two/1.png")
    with pytest.raises(DemurError, match=message):
        table(tmp_path, text)


def test_a_one_hot_class_may_have_a_label_columns_name(tmp_path):
    assert table(tmp_path, "file,target,clutter\na.png,1,0\nb.png,0,1").labels == [
        "target",
        "clutter",
    ]


def test_arrays_have_splits_and_numbers_for_names_too(tmp_path):
    arrays = {"labels": [3, 1, 2], "split": ["train", "val", "val"]}
    np.savez(tmp_path / "a.npz", images=np.zeros((3, 4, 4), np.uint8), **arrays)
    data = open_images(tmp_path / "a.npz", labelled=True)
    assert class_indices(data, ["1", "2", "3"], {}).tolist() == [0, 1]
    assert class_indices(data, ["a", "b", "c"], {}).tolist() == [1, 2]


def test_several_held_out_folders_are_named(tmp_path):
    with pytest.raises(DemurError, match="val_day, val_night"):
        open_images(
            touch(tmp_path, "train/a/1.png", "val_day/a/1.png", "val_night/a/1.png"), labelled=True
        )


def test_a_table_finds_the_folder_of_its_own_name(tmp_path):
    touch(tmp_path, "val/images/1.png", "train/1.png")
    assert table(tmp_path, "id,label\n1,cat", "val.csv").read(0) == tmp_path / "val/images/1.png"


@pytest.mark.parametrize(
    ("files", "read"),
    [
        (["train/cat/a.png", "val/cat/b.png", "test/cat/c.png"], ["cat/b.png"]),
        (["Train/cat/a.png", "Test/dog/b.png", "examples/c.png"], ["dog/b.png"]),
        (["cat/train/a.png", "cat/val/b.png"], ["cat/val/b.png"]),
        (
            ["train/a.png", "bus/b.png", "test tube/c.png"],
            ["bus/b.png", "test tube/c.png", "train/a.png"],
        ),
    ],
)
def test_splits_are_never_classes(tmp_path, files, read):
    data = open_images(touch(tmp_path, *files), labelled=True)
    assert data.names == read and bool(data.notes) == (len(read) == 1)


def test_train_is_read_only_when_asked_for(tmp_path):
    with pytest.raises(DemurError, match="only the split train"):
        open_images(touch(tmp_path, "train/cat/a.png"), labelled=True)
    assert open_images(tmp_path / "train", labelled=True).labels == ["cat"]


def test_frames_come_in_their_numbers_order_and_other_files_are_counted(cli, guard_path, tmp_path):
    touch(tmp_path, "f10.png", "f9.png", "a.dng", "b.DNG", "c.xml", "Thumbs.db")
    result = cli("run", guard_path, tmp_path)
    assert result.stdout.index("f9.png") < result.stdout.index("f10.png")
    assert "passed over: 2 .dng, 1 .xml." in result.stderr


def write_parquet(path, levels, labels, names=None):
    cells = []
    for level in levels:
        Image.new("L", (4, 4), level).save(encoded := io.BytesIO(), "PNG")
        cells.append({"bytes": encoded.getvalue()[: None if level else 9], "path": None})
    rows = pyarrow.table({"img": cells, "label": labels, "lot": list(range(len(labels)))})
    features = {"label": {"names": names, "_type": "ClassLabel"}} if names else {}
    rows = rows.replace_schema_metadata(
        {"huggingface": json.dumps({"info": {"features": features}})}
    )
    path.parent.mkdir(exist_ok=True)
    parquet.write_table(rows, path)
    return path


def test_parquet_as_hugging_face_writes_it(tmp_path):
    shards = {"train-0": [9, 9], "validation-0": [1, 2], "validation-1": [3, 0]}
    for name, levels in shards.items():
        write_parquet(tmp_path / "data" / f"{name}.parquet", levels, [1, 0], ["cat", "dog"])
    data = open_images(tmp_path, labelled=True)
    assert (data.labels, data.columns["lot"]) == (["dog", "cat"] * 2, ["0", "1"] * 2)
    assert [np.max(decode(data.read(row))) for row in range(3)] == [1, 2, 3]
    with pytest.raises(ImageError):
        decode(data.read(3))
    assert open_images(write_parquet(tmp_path / "a.parquet", [1], [7]), labelled=True).labels == [7]


def test_unusable_parquet_says_why(tmp_path, monkeypatch):
    path = write_parquet(tmp_path / "test.parquet", [1], [-1], ["cat", "dog"])
    with pytest.raises(DemurError, match="hide their labels"):
        open_images(path, labelled=True)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(DemurError, match="Cannot read"):
        open_images(path, labelled=True)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(DemurError, match="`parquet` extra"):
        open_images(path, labelled=True)


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("a.png 0\nsub/b c.png 1\n", ["0", "1"]),
        (
            "path label\r\n a.png   stop sign \r\n\r\nsub\\b c.png tench, Tinca",
            ["stop sign", "tench, Tinca"],
        ),
        ("# made on Monday\n./a.png 3\n./sub/b c.png 3", ["3", "3"]),
    ],
)
def test_a_list_of_path_and_label_with_spaces(tmp_path, text, labels):
    images = table(touch(tmp_path, "a.png", "sub/b c.png"), text, "val_list.txt")
    assert images.labels == labels and all(images.read(row).is_file() for row in (0, 1))
