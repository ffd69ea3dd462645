import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest

import demur
from demur.engine import providers, running
from demur.engine.cuda import GraphRunner, StreamRunner
from demur.engine.sessions import open_session
from demur.engine.settings import SessionSettings, engine_folder, provider_options
from demur.format.guard_file import VERDICT_OUTPUTS
from demur.format.packing import PACKED, unpacked, with_one_output
from tests.helpers import run_plainly, scores


def test_one_output_holds_all_six(guard_path, digits):
    images = np.r_[digits["fresh"][0][:6], 255 - digits["fresh"][0][:3]]
    session = onnxruntime.InferenceSession(
        with_one_output(guard_path.read_bytes()), providers=[providers.CPU]
    )
    [rows], plain = session.run(None, {"image": images}), run_plainly(guard_path, images)
    assert set(plain["reject"]) == {True, False}
    for name, values in zip(VERDICT_OUTPUTS, unpacked(rows), strict=True):
        assert values.dtype == plain[name].dtype
        np.testing.assert_allclose(values, plain[name], atol=1e-5)


def test_threads_share_a_cuda_graphs_buffers_safely(guard, guard_path, digits):
    settings = replace(SessionSettings.for_guard(guard.card, 2), only_batch=2)
    session = open_session(with_one_output(guard_path.read_bytes()), providers.CPU, settings)
    batches = np.split(digits["fresh"][0][:24], 12)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(GraphRunner(session, [PACKED], settings, "cpu"), batches))
    for batch, [rows] in zip(batches, results, strict=True):
        np.testing.assert_allclose(rows[:, 2], run_plainly(guard_path, batch)["score"], atol=1e-3)


def test_tensorrt_needs_the_stream_of_images_on_the_gpu():
    session = SimpleNamespace(get_providers=lambda: [providers.TENSORRT])
    with pytest.raises(demur.DemurError, match="Give `load` the `stream`"):
        StreamRunner(session, [PACKED], SessionSettings("image", ()))(object())


def test_a_broken_plugin_fails_by_itself(guard_path, tmp_path):
    (tmp_path / "onnxruntime_ep_abacus").mkdir()
    (tmp_path / "onnxruntime_ep_abacus" / "__init__.py").write_text("raise OSError('no beads')")
    np.savez(tmp_path / "d.npz", images=np.zeros((2, 28, 28, 1), np.uint8))
    words = [sys.executable, "-m", "demur", "survey", guard_path, "d.npz", "--seconds=0"]
    done = subprocess.run(words, capture_output=True, text=True, cwd=tmp_path)
    assert "| cpu | passed |" in done.stdout and "abacus is broken (no beads)" in done.stderr


@pytest.mark.parametrize("max_batch", [1, 2, 8])
def test_the_cuda_path_gives_each_image_its_own_verdict(
    guard, guard_path, digits, monkeypatch, max_batch
):
    """Its sessions run on the CPU here, so that padding and unpacking meet real numbers."""
    monkeypatch.setattr(providers, "candidates", lambda name: [providers.CUDA])
    monkeypatch.setattr(
        running, "open_session", lambda graph, _, own: open_session(graph, providers.CPU, own)
    )
    on_cuda = demur.load(guard_path, "cuda", max_batch=max_batch, spin=False)
    images = np.r_[digits["fresh"][0][:9], 255 - digits["fresh"][0][:9]][::-1]
    for count in (1, 2, 3, 8, 9, 18):
        found, expected = (one.predict_batch(images[:count]) for one in (on_cuda, guard))
        for ours, theirs in zip(found, expected, strict=True):
            assert asdict(ours) == pytest.approx(asdict(theirs), abs=1e-3)
            np.testing.assert_allclose(ours.logits, theirs.logits, atol=1e-3)


def test_the_engine_cache_follows_the_files_content(guard, tmp_path):
    def options(content):
        settings = replace(SessionSettings.for_guard(guard.card, 8), cache_dir=tmp_path)
        return provider_options(providers.TENSORRT, content, settings)

    folders = [options(content)["trt_engine_cache_path"] for content in (b"a", b"a", b"b")]
    assert folders[0] == folders[1] != folders[2]
    assert options(b"a")["trt_profile_min_shapes"] == "image:1x28x28x1"
    assert options(b"a")["trt_profile_max_shapes"] == "image:8x28x28x1"


def test_tf32_is_part_of_the_engines_key(guard, tmp_path, monkeypatch):
    settings = replace(SessionSettings.for_guard(guard.card, 8), cache_dir=tmp_path)
    before = engine_folder(b"a", settings)
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    assert engine_folder(b"a", settings) != before


def test_a_bad_engine_is_rebuilt_once(guard_path, tmp_path, monkeypatch):
    """TensorRT is pretended: it fails on any engine that it finds, as on one that is cut short."""
    found = []

    def pretended(graph, provider, settings):
        options = provider_options(provider, graph, settings)
        assert "trt_fp16_enable" not in options
        engine = Path(options["trt_engine_cache_path"], "a.engine")
        found.append(engine.exists())
        if engine.exists():
            raise demur.DemurError("no engine")
        engine.touch()
        return open_session(graph, providers.CPU, settings)

    monkeypatch.setattr(providers, "candidates", lambda name: [providers.TENSORRT])
    monkeypatch.setattr(running, "open_session", pretended)
    for _ in range(2):
        demur.load(guard_path, "tensorrt", cache_dir=tmp_path, spin=False)
    assert found == [False, True, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"gpu": -1}, "0 or more"), ({"stream": 0, "cuda_graph": True}, "its default stream")],
)
def test_impossible_gpu_options_are_refused(guard_path, options, message):
    with pytest.raises(demur.DemurError, match=message):
        demur.load(guard_path, **options)


def test_an_onnx_runtime_that_cannot_be_imported_says_why(guard_path, tmp_path):
    (tmp_path / "onnxruntime.py").write_text("raise ImportError('_ARRAY_API not found')")
    words = [sys.executable, "-m", "demur", "inspect", guard_path]
    log = subprocess.run(words, capture_output=True, text=True, cwd=tmp_path).stderr
    assert "numpy<2" in log and "Traceback" not in log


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


@pytest.mark.parametrize(("machine", "advice"), [("x86_64", "Replace the"), ("aarch64", "JetPack")])
def test_the_advice_for_a_missing_gpu_provider_fits_the_machine(monkeypatch, machine, advice):
    monkeypatch.setattr("platform.machine", lambda: machine)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [providers.CPU])
    with pytest.raises(demur.DemurError, match=advice):
        providers.candidates("tensorrt")
