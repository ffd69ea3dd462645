"""torchvision:NAME, with the model's own preprocessing and class names."""

from typing import Any

from torch import nn

from demur.errors import DemurError
from demur_calibrate.classifier.own_preparation import OwnPreprocessing
from demur_calibrate.classifier.sources.hubs import with_imagenet_names, with_stored_head
from demur_calibrate.classifier.sources.source import SourceModel
from demur_calibrate.classifier.sources.weights import Checkpoint

# torchvision builds these otherwise for its own weights, which fine-tuning starts from.
_AS_PRETRAINED = {"transform_input": True, "init_weights": False, "aux_logits": False}
_BUILT_WITH: dict[str, dict[str, Any]] = {
    "googlenet": _AS_PRETRAINED,
    "inception_v3": _AS_PRETRAINED,
}
_AUXILIARY = {"aux1", "aux2", "AuxLogits"}  # heads that only training runs


def from_torchvision(name: str, checkpoint: Checkpoint | None) -> SourceModel:
    from torchvision import models

    name, _, version = name.partition(".")
    weights = models.get_model_weights(name)[version or "DEFAULT"]
    if name not in models.list_models(models):
        raise DemurError(f"torchvision's {name} is no image classifier. demur guards only those.")
    preset = weights.transforms()
    options = _BUILT_WITH.get(name, {})
    if name.startswith("vit_"):
        options = {"image_size": preset.crop_size[0]}

    def build(classes: int) -> nn.Module:
        built: nn.Module = models.get_model(name, num_classes=classes, **options)
        return built

    if checkpoint is None:
        network, count = models.get_model(name, weights=weights), 1000
    else:
        state = checkpoint.state
        checkpoint.name_settings()
        needed = {key: state[key] for key in state if not _AUXILIARY & {*key.split(".")}}
        network, count = with_stored_head(build(1000), needed, build)
    cover = preset.resize_size[0], preset.resize_size[-1]
    model = SourceModel(network, OwnPreprocessing(preset, 3, [cover], preset.interpolation.value))
    return with_imagenet_names(model, "imagenet-1k") if count == 1000 else model
