"""Open an ONNX Runtime session on exactly the provider asked for, or say why not.

ONNX Runtime falls back to the CPU silently in several ways; each is closed off here.
"""

import contextlib
import hashlib
import io
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from demur.errors import DemurError, first_line

TENSORRT, CUDA, CPU = "TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"
AUTO_ORDER = (TENSORRT, CUDA, CPU)


@dataclass(frozen=True)
class SessionSettings:
    input_name: str
    input_shape: tuple[int, ...]  # of one image
    max_batch: int = 1
    threads: int | None = None
    spin: bool = True
    cuda_graph: bool = False
    int8: bool = False
    cache_dir: Path | None = None


@cache
def onnx_runtime() -> Any:
    try:
        import onnxruntime
    except ModuleNotFoundError as error:
        raise DemurError(
            "ONNX Runtime is not installed. Install demur with its `cpu` or its `gpu` extra."
        ) from error
    if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":
        onnxruntime.disable_telemetry_events()  # for a program that imported it before us
    return onnxruntime


def short_name(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider").lower()


def candidates(name: str) -> list[str]:
    """The installed providers to try for this name, best first."""
    installed = onnx_runtime().get_available_providers()
    if name == "auto":
        return [provider for provider in AUTO_ORDER if provider in installed]
    matching = [provider for provider in installed if short_name(provider) == short_name(name)]
    if not matching:
        fix = (
            "Replace the `onnxruntime` package with `onnxruntime-gpu` (demur's `gpu` extra)."
            if short_name(name) in ("cuda", "tensorrt")
            else "Choose one of those, or install a build that has it."
        )
        raise DemurError(
            f"This ONNX Runtime has no {name} provider, only "
            f"{', '.join(map(short_name, installed))}. {wheel_conflict() or fix}"
        )
    return matching


def wheel_conflict() -> str | None:
    from importlib import metadata

    found = []
    for wheel in ("onnxruntime", "onnxruntime-gpu", "onnxruntime-openvino"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            found.append(metadata.distribution(wheel).name)
    if len(found) < 2:
        return None
    return (
        f"Both {found[0]} and {found[1]} are installed, and they overwrite each other: "
        "uninstall both, then install one."
    )


def provider_chain(
    provider: str, content: bytes, settings: SessionSettings
) -> list[tuple[str, dict[str, Any]]]:
    """The provider with its options, followed by those that take the nodes it cannot."""
    if provider == CPU:
        return [(CPU, {})]
    if provider not in (TENSORRT, CUDA):
        # OpenVINO would pick bfloat16 on processors that have it, which moves the scores.
        exact = {"load_config": '{"CPU": {"INFERENCE_PRECISION_HINT": "f32"}}'}
        return [(provider, exact if short_name(provider) == "openvino" else {}), (CPU, {})]
    # An option that an older release does not know makes the provider fail.
    recent = tuple(map(int, onnx_runtime().__version__.split(".")[:2])) >= (1, 20)
    cuda: dict[str, Any] = {"cudnn_conv_algo_search": "HEURISTIC"}
    if recent:
        cuda["use_tf32"] = "0"
    if provider == CUDA:
        return [(CUDA, {**cuda, "enable_cuda_graph": str(int(settings.cuda_graph))}), (CPU, {})]

    def shapes(batch: int) -> str:
        return f"{settings.input_name}:" + "x".join(map(str, (batch, *settings.input_shape)))

    smallest = shapes(settings.max_batch if settings.cuda_graph else 1)
    folder = str(_engine_folder(content, settings))
    tensorrt: dict[str, Any] = {
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": folder,
        "trt_timing_cache_enable": True,
        "trt_profile_min_shapes": smallest,
        "trt_profile_opt_shapes": smallest,
        "trt_profile_max_shapes": shapes(settings.max_batch),
        # trt_fp16_enable stays off: it would let the builder halve the detector's precision too.
        "trt_int8_enable": settings.int8,
        "trt_cuda_graph_enable": settings.cuda_graph,
    }
    if recent:
        tensorrt["trt_timing_cache_path"] = folder
    return [(TENSORRT, tensorrt), (CUDA, cuda), (CPU, {})]


def _engine_folder(content: bytes, settings: SessionSettings) -> Path:
    """TensorRT's own cache key ignores weights, so a new threshold would reuse an old engine."""
    key = hashlib.sha256(content)
    key.update(repr((onnx_runtime().__version__, settings.max_batch, settings.cuda_graph)).encode())
    folder = (settings.cache_dir or Path.home() / ".cache" / "demur") / key.hexdigest()[:32]
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DemurError(
            f"Cannot create TensorRT's engine cache in {folder.parent}: {error.strerror}. "
            "Name a writable cache folder."
        ) from error
    return folder


def open_session(content: bytes, provider: str, settings: SessionSettings) -> Any:
    runtime = onnx_runtime()
    options = runtime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = settings.threads or 0
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(settings.spin)))
    chain = provider_chain(provider, content, settings)
    log: list[str] = []
    session = None
    with contextlib.nullcontext() if provider == CPU else _captured_output(log):
        if provider != CPU:
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        if provider in (TENSORRT, CUDA):
            _preload_nvidia_libraries(provider)
        try:
            session = runtime.InferenceSession(content, options, chain, enable_fallback=0)
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            log.insert(0, str(error))
    if session is None or session.get_providers()[0] != provider:
        raise DemurError(_failure(provider, "\n".join(log)))
    sys.stderr.write("".join(log))
    session.disable_fallback()
    return session


def nodes_on_cpu(session: Any) -> list[str] | None:
    """Operators that a provider left to the CPU; None where ONNX Runtime cannot tell."""
    if session.get_providers()[0] == CPU:
        return []
    if not hasattr(session, "get_provider_graph_assignment_info"):
        return None
    return [
        f"{node.op_type} {node.name}".strip()
        for subgraph in session.get_provider_graph_assignment_info()
        if subgraph.ep_name == CPU
        for node in subgraph.get_nodes()
    ]


def _preload_nvidia_libraries(provider: str) -> None:
    """Libraries from NVIDIA's pip packages are not on the loader's path."""
    if hasattr(onnx_runtime(), "preload_dlls"):
        onnx_runtime().preload_dlls()
    if provider == TENSORRT:
        with contextlib.suppress(ImportError):
            __import__("tensorrt")


def _failure(provider: str, log: str) -> str:
    if provider == CPU:
        return (
            f"ONNX Runtime {onnx_runtime().__version__} cannot load the model "
            f"({first_line(Exception(log))}). Copy the file again, or upgrade ONNX Runtime."
        )
    known = re.search(r"[\w.+-]+: cannot open shared object file|CUDA failure \d+: [^;\n]+", log)
    cause = known.group() if known else first_line(Exception(log or "it gave no reason"))
    fix = "Install the libraries and driver that this ONNX Runtime needs, or use another provider."
    return f"The {short_name(provider)} provider did not start: {cause}. {wheel_conflict() or fix}"


@contextlib.contextmanager
def _captured_output(log: list[str]) -> Iterator[None]:
    """ONNX Runtime gives the cause of a failed provider only in prints and in native logging."""
    printed = io.StringIO()
    with tempfile.TemporaryFile() as native, contextlib.redirect_stdout(printed):
        original = os.dup(2)
        os.dup2(native.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original, 2)
            os.close(original)
            native.seek(0)
            log += [native.read().decode(errors="replace"), printed.getvalue()]
