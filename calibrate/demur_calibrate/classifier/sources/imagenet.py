"""ImageNet's class names and WordNet ids, which every hub's models share."""

from dataclasses import replace

from demur_calibrate.classifier.sources.source import SourceModel


def with_imagenet_names(model: SourceModel, subset: str) -> SourceModel:
    from timm.data import ImageNetInfo

    info = ImageNetInfo(subset)
    wordnet_ids = info.label_names()
    descriptions = [info.label_name_to_description(wordnet_id) for wordnet_id in wordnet_ids]
    classes = [description.split(",")[0] for description in descriptions]
    aliases = {wordnet_id: index for index, wordnet_id in enumerate(wordnet_ids)}
    aliases |= {text: index for index, text in enumerate(descriptions) if text != classes[index]}
    return replace(model, classes=classes, aliases=aliases)
