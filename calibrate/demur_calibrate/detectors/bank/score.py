"""From the signals to the score:

    score = log sum(share / p) over the members

where p is the p-value of a member's output. That is a weighted harmonic mean of p-values (Wilson
2019), negated and in logarithms. Each member then spends about its share of the false rejects, and
one with most of the shares rejects nearly all that it would alone.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from demur.promises.promise import Mask
from demur_calibrate.arrays import Features
from demur_calibrate.detectors.bank.members import HINGE_FEATURES, Member, fit_members
from demur_calibrate.detectors.bank.p_values import PValues
from demur_calibrate.detectors.formulas import DetectorGraph, Hinges
from demur_calibrate.detectors.heads import Matrix

KNOTS = (0.5, 0.1, 0.3, 0.7, 0.9)  # quantiles of each signal. The first has a hinge on each side
# To every member but confidence, a class that DATA lacks looks like an error. For such an answer
# they keep this much of their shares, which still rejects what is far out.
UNFAMILIAR_SHARE = 0.02


@dataclass(frozen=True)
class Score:
    floors: Matrix  # the least value of each signal
    hinges: Hinges  # of the signals, so that an SVM can reject too little and too much of one
    members: list[Member]
    p_values: PValues
    shares: Matrix  # classes x members: each member's share, for each answer

    @classmethod
    def fit(
        cls,
        signals: Features,
        outcomes: NDArray[np.str_],
        errors: Mapping[str, Mask],
        is_familiar: Mask,
    ) -> "Score":
        """From cross-fitted signals. `is_familiar` marks the classes that are common in DATA."""
        x = np.hstack([*signals.values()]).astype(np.float64)
        hinges = Hinges.at([*np.quantile(x, KNOTS, axis=0).T])
        members = fit_members(signals, hinges(x), outcomes, errors)
        return cls.of(signals, hinges, members, is_familiar)

    @classmethod
    def of(
        cls, signals: Features, hinges: Hinges, members: list[Member], is_familiar: Mask
    ) -> "Score":
        """The score that joins these members, of which confidence is the first."""
        x = np.hstack([*signals.values()]).astype(np.float64)
        values = {**signals, HINGE_FEATURES: hinges(x)}
        outputs = np.hstack([member.head(values[member.reads]) for member in members])
        p_values = PValues.of(outputs, [member.to_keep for member in members])

        usual = np.array([member.share for member in members])
        shares = np.tile(usual / usual.sum(), (len(is_familiar), 1))
        shares[~is_familiar, 1:] *= UNFAMILIAR_SHARE
        return cls(x.min(0), hinges, members, p_values, shares)

    def add_to(self, graph: DetectorGraph, signals: Mapping[str, str]) -> dict[str, str]:
        """The tensors `score`, N x 1; `terms`, each member's log(share / p); and HINGE_FEATURES."""
        x = graph.concat([*signals.values()])
        graph.must_be_finite.append(x)
        # The images that a distance was fitted on lie nearer than any new one. An SVM whose line
        # ran on down there would reject them.
        hinge_features = self.hinges.add_to(graph, graph.op("Max", x, self.floors))
        values = {**signals, HINGE_FEATURES: hinge_features}
        outputs = [graph.linear(values[member.reads], member.head) for member in self.members]
        minus_log_p = self.p_values.add_to(graph, graph.concat(outputs))
        terms = graph.op("Add", graph.row_of_answer(np.log(self.shares)), minus_log_p)
        return {"score": graph.log_sum_exp(terms), "terms": terms, HINGE_FEATURES: hinge_features}
