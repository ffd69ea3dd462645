"""What hubs' models share: a head that fine-tuning may have replaced, and ImageNet's names."""

from collections.abc import Callable
from dataclasses import replace

from torch import nn

from demur_calibrate.classifier.sources.source import SourceModel
from demur_calibrate.classifier.sources.weights import State, load_weights, own_part


def with_stored_head(
    network: nn.Module, state: State, build: Callable[[int], nn.Module]
) -> tuple[nn.Module, int]:
    """The loaded network and its number of classes. `build` makes one with another number."""
    state = own_part(network, state)
    last = [n for n, m in network.named_modules() if isinstance(m, nn.Linear | nn.Conv2d)][-1]
    head = last.partition(".")[0]
    # One dense layer, alone or behind Dropout, may stand for the last layer or for the whole head.
    for scope in (last, head) if f"{last}.weight" not in state else ():
        inside = [key for key in state if key.startswith(f"{scope}.")]
        layers = {key.rpartition(".")[0] for key in inside}
        if (
            len(layers) == 1
            and (weight := state.get(f"{min(layers)}.weight")) is not None
            and weight.ndim == 2
        ):
            renamed = {key: f"{scope}.{key.rpartition('.')[2]}" for key in inside}
            network.set_submodule(scope, nn.Linear(weight.shape[1], len(weight), len(inside) > 1))
            load_weights(network, {renamed.get(key, key): value for key, value in state.items()})
            return network, len(weight)
    count = len(state[f"{last}.weight"]) if f"{last}.weight" in state else 0
    network = build(count) if count else network
    load_weights(network, state)
    return network, count


def with_imagenet_names(model: SourceModel, subset: str) -> SourceModel:
    from timm.data import ImageNetInfo

    info = ImageNetInfo(subset)
    wordnet_ids = info.label_names()
    descriptions = [info.label_name_to_description(wordnet_id) for wordnet_id in wordnet_ids]
    classes = [description.split(",")[0] for description in descriptions]
    aliases = {wordnet_id: index for index, wordnet_id in enumerate(wordnet_ids)}
    aliases |= {text: index for index, text in enumerate(descriptions) if text != classes[index]}
    return replace(model, classes=classes, aliases=aliases)
