"""`bank`: confidence in a second opinion, and linear SVMs for the errors that it cannot see.

Signals (signals/) are cross-fitted by group and expanded into hinges. Each member (members.py) is a
linear head on those, and the score shares the false rejects among them (p_values.py).
"""

from dataclasses import dataclass

import numpy as np
import onnx
from scipy.special import logsumexp

from demur.promises.promise import Mask
from demur_calibrate.detectors.examples import FEWEST_ERRORS, Examples, Fitted, Training
from demur_calibrate.detectors.heads import Linear, Matrix, side_by_side
from demur_calibrate.detectors.hinges import Hinges
from demur_calibrate.detectors.members import confidence_member, learnt_members, simple_members
from demur_calibrate.detectors.p_values import WeightedPValues
from demur_calibrate.detectors.reasons import fit_reasons
from demur_calibrate.detectors.second_opinion import Opinion, common_classes, fit_opinion
from demur_calibrate.detectors.signals.joining import Signals, activations, new_graph
from demur_calibrate.detectors.signals.signal import LOG_ODDS, Role
from demur_calibrate.figures.outcomes import GOOD
from demur_calibrate.folder.tensor_names import OWN_LOGITS
from demur_calibrate.graph.running import Session

# A stranger is supported by no class, or lies far from the one that it is given.
_STRANGENESS = {Role.SUPPORT: -1, Role.DISTANCE: 1}
# To every member but confidence, a class that DATA lacks looks like an error. For such an answer
# they keep this much of their shares, which still rejects what is far out.
_UNFAMILIAR_SHARE = 0.02
_NO_OPINION = (
    "The classes have too few labelled groups each to teach the detector the classifier's "
    "mistakes on your images. With about ten each, it can learn them."
)


@dataclass(frozen=True)
class _Heads:
    """Everything after the signals."""

    hinges: Linear
    members: Linear  # on the hinges, as the reasons are
    p_values: WeightedPValues
    reasons: Linear
    kinds: list[int]  # of each reason


def fit_bank(training: Training) -> Fitted:
    examples = training.examples
    errors, notes = _errors_by_member(examples, training.attempted)
    x = activations(training.widths, examples)
    opinion = None if OWN_LOGITS in training.widths else fit_opinion(examples)
    if common_classes(examples) is None:
        notes.append(_NO_OPINION)
    signals = _cross_fitted(training, x, list(errors.values()), opinion)
    layer = opinion.layer if opinion else None
    stage = Signals.fitted(training, x, examples.outcome == GOOD, list(errors.values()), layer)
    model = _as_graph(training, stage, _fit_heads(signals, stage, examples, errors))
    return Fitted(model, notes, layer, bool(opinion and opinion.answers_better))


def _fit_heads(
    signals: Matrix, stage: Signals, examples: Examples, errors: dict[str, Mask]
) -> _Heads:
    hinges = Hinges.of(signals)
    expanded = hinges(signals)
    members = [confidence_member(hinges, stage, examples)]
    members += learnt_members(expanded, examples, errors)
    members += simple_members(hinges, stage, examples)
    head = side_by_side([member.head for member in members])
    shares = np.array([member.share for member in members])
    p_values = WeightedPValues.of(head(expanded), [member.kept for member in members], shares)
    strangeness = [hinges.line(stage.having(role)[0], sign) for role, sign in _STRANGENESS.items()]
    scores = logsumexp(p_values(head(expanded)), 1)
    reasons, kinds = fit_reasons(expanded, scores, examples.outcome, strangeness)
    hinge_map, head, reasons = hinges.floored(signals, stage.having(Role.FLOORED), head, reasons)
    return _Heads(hinge_map, head, p_values, reasons, kinds)


def _as_graph(training: Training, stage: Signals, heads: _Heads) -> onnx.ModelProto:
    graph, row = new_graph(training.widths)

    def rectified(x: str, layer: Linear) -> str:
        return graph.op("Relu", graph.affine(x, layer.weights, layer.bias))

    terms, signals = stage.add_to(graph, row)
    hinges = signals.then(heads.hinges).padded(0, 1, 1.0)  # a constant one, for the reasons' bias
    hinged, knots = rectified(terms, hinges), heads.members.then(heads.p_values.knots)
    bent = rectified(hinged, Linear(np.pad(knots.weights, [(0, 1), (0, 0)]), knots.bias))
    dead = graph.dead(training.dead_rule, len(heads.kinds)) if training.dead_rule else None
    margins = np.vstack([heads.reasons.weights, heads.reasons.bias])
    lead, reason = graph.reason(hinged, margins, heads.kinds, dead)

    slopes = heads.p_values.slopes
    log_shares: str | Matrix = slopes.bias
    if (common := common_classes(training.examples)) is not None and not common.all():
        cuts = np.outer(~common, np.arange(len(slopes.bias)) > 0) * np.log(_UNFAMILIAR_SHARE)
        log_shares = graph.op("Gather", slopes.bias + cuts, graph.predicted)
    witnesses = {terms: len(signals.weights), hinged: len(hinges.bias), lead: 1}
    surprises = graph.op("Gemm", *graph.watched(bent, slopes.weights, witnesses, dead), log_shares)
    graph.log_sum_exp(surprises, output="score")
    log_odds = signals.weights[:, list(stage.columns).index(LOG_ODDS)]
    return graph.decided(graph.op("MatMul", terms, log_odds), reason)


def _errors_by_member(
    examples: Examples, attempted: frozenset[str]
) -> tuple[dict[str, Mask], list[str]]:
    """The errors that each SVM learns. Misclassified images get none: they teach the second
    opinion, and an SVM on all the signals ranks them worse than that does."""
    wrong = examples.outcome == "misclassified"
    names = np.where(wrong, "misclassified", examples.member)
    learnt, notes = {}, []
    for name in sorted({"misclassified", *names[examples.is_error], *attempted}):
        errors = examples.is_error & (names == name)
        if errors.sum() < FEWEST_ERRORS or len(set(examples.fold[errors])) < 2:
            notes.append(f"Too few {name} errors to learn from ({errors.sum()}); fitted without.")
        elif name != "misclassified":
            learnt[name] = errors
    return learnt, notes


def _cross_fitted(
    training: Training, x: Matrix, errors: list[Mask], opinion: Opinion | None
) -> Matrix:
    """Each image's signals from a first stage that saw neither it nor its variants."""
    examples = training.examples
    folds, good, parts = examples.fold, examples.outcome == GOOD, []
    for fold in np.unique(folds):
        others = folds != fold
        layer = opinion.unaware[fold] if opinion else None
        learnt = [own & others for own in errors]
        stage = Signals.fitted(training, x, good & others, learnt, layer)
        graph, row = new_graph(training.widths)
        terms, columns = stage.add_to(graph, row)
        model = graph.signals_model(signals=graph.affine(terms, columns.weights, columns.bias))
        parts.append(Session(model)(examples[~others].features)["signals"])
    signals = np.empty((len(examples), parts[0].shape[1]))
    signals[np.argsort(folds, kind="stable")] = np.concatenate(parts)
    return signals
