"""What a calibration was made from, in words that may leave this machine."""

import inspect
import os
import re
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from torch import nn

from demur.format.card import Provenance
from demur_calibrate.data.inputs import as_list, error_pairs

# They change nothing in the guard, or only with the machine.
_UNTOLD = {"model", "data", "output", "progress", "thumbnails", "device"}
# The card states its promise, which export may change.
_UNTOLD |= {"false_reject", "max_error", "per_class", "confidence", "max_escape"}
_OF_FILES = {"weights", "classes", "ood", "reference"}
# A pattern for a table of absolute paths may hold folders of this machine.
_NAMES_A_FOLDER = re.compile(r"/[\w.\\ -]+/|[A-Za-z]:\\\\")
_REPEATED = {"attacks": "attack", "taps": "tap", "skip": "skip"}


def provenance(calibrate: Callable[..., object], arguments: Mapping[str, Any]) -> Provenance:
    """The names of the model and the data, and the options that differ from their defaults."""
    parameters, words = inspect.signature(calibrate).parameters, []
    for name, parameter in parameters.items():
        if name not in _UNTOLD and repr(arguments[name]) not in (repr(parameter.default), "None"):
            words += _words_for(name, arguments[name])
    return Provenance(_model_name(arguments["model"]), _name(arguments["data"]), shlex.join(words))


def _words_for(name: str, value: Any) -> list[str]:
    option = "--" + _REPEATED.get(name, name).replace("_", "-")
    if isinstance(value, bool):
        return [option if value else option.replace("--", "--no-")]
    if name == "classes" and not isinstance(value, str | os.PathLike):
        return []  # the card lists them
    if name in _OF_FILES:
        values = [*map(_name, as_list(value))]
    elif name == "errors":
        values = [f"{kind}={_name(one)}" for kind, one in error_pairs(value)]
    elif name in _REPEATED:
        values = [*value]
    elif name == "group":
        values = ["PATTERN" if _NAMES_A_FOLDER.search(value) else value]
    else:
        values = [("x" if name == "size" else ",").join(map(_plain, as_list(value)))]
    return [word for one in values for word in (option, one)]


def _plain(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _name(given: object) -> str:
    """A file's or folder's own name, or the class of an object."""
    if isinstance(given, str | os.PathLike):
        return Path(given).name or "."
    return type(given).__name__


def _model_name(model: object) -> str:
    if isinstance(model, nn.Module):
        return _name(model)
    hub, _, rest = (text := str(model)).partition(":")
    if hub in ("timm", "torchvision", "hf"):
        folder = rest.removeprefix("local-dir:")
        return f"{hub}:{_name(folder)}" if Path(folder).exists() else text
    return _name(text)
