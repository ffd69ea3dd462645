"""Each provider's options, set so that it computes what was calibrated."""

from typing import Any

from demur.engine.engine_cache import engine_folder
from demur.engine.providers import CPU, CUDA, TENSORRT, onnx_runtime, short_name
from demur.engine.settings import SessionSettings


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
