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

from demur.engine import plugins
from demur.engine.providers import (
    CPU,
    NVIDIA,
    TENSORRT,
    NotInstalledError,
    onnx_runtime,
    short_name,
    wheel_conflict,
)
from demur.engine.settings import SessionSettings, provider_options, session_entries
from demur.errors import DemurError, first_line

# Every GPU provider has these, so on the CPU they work on shapes.
_OF_SHAPES = {"Shape", "Gather", "Slice", "Squeeze", "Unsqueeze", "Concat", "Reshape", "Mul", "Div"}
# How ONNX Runtime says that TensorRT took none of the graph, or only parts.
_DECLINED = "assigned to the default CPU EP|associated profiles|not been assigned to Tensorrt"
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
    for key, value in session_entries(provider, settings).items():
        options.add_session_config_entry(key, value)
    return options


def open_session(content: bytes, provider: str, settings: SessionSettings) -> Any:
    options = session_options(provider, settings)
    own = provider_options(provider, content, settings)
    log: list[str] = []
    session = None
    with contextlib.nullcontext() if provider == CPU else _captured_output(log):
        if provider != CPU:
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        if provider in NVIDIA:
            _preload_nvidia_libraries(provider)
        try:
            chain = _chain(provider, own, options, settings.gpu)
            session = onnx_runtime().InferenceSession(content, options, chain, enable_fallback=0)
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            log.insert(0, str(error))
    if session is None or session.get_providers()[0] != provider:
        raise _failure(provider, "\n".join(log), settings)
    if _placement(session).keys() == {CPU}:
        raise DemurError(
            f"The {short_name(provider)} provider took no node of this guard, and left all to the "
            "CPU. Use another provider, or another --precision."
        )
    if sys.stderr:  # a program with only windows has none
        sys.stderr.write("".join(log))
    session.disable_fallback()
    _OPEN.add(session)
    return session


def _chain(provider: str, own: dict[str, Any], options: Any, gpu: int) -> list[Any] | None:
    """The session's list of providers. A plugin goes into its `options` instead."""
    if provider in (CPU, *NVIDIA) or provider not in plugins.installed():
        return [(provider, own)]
    options.add_provider_for_devices([plugins.device_of(onnx_runtime(), provider, gpu)], own)
    return None


def _placement(session: Any) -> dict[str, list[Any]]:
    """Each provider's nodes; empty where ONNX Runtime cannot tell."""
    nodes: dict[str, list[Any]] = {}
    is_recorded = session.get_providers()[0] != CPU
    if is_recorded and hasattr(session, "get_provider_graph_assignment_info"):
        for subgraph in session.get_provider_graph_assignment_info():
            nodes.setdefault(subgraph.ep_name, []).extend(subgraph.get_nodes())
    return nodes


def nodes_on_cpu(session: Any) -> list[str] | None:
    """Operators that a provider left to the CPU; None where ONNX Runtime cannot tell.

    It keeps the arithmetic of shapes there on purpose, which is not listed."""
    if session.get_providers()[0] in (CPU, TENSORRT):
        return []
    if not (nodes := _placement(session)):
        return None
    left = [node for node in nodes.get(CPU, []) if node.op_type not in _OF_SHAPES]
    return [f"{node.op_type} {node.name}".strip() for node in left]


def _preload_nvidia_libraries(provider: str) -> None:
    """Libraries from NVIDIA's pip packages are not on the loader's path."""
    if hasattr(onnx_runtime(), "preload_dlls"):
        onnx_runtime().preload_dlls()
    if provider == TENSORRT:
        with contextlib.suppress(ImportError):
            __import__("tensorrt")


def _failure(provider: str, log: str, settings: SessionSettings) -> DemurError:
    if provider == CPU:
        return DemurError(
            f"ONNX Runtime {onnx_runtime().__version__} cannot load the model "
            f"({first_line(Exception(log))}). Copy the file again, or upgrade ONNX Runtime."
        )
    failed = f"The {short_name(provider)} provider did not start"
    known = re.search(r"[\w.+-]+: cannot open shared object file|CUDA failure \d+: [^;\n]+", log)
    cause = known.group() if known else first_line(Exception(log or "it gave no reason"))
    if not known and provider == TENSORRT:
        cause = (
            "TensorRT cannot run every node of this guard" if re.search(_DECLINED, log) else cause
        )
        advice = "Use the cuda provider, or a newer TensorRT"
        if settings.precision == "fp16":
            advice += ". TensorRT 8 takes only --precision fp32 and int8-tensorrt"
        return DemurError(f"{failed}: {cause}. {advice}.")
    if not known and "cannot use the graph capture feature" in log:
        return DemurError(
            f"{failed}: a CUDA graph needs every node on the GPU. Load the guard without one, and "
            "`demur inspect` lists those on the CPU."
        )
    # The `gpu` extra brings a provider for TensorRT, but no TensorRT.
    is_absent = "nvinfer" in cause and "tensorrt" not in sys.modules
    fix = "Install the libraries and driver that this ONNX Runtime needs, or use another provider."
    if settings.gpu:
        fix = f"Check that there is a GPU with the index {settings.gpu}. {fix}"
    error = NotInstalledError if is_absent else DemurError
    return error(f"{failed}: {cause}. {wheel_conflict() or fix}")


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
