"""The classifier, and the graph with taps that it is lowered to."""

from dataclasses import dataclass

from demur.data.image_set import ImageSet
from demur.errors import DemurError
from demur.format.card import Precision
from demur_calibrate.classifier.loading import Classifier, ClassNames, load_classifier
from demur_calibrate.classifier.lowered import Lowered, lower
from demur_calibrate.classifier.sources.table import ModelLike
from demur_calibrate.options import InputOptions, PathLike
from demur_calibrate.progress import progress_bar
from demur_calibrate.stages.request import DetectorChoice


@dataclass(frozen=True)
class Network:
    classifier: Classifier  # its classes, its input, and the float network that attacks aim at
    graph: Lowered  # from uint8 images to logits and taps


def load_network(
    model: ModelLike,
    weights: PathLike | None,
    classes: ClassNames,
    input_options: InputOptions,
    data: ImageSet,
    choice: DetectorChoice,
    seed: int,
    progress: bool,
) -> Network:
    """The user's model, in its own precision and with one look."""
    with progress_bar("Lowering the model", 1, progress) as bar:
        classifier = load_classifier(model, data, input_options, weights, classes)
        graph = lower(classifier, choice.taps, choice.detector.needs_dropout, seed)
        bar.update()
    return Network(classifier, graph)


def check_precision(network: Network, precision: Precision) -> None:
    own = network.graph.precision
    if own != "fp32" and precision not in ("fp32", own):
        raise DemurError(f"The model is already {own}. Leave --precision out.")
