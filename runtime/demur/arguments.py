"""Bring the arguments of a public function to their annotated types, or say which one is wrong."""

import functools
import inspect
import operator
import os
import reprlib
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, ParamSpec, TypeVar

import msgspec

from demur.addresses import is_on_a_network
from demur.errors import DemurError, first_line

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_PLAIN = (str, int, float, bool, type(None), tuple, Sequence)


def coerce_arguments(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Takes "2" for 2, NumPy's numbers, any iterable for a sequence, and one name for a list."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def checked(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        bound, hints = signature.bind(*args, **kwargs), typing.get_type_hints(function)
        for name, value in bound.arguments.items():
            bound.arguments[name] = _coerced(name, value, hints.get(name, Any))
        return function(*bound.args, **bound.kwargs)

    return checked


def _coerced(name: str, value: Any, hint: Any) -> Any:
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    plain = []
    for choice in typing.get_args(hint) if is_union else [hint]:
        origin = typing.get_origin(choice) or choice
        if origin is Literal:
            plain.append(str)  # the function's own message lists the choices
        elif origin in _PLAIN:
            plain.append(choice)
        elif choice is Any or (isinstance(value, origin) and origin is not os.PathLike):
            return value
    given = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(given, os.PathLike):
        given = os.fspath(given)
    if isinstance(given, str) and "\0" in given:
        raise DemurError(f"`{name}` holds a null character. Check where it came from.")
    if isinstance(given, str) and "PathLike" in str(hint) and is_on_a_network(given):
        # An error further on would be chained to one that holds the password.
        raise DemurError(f"{given} is an address, but `{name}` must be a file or a folder.")
    if isinstance(given, str) and plain == [Sequence[str]]:
        given = [given]
    elif isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping):
        given = [item.item() if hasattr(item, "item") else item for item in given]
    try:
        return msgspec.convert(given, functools.reduce(operator.or_, plain), strict=False)
    except (msgspec.ValidationError, TypeError) as error:
        raise DemurError(
            f"`{name}` cannot be {reprlib.repr(value)}: {first_line(error)}. Pass that type."
        ) from error
