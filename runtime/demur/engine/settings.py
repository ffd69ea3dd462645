"""What a session is opened with, and each provider's options for computing what was calibrated."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from demur.engine.providers import CUDA, OPENVINO, TENSORRT, WEBGPU, onnx_runtime
from demur.errors import DemurError
from demur.format.card import Card, Precision
from demur.format.guard_file import INPUT

# CUDA's own handle for it. Its other name, 0, means "none" to ONNX Runtime and is barred by DLPack.
DEFAULT_STREAM = 1


@dataclass(frozen=True)
class SessionSettings:
    input_name: str
    input_shape: tuple[int, ...]  # of one image
    precision: Precision = "fp32"
    max_batch: int = 1
    only_batch: int | None = None  # if this session will see no other size
    threads: int | None = None
    spin: bool = True
    gpu: int = 0
    stream: int | None = None  # the caller's CUDA stream
    cuda_graph: bool = False
    cache_dir: Path | None = None

    @classmethod
    def for_guard(cls, card: Card, max_batch: int) -> "SessionSettings":
        return cls(
            INPUT,
            card.preparation.shape if card.input == "uint8" else card.tensor.shape,
            card.precision,
            max_batch=1 if card.one_at_a_time else max_batch,
        )


def session_entries(provider: str, settings: SessionSettings) -> dict[str, str]:
    """ONNX Runtime's configuration entries for a session on this provider."""
    entries = {"session.intra_op.allow_spinning": str(int(settings.spin))}
    if provider == TENSORRT:
        # That pass adds int32 biases, which TensorRT cannot parse.
        entries["optimization.disable_specified_optimizers"] = "WeightBiasQuantization"
        # Or ONNX Runtime would give what TensorRT declines to another provider, and only log it.
        entries["session.disable_cpu_ep_fallback"] = "1"
    if provider in (CUDA, WEBGPU):
        # They compute INT8 in floats anyway. This dequantises the weights once, and also the
        # biases, which CUDA cannot.
        entries["session.disable_quant_qdq"] = "1"
    return entries


def provider_options(provider: str, content: bytes, settings: SessionSettings) -> dict[str, Any]:
    """The provider's own options. For TensorRT, this also makes the folder of its engines."""
    if provider == TENSORRT:
        return _for_nvidia(settings) | _for_tensorrt(content, settings)
    if provider == CUDA:
        return _for_nvidia(settings) | _for_cuda(settings)
    if provider == OPENVINO:  # it would pick bfloat16 where it can, which moves the scores
        return {"load_config": '{"CPU": {"INFERENCE_PRECISION_HINT": "f32"}}'}
    if provider == WEBGPU:  # or the indices of TopK would pass through the CPU
        return {"enableInt64": "1"}
    return {}


def _is_recent() -> bool:
    """An option that an older release does not know makes the provider fail."""
    return tuple(map(int, onnx_runtime().__version__.split(".")[:2])) >= (1, 20)


def _for_nvidia(settings: SessionSettings) -> dict[str, Any]:
    stream = {"user_compute_stream": str(settings.stream)} if settings.stream else {}
    return {"device_id": settings.gpu, **stream}


def _for_cuda(settings: SessionSettings) -> dict[str, Any]:
    options = {
        "cudnn_conv_algo_search": "HEURISTIC",
        "enable_cuda_graph": str(int(settings.cuda_graph)),
    }
    if _is_recent():  # or each run would end with a wait for the default stream, where torch works
        options["use_ep_level_unified_stream"] = "1"
    # Turning TF32 off also takes the tensor cores from float16 convolutions.
    if _is_recent() and settings.precision != "fp16":
        options["use_tf32"] = "0"
    return options


def _for_tensorrt(content: bytes, settings: SessionSettings) -> dict[str, Any]:
    """It is never free to choose float16: the detector's sums of squares would overflow on some
    ordinary images, though on none of the self-test's."""

    def shapes(batch: int) -> str:
        return f"{settings.input_name}:" + "x".join(map(str, (batch, *settings.input_shape)))

    least, most = settings.only_batch or 1, settings.only_batch or settings.max_batch
    folder = engine_folder(content, settings) / f"batches-{least}-{most}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DemurError(
            f"Cannot create TensorRT's engine cache in {folder.parents[1]}: {error.strerror}. "
            "Name a writable cache folder."
        ) from error
    return {
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": str(folder),
        "trt_timing_cache_enable": True,
        **({"trt_timing_cache_path": str(folder)} if _is_recent() else {}),
        "trt_profile_min_shapes": shapes(least),
        "trt_profile_opt_shapes": shapes(least),
        "trt_profile_max_shapes": shapes(most),
        "trt_int8_enable": settings.precision == "int8-tensorrt",
        "trt_cuda_graph_enable": settings.cuda_graph,
    }


def engine_folder(content: bytes, settings: SessionSettings) -> Path:
    """TensorRT's own cache key ignores weights, so a new threshold would reuse an old engine."""
    key = hashlib.sha256(content)
    built_with = onnx_runtime().__version__, os.environ.get("NVIDIA_TF32_OVERRIDE")
    key.update(repr((*built_with, settings.gpu, settings.max_batch, settings.cuda_graph)).encode())
    return (settings.cache_dir or Path.home() / ".cache" / "demur") / key.hexdigest()[:32]
