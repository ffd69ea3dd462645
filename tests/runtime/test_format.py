import itertools
import json
import zlib

import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

import demur
from demur.format.card import FORMAT, parse_card
from demur.format.guard_file import bare_classifier, read_guard
from demur.limits import MAX_CARD_BYTES
from tests.helpers import run_plainly

JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner),
    max_leaves=6,
)


@pytest.mark.workstation
def test_each_bad_file_has_its_own_error(guard_path, files, tmp_path):
    from tests.workstation import with_card

    (tmp_path / "cut.onnx").write_bytes(guard_path.read_bytes()[:-500])
    (tmp_path / "empty.onnx").touch()
    expected = {
        tmp_path / "cut.onnx": "truncated",
        tmp_path / "empty.onnx": "truncated",
        tmp_path / "absent.onnx": "Cannot read",
        files / "net.onnx": "plain ONNX model",
        with_card(
            guard_path, tmp_path / "newer.onnx", format=FORMAT + 1, classes=None
        ): "Upgrade demur",
        with_card(guard_path, tmp_path / "damaged.onnx", classes=[]): "card is damaged",
    }
    for path, message in expected.items():
        with pytest.raises(demur.DemurError, match=message):
            demur.load(path)


@given(data=st.data())
def test_a_changed_card_parses_or_is_refused_clearly(guard, data):
    card = json.loads(guard.card.to_json())
    part = data.draw(st.sampled_from([card, card["preparation"], card["self_test"][0]]))
    part[data.draw(st.sampled_from(sorted(part)))] = data.draw(JSON_VALUES)
    text = json.dumps(card)
    try:
        parsed = parse_card(text[: data.draw(st.sampled_from([None, None, None, 40]))])
    except demur.DemurError as error:
        assert "card is damaged" in str(error) or "Upgrade demur" in str(error)
    else:
        assert parse_card(parsed.to_json()) == parsed


def test_a_huge_card_is_refused():
    with pytest.raises(demur.DemurError, match="over 32 MiB"):
        parse_card(b" " * (MAX_CARD_BYTES + 1))


@pytest.mark.workstation
def test_the_bare_classifier_is_the_guard_without_its_detector(guard_path, digits):
    import onnx

    bare = onnx.load_from_string(bare_classifier(guard_path.read_bytes()))
    assert not [
        n.name
        for n in bare.graph.node
        if n.name.startswith(("demur/det", "demur/taps", "demur/tuned"))
    ]
    images = digits["fresh"][0][:5]
    expected = {"logits": pytest.approx(run_plainly(guard_path, images)["logits"], abs=1e-4)}
    assert run_plainly(bare, images) == expected


@pytest.mark.workstation
@pytest.mark.parametrize("kind", ["If", "Loop"])
def test_the_bare_classifier_keeps_what_only_a_body_reads(
    quick, network, files, digits, tmp_path, kind
):
    import onnx

    from demur_calibrate.classifier.tensors import to_unit
    from demur_export import export
    from tests.workstation import behind_a_body

    model = behind_a_body(files / "net.onnx", tmp_path / "m.onnx", kind)
    guard = export(
        quick(model, detector="msp", skip=["corrupted", "ood", "adversarial"]), tmp_path / "g.onnx"
    )
    bare, images = (
        onnx.load_from_string(bare_classifier(guard.read_bytes())),
        digits["fresh"][0][:5],
    )
    assert kind in {node.op_type for node in bare.graph.node}
    expected = network(to_unit(images)).numpy()
    assert run_plainly(bare, images) == {"logits": pytest.approx(expected, abs=1e-4)}


@pytest.mark.workstation
def test_one_flipped_bit_is_refused(guard_path, tmp_path):
    from tests.workstation import flipped_copies

    for path in flipped_copies(guard_path, tmp_path):
        with pytest.raises(demur.DemurError, match="does not match its checksum"):
            demur.load(path, self_test=False)


def test_no_bit_of_the_cards_start_or_the_files_end_may_change(guard_path, tmp_path):
    content = guard_path.read_bytes()
    card = content.index(b'{"format"')
    for at, bit in itertools.product([*range(card - 14, card + 12), *range(-26, 0)], range(8)):
        flipped = bytearray(content)
        flipped[at] ^= 1 << bit
        (tmp_path / "g.onnx").write_bytes(flipped)
        with pytest.raises(demur.DemurError):
            read_guard(tmp_path / "g.onnx")


def test_the_checksum_is_as_the_manual_says(guard_path):
    digits = (
        onnxruntime.InferenceSession(str(guard_path), providers=["CPUExecutionProvider"])
        .get_modelmeta()
        .custom_metadata_map["demur/crc32"]
    )
    assert int(digits, 16) == zlib.crc32(guard_path.read_bytes()[:-25])
