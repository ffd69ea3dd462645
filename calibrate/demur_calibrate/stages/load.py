"""Load the classifier, and lower it to a graph with taps."""

from collections.abc import Sequence

from demur.data.image_set import ImageSet
from demur_calibrate.classifier.loading import Classifier, ClassNames, load_classifier
from demur_calibrate.classifier.lowered import Lowered, lower
from demur_calibrate.classifier.sources.table import ModelLike
from demur_calibrate.options import InputOptions, PathLike
from demur_calibrate.progress import progress_bar


def load_and_lower(
    model: ModelLike,
    data: ImageSet,
    input_options: InputOptions,
    weights: PathLike | None,
    classes: ClassNames,
    taps: Sequence[str],
    dropout_passes: bool,
    seed: int,
    progress: bool,
) -> tuple[Classifier, Lowered]:
    with progress_bar("Lowering the model", 1, progress) as bar:
        classifier = load_classifier(model, data, input_options, weights, classes)
        lowered = lower(classifier, taps, dropout_passes, seed)
        bar.update()
    return classifier, lowered
