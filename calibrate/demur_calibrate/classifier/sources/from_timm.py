"""timm:NAME, with the model's own preparation and class names."""

from dataclasses import replace
from typing import Any

from demur.images.preparing import Preparation
from demur_calibrate.classifier.sources.imagenet import with_imagenet_names
from demur_calibrate.classifier.sources.source import SourceModel
from demur_calibrate.classifier.sources.weights import State, load_weights, output_count


def from_timm(name: str, state: State | None) -> SourceModel:
    import timm

    network = timm.create_model(name, pretrained=state is None)
    if state is not None:
        network = timm.create_model(name, num_classes=output_count(network, state))
        load_weights(network, state)
    config = timm.data.resolve_model_data_config(network)
    channels, height, width = config["input_size"]
    cover = int(height / config["crop_pct"]), int(width / config["crop_pct"])
    preparation = Preparation(height, width, channels, "crop", config["interpolation"], cover)
    if config["crop_mode"] != "center":
        resize: Any = {"squash": "stretch", "border": "pad"}[config["crop_mode"]]
        preparation = replace(preparation, resize=resize)
    model = SourceModel(network, preparation, tuple(config["mean"]), tuple(config["std"]))
    if network.num_classes != network.pretrained_cfg.get("num_classes"):
        return model
    if names := network.pretrained_cfg.get("label_names"):
        return replace(model, classes=list(names))
    subset = timm.data.infer_imagenet_subset(network)
    return with_imagenet_names(model, subset) if subset else model
