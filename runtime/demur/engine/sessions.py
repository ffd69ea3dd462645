"""Open an ONNX Runtime session on exactly the provider asked for, or say why not.

ONNX Runtime falls back to the CPU silently in several ways; each is closed off here.
"""

import contextlib
import ctypes
import io
import os
import re
import sys
import tempfile
import weakref
from collections.abc import Iterator
from typing import Any

from demur.engine.providers import CPU, CUDA, TENSORRT, onnx_runtime, short_name, wheel_conflict
from demur.engine.settings import SessionSettings, provider_chain
from demur.errors import DemurError, first_line

# Every GPU provider has these, so on the CPU they work on shapes.
_OF_SHAPES = {"Shape", "Gather", "Slice", "Squeeze", "Unsqueeze", "Concat", "Reshape", "Mul", "Div"}
_OPEN: weakref.WeakSet[Any] = weakref.WeakSet()


def _abandon_inherited() -> None:
    """A forked child lacks a session's threads, so freeing it would wait for them for ever."""
    for session in _OPEN:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_inherited)


def session_options(provider: str, settings: SessionSettings) -> Any:
    options = onnx_runtime().SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = settings.threads or 0
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(settings.spin)))
    if provider == TENSORRT:  # that pass adds int32 biases, which TensorRT cannot parse
        options.add_session_config_entry(
            "optimization.disable_specified_optimizers", "WeightBiasQuantization"
        )
    return options


def open_session(content: bytes, provider: str, settings: SessionSettings) -> Any:
    runtime, options = onnx_runtime(), session_options(provider, settings)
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
    if sys.stderr:  # a program with only windows has none
        sys.stderr.write("".join(log))
    session.disable_fallback()
    _OPEN.add(session)
    return session


def nodes_on_cpu(session: Any) -> list[str] | None:
    """Operators that a provider left to the CPU; None where ONNX Runtime cannot tell.

    It keeps the arithmetic of shapes there on purpose, which is not listed."""
    if session.get_providers()[0] == CPU:
        return []
    if not hasattr(session, "get_provider_graph_assignment_info"):
        return None
    return [
        f"{node.op_type} {node.name}".strip()
        for subgraph in session.get_provider_graph_assignment_info()
        if subgraph.ep_name == CPU
        for node in subgraph.get_nodes()
        if node.op_type not in _OF_SHAPES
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
    """ONNX Runtime gives the cause of a failed provider only in prints and in native logging, for
    which its Python interface has no hook."""
    printed = io.StringIO()
    with tempfile.TemporaryFile() as native, contextlib.redirect_stdout(printed):
        try:
            with contextlib.ExitStack() as restoring:
                with contextlib.suppress(OSError):  # without a console, there is nothing to capture
                    restoring.callback(os.close, original := os.dup(2))
                    restoring.callback(os.dup2, original, 2)
                    os.dup2(native.fileno(), 2)
                yield
        finally:
            native.seek(0)
            log += [native.read().decode(errors="replace"), printed.getvalue()]
