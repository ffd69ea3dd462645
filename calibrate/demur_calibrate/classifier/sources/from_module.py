"""A torch module, or the factory that builds one."""

import importlib
import runpy
import sys
from pathlib import Path

from torch import nn

from demur.errors import DemurError, first_line
from demur_calibrate.classifier.sources.source import SourceModel
from demur_calibrate.classifier.sources.weights import Checkpoint, load_weights


def from_module(network: nn.Module, checkpoint: Checkpoint | None) -> SourceModel:
    network = getattr(network, "_orig_mod", network)
    if isinstance(network, nn.DataParallel):
        network = network.module
    if checkpoint:
        load_weights(network, checkpoint.state)
        checkpoint.name_settings()
    return SourceModel(network.cpu().float().eval())


def call_factory(name: str) -> nn.Module:
    location, _, factory = name.rpartition(":")
    from_file = location.endswith(".py")
    folder = str(Path(location).resolve().parent if from_file else Path.cwd())
    sys.path.insert(0, folder)  # as `python file.py` would, so that it finds its neighbours
    try:
        names = runpy.run_path(location) if from_file else vars(importlib.import_module(location))
        if factory not in names:
            raise DemurError(f"{location} defines no {factory}. Check the name after the colon.")
        network = names[factory]()
    except DemurError:
        raise
    except Exception as error:  # anything that the user's code can raise
        raise DemurError(
            f"{name} failed with {type(error).__name__}: {first_line(error)}. "
            "It must be a function or class that builds the model with no arguments."
        ) from error
    finally:
        sys.path.remove(folder)
    if not isinstance(network, nn.Module):
        raise DemurError(f"{name} returned a {type(network).__name__}. Return a torch.nn.Module.")
    return network
