"""Keep costly results on disk, under a hash of all that decides them.

That is a function's arguments (files by content, networks by weights and source), the code of its
module and of all that this imports, the versions of their libraries, and the processor.
So a change to a detector keeps the attacked sets, and a change to an attack cannot.
"""

import ast
import functools
import hashlib
import importlib.util
import inspect
import json
import os
import platform
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import grimp
import joblib
from numpy.typing import NDArray
from torch import nn

from demur.jobs.machine import hardware

Arrays = dict[str, NDArray[Any]]
PACKAGES = ("benchmarks", "demur", "demur_calibrate", "demur_export")
# They decide no result, so an edit to them costs no rerun.
_PLUMBING = ("benchmarks.support.cache", "benchmarks.support.results", "benchmarks.support.run")
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Cache:
    folder: Path

    def __call__(
        self,
        function: Callable[_Arguments, _Result],
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        path = self._path(".joblib", function, args, kwargs)
        if not path.exists():
            partial_path = path.with_suffix(f".{os.getpid()}.partial")
            joblib.dump(function(*args, **kwargs), partial_path)
            partial_path.replace(path)
        result: _Result = joblib.load(path)
        return result

    def file(
        self,
        suffix: str,
        write: Callable[Concatenate[Path, _Arguments], object],
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> Path:
        """A file or folder that `write` makes. After a stop, it is given the same path again."""
        path = self._path(suffix, write, args, kwargs)
        if not path.exists():
            partial_path = path.with_suffix(f".partial{suffix}")
            write(partial_path, *args, **kwargs)
            partial_path.replace(path)
        return path

    def _path(self, suffix: str, function: Callable[..., object], *arguments: object) -> Path:
        folder = self.folder / function.__name__.strip("_")
        folder.mkdir(parents=True, exist_ok=True)
        return folder / (key(function, arguments) + suffix)


def key(*parts: object) -> str:
    return str(joblib.hash(json.dumps([_processor(), _identity(parts)])))


def _identity(value: Any) -> object:
    if isinstance(value, Cache):
        return None
    if isinstance(value, Path):
        files = sorted(value.rglob("*")) if value.is_dir() else [value]
        return [
            (str(f.relative_to(value)), _content(f, f.stat().st_mtime_ns))
            for f in files
            if f.is_file()
        ]
    if isinstance(value, nn.Module):
        weights = [tensor.contiguous().numpy() for tensor in value.state_dict().values()]
        sources = {inspect.getfile(inspect.unwrap(type(part).forward)) for part in value.modules()}
        return repr(value), _identity(weights), sorted(str(_identity(Path(f))) for f in sources)
    if isinstance(value, types.FunctionType):
        return value.__qualname__, code_of(module_name(value.__module__))
    if is_dataclass(value):
        return _identity([getattr(value, field.name) for field in fields(value)])
    if isinstance(value, dict):
        return {name: _identity(value[name]) for name in sorted(value)}
    if isinstance(value, list | tuple):
        return [_identity(item) for item in value]
    return joblib.hash(value)


@functools.cache
def _content(file: Path, changed: int) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


@functools.cache
def _processor() -> str:
    return hardware("cpu")


def module_name(name: str) -> str:
    """The importable name, also of `__main__`."""
    spec = sys.modules[name].__spec__
    return spec.name if spec else name


@functools.cache
def code_of(*modules: str) -> str:
    """A hash of these modules and all that they import. Comments and layout do not count."""
    graph, libraries = _imports(), _libraries()
    if not graph.modules.issuperset(modules):
        return "gone"
    used = {*modules}.union(*(graph.find_upstream_modules(module) for module in modules))
    parts = [platform.python_version()]
    for name in sorted(used):
        if name.partition(".")[0] not in PACKAGES:
            parts += [metadata.version(library) for library in sorted(libraries.get(name, ()))]
        elif (spec := importlib.util.find_spec(name)) and spec.origin:
            parts.append(ast.dump(ast.parse(Path(spec.origin).read_bytes())))
    return hashlib.sha256("".join(parts).encode()).hexdigest()


@functools.cache
def _imports() -> grimp.ImportGraph:
    graph = grimp.build_graph(*PACKAGES, include_external_packages=True, cache_dir=None)
    for module in _PLUMBING:
        graph.remove_module(module)
    return graph


_libraries = functools.cache(metadata.packages_distributions)
