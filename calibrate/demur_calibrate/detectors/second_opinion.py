"""A last layer that is refitted on the user's own labels, as a correction to the logits z:

    z' = a z + b + W x

x is the penultimate layer and the taps. The loss is cross-entropy with an L2 penalty on W and b,
whose strength is chosen by cross-validation over groups. A camera unlike the training set's causes
systematic mistakes, which z' shows and z cannot. Some cameras move x along its main directions and
others along its quiet ones, so z' is the mean of two fits: on standardised x, and on whitened x.

It must not learn DATA's mix of classes. So every class weighs about alike, and the refit only moves
probability among the classes that are common in DATA: the others keep what z gives them.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax

from demur.promises.promise import DEFAULT_RATE
from demur_calibrate.arrays import Features, Indices
from demur_calibrate.classifier.refitted import TAPS, Layer, taps_of
from demur_calibrate.data.split import FOLDS
from demur_calibrate.detectors.examples import Examples
from demur_calibrate.detectors.heads import Linear, Matrix, Scaler
from demur_calibrate.figures.metrics import augrc, is_clear, softmax_doubt
from demur_calibrate.figures.outcomes import CONFIRMED, GOOD
from demur_calibrate.folder.tensor_names import OWN_LOGITS, second

# A class is rare under a third of the usual number of groups, within these limits.
_RARE, _FEWEST_GROUPS, _AMPLE_GROUPS = 1 / 3, 2, 100
_IMAGINED = 5  # images added to each class's count, so that a handful does not weigh as a thousand
_QUIET = 0.05  # of the mean variance: whitening lifts no direction as if it had less
_PENALTIES = 10 ** np.arange(3.5, -1, -0.5)  # against the summed loss, strongest first


@dataclass(frozen=True)
class Opinion:
    layer: Layer
    unaware: list[Layer]  # for each fold, one that never saw it
    answers_better: bool  # than the classifier does

    def as_if_unseen(self, features: Features, folds: Indices) -> Features:
        """The layer is too often right on the images that it learnt. A detector of its mistakes
        must learn from the answers of one that did not see them."""
        features = dict(features)
        for look in (str, second) if second("logits") in features else (str,):
            x = taps_of({tap: features[look(tap)] for tap in TAPS if tap in features})
            features[look("logits")] = cross_fitted(
                self.unaware, x, features[look(OWN_LOGITS)], folds
            )
        return features


def _both_looks(features: Features) -> tuple[Matrix, Matrix]:
    """The taps and the logits; with a second look, their means."""
    names = [name for name in ("logits", *TAPS) if name in features]
    means = {n: (features[n] + features.get(second(n), features[n])) / 2 for n in names}
    return taps_of(means), means["logits"]


def _is_labelled(examples: Examples) -> NDArray[np.bool_]:
    return np.isin(examples.outcome, (GOOD, "misclassified", CONFIRMED))


def common_classes(examples: Examples) -> NDArray[np.bool_] | None:
    """None where every class is rare. Each fold leaves out a quarter, so with fewer groups a class
    than folds, cross-validation can show nothing."""
    pairs = np.unique(np.c_[examples.label, examples.group][_is_labelled(examples)], axis=0)
    in_groups = np.bincount(pairs[:, 0], None, examples.features["logits"].shape[1])
    usual = np.median(in_groups[in_groups > 0])
    common: NDArray[np.bool_] = in_groups >= np.clip(_RARE * usual, _FEWEST_GROUPS, _AMPLE_GROUPS)
    return common if common.sum() >= 2 and in_groups[common].mean() >= FOLDS else None


def refitted_layers(examples: Examples) -> list[Layer] | None:
    """For each fold one that never saw it, and last the one of all these labelled examples. None
    where the classes have too few groups."""
    (x, logits), labels, folds = _both_looks(examples.features), examples.label, examples.fold
    known = common_classes(examples)
    if known is None or np.ptp(folds[known[labels]]) == 0:
        return None
    rows = known[labels]

    def fitted(whiten: bool) -> list[Layer]:
        """At the best penalty."""
        subsets = [*(rows & (folds != fold) for fold in range(FOLDS)), rows]
        *problems, whole = (
            _Problem(x[on], logits[on], labels[on], known, whiten) for on in subsets
        )
        tried: list[tuple[float, list[Layer], float]] = []
        for penalty in _PENALTIES:
            layers = [one.solved(penalty) for one in problems]
            loss = _losses(cross_fitted(layers, x, logits, folds), labels).sum()
            if tried and loss > tried[-1][2]:
                break
            tried.append((penalty, layers, loss))
        penalty, layers, _ = tried[-1]
        return [*layers, whole.solved(penalty)]

    return [*map(_averaged, fitted(whiten=False), fitted(whiten=True))]


def _losses(logits: Matrix, labels: Indices) -> Matrix:
    logs: Matrix = log_softmax(logits, 1)[np.arange(len(labels)), labels]
    return -_class_weights(labels) * logs


def fit_opinion(examples: Examples) -> Opinion | None:
    """None unless it is clearly likelier than the logits on groups that it did not see, and tells
    the classifier's mistakes at least as well."""
    examples = examples[_is_labelled(examples)]
    if (layers := refitted_layers(examples)) is None:
        return None
    features, labels, groups = examples.features, examples.label, examples.group
    (x, logits), folds, known = _both_looks(features), examples.fold, layers[-1].known
    refitted = cross_fitted(layers, x, logits, folds)
    plain = np.array([layer.own_scale for layer in layers])[folds, None] * logits
    answers = features["logits"].argmax(1)
    ours, theirs = (augrc(softmax_doubt(z, answers), answers != labels) for z in (refitted, logits))
    if ours > theirs or not is_clear(_losses(plain, labels) - _losses(refitted, labels), groups):
        return None
    gains = 1.0 * (refitted.argmax(1) == labels) - (answers == labels)
    if not known.all():
        right = known[labels] & (answers == labels)
        among = softmax_doubt(np.where(known, refitted, -np.inf)[right], answers[right])
        scale = _scale_as_sure(among, logits[right], layers[-1].own_scale)
        layers = [replace(layer, own_scale=scale) for layer in layers]
    return Opinion(layers[-1], layers[:-1], is_clear(gains, groups))


def _averaged(one: Layer, other: Layer) -> Layer:
    means = {n: (getattr(one, n) + getattr(other, n)) / 2 for n in ("scale", "weights", "bias")}
    return replace(one, **means)


def _scale_as_sure(doubts: Matrix, logits: Matrix, least: float) -> float:
    """The refit makes right answers surer, and the threshold follows. The logits, which judge the
    rare classes, are sharpened until their least sure right answers keep up."""
    wanted, answers = np.quantile(doubts, 1 - DEFAULT_RATE), logits.argmax(1)
    for scale in least * np.geomspace(1, 30, 50):
        if np.quantile(softmax_doubt(scale * logits, answers), 1 - DEFAULT_RATE) <= wanted:
            break
    return float(scale)


def cross_fitted(layers: list[Layer], x: Matrix, logits: Matrix, folds: Indices) -> Matrix:
    refitted = np.empty_like(logits)
    for fold in np.unique(folds):
        refitted[folds == fold] = layers[fold](x[folds == fold], logits[folds == fold])
    return refitted


class _Problem:
    """One set of labelled rows, in the coordinates in which the solver is quick."""

    def __init__(
        self, x: Matrix, logits: Matrix, labels: Indices, known: NDArray[np.bool_], whiten: bool
    ) -> None:
        self._known, self._scaler = known, Scaler.of(x, 0.1)
        self._labels = (np.cumsum(known) - 1)[labels]
        weights = _class_weights(labels)
        self._weights = (weights / weights.mean()).astype(np.float32)
        centred = logits[:, known] - logits[:, known].mean(1, keepdims=True)
        self._spread = float(centred.std()) + 1e-12  # some networks' logits run to thousands
        self._logits = centred / self._spread
        standard = np.c_[self._scaler(x), np.ones(len(x), np.float32)]
        self._energies, self._axes = np.linalg.eigh(standard.T @ standard)
        if whiten:
            energies = np.maximum(self._energies, 0)
            gains = 1 / (energies + _QUIET * energies.mean())
            gains *= energies.sum() / (energies @ gains)
            self._energies, self._axes = energies * gains, self._axes * gains**0.5
        self._x = standard @ self._axes
        self._own = float(
            np.exp(
                minimize_scalar(
                    lambda log: self._loss(np.exp(log) * self._logits)[0], bounds=(-4, 6)
                ).x
            )
        )
        self._scale, self._turned = self._own, np.zeros((len(self._axes), known.sum()))

    def _loss(self, refitted: Matrix) -> tuple[float, Matrix]:
        """With its gradient."""
        logs, own = log_softmax(refitted, 1), (np.arange(len(refitted)), self._labels)
        slopes = np.exp(logs)
        slopes[own] -= 1
        return -float(self._weights @ logs[own].astype(float)), slopes * self._weights[:, None]

    def solved(self, penalty: float) -> Layer:
        """It starts from the last solution."""
        count, classes = self._logits.shape
        # The loss bends by roughly this much along each axis.
        steps = (np.maximum(self._energies, 0) * 0.1 / classes + penalty)[:, None] ** -0.5
        step = 5 / count**0.5

        def objective(values: Matrix) -> tuple[float, Matrix]:
            turned = values[1:].reshape(-1, classes) * steps
            refitted = np.float32(values[0] * step) * self._logits + self._x @ turned.astype(
                np.float32
            )
            loss, slopes = self._loss(refitted)
            by_weight = (self._x.T @ slopes + penalty * turned) * steps
            gradient = np.r_[np.vdot(slopes, self._logits) * step, by_weight.ravel()]
            return loss + penalty / 2 * float(np.vdot(turned, turned)), gradient

        start = np.r_[self._scale / step, (self._turned / steps).ravel()]
        options = {"maxiter": 100, "ftol": 1e-5}
        found = minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x
        self._scale, self._turned = float(found[0] * step), found[1:].reshape(-1, classes) * steps
        weights = self._axes @ self._turned
        correction = Linear(weights[:-1], weights[-1]).after(self._scaler)
        scale, own = self._scale / self._spread, self._own / self._spread
        return Layer(scale, correction.weights, correction.bias, self._known, own)


def _class_weights(labels: Indices) -> Matrix:
    return np.asarray(1 / (np.bincount(labels) + _IMAGINED)[labels])
