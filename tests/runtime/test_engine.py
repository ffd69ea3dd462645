import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

import demur
from demur.engine import providers
from demur.engine.runners import BoundRunner
from demur.engine.sessions import open_session
from demur.engine.settings import SessionSettings, engine_folder, provider_chain
from demur.engine.tensorrt import on_tensorrt
from demur.format.guard_file import VERDICT_OUTPUTS
from tests.helpers import run_plainly, scores


@pytest.mark.parametrize("padded", [False, True])
def test_io_binding_on_the_cpu(guard, guard_path, digits, padded):
    settings = replace(SessionSettings.for_guard(guard.card, 4), cuda_graph=padded)
    session = open_session(guard_path.read_bytes(), providers.CPU, settings)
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
        settings = replace(SessionSettings.for_guard(guard.card, 8), cache_dir=tmp_path)
        return provider_chain(providers.TENSORRT, content, settings)[0][1]

    folders = [options(content)["trt_engine_cache_path"] for content in (b"a", b"a", b"b")]
    assert folders[0] == folders[1] != folders[2]
    assert options(b"a")["trt_profile_min_shapes"] == "image:1x28x28x1"
    assert options(b"a")["trt_profile_max_shapes"] == "image:8x28x28x1"


def test_tf32_is_part_of_the_engines_key(guard, tmp_path, monkeypatch):
    settings = replace(SessionSettings.for_guard(guard.card, 8), cache_dir=tmp_path)
    before = engine_folder(b"a", settings)
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    assert engine_folder(b"a", settings) != before


def test_a_bad_engine_is_rebuilt_once_and_float16_is_allowed_last(tmp_path):
    """TensorRT is pretended: it builds only with float16 allowed, and fails on a cut engine."""
    settings, tried = SessionSettings("image", (1,), cache_dir=tmp_path), []

    def start(own):
        engine = engine_folder(b"a", own) / "a.engine"
        tried.append((own.half, engine.exists()))
        if not own.half or engine.exists():
            raise demur.DemurError("no engine")
        engine.touch()
        return engine

    assert on_tensorrt(start, b"a", settings, True) == on_tensorrt(start, b"a", settings, True)
    assert tried == [(False, False), (True, False), (False, False), (True, True), (True, False)]
    with pytest.raises(demur.DemurError, match="no engine"):
        on_tensorrt(start, b"a", settings, False)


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
