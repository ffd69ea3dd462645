"""The real onnxruntime-gpu over stand-in libraries, from Python and C++. No number is checked."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from demur_export import export
from tests.platforms import stand_ins
from tests.platforms.support import CHECKOUT, PLATFORMS, demur_in, needs_platforms, start

pytestmark = needs_platforms
in_both_languages = pytest.mark.parametrize("language", ["python", "cpp"])
HERE = Path(__file__).parent
IMAGE_BYTES, VERDICT_BYTES = 28 * 28, 4 * (5 + 10)


@dataclass(frozen=True)
class Outcome:
    status: int
    printed: list[str]
    errors: str
    calls: list[list[str]]  # while loading, and then in each step

    def count(self, step, *starts):
        return sum(call.startswith(starts) for call in self.calls[step])

    def copies(self, step):
        """Between the host and the GPU: each one's direction and size."""
        words = [call.split() for call in self.calls[step] if call.startswith("cudaMemcpy")]
        return [(w[1], int(w[2].removeprefix("bytes="))) for w in words if w[1] != "within"]


@pytest.fixture(scope="module")
def wheel():
    return next((PLATFORMS / "gpu").glob("lib/*/site-packages/onnxruntime/capi"))


@pytest.fixture(scope="module")
def libraries(once, wheel):
    headers = PLATFORMS / "cuda-headers" / "nvidia" / "cu13" / "include"
    return once("stand-ins", lambda folder: stand_ins.build(wheel, headers, folder))


@pytest.fixture(scope="module")
def cpp_steps(once, wheel):
    """The wheel has ONNX Runtime's library, and conda-forge its headers."""

    def build(folder):
        folder.mkdir()
        (folder / "libonnxruntime.so.1").symlink_to(next(wheel.glob("libonnxruntime.so.*")))
        for provider in wheel.glob("libonnxruntime_providers_*.so"):
            (folder / provider.name).symlink_to(provider)
        headers = PLATFORMS / "cpp" / "include"
        searched = [headers, next(headers.rglob("onnxruntime_cxx_api.h")).parent]
        flags = ["-std=c++17", "-pthread", "-Wall", "-Wextra", "-Werror", f"-Wl,-rpath,{folder}"]
        flags += [f"-I{CHECKOUT}/runtime/cpp/include", *(f"-isystem{path}" for path in searched)]
        sources = [HERE / "cpp" / "steps.cpp", folder / "libonnxruntime.so.1"]
        subprocess.run(["c++", *flags, *sources, "-o", folder / "steps"], check=True)

    return lambda: once("cpp-steps", build) / "steps"


@pytest.fixture
def run(libraries, cpp_steps, guard_path, tmp_path):
    def with_steps(language, *steps, path=guard_path, has="cuda cudnn", variables=None, **options):
        python = [PLATFORMS / "gpu" / "bin" / "python", HERE / "stand_ins" / "steps.py"]
        log = tmp_path / "calls.txt"
        log.write_text("")
        status, out, errors = start(
            *(python if language == "python" else [cpp_steps()]),
            *(path, json.dumps({"provider": "cuda", "cache_dir": str(tmp_path)} | options), *steps),
            LD_LIBRARY_PATH=":".join(str(libraries / part) for part in has.split()),
            STAND_IN_LOG=log,
            **variables or {},
        )
        calls = [part.splitlines() for part in log.read_text().split("step ")]
        return Outcome(status, out.splitlines(), errors, calls)

    return with_steps


@pytest.mark.parametrize(
    ("language", "options"), [("python", {}), ("python", {"cuda_graph": True}), ("cpp", {})]
)
def test_a_frame_costs_one_copy_in_and_one_out_and_plans_nothing(run, language, options):
    found = run(language, "1", "3", "1", "8", "threads", **options)
    assert found.printed == ["cuda", "1", "3", "1", "8", "20"], found.errors
    assert found.count(0, "cudnnBackendCreateDescriptor plans")
    for step, size in enumerate([1, 8, 1, 8], 1):
        assert found.copies(step) == [("in", size * IMAGE_BYTES), ("out", size * VERDICT_BYTES)]
    assert sorted(found.copies(5)) == [("in", IMAGE_BYTES)] * 20 + [("out", VERDICT_BYTES)] * 20
    for step, runs in enumerate([1, 1, 1, 1, 20], 1):
        assert not found.count(step, "cudaDeviceSynchronize", "cudnnBackendCreateDescriptor plans")
        assert found.count(step, "cudaGraphLaunch") == (runs if options else 0)
        assert bool(found.count(step, "__cudaLaunchKernel")) != bool(options)
        if not options:  # these would wait for the default stream, where torch works
            assert not found.count(step, "cudaMemcpy ", "cudaStreamSynchronize stream=0")


@in_both_languages
def test_it_takes_the_callers_gpu_and_stream_and_reads_images_where_they_lie(run, language):
    found = run(language, "1", "8 on GPU 1", "10 on GPU 1", gpu=1, stream=4096)
    assert found.printed == ["cuda", "1", "8", "10"], found.errors
    # ONNX Runtime's C interface first tries CUDA out with one allocation, on the current GPU.
    assert found.count(0, "cudaMalloc gpu=1") and found.count(0, "cudaMalloc gpu=0") <= 1
    assert found.copies(2) == [("out", 8 * VERDICT_BYTES)]
    assert found.copies(3) == [("out", size * VERDICT_BYTES) for size in (8, 1, 1)]
    for step in (1, 2, 3):
        streams = {call.split("stream=")[1] for call in found.calls[step] if "stream=" in call}
        assert streams == {"4096"} and not found.count(step, "cudaDeviceSynchronize")


@in_both_languages
@pytest.mark.parametrize("options", [{}, {"stream": 4096}])
def test_kernels_go_to_the_guards_gpu_from_any_thread(run, language, options):
    found = run(language, "threads", gpu=1, **options)
    assert found.count(1, "__cudaLaunchKernel gpu=1") == found.count(1, "__cudaLaunchKernel") > 0


@in_both_languages
def test_without_a_stream_it_waits_until_images_on_the_gpu_are_ready(run, language):
    calls = run(language, "8 on GPU 1", gpu=1).calls[1]
    assert calls.index("cudaDeviceSynchronize gpu=1") < calls.index("__cudaLaunchKernel gpu=1")


def test_torchs_default_stream_and_a_cuda_graph_take_images_on_the_gpu(run):
    for options in ({"stream": 0}, {"cuda_graph": True}):
        found = run("python", "8 on GPU 0", **options)
        assert found.printed == ["cuda", "8"] and found.copies(1) == [("out", 8 * VERDICT_BYTES)]
        assert "__dlpack__ stream=1" in found.calls[1]
        assert not found.count(1, "cudaDeviceSynchronize")


def test_images_on_a_gpu_that_do_not_fit_are_refused(run):
    expected = {
        "8 on GPU 1": "on GPU 1, where this guard does not run",
        "floats on GPU 0": "takes a tensor(uint8), not a tensor(float)",
        "halves on GPU 0": "must be prepared already: N x 28 x 28 x 1",
        "gaps on GPU 0": "Pass a contiguous tensor",
    }
    for message, line in zip(expected.values(), run("python", *expected).printed[1:], strict=True):
        assert message in line
    assert "does not run" in run("python", "8 on GPU 0", provider="cpu").printed[1]


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8", "int8-tensorrt"])
def test_each_precision_stays_on_the_gpu(run, quick, colour_stem, tmp_path, precision):
    """Where cuDNN has only tensor cores to offer, float16 takes them, and float32 must not."""
    path = export(quick(colour_stem, precision=precision), tmp_path / "g.onnx")
    assert run("python", "1", path=path, cuda_graph=True).printed == ["cuda", "1"]
    for language in ("python", "cpp"):
        found = run(language, "1", path=path, variables={"STAND_IN_ONLY_TENSOR_CORES": 1})
        assert found.copies(1) == [("in", 3 * IMAGE_BYTES), ("out", VERDICT_BYTES)], found.errors
        assert ("No execution plans support the graph" in found.errors) == (precision != "fp16")


@in_both_languages
def test_the_self_test_refuses_a_gpu_that_computes_nothing(run, language):
    assert "self-test failed" in run(language, self_test=True).errors
    found = run(language, provider="auto", self_test=True)
    assert found.printed == ["cpu"] and "RuntimeWarning" in found.errors


@in_both_languages
def test_tensorrt_means_tensorrt(run, language):
    named = run(language, provider="tensorrt", has="cuda cudnn tensorrt")
    assert named.status == 1 and "TensorRT cannot run every node" in named.errors
    assert "driver" not in named.errors.splitlines()[-1]
    found = run(language, provider="auto", has="cuda cudnn tensorrt")
    assert found.printed == ["cuda"] and "TensorRT cannot run every node" in found.errors


@in_both_languages
def test_auto_does_not_warn_of_a_tensorrt_that_was_never_installed(run, language):
    found = run(language, provider="auto")
    assert found.printed == ["cuda"] and "RuntimeWarning" not in found.errors


@in_both_languages
def test_a_missing_cudnn_or_gpu_stops_the_load(run, language):
    for found in (run(language, has="cuda"), run(language, gpu=2)):
        assert found.status == 1 and "The cuda provider" in found.errors


def test_a_survey_skips_a_tensorrt_that_was_never_installed(libraries, guard_path, pictures):
    found = f"{libraries / 'cuda'}:{libraries / 'cudnn'}"
    _, out, _ = demur_in(
        "gpu", "survey", guard_path, pictures, "--seconds=0", LD_LIBRARY_PATH=found
    )
    assert "- tensorrt was skipped: " in out and "| tensorrt" not in out
    assert "| cuda, CUDA graph | failed |" in out and "self-test failed on the cuda" in out
