"""Build a TensorRT engine with NVIDIA's own builder, which needs no GPU, and count its layers."""

import subprocess
from pathlib import Path

_BUILDING = """
import sys, tensorrt_rtx as trt
logger = trt.Logger(trt.Logger.VERBOSE)
builder = trt.Builder(logger)
network = builder.create_network(0)
parser = trt.OnnxParser(network, logger)
assert parser.parse(sys.stdin.buffer.read()), parser.get_error(0)
config, profile = builder.create_builder_config(), builder.create_optimization_profile()
config.num_compute_capabilities, config.profiling_verbosity = 1, trt.ProfilingVerbosity.DETAILED
config.set_compute_capability(trt.ComputeCapability.SM86, 0)
batch, *shape = network.get_input(0).shape
profile.set_shape("image", (1, *shape), (1, *shape), (int(sys.argv[1]) if batch < 0 else 1, *shape))
config.add_optimization_profile(profile)
assert builder.build_serialized_network(network, config)
"""


def engine_layers(python: Path, model: bytes, max_batch: int = 1) -> int:
    command = [str(python), "-c", _BUILDING, str(max_batch)]
    done = subprocess.run(command, input=model, capture_output=True)
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:].decode(errors="replace"))
    return (done.stdout + done.stderr).count(b", LayerType: ")
