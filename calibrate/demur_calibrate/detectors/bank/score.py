"""From the signals to the score:

    score = log sum(share / p) over the members

where p is the p-value of a member's output. That is a weighted harmonic mean of p-values (Wilson
2019), negated and in logarithms. Each member then spends about its share of the false rejects, and
one with most of the shares rejects nearly all that it would alone.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from demur.promises.promise import Mask
from demur_calibrate.arrays import Features
from demur_calibrate.detectors.bank.evidence import REFITTED_LOG_ODDS
from demur_calibrate.detectors.bank.members import HINGE_FEATURES, Member, fit_members
from demur_calibrate.detectors.bank.p_values import PValues
from demur_calibrate.detectors.formulas import DetectorGraph, Hinges
from demur_calibrate.detectors.heads import Matrix

KNOTS = (0.5, 0.1, 0.3, 0.7, 0.9)  # quantiles of each signal. The first has a hinge on each side
# To every member but confidence, a class that DATA lacks looks like an error. For such an answer
# they keep this much of their shares, which still rejects what is far out.
UNFAMILIAR_SHARE = 0.02
_Signal = TypeVar("_Signal")  # its values, or its tensor


def _read_by_svms(signals: Mapping[str, _Signal]) -> dict[str, _Signal]:
    """All signals but the refitted log-odds. Their scale jumps for answers of classes that DATA
    lacks, which an SVM would learn as errors."""
    return {name: signal for name, signal in signals.items() if name != REFITTED_LOG_ODDS}


def for_the_svms(signals: Features) -> Matrix:
    """The signals that the learnt members read, side by side."""
    return np.hstack([*_read_by_svms(signals).values()]).astype(np.float64)


@dataclass(frozen=True)
class Score:
    columns: list[str]  # of the signals that the SVMs read
    floors: Matrix  # the least value of each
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
        x = for_the_svms(signals)
        hinges = Hinges.at([*np.quantile(x, KNOTS, axis=0).T])
        members = fit_members(signals, hinges(x), outcomes, errors)
        return cls.of(signals, hinges, members, is_familiar)

    @classmethod
    def of(
        cls, signals: Features, hinges: Hinges, members: list[Member], is_familiar: Mask
    ) -> "Score":
        """The score that joins these members, of which confidence is the first."""
        x = for_the_svms(signals)
        values = {**signals, HINGE_FEATURES: hinges(x)}
        outputs = np.hstack([member.head(values[member.reads]) for member in members])
        p_values = PValues.of(outputs, [member.to_keep for member in members])

        usual = np.array([member.share for member in members])
        shares = np.tile(usual / usual.sum(), (len(is_familiar), 1))
        shares[~is_familiar, 1:] *= UNFAMILIAR_SHARE
        columns = [
            name if signal.shape[1] == 1 else f"{name} {at}"
            for name, signal in _read_by_svms(signals).items()
            for at in range(signal.shape[1])
        ]
        return cls(columns, x.min(0), hinges, members, p_values, shares)

    def add_to(self, graph: DetectorGraph, signals: Mapping[str, str]) -> dict[str, str]:
        """The tensors `score`, N x 1; `terms`, each member's log(share / p); and HINGE_FEATURES."""
        x = graph.concat([*_read_by_svms(signals).values()])
        graph.must_be_finite.append(x)
        # No SVM may run on below a signal's least cross-fitted value. The images that a distance
        # was fitted on lie down there, and would be rejected.
        hinge_features = self.hinges.add_to(graph, graph.op("Max", x, self.floors))
        values = {**signals, HINGE_FEATURES: hinge_features}
        outputs = [graph.linear(values[member.reads], member.head) for member in self.members]
        minus_log_p = self.p_values.add_to(graph, graph.concat(outputs))
        terms = graph.op("Add", graph.row_of_answer(np.log(self.shares)), minus_log_p)
        graph.column_names[x] = [f"signal: {name}" for name in self.columns]
        graph.column_names[terms] = [f"member: {member.name}" for member in self.members]
        return {"score": graph.log_sum_exp(terms), "terms": terms, HINGE_FEATURES: hinge_features}
