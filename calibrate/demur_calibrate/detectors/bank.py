"""`bank`: confidence in a second opinion, and linear SVMs for the errors that it cannot see.

Signals (signals/) are cross-fitted by group and expanded into hinges. Each member (members.py) is a
linear head on those, and the score shares the false rejects among them (budget.py).
"""

import numpy as np
from scipy.special import logsumexp

from demur_calibrate.detectors.budget import Budget
from demur_calibrate.detectors.examples import FEWEST_ERRORS, FOLDS, Examples, Fitted, Training
from demur_calibrate.detectors.heads import Matrix, side_by_side
from demur_calibrate.detectors.hinges import Hinges
from demur_calibrate.detectors.members import confidence_member, learnt_members, simple_members
from demur_calibrate.detectors.reasons import fit_reasons
from demur_calibrate.detectors.second_opinion import Opinion, common_classes, fit_opinion
from demur_calibrate.detectors.signals.joining import Signals, activations, new_graph
from demur_calibrate.detectors.signals.signal import Role, Rows
from demur_calibrate.figures.outcomes import GOOD
from demur_calibrate.folder.tensor_names import OWN_LOGITS
from demur_calibrate.graph.running import Session

# A stranger is supported by no class, or lies far from the one that it is given.
_STRANGENESS = {Role.SUPPORT: -1, Role.DISTANCE: 1}
# To every member but confidence, a class that DATA lacks looks like an error. For such an answer
# they keep this much of their shares, which still rejects what is far out.
_UNFAMILIAR_SHARE = 0.02


def fit_bank(training: Training) -> Fitted:
    examples = training.examples
    families, notes = _families(examples, training.attempted)
    x = activations(training.widths, examples)
    opinion = None if OWN_LOGITS in training.widths else fit_opinion(examples)
    signals = _cross_fitted(training, x, list(families.values()), opinion)
    layer = opinion.layer if opinion else None
    stage = Signals.fitted(training, x, examples.outcome == GOOD, list(families.values()), layer)

    hinges = Hinges.of(signals)
    expanded = hinges(signals)
    members = [confidence_member(hinges, stage, examples)]
    members += learnt_members(expanded, examples, families)
    members += simple_members(hinges, stage, examples)
    head = side_by_side([member.head for member in members])
    shares = np.array([member.share for member in members])
    budget = Budget.of(head(expanded), [member.kept for member in members], shares)
    strangeness = [hinges.line(stage.having(role)[0], sign) for role, sign in _STRANGENESS.items()]
    scores = logsumexp(budget(head(expanded)), 1)
    reasons, kinds = fit_reasons(expanded, scores, examples.outcome, strangeness)
    hinge_map, head, reasons = hinges.floored(signals, stage.having(Role.FLOORED), head, reasons)

    graph, row = new_graph(training.widths)
    signal_row = stage.add_to(graph, row)
    hinged = graph.op("Relu", graph.affine(signal_row, hinge_map.weights, hinge_map.bias))
    outputs = graph.affine(hinged, head.weights, head.bias)
    bent = graph.op("Relu", graph.affine(outputs, budget.knots.weights, budget.knots.bias))
    log_shares: str | Matrix = budget.slopes.bias
    if (common := common_classes(examples)) is not None and not common.all():
        cuts = np.outer(~common, np.arange(len(members)) > 0) * np.log(_UNFAMILIAR_SHARE)
        log_shares = graph.op("Gather", budget.slopes.bias + cuts, graph.predicted)
    terms = graph.log_sum_exp_terms(graph.op("Gemm", bent, budget.slopes.weights, log_shares))
    lead, kind = graph.top(graph.affine(hinged, reasons.weights, reasons.bias), 1)
    reason = graph.op("Gather", graph.constant(kinds, np.int32), graph.reshape(kind, -1))
    witnesses = {signal_row: signals.shape[1], outputs: len(members), lead: 1}
    return Fitted(
        graph.finish(terms, witnesses, reason),
        notes,
        layer,
        bool(opinion and opinion.answers_better),
    )


def _families(examples: Examples, attempted: frozenset[str]) -> tuple[dict[str, Rows], list[str]]:
    """The errors that each SVM learns. Misclassified images get none: they teach the second
    opinion, and an SVM on all the signals ranks them worse than that does."""
    wrong = examples.outcome == "misclassified"
    names = np.where(wrong, "misclassified", examples.member)
    families, notes = {}, []
    for name in sorted({"misclassified", *names[examples.is_error], *attempted}):
        errors = examples.is_error & (names == name)
        if errors.sum() < FEWEST_ERRORS or len(set(examples.folds(FOLDS)[errors])) < 2:
            notes.append(f"Too few {name} errors to learn from ({errors.sum()}); fitted without.")
        elif name != "misclassified":
            families[name] = errors
    return families, notes


def _cross_fitted(
    training: Training, x: Matrix, families: list[Rows], opinion: Opinion | None
) -> Matrix:
    """Each image's signals from a first stage that saw neither it nor its variants."""
    examples = training.examples
    folds, good, parts = examples.folds(FOLDS), examples.outcome == GOOD, []
    for fold in np.unique(folds):
        others = folds != fold
        layer = opinion.unaware[fold] if opinion else None
        learnt = [errors & others for errors in families]
        stage = Signals.fitted(training, x, good & others, learnt, layer)
        graph, row = new_graph(training.widths)
        model = graph.signals_model(signals=stage.add_to(graph, row))
        parts.append(Session(model)(examples[~others].features)["signals"])
    signals = np.empty((len(examples), parts[0].shape[1]))
    signals[np.argsort(folds, kind="stable")] = np.concatenate(parts)
    return signals
