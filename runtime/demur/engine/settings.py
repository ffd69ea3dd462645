"""What a session is opened with, and each provider's options for computing what was calibrated."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from demur.engine.providers import CPU, CUDA, TENSORRT, onnx_runtime, short_name
from demur.errors import DemurError
from demur.format.card import Card
from demur.format.guard_file import INPUT


@dataclass(frozen=True)
class SessionSettings:
    input_name: str
    input_shape: tuple[int, ...]  # of one image
    max_batch: int = 1
    threads: int | None = None
    spin: bool = True
    gpu: int = 0
    cuda_graph: bool = False
    int8: bool = False
    half: bool = False  # lets TensorRT choose float16 anywhere, in the detector too
    cache_dir: Path | None = None

    @classmethod
    def for_guard(cls, card: Card, max_batch: int) -> "SessionSettings":
        return cls(
            INPUT,
            card.preparation.shape if card.input == "uint8" else card.tensor.shape,
            max_batch=1 if card.one_at_a_time else max_batch,
            int8=card.precision == "int8-tensorrt",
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
    cuda: dict[str, Any] = {"device_id": settings.gpu, "cudnn_conv_algo_search": "HEURISTIC"}
    if recent:
        cuda["use_tf32"] = "0"
    if provider == CUDA:
        return [(CUDA, {**cuda, "enable_cuda_graph": str(int(settings.cuda_graph))}), (CPU, {})]

    def shapes(batch: int) -> str:
        return f"{settings.input_name}:" + "x".join(map(str, (batch, *settings.input_shape)))

    smallest = shapes(settings.max_batch if settings.cuda_graph else 1)
    folder = str(engine_folder(content, settings))
    tensorrt: dict[str, Any] = {
        "device_id": settings.gpu,
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": folder,
        "trt_timing_cache_enable": True,
        "trt_profile_min_shapes": smallest,
        "trt_profile_opt_shapes": smallest,
        "trt_profile_max_shapes": shapes(settings.max_batch),
        "trt_fp16_enable": settings.half,
        "trt_int8_enable": settings.int8,
        "trt_cuda_graph_enable": settings.cuda_graph,
    }
    if recent:
        tensorrt["trt_timing_cache_path"] = folder
    return [(TENSORRT, tensorrt), (CUDA, cuda), (CPU, {})]


def engine_folder(content: bytes, settings: SessionSettings) -> Path:
    """TensorRT's own cache key ignores weights, so a new threshold would reuse an old engine."""
    key = hashlib.sha256(content)
    built_with = onnx_runtime().__version__, os.environ.get("NVIDIA_TF32_OVERRIDE")
    key.update(repr((*built_with, settings.max_batch, settings.cuda_graph, settings.half)).encode())
    folder = (settings.cache_dir or Path.home() / ".cache" / "demur") / key.hexdigest()[:32]
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DemurError(
            f"Cannot create TensorRT's engine cache in {folder.parent}: {error.strerror}. "
            "Name a writable cache folder."
        ) from error
    return folder
