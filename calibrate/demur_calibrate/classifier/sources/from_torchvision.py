"""torchvision:NAME, with the model's own preparation and class names."""

from demur.errors import DemurError
from demur.images.preparing import Preparation
from demur_calibrate.classifier.sources.imagenet import with_imagenet_names
from demur_calibrate.classifier.sources.source import SourceModel
from demur_calibrate.classifier.sources.weights import State, load_weights, output_count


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
    return with_imagenet_names(model, "imagenet-1k") if count == 1000 else model
