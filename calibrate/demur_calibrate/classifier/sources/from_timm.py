"""timm:NAME, with the model's own preprocessing and class names."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from demur.errors import DemurError
from demur_calibrate.classifier.own_preparation import OwnPreprocessing
from demur_calibrate.classifier.sources.hubs import with_imagenet_names, with_stored_head
from demur_calibrate.classifier.sources.source import SourceModel
from demur_calibrate.classifier.sources.weights import Checkpoint

# What timm's training script passes on from its options, by the name that it saves each under.
_BUILDING = {"gp": "global_pool", "bn_eps": "bn_eps", "in_chans": "in_chans"}
_PREPARING = ("img_size", "input_size", "in_chans", "mean", "std", "interpolation", "crop_pct")
_READ_FILES = ("checkpoint_path", "cache_dir", "pretrained")  # a checkpoint may name no other


def from_timm(name: str, checkpoint: Checkpoint | None) -> SourceModel:
    import timm

    settings = checkpoint.settings if checkpoint and checkpoint.architecture else {}
    if checkpoint and checkpoint.architecture:
        name = _as_trained(name, checkpoint.architecture)
    options = _build_options(settings)
    network: Any = timm.create_model(name, pretrained=checkpoint is None, **options)
    count = network.num_classes
    if checkpoint:
        network, count = with_stored_head(
            network,
            checkpoint.state,
            lambda classes: timm.create_model(name, **options | {"num_classes": classes}),
        )
        checkpoint.name_settings([*_BUILDING, *_PREPARING, "model_kwargs"] if settings else ())
    preparing = {key: settings[key] for key in _PREPARING if settings.get(key)}
    config = timm.data.resolve_model_data_config(network, preparing)
    model = SourceModel(network, timm_preprocessing(config))
    if count != network.pretrained_cfg.get("num_classes"):
        return model
    if names := network.pretrained_cfg.get("label_names"):
        if isinstance(names, Mapping):  # by index, which JSON turns into text; it may have gaps
            names = [names.get(str(at), names.get(at, at)) for at in range(count)]
        return replace(model, classes=[*map(str, names)])
    subset = timm.data.infer_imagenet_subset(network)
    return with_imagenet_names(model, subset) if subset else model


def _as_trained(name: str, trained: str) -> str:
    """The tag after the dot decides the preprocessing, and two architectures can share shapes."""
    import timm

    if not (timm.is_model(name) and timm.is_model(trained)):
        return name
    if name.partition(".")[0] != trained.partition(".")[0]:
        raise DemurError(f"The checkpoint was trained as {trained}. Give timm:{trained}.")
    return name if "." in name else trained


def _build_options(settings: Mapping[str, Any]) -> dict[str, Any]:
    options = {ours: settings[key] for key, ours in _BUILDING.items() if settings.get(key)}
    if settings.get("input_size"):
        options.setdefault("in_chans", settings["input_size"][0])
    further = settings.get("model_kwargs") or {}
    return options | {key: further[key] for key in further if not key.startswith(_READ_FILES)}


def timm_preprocessing(config: Mapping[str, Any]) -> OwnPreprocessing:
    from timm.data import create_transform

    channels, height, width = config["input_size"]
    cover = int(height / config["crop_pct"]), int(width / config["crop_pct"])
    return OwnPreprocessing(create_transform(**config), channels, [cover], config["interpolation"])
