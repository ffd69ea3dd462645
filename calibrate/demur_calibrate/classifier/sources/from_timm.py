"""timm:NAME, with the model's own preprocessing and class names."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from demur_calibrate.classifier.own_preparation import OwnPreprocessing
from demur_calibrate.classifier.sources.heads import with_stored_head
from demur_calibrate.classifier.sources.imagenet import with_imagenet_names
from demur_calibrate.classifier.sources.source import SourceModel
from demur_calibrate.classifier.sources.weights import State


def from_timm(name: str, state: State | None) -> SourceModel:
    import timm

    network: Any = timm.create_model(name, pretrained=state is None)
    count = network.num_classes
    if state is not None:
        network, count = with_stored_head(
            network, state, lambda classes: timm.create_model(name, num_classes=classes)
        )
    model = SourceModel(network, timm_preprocessing(timm.data.resolve_model_data_config(network)))
    if count != network.pretrained_cfg.get("num_classes"):
        return model
    if names := network.pretrained_cfg.get("label_names"):
        if isinstance(names, Mapping):  # by index, which JSON turns into text; it may have gaps
            names = [names.get(str(at), names.get(at, at)) for at in range(count)]
        return replace(model, classes=[*map(str, names)])
    subset = timm.data.infer_imagenet_subset(network)
    return with_imagenet_names(model, subset) if subset else model


def timm_preprocessing(config: Mapping[str, Any]) -> OwnPreprocessing:
    from timm.data import create_transform

    channels, height, width = config["input_size"]
    cover = int(height / config["crop_pct"]), int(width / config["crop_pct"])
    return OwnPreprocessing(create_transform(**config), channels, [cover], config["interpolation"])
