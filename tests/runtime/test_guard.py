import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import FrozenInstanceError, replace

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

import demur
from demur.engine import providers
from demur.engine.runners import BoundRunner
from demur.format.card import parse_card
from demur.format.guard_file import VERDICT_OUTPUTS, bare_classifier
from demur.limits import MAX_CARD_BYTES
from demur.self_test import run_self_test
from tests.helpers import Wrapped, run_plainly, save_good_images, save_onnx, scores, with_card

JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner),
    max_leaves=6,
)


def test_threads_share_one_guard(guard, digits):
    images = digits["fresh"][0][:200]
    alone = [guard.predict(image) for image in images]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(guard.predict, images)) == alone
    with pytest.raises(FrozenInstanceError):
        alone[0].rejected = False


def test_a_score_does_not_depend_on_the_batch(guard, digits):
    images = digits["fresh"][0][:19]
    singly = [guard.predict(image).score for image in images]
    assert scores(guard, images) == pytest.approx(singly, abs=1e-3)
    assert guard.predict_batch([]) == []


def test_another_rate_needs_no_export(guard, guard_path, digits):
    loose = demur.load(guard_path, false_reject=0.2)
    verdicts = loose.predict_batch(digits["fresh"][0])
    assert loose.threshold < guard.threshold
    assert [v.rejected for v in verdicts] == [v.score > loose.threshold for v in verdicts]
    assert [v.rejected for v in verdicts] == [v.reason is not None for v in verdicts]
    assert demur.load(guard_path, false_reject=0.07).false_reject == 0.05
    with pytest.raises(demur.DemurError, match=r"cannot promise .* 0\.001"):
        demur.load(guard_path, false_reject=0.001)


def test_each_bad_file_has_its_own_error(guard_path, files, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(guard_path.read_bytes()[:-500])
    (tmp_path / "empty.onnx").touch()
    expected = {
        tmp_path / "cut.onnx": "truncated",
        tmp_path / "empty.onnx": "truncated",
        tmp_path / "absent.onnx": "Cannot read",
        files / "net.onnx": "plain ONNX model",
        with_card(guard_path, tmp_path / "newer.onnx", format=2, classes=None): "Upgrade demur",
        with_card(guard_path, tmp_path / "damaged.onnx", classes=[]): "card is damaged",
    }
    for path, message in expected.items():
        with pytest.raises(demur.DemurError, match=message):
            demur.load(path)


@given(data=st.data())
def test_a_changed_card_parses_or_is_refused_clearly(guard, data):
    card = json.loads(guard._card.to_json())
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


def test_the_self_test_refuses_other_numbers(guard_path, tmp_path):
    model = onnx.load(guard_path)
    weights = max(model.graph.initializer, key=lambda tensor: np.prod(tensor.dims))
    changed = onnx.numpy_helper.to_array(weights) * 1.2
    weights.CopyFrom(onnx.numpy_helper.from_array(changed, weights.name))
    onnx.save(model, tmp_path / "drifted.onnx")
    with pytest.raises(demur.DemurError, match="self-test failed on the cpu provider"):
        demur.load(tmp_path / "drifted.onnx", "cpu")
    assert demur.load(tmp_path / "drifted.onnx", "cpu", self_test=False).provider == "cpu"


def test_the_self_test_notices_a_stale_buffer(guard):
    answers = []

    def always_the_first(image):
        answers.append(guard.predict(image))
        return answers[0]

    with pytest.raises(demur.DemurError, match="self-test failed"):
        run_self_test(guard._card, always_the_first, "cuda")


@pytest.mark.parametrize("padded", [False, True])
def test_io_binding_on_the_cpu(guard, guard_path, digits, padded):
    settings = replace(guard._settings, cuda_graph=padded, max_batch=4)
    session = providers.open_session(guard_path.read_bytes(), providers.CPU, settings)
    run = BoundRunner(session, VERDICT_OUTPUTS, settings, "cpu")
    batches = np.split(digits["fresh"][0][:12], [1, 2, 6, 9])
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(run, batches))
    for batch, result in zip(batches, results, strict=True):
        plain = run_plainly(guard_path, batch)
        for name, values in zip(VERDICT_OUTPUTS, result, strict=True):
            np.testing.assert_allclose(values, plain[name], atol=1e-3)


def test_the_engine_cache_follows_the_files_content(guard, tmp_path):
    def options(content):
        settings = replace(guard._settings, cache_dir=tmp_path)
        return providers.provider_chain(providers.TENSORRT, content, settings)[0][1]

    folders = [options(content)["trt_engine_cache_path"] for content in (b"a", b"a", b"b")]
    assert folders[0] == folders[1] != folders[2]
    assert options(b"a")["trt_profile_min_shapes"] == "image:1x28x28x1"
    assert options(b"a")["trt_profile_max_shapes"] == "image:8x28x28x1"


def test_an_absent_provider_is_an_error(guard_path):
    with pytest.raises(demur.DemurError, match="has no abacus provider, only"):
        demur.load(guard_path, "abacus")


@pytest.mark.parametrize(("users", "ours"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")])
def test_telemetry_is_off_unless_the_user_turned_it_on(users, ours):
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"} | users
    code = "import demur.cli, os, sys; print(os.environ['ORT_DISABLE_TELEMETRY'], *sys.modules)"
    value, *modules = subprocess.check_output([sys.executable, "-c", code], env=environment).split()
    assert value.decode() == ours
    assert not {b"onnxruntime", b"torch", b"onnx", b"sklearn"} & set(modules)


def test_verify_measures_the_promise(cli, guard, guard_path, files, digits):
    images, labels = digits["fresh"]
    plain = run_plainly(guard_path, images)
    good = plain["label"] == labels
    result = cli("verify", guard_path, files / "fresh.npz", "--json")
    found = json.loads(result.stdout)
    interval = binomtest(int(plain["reject"][good].sum()), int(good.sum())).proportion_ci()
    assert found["false_reject_interval"] == pytest.approx(tuple(interval), abs=1e-4)
    assert result.exit_code == found["promise_broken"] == (interval.low > 0.05)
    assert found["accuracy"] == pytest.approx(good.mean())
    assert found["false_reject"] == pytest.approx(plain["reject"][good].mean())
    assert "calibrat" in cli("verify", guard_path, files / "small.npz").stderr


@pytest.mark.parametrize(("rejected", "broken"), [(0, False), (10, False), (11, True)])
def test_verify_fails_when_the_whole_interval_is_above_the_promise(
    cli, guard_path, digits, tmp_path, rejected, broken
):
    chosen = save_good_images(guard_path, digits["fresh"][0], rejected, tmp_path / "chosen.npz")
    result = cli("verify", guard_path, chosen)
    assert result.exit_code == ("BROKEN" in result.stdout) == broken


def test_verify_fails_on_images_unlike_the_calibrations(cli, guard_path, digits, tmp_path):
    images, labels = digits["fresh"]
    np.savez(tmp_path / "dim.npz", images=images[:200] // 5 + 40, labels=labels[:200])
    result = cli("verify", guard_path, tmp_path / "dim.npz")
    assert result.exit_code == 1 and "BROKEN" in result.stdout


def test_the_bare_classifier_is_the_guard_without_its_detector(guard_path, digits):
    bare = onnx.load_from_string(bare_classifier(guard_path.read_bytes()))
    assert not [n.name for n in bare.graph.node if n.name.startswith(("demur/det", "demur/taps"))]
    images = digits["fresh"][0][:5]
    expected = {"logits": pytest.approx(run_plainly(guard_path, images)["logits"], abs=1e-4)}
    assert run_plainly(bare, images) == expected


@pytest.mark.parametrize("against", [False, True])
def test_bench_reports_every_figure(cli, guard_path, files, against):
    options = ["--seconds", 0, "--threads", 1, *(["--against", files / "net.onnx"] * against)]
    found = json.loads(cli("bench", guard_path, "--batch", 2, "--json", *options).stdout)
    for side in (found["guard"], found["bare"]):
        assert 0 < side["p50_ms"] <= side["p95_ms"] <= side["p99_ms"] <= side["worst_ms"]
    assert (found["provider"], found["threads"], found["batch"]) == ("cpu", 1, 2)
    assert found["hardware"] in cli("bench", guard_path, *options).stdout


def test_inspect_shows_the_card(cli, guard, guard_path):
    assert json.loads(cli("inspect", guard_path, "--json").stdout)["card"]["detector"] == "bank"
    text = cli("inspect", guard_path).stdout
    assert "at most 5% of good images" in text and f"{guard.threshold:.4f}" in text


@pytest.mark.gpu
@pytest.mark.parametrize("cuda_graph", [False, True])
@pytest.mark.parametrize("provider", [providers.CUDA, providers.TENSORRT])
def test_a_gpu_gives_the_cpus_verdicts(request, tmp_path, provider, cuda_graph):
    if provider not in onnxruntime.get_available_providers():
        pytest.skip("needs an NVIDIA GPU and onnxruntime-gpu")
    guard, path, digits = map(request.getfixturevalue, ("guard", "guard_path", "digits"))
    on_gpu = demur.load(path, provider, cuda_graph=cuda_graph, cache_dir=tmp_path)
    images = digits["fresh"][0][:21]
    assert scores(on_gpu, images) == pytest.approx(scores(guard, images), abs=0.05)
    assert bool(list(tmp_path.rglob("*.engine"))) == (provider == providers.TENSORRT)


@pytest.mark.parametrize("shape", [(28, 28, 1), (28, 28, 3), (40, 30, 4)])
def test_one_frame_is_not_taken_for_a_batch_of_its_rows(guard, shape):
    with pytest.raises(demur.ImageError, match="several images"):
        guard.predict_batch(np.zeros(shape, np.uint8))


def test_a_stack_of_grey_images_is_a_batch(guard, digits):
    images = digits["fresh"][0][:3]
    assert guard.predict_batch(images[..., 0]) == guard.predict_batch(images)


def test_a_frame_of_the_right_size_is_still_checked_and_turned(
    quick_guard, network, digits, tmp_path
):
    images, labels = (part[:400] for part in digits["data"])
    red = np.pad(images, [(0, 0), (0, 0), (0, 0), (0, 2)])
    np.savez(tmp_path / "red.npz", images=red, labels=labels)
    reads_red = Wrapped(network, before=lambda x: x[:, :1])
    path = save_onnx(reads_red, tmp_path / "red.onnx", (2, 3, 28, 28))
    guard = quick_guard(path, tmp_path / "red.npz", detector="msp")
    [expected], blue = guard.predict_batch(red[:1]), red[0, ..., ::-1].copy()
    assert guard.predict(red[0]) == guard.predict(np.asfortranarray(red[0])) == expected
    assert guard.predict(blue, bgr=True) == expected != guard.predict(blue)
    with pytest.raises(demur.ImageError, match="not uint8"):
        guard.predict(red[0].astype(np.float32))
