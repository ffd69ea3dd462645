"""Models by name from timm, torchvision and Hugging Face, with their own preparation."""

from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from demur.errors import DemurError
from demur.images.preparing import Preparation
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
    return _with_imagenet_names(model, subset) if subset else model


def from_torchvision(name: str, state: State | None) -> SourceModel:
    from torchvision import models

    name, _, version = name.partition(".")
    weights = models.get_model_weights(name)[version or "DEFAULT"]
    if name not in models.list_models(models):
        raise DemurError(f"torchvision's {name} is no image classifier. demur guards only those.")
    network = models.get_model(name, weights=weights if state is None else None)
    count = 1000
    if state is not None:
        count = output_count(network, state) or count
        network = models.get_model(name, num_classes=count)
        load_weights(network, state)
    preset = weights.transforms()
    size, cover = preset.crop_size[0], preset.resize_size[0]
    preparation = Preparation(size, size, 3, "crop", preset.interpolation.value, (cover, cover))
    model = SourceModel(network, preparation, tuple(preset.mean), tuple(preset.std))
    return _with_imagenet_names(model, "imagenet-1k") if count == 1000 else model


def from_hugging_face(name: str, state: State | None) -> SourceModel:
    try:
        import transformers
    except ModuleNotFoundError as error:
        raise DemurError("hf: models need transformers. Install demur's `hf` extra.") from error

    network, loading = transformers.AutoModelForImageClassification.from_pretrained(
        name, output_loading_info=True
    )
    if state is not None:
        load_weights(network, state)
    elif loading["missing_keys"]:
        raise DemurError(
            f"{name} has no trained classification head ({min(loading['missing_keys'])} is "
            "missing). Choose an image-classification model, or give --weights."
        )
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    channels = getattr(network.config, "num_channels", 3)
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    # Ours scales pixels by 1/255, whatever the processor does.
    scale = 255 * processor.rescale_factor if processor.do_rescale else 255
    labels = [network.config.id2label[index] for index in range(network.config.num_labels)]
    model = SourceModel(
        network,
        _processor_preparation(processor, channels),
        tuple((np.atleast_1d(mean) / scale).tolist()),
        tuple((np.atleast_1d(std) / scale).tolist()),
        classes=labels,
    )
    if len(labels) == 1000 and labels[0].startswith("tench"):
        return _with_imagenet_names(model, "imagenet-1k")
    return model


def _processor_preparation(processor: Any, channels: Any) -> Preparation:
    size = dict(processor.size)
    method: Any = Image.Resampling(int(processor.resample)).name.lower()
    edge, crop_share = size.get("shortest_edge"), getattr(processor, "crop_pct", None)
    if edge and crop_share:  # ConvNeXt's processor, which stops cropping at 384 px
        cover = int(edge / crop_share)
        resize: Any = "crop" if edge < 384 else "stretch"
        return Preparation(
            edge, edge, channels, resize, method, (cover, cover) if edge < 384 else None, "floor"
        )
    cover_size = (edge, edge) if edge else (size["height"], size["width"])
    height, width = cover_size
    if getattr(processor, "do_center_crop", False):
        height, width = processor.crop_size["height"], processor.crop_size["width"]
    return Preparation(
        height, width, channels, "crop" if edge else "stretch", method, cover_size, "floor"
    )


def _with_imagenet_names(model: SourceModel, subset: str) -> SourceModel:
    from timm.data import ImageNetInfo

    info = ImageNetInfo(subset)
    wordnet_ids = info.label_names()
    descriptions = [info.label_name_to_description(wordnet_id) for wordnet_id in wordnet_ids]
    classes = [description.split(",")[0] for description in descriptions]
    aliases = {wordnet_id: index for index, wordnet_id in enumerate(wordnet_ids)}
    aliases |= {text: index for index, text in enumerate(descriptions) if text != classes[index]}
    return replace(model, classes=classes, aliases=aliases)
