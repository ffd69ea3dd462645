"""A last layer that is refitted on the user's own labels, as a correction to the logits z.

A camera unlike the training set's causes systematic mistakes, which the taps x can predict and z
cannot. With y the one-hot labels, the fit has three steps:

    t   = the temperature scaling that makes softmax(t z) likeliest     Guo et al. 2017
    r_k = a ridge regression of y - softmax(t z) on x, for each penalty k
    z'  = a z + sum(b_k r_k(x))

Each r_k is one step of gradient boosting from the classifier's own logits. The weights a and b_k
are at least 0, and make the labels likeliest under cross-validated r_k (stacking: Breiman 1996). So
z' shrinks towards z by as much as cross-validation says, and is t z where the taps predict nothing.

It must not learn DATA's mix of classes. So every class weighs about alike, and where z answers with
a class that DATA lacks, it is left alone.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.linear_model import Ridge

from demur.promises.promise import DEFAULT_RATE, Mask
from demur_calibrate.arrays import Features, Indices
from demur_calibrate.classifier.refitted import TAPS, Layer, taps_of
from demur_calibrate.data.split import FOLDS
from demur_calibrate.detectors.examples import Examples
from demur_calibrate.detectors.heads import QUIET_CHANNEL, Linear, Matrix, Scaler
from demur_calibrate.figures.metrics import is_clear, softmax_doubt
from demur_calibrate.figures.outcomes import CONFIRMED, GOOD
from demur_calibrate.tensor_names import OWN_LOGITS, second

# Ridge penalties, times the number of taps. Some cameras move x along its main directions, which
# the strong one learns, and others along its quiet ones.
PENALTIES = (0.03, 1.0)
_FEWEST_GROUPS = 2  # of a class: one to learn from, and one to try that on
_AMPLE_GROUPS = 100  # of a class, which is then never rare
_TEACHABLE = 1 / 10  # of the median class's groups. With fewer, too little is learnt to judge it
_COMMON = 1 / 3  # of the same. With fewer, a class is rare
_IMAGINED = 2  # images added to each class's count, so that a handful does not weigh as a thousand
_PRIOR_PRECISION = 10  # of a normal prior on each b_k, for an r_k of spread 1


@dataclass(frozen=True)
class Opinion:
    layer: Layer
    unaware: list[Layer]  # for each fold, with ridge regressions that left it out
    answers_better: bool = False  # than the classifier does, clearly

    def without(self, fold: int | None) -> Layer:
        return self.layer if fold is None else self.unaware[fold]

    def cross_fitted(self, x: Matrix, logits: Matrix, folds: Indices) -> Matrix:
        """Each row's refitted logits, from the layer that did not see its fold."""
        refitted = np.empty_like(logits)
        for fold in np.unique(folds):
            refitted[folds == fold] = self.unaware[fold](x[folds == fold], logits[folds == fold])
        return refitted

    def as_if_unseen(self, features: Features, folds: Indices) -> Features:
        """The features of a graph that answers with this layer, with cross-fitted logits.

        The layer is too often right on the images that it learnt. A detector of its mistakes must
        learn from the answers of one that did not see them.
        """
        logits = self.cross_fitted(taps_of(features), features[OWN_LOGITS], folds)
        features = features | {"logits": logits}
        if second("logits") in features:
            x = taps_of({tap: features[second(tap)] for tap in TAPS if tap in features})
            features[second("logits")] = self.cross_fitted(x, features[second(OWN_LOGITS)], folds)
        return features


def fit_opinion(examples: Examples) -> Opinion | None:
    """The second opinion. None where groups are too few, or it has shrunk to the logits."""
    if "misclassified" not in examples.outcome:
        return None  # it could only learn to reorder right answers
    opinion = refit_last_layer(examples)
    if opinion is None or not opinion.layer.weights.any():
        return None
    labelled = _is_labelled(examples)
    x, logits = _mean_of_looks(examples[labelled].features)
    refitted = opinion.cross_fitted(x, logits, examples.fold[labelled])
    labels, answers = examples.label[labelled], examples.features["logits"].argmax(1)[labelled]
    was_right, is_right = answers == labels, refitted.argmax(1) == labels
    mended = is_right.astype(float) - was_right
    opinion = replace(opinion, answers_better=is_clear(mended, examples.group[labelled]))

    known = opinion.layer.known
    if known.all():
        return opinion
    right = known[labels] & was_right
    doubts = softmax_doubt(refitted[right], answers[right])
    scale = _scale_as_sure(doubts, logits[right], opinion.layer.own_scale)
    return replace(
        opinion,
        layer=replace(opinion.layer, own_scale=scale),
        unaware=[replace(layer, own_scale=scale) for layer in opinion.unaware],
    )


def refit_last_layer(examples: Examples) -> Opinion | None:
    """z' of the labelled examples, which may be just t z. None where groups are too few."""
    known = teachable_classes(examples)
    # It has no say in other answers, and a stray label of another class would weigh far too much.
    answers = examples.features["logits"].argmax(1)
    taught = _is_labelled(examples) & known[answers] & known[examples.label]
    labels, folds = examples.label[taught], examples.fold[taught]
    if len(set(folds)) < 2:
        return None
    x, logits = _mean_of_looks(examples[taught].features)
    weights = 1 / (np.bincount(labels) + _IMAGINED)[labels]
    weights /= weights.mean()
    groups = len(set(examples.group[taught]))

    [own_scale] = _stack([logits], labels, weights, groups)
    residuals = -softmax(own_scale * logits, 1).astype(np.float32)
    residuals[np.arange(len(labels)), labels] += 1
    scaler = Scaler.of(x, QUIET_CHANNEL)
    x = scaler(x)

    by_fold = [_ridges(x, residuals, weights, folds != fold) for fold in range(FOLDS)]
    of_all = _ridges(x, residuals, weights, np.ones(len(x), bool))
    corrections = np.zeros((len(PENALTIES), *logits.shape), np.float32)
    for fold, own in enumerate(by_fold):
        for correction, ridge in zip(corrections, own, strict=True):
            correction[folds == fold] = ridge(x[folds == fold])
    del x, residuals  # a wide network needs that memory for the next step
    scale, *shares = _stack([logits, *corrections], labels, weights, groups)

    def layer_of(ridges: list[Linear]) -> Layer:
        correction = Linear(
            np.tensordot(shares, [ridge.weights for ridge in ridges], 1),
            np.dot(shares, [ridge.bias for ridge in ridges]),
        ).after(scaler)
        return Layer(scale, correction.weights, correction.bias, known, own_scale)

    return Opinion(layer_of(of_all), [*map(layer_of, by_fold)])


def _ridges(x: Matrix, residuals: Matrix, weights: Matrix, rows: Mask) -> list[Linear]:
    """The ridge regression of these rows' residuals on x, at each penalty."""
    fits = [
        Ridge(penalty * x.shape[1], copy_X=False).fit(x[rows], residuals[rows], weights[rows])
        for penalty in PENALTIES
    ]
    return [Linear(fit.coef_.T, fit.intercept_) for fit in fits]


def teachable_classes(examples: Examples) -> Mask:
    """The classes that the second opinion learns. There are none if they have fewer groups each
    than there are folds, since cross-validation can then show nothing."""
    groups = _groups_by_class(examples)
    shown = _have_share(groups, _TEACHABLE)
    if shown.sum() < 2 or groups[shown].mean() < FOLDS:
        return np.zeros_like(shown)
    return shown


def common_classes(examples: Examples) -> Mask:
    """The classes that are not rare in DATA. Where all are, no class stands out, so all count."""
    groups = _groups_by_class(examples)
    if not teachable_classes(examples).any():
        return np.ones(len(groups), bool)
    return _have_share(groups, _COMMON)


def _have_share(groups: Indices, share: float) -> Mask:
    """The classes with at least this share of the median class's groups. That bar is kept between
    _FEWEST_GROUPS and _AMPLE_GROUPS."""
    usual = np.median(groups[groups > 0]) if groups.any() else 0
    return np.asarray(groups >= np.clip(share * usual, _FEWEST_GROUPS, _AMPLE_GROUPS))


def _is_labelled(examples: Examples) -> Mask:
    return np.isin(examples.outcome, (GOOD, "misclassified", CONFIRMED))


def _groups_by_class(examples: Examples) -> Indices:
    pairs = np.unique(np.c_[examples.label, examples.group][_is_labelled(examples)], axis=0)
    return np.bincount(pairs[:, 0], minlength=examples.features["logits"].shape[1])


def _mean_of_looks(features: Features) -> tuple[Matrix, Matrix]:
    """The taps and the logits; with a second look, their means."""
    if second("logits") in features:
        names = [name for name in ("logits", *TAPS) if name in features]
        features = {name: (features[name] + features[second(name)]) / 2 for name in names}
    return taps_of(features), features["logits"]


def _stack(logits: list[Matrix], labels: Indices, weights: Matrix, groups: int) -> list[float]:
    """The factors c >= 0 that minimise the mean cross-entropy of softmax(sum(c_k logits_k)).

    Each of `logits` is images x classes, and `weights` are the images'. The labels are smoothed
    by one group's worth, so that c stays finite where none is wrong. Every factor but the first
    has a prior at 0, which counts for less as there are more groups.
    """
    parts = np.array(logits, np.float64)
    parts -= parts.mean(2, keepdims=True)
    spreads = np.array([part.std() for part in parts]) + 1e-12  # logits can run to thousands
    parts /= spreads[:, None, None]
    targets = np.full(parts.shape[1:], 1 / groups / parts.shape[2])
    targets[np.arange(len(labels)), labels] += 1 - 1 / groups
    shares = (weights / weights.sum())[:, None]
    penalties = np.r_[0, np.full(len(parts) - 1, _PRIOR_PRECISION / groups)]

    def loss_and_gradient(factors: Matrix) -> tuple[float, Matrix]:
        logs = log_softmax(np.tensordot(factors, parts, 1), 1)
        gradient = np.tensordot(parts, shares * (np.exp(logs) - targets), 2)
        loss = -float((shares * targets * logs).sum())
        return loss + float(penalties @ factors**2) / 2, gradient + penalties * factors

    found = minimize(
        loss_and_gradient, np.ones(len(parts)), jac=True, bounds=[(0, None)] * len(parts)
    )
    return [float(factor) for factor in found.x / spreads]


def _scale_as_sure(doubts: Matrix, logits: Matrix, least: float) -> float:
    """The least factor on the logits under which their right answers are as sure as the refit's,
    whose `doubts` are given, at a usual threshold.

    The refit makes right answers surer, and the threshold follows. The logits judge the classes
    that DATA lacks, whose right answers would otherwise be rejected more often.
    """
    wanted, answers = np.quantile(doubts, 1 - DEFAULT_RATE), logits.argmax(1)
    for scale in least * np.geomspace(1, 30, 50):
        if np.quantile(softmax_doubt(scale * logits, answers), 1 - DEFAULT_RATE) <= wanted:
            break
    return float(scale)
