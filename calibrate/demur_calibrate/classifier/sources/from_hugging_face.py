"""hf:NAME, with its image processor and the model's class names."""

import warnings
from typing import Any

from PIL import Image

from demur.errors import DemurError
from demur_calibrate.classifier.own_preparation import OwnPreprocessing
from demur_calibrate.classifier.sources.from_timm import timm_preprocessing
from demur_calibrate.classifier.sources.hubs import with_imagenet_names
from demur_calibrate.classifier.sources.source import SourceModel
from demur_calibrate.classifier.sources.weights import Checkpoint, load_weights

_USUAL_CROP = 224 / 256  # some processors have it in their code, not in their configuration


def from_hugging_face(name: str, checkpoint: Checkpoint | None) -> SourceModel:
    try:
        import transformers
    except ModuleNotFoundError as error:
        raise DemurError("hf: models need transformers. Install demur's `hf` extra.") from error

    network, loading = transformers.AutoModelForImageClassification.from_pretrained(
        name, output_loading_info=True
    )
    task = network.config.problem_type
    if task == "regression" or (
        task == "multi_label_classification" and network.config.num_labels > 1
    ):
        raise DemurError(
            f"{name} was trained for {task.replace('_', ' ')}, so it does not choose one class for "
            "an image. demur guards single-label classifiers: choose one of those."
        )
    if checkpoint:
        load_weights(network, checkpoint.state)
        checkpoint.name_settings()
    elif loading["missing_keys"]:
        raise DemurError(
            f"{name} has no trained classification head ({min(loading['missing_keys'])} is "
            "missing). Choose an image-classification model, or give --weights."
        )
    elif unused := sorted(loading["unexpected_keys"]):
        warnings.warn(
            f"{name} has {len(unused):,} weights that its classifier does not use, such as "
            f"{unused[0]}. If it was trained with them, give its own class as file.py:factory.",
            stacklevel=2,
        )
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    preprocessing = processor_preprocessing(processor, getattr(network.config, "num_channels", 3))
    labels = [network.config.id2label[index] for index in range(network.config.num_labels)]
    model = SourceModel(network, preprocessing, labels)
    unnamed_timm = hasattr(processor, "data_config") and labels[0] == "LABEL_0"
    if len(labels) == 1000 and (labels[0].startswith("tench") or unnamed_timm):
        return with_imagenet_names(model, "imagenet-1k")
    return model


def processor_preprocessing(processor: Any, channels: int) -> OwnPreprocessing:
    if config := getattr(processor, "data_config", None):  # a wrapped timm model's
        return timm_preprocessing(config)
    size = {key: value for key, value in dict(processor.size or {}).items() if value}
    edges = [getattr(processor, "resize_short", None), size.get("shortest_edge")]
    covers = [(edge, edge) for edge in edges if edge]
    covers += [(size["height"], size["width"])] if "height" in size else []
    shares = (1, getattr(processor, "crop_pct", None) or _USUAL_CROP)
    resample = getattr(processor, "resample", Image.Resampling.BILINEAR)
    method: Any = getattr(resample, "name", None) or Image.Resampling(resample).name
    return OwnPreprocessing(
        lambda picture: processor(picture, return_tensors="pt")["pixel_values"][0],
        channels,
        [(int(height / share), int(width / share)) for share in shares for height, width in covers],
        method.lower().removesuffix("_exact"),
    )
