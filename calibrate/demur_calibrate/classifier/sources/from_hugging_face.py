"""hf:NAME, with its image processor's preparation and the model's class names."""

from typing import Any

import numpy as np
from PIL import Image

from demur.errors import DemurError
from demur.images.preparing import Preparation
from demur_calibrate.classifier.sources.imagenet import with_imagenet_names
from demur_calibrate.classifier.sources.source import SourceModel
from demur_calibrate.classifier.sources.weights import State, load_weights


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
        processor_preparation(processor, channels),
        tuple((np.atleast_1d(mean) / scale).tolist()),
        tuple((np.atleast_1d(std) / scale).tolist()),
        classes=labels,
    )
    if len(labels) == 1000 and labels[0].startswith("tench"):
        return with_imagenet_names(model, "imagenet-1k")
    return model


def processor_preparation(processor: Any, channels: Any) -> Preparation:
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
