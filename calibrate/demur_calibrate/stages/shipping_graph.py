"""The graph that ships: at its precision, with any learnt answer or second look."""

from dataclasses import dataclass
from functools import partial

from demur.format.card import Precision
from demur_calibrate.activations import sanity
from demur_calibrate.activations.collection import Collection
from demur_calibrate.activations.harvest import Harvest, Harvests
from demur_calibrate.classifier.refitted import as_classifier, with_refit
from demur_calibrate.classifier.second_look import with_second_look
from demur_calibrate.data.split import Split
from demur_calibrate.detectors.second_opinion import Opinion
from demur_calibrate.families.family import given_families
from demur_calibrate.families.plan import Planner
from demur_calibrate.stages.converted_graph import at_precision
from demur_calibrate.stages.fit_examples import AsIfUnseen
from demur_calibrate.stages.network import Network
from demur_calibrate.stages.refitted_layer import NOTHING_TO_GAIN, better_answer
from demur_calibrate.stages.second_view import choose_view
from demur_calibrate.stages.tuned_network import Tuning


@dataclass(frozen=True)
class Shipping:
    network: Network
    refit: Opinion | None  # the refitted layer, where it gives the answer
    tuning: Tuning | None  # where a fine-tuned network gives it
    notes: list[str]

    @property
    def as_if_unseen(self) -> AsIfUnseen | None:
        """None where the answer is the classifier's own."""
        refit = self.refit
        if self.tuning:
            return partial(self.tuning.as_if_unseen, view=self.network.graph.view)
        if refit:
            return lambda family, positions, features, folds: refit.as_if_unseen(features, folds)
        return None


def build_graph(
    network: Network,
    tuning: Tuning | None,
    harvests: Harvests,
    planner: Planner,
    split: Split,
    precision: Precision,
    refit: bool,
    looks: int,
    progress: bool,
) -> Shipping:
    """With a `tuning`, its network takes the place of `network`, and needs no refit."""
    if tuning:
        if precision == "fp32":
            precision = network.graph.precision  # a float16 model is trained in float32
        network, refit = tuning.network, False
    classifier, in_float = network.classifier, network.graph
    graph, notes = at_precision(in_float, precision, harvests, planner.always_fitted, progress)
    images, rows = harvests.images, harvests.images.with_class
    # A tuned network has learnt any misnaming, so only the classifier's own answers show it.
    answers = tuning.own_answers if tuning else harvests.of(graph).answers
    misnamed = sanity.misnamed_classes_note(answers[rows], images.labels[rows], classifier.classes)

    answer = _refitted(harvests.of(graph), planner, split) if refit else None
    if answer:
        aimed_at: Opinion | None = answer
        if graph is not in_float and planner.wanted.attacks:
            # Attacks need gradients, so they aim at the float network's own refit.
            aimed_at = _refitted(harvests.of(in_float), planner, split)
        if aimed_at:
            classifier = as_classifier(with_refit(in_float, aimed_at.layer), classifier)
        graph = with_refit(graph, answer.layer)
    elif refit:
        notes.append(NOTHING_TO_GAIN)

    if looks == 2:
        view = choose_view(harvests.of(in_float), split)
        graph = with_second_look(graph, view, classifier.preparation, classifier.tensor)
    return Shipping(Network(classifier, graph), answer, tuning, misnamed + notes)


def _refitted(harvest: Harvest, planner: Planner, split: Split) -> Opinion | None:
    given = given_families(harvest.images)
    taught = given + planner.changed_copies(given)
    harvest.gather("Refitting", taught)
    return better_answer(Collection(harvest, split, taught))
