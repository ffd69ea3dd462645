import numpy as np
import pytest
from PIL import Image

from demur import DemurError
from demur.data.image_set import ImageSet
from demur.data.kept import lingering, time_window
from demur.data.labels import class_indices
from demur.data.opening import open_images
from tests.helpers import write_folders

PIXEL = np.zeros((4, 4), np.uint8)


def indices(labels, classes, aliases=None):
    images = ImageSet("data", [""] * len(labels), None, labels)
    return class_indices(images, classes, aliases or {}).tolist()


def test_numbered_folders_are_not_taken_in_text_order(tmp_path):
    data = open_images(write_folders(tmp_path, [PIXEL] * 4, [0, 10, 11, 2]), labelled=True)
    for classes in ([str(n) for n in range(12)], list("abcdefghijkl")):
        assert class_indices(data, classes, {}).tolist() == [0, 2, 10, 11]


def test_names_match_whatever_their_order_case_or_composition():
    classes = ["zebra", "Café au lait", "ant"]
    assert indices(["ant", "ZEBRA", "cafe\u0301_au_lait", "n01"], classes, {"n01": 2}) == [
        2,
        0,
        1,
        2,
    ]


def test_classes_named_by_numbers_match_by_name():
    assert indices(["30", "50.0", "007"], ["50", "7", "30"]) == [2, 0, 1]
    with pytest.raises(DemurError, match="'1'"):
        indices(["1"], ["50", "7", "30"])


def test_unknown_and_ambiguous_labels_are_named():
    with pytest.raises(DemurError, match=r"'trcuk'.*nearest is 'truck'"):
        indices(["trcuk"], ["car", "truck"])
    with pytest.raises(DemurError, match=r"'crane'.*\[0, 1\]"):
        indices(["crane"], ["crane", "crane"])


def test_litter_is_passed_over(tmp_path):
    for name in (
        "cat/a.JPG",
        "cat/deep/b.png",
        "cat/._a.jpg",
        "__MACOSX/cat/a.jpg",
        ".ipynb_checkpoints/c.png",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(PIXEL).save(tmp_path / name)
    (tmp_path / "cat" / "notes.txt").write_text("x")
    (tmp_path / "README.txt").write_text("x")
    (tmp_path / "cat" / "loop").symlink_to(tmp_path)
    data = open_images(tmp_path, labelled=True)
    assert (data.names, data.labels) == (["cat/a.JPG", "cat/deep/b.png"], ["cat", "cat"])


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("path,label\nx/a.png,café\nx/b.png,dog\n", "utf-8"),
        ("path,label\r\nx\\a.png,café\r\nx\\b.png,dog", "utf-8-sig"),
        ("sep=;\r\nPath;Label;\r\nx/a.png;café;\r\n;;\r\nx/b.png;dog;\r\n", "cp1252"),
        ("Label\tFile name\r\ncafé\tx/a.png\r\ndog\tx/b.png\r\n", "utf-16"),
        ('My labels, June\n\n,path, label\n0,"x/a.png", "café"\n1, x/b.png ,dog\xa0\n', "utf-8"),
        ("x/a.png,café\rx/b.png,dog\r", "utf-8"),
    ],
)
def test_a_csv_as_people_save_it(tmp_path, text, encoding):
    (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
    data = open_images(tmp_path / "labels.csv", labelled=True)
    assert (data.names, data.labels) == (["x/a.png", "x/b.png"], ["café", "dog"])
    assert data.read(1) == tmp_path / "x" / "b.png"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n", "no path and label"),
        ("path,label\na.png,\n", "line 2: no label"),
        ("path,label\na.png,x,y\n", "line 2: more cells"),
    ],
)
def test_a_bad_csv_names_the_line(tmp_path, text, message):
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(DemurError, match=message):
        open_images(tmp_path / "labels.csv", labelled=True)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": [1]}, "no `images`"),
        ({"images": np.zeros((2, 4, 4)), "labels": [0, 1]}, "Save them as uint8"),
        ({"images": np.zeros((2, 3, 8, 8), np.uint8), "labels": [0, 1]}, "x channels"),
        ({"images": [PIXEL] * 2, "labels": np.eye(2)}, "one class index"),
        ({"images": [PIXEL] * 2, "labels": [0, -1]}, "not class indices"),
        ({"images": [PIXEL] * 2, "labels": np.array([0, None])}, "pickle"),
        ({"images": np.array([0, None]), "labels": [0, 1]}, "pickle"),
    ],
)
def test_a_bad_npz_is_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(DemurError, match=message):
        open_images(tmp_path / "data.npz", labelled=True)


@pytest.mark.parametrize("commonest", [0.1, 0.9])
@pytest.mark.parametrize("windows", [1, 2, 5])
@pytest.mark.parametrize("sources", [1, 3])
def test_labels_show_objects_that_outlast_a_time_window(sources, windows, commonest):
    rng, mix = np.random.default_rng(0), [commonest, *[(1 - commonest) / 9] * 9]
    labels = rng.choice(10, 300, p=mix).repeat(windows)
    groups = [
        time_window(f"cam{at * sources // len(labels)}", 10 * at) for at in range(len(labels))
    ]
    order = rng.permutation(len(labels))  # as a spreadsheet may leave the rows
    found = lingering([groups[at] for at in order], labels[order])[np.argsort(order)]
    assert np.ptp(found.reshape(-1, windows), axis=1).max() == 0
    assert len(set(found)) == 300 if windows == 1 else len(set(found)) > 30


def test_three_columns_with_no_header_are_asked_for_one(tmp_path):
    (tmp_path / "list.csv").write_text("TRAIN,a/1.png,cat\nTEST,a/2.png,dog\n")
    with pytest.raises(DemurError, match="split,path,label"):
        open_images(tmp_path / "list.csv", labelled=True)
