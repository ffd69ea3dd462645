"""Run a session on CUDA or TensorRT, with one copy to the GPU and one back for each output."""

import weakref
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from threading import Thread
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from demur.engine.providers import TENSORRT, onnx_runtime
from demur.engine.settings import DEFAULT_STREAM, SessionSettings
from demur.errors import DemurError, ImageError, first_line

_DLPACK_CUDA = 2
_DTYPES = {"tensor(uint8)": np.uint8, "tensor(float)": np.float32, "tensor(float16)": np.float16}


class GpuImages(Protocol):
    """A batch in a GPU's memory, from torch, CuPy or another library that speaks DLPack."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    def __getitem__(self, rows: slice, /) -> "GpuImages": ...
    def __dlpack__(self, *, stream: int | None = ...) -> object: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...


Batch = NDArray[Any] | GpuImages


def gpu_of(images: object) -> int | None:
    """The index of the CUDA GPU that holds them, if one does."""
    kind, index = getattr(images, "__dlpack_device__", lambda: (None, None))()
    return index if kind == _DLPACK_CUDA else None


class StreamRunner:
    """ONNX Runtime copies on the session's own stream, and waits for that stream alone."""

    def __init__(self, session: Any, outputs: list[str], settings: SessionSettings) -> None:
        self._session, self._outputs, self._settings = session, outputs, settings
        self._thread = _OneThread()

    def __call__(self, batch: Batch) -> list[NDArray[Any]]:
        stream = self._settings.stream
        if isinstance(batch, np.ndarray):
            return self._thread.call(lambda: self._run(batch, is_ready=True))
        if not stream and self._session.get_providers()[0] == TENSORRT:
            raise DemurError(
                "TensorRT cannot tell when images on the GPU are ready. Give `load` the `stream` "
                "that makes them, such as torch.cuda.current_stream().cuda_stream."
            )
        source = _in_place(batch, self._session, stream or DEFAULT_STREAM)
        return self._thread.call(lambda: self._run(source, is_ready=bool(stream)))

    def _run(self, source: Any, is_ready: bool) -> list[NDArray[Any]]:
        name = self._settings.input_name
        if not is_ready:  # the session's own stream has no handle for DLPack, so wait for the GPU
            binding = self._session.io_binding()
            binding.bind_ortvalue_input(name, source)
            binding.synchronize_inputs()
        outputs: list[NDArray[Any]] = self._session.run(self._outputs, {name: source})
        return outputs


class GraphRunner:
    """Replays a CUDA graph, which needs one batch size and fixed buffers.

    ONNX Runtime fills and reads such buffers on the default stream.
    """

    def __init__(
        self, session: Any, outputs: list[str], settings: SessionSettings, device: str = "cuda"
    ) -> None:
        def buffer(declared: Any) -> Any:
            shape, dtype = [settings.only_batch, *declared.shape[1:]], _DTYPES[declared.type]
            values = onnx_runtime().OrtValue
            return values.ortvalue_from_shape_and_type(shape, dtype, device, settings.gpu)

        self._session, self._binding, self._thread = session, session.io_binding(), _OneThread()
        self._input = buffer(session.get_inputs()[0])
        self._binding.bind_ortvalue_input(settings.input_name, self._input)
        declared = {output.name: output for output in session.get_outputs()}
        self._results = [buffer(declared[name]) for name in outputs]
        for name, result in zip(outputs, self._results, strict=True):
            self._binding.bind_ortvalue_output(name, result)

    def __call__(self, batch: Batch) -> list[NDArray[Any]]:
        if isinstance(batch, np.ndarray):
            source = np.ascontiguousarray(batch)
        else:  # in the caller's thread, whose current stream may still be making them
            source = _in_place(batch, self._session, DEFAULT_STREAM)
        return self._thread.call(lambda: self._replay(source))

    def _replay(self, source: Any) -> list[NDArray[Any]]:
        self._input.update_inplace(source)
        self._session.run_with_iobinding(self._binding)
        return [result.numpy().copy() for result in self._results]


def _in_place(images: GpuImages, session: Any, stream: int) -> Any:
    """ONNX Runtime's view of them. Their library makes `stream` wait until they are ready."""
    values = onnx_runtime().OrtValue
    if not hasattr(values, "from_dlpack"):
        raise DemurError("This ONNX Runtime takes no DLPack. Upgrade it, or pass NumPy arrays.")
    try:
        view = values.from_dlpack(images.__dlpack__(stream=stream))
    except Exception as error:  # each library raises its own
        raise ImageError(
            f"The images cannot be read where they lie ({first_line(error)}). "
            "Pass a contiguous tensor that needs no gradient."
        ) from error
    if view.data_type() != (wanted := session.get_inputs()[0].type):
        raise ImageError(f"This guard takes a {wanted}, not a {view.data_type()}. Convert it.")
    return view


_Job = tuple[Callable[[], list[NDArray[Any]]], Future[list[NDArray[Any]]]]


class _OneThread:
    """Makes every call to one session.

    ONNX Runtime chooses the GPU only at a thread's first run, and a caller may choose another
    later. Nor may threads share the stream's cuDNN handle. A ThreadPoolExecutor would do, but it
    refuses work once the main thread has returned.
    """

    def __init__(self) -> None:
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        Thread(target=_work, args=[self._jobs], name="demur", daemon=True).start()
        weakref.finalize(self, self._jobs.put, None).atexit = False

    def call(self, function: Callable[[], list[NDArray[Any]]]) -> list[NDArray[Any]]:
        result: Future[list[NDArray[Any]]] = Future()
        self._jobs.put((function, result))
        return result.result()


def _work(jobs: "SimpleQueue[_Job | None]") -> None:
    for function, result in iter(jobs.get, None):
        try:
            result.set_result(function())
        except Exception as error:
            result.set_exception(error)
        del function, result  # or the idle thread would keep the session alive
