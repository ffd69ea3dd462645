"""Ways to run a session on one batch. Both return arrays that later runs never touch."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from demur.engine.providers import CUDA, TENSORRT, onnx_runtime
from demur.engine.settings import SessionSettings

_DTYPES = {"tensor(float)": np.float32, "tensor(int32)": np.int32, "tensor(bool)": np.bool_}


class Runner(Protocol):
    def __call__(self, batch: NDArray[Any]) -> list[NDArray[Any]]: ...


def make_runner(session: Any, outputs: list[str], settings: SessionSettings) -> Runner:
    if session.get_providers()[0] in (TENSORRT, CUDA):
        return BoundRunner(session, outputs, settings, "cuda")
    name = settings.input_name
    return lambda batch: session.run(outputs, {name: batch})


class BoundRunner:
    """Keeps input and outputs in device buffers, allocated and bound once for each batch size.

    One worker thread makes every call: that guards the shared buffers, and CUDA graphs need it.
    A CUDA graph also needs one fixed shape, so its batches are padded to `max_batch`.
    """

    def __init__(
        self, session: Any, outputs: list[str], settings: SessionSettings, device: str
    ) -> None:
        self._session, self._outputs = session, outputs
        self._settings, self._device = settings, device
        self._bound: dict[int, tuple[Any, Any, dict[str, Any]]] = {}
        self._worker = ThreadPoolExecutor(1, "demur")

    def __call__(self, batch: NDArray[Any]) -> list[NDArray[Any]]:
        return self._worker.submit(self._run, batch).result()

    def _run(self, batch: NDArray[Any]) -> list[NDArray[Any]]:
        count = len(batch)
        if self._settings.cuda_graph and count < self._settings.max_batch:
            batch = np.resize(batch, (self._settings.max_batch, *batch.shape[1:]))
        if len(batch) not in self._bound:
            self._bound[len(batch)] = self._bind(batch)
        binding, image, results = self._bound[len(batch)]
        image.update_inplace(np.ascontiguousarray(batch))
        binding.synchronize_inputs()
        self._session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        return [results[name].numpy()[:count].copy() for name in self._outputs]

    def _bind(self, batch: NDArray[Any]) -> tuple[Any, Any, dict[str, Any]]:
        allocate = onnx_runtime().OrtValue.ortvalue_from_shape_and_type
        binding = self._session.io_binding()
        image = allocate(list(batch.shape), batch.dtype.type, self._device, self._settings.gpu)
        binding.bind_ortvalue_input(self._settings.input_name, image)
        results = {}
        for output in self._session.get_outputs():
            shape = [len(batch), *output.shape[1:]]
            dtype = _DTYPES.get(output.type, np.float16)
            results[output.name] = allocate(shape, dtype, self._device, self._settings.gpu)
            binding.bind_ortvalue_output(output.name, results[output.name])
        return binding, image, results
