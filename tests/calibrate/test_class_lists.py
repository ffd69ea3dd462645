import json

import pytest

from demur import DemurError
from demur.data.labels import class_indices
from demur_calibrate.classifier.class_lists import read_class_list
from tests.runtime.test_data_forms import table


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("café\ndog, large\n", "utf-8"),
        ('café\r\n"dog, large"\r\n\r\n', "utf-8-sig"),
        ("Class;\r\ncafé ;\r\ndog, large;", "cp1252"),
        ("café\r\ndog,\xa0large\r\n", "utf-16"),
    ],
)
def test_a_class_list_as_people_save_it(tmp_path, text, encoding):
    (tmp_path / "classes.txt").write_bytes(text.encode(encoding))
    assert read_class_list(tmp_path / "classes.txt", 2).names == ["café", "dog, large"]
    with pytest.raises(DemurError, match="the model has 5 outputs"):
        read_class_list(tmp_path / "classes.txt", 5)


@pytest.mark.parametrize(
    "text",
    [
        "0 ok\n1 dent\n2 scratch ≥1mm",
        "0: ok\n1: dent\n2: scratch ≥1mm",
        "1. ok\n2. dent\n3. scratch ≥1mm",
        "2\tscratch ≥1mm\n0\tok\n1\tdent",
        "ClassId,SignName\n0,ok\n1,dent\n2,scratch ≥1mm",
        "name;id\ndent;1\nok;0\nscratch ≥1mm;2",
        "{0: 'ok',\n 1: 'dent',\n 2: 'scratch ≥1mm'}",
        '{\n "0": "ok",\n "1": "dent",\n "2": "scratch ≥1mm"\n}',
    ],
)
def test_a_numbered_class_list(tmp_path, text):
    (tmp_path / "classes.txt").write_text(text, "utf-8")
    assert read_class_list(tmp_path / "classes.txt", 3).names == ["ok", "dent", "scratch ≥1mm"]


@pytest.mark.parametrize(
    "names", [["30 km/h", "50 km/h"], ["2 lanes", "1 lane"], ["1", "2"], ["0.5", "1.5"]]
)
def test_numbers_that_belong_to_the_names_stay(tmp_path, names):
    (tmp_path / "classes.txt").write_text("\n".join(names))
    assert read_class_list(tmp_path / "classes.txt", 2).names == names


def test_labels_follow_a_lists_own_numbers(tmp_path):
    (tmp_path / "classes.txt").write_text("1 ok\n2 dent\n3 rust")
    listed = read_class_list(tmp_path / "classes.txt", 3)
    data = table(tmp_path, "path,label\na.png,1\nb.png,2\nc.png,3 rust")
    assert class_indices(data, listed.names, listed.aliases).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "stored",
    [
        ["ok", "dent"],
        {"1": "dent", "0": "ok"},
        {"1": "ok", "2": "dent"},
        {"dent": 1, "ok": 0},
        {"0": ["n01", "ok"], "1": ["n02", "dent"]},
        {"model_type": "vit", "id2label": {"0": "ok", "1": "dent"}, "label2id": {}},
        {"classes": ["ok", "dent"]},
        {"categories": [{"id": 2, "name": "dent"}, {"id": 1, "name": "ok"}]},
    ],
)
@pytest.mark.parametrize("indent", [None, 2])
def test_a_class_list_in_json(tmp_path, stored, indent):
    (tmp_path / "classes.json").write_text(json.dumps(stored, indent=indent), "utf-8-sig")
    assert read_class_list(tmp_path / "classes.json", 2).names == ["ok", "dent"]


@pytest.mark.parametrize("text", ['{"0": "a", "2": "b"}', '{"a": 0, "b": 0}', "[null, 1]", '["a"]'])
def test_other_json_is_no_class_list(tmp_path, text):
    (tmp_path / "classes.json").write_text(text)
    with pytest.raises(DemurError, match="order of the outputs"):
        read_class_list(tmp_path / "classes.json", 2)
