"""The signals that `bank` reads. A new one is a function, and a row in the table at the end."""

from collections.abc import Mapping

from demur_calibrate.classifier.refitted import TAPS
from demur_calibrate.detectors.bank.distances import distances
from demur_calibrate.detectors.bank.evidence import (
    LOG_ODDS,
    REFITTED_LOG_ODDS,
    TOP_LOGIT,
    Evidence,
    Formula,
    Signal,
)
from demur_calibrate.detectors.bank.looks import mean_of_looks, second_look
from demur_calibrate.detectors.bank.margins import margins
from demur_calibrate.detectors.formulas import DetectorGraph

# At its likeliest temperature, the layer ranks mistakes worse than when it is sharper.
_SHARPNESS = 2


def confidence(evidence: Evidence) -> Formula:
    """The answer's log-odds, and its logit. The logit is low where no class has support."""
    return lambda graph: {LOG_ODDS: graph.log_odds, TOP_LOGIT: graph.column(graph.top_logits, 0)}


def second_opinion(evidence: Evidence) -> Formula:
    """The log-odds of the classifier's answer under the refitted last layer, if there is one."""
    layer = evidence.opinion

    def formula(graph: DetectorGraph) -> dict[str, str]:
        if layer is None:
            return {}
        x, logits = mean_of_looks(graph, TAPS), mean_of_looks(graph, ["logits"])
        refitted = layer.times(_SHARPNESS).add_to(graph, x, logits)
        return {REFITTED_LOG_ODDS: graph.log_odds_under(refitted)}

    return formula


SIGNALS: dict[str, Signal] = {
    "confidence": confidence,
    "distances": distances,
    "margins": margins,
    "second look": second_look,
    "second opinion": second_opinion,
}


def fit_signals(signals: Mapping[str, Signal], evidence: Evidence) -> Formula:
    """One formula for all these signals. They are sorted, so the table's order has no say."""
    formulas = [signals[name](evidence) for name in sorted(signals)]

    def all_signals(graph: DetectorGraph) -> dict[str, str]:
        tensors: dict[str, str] = {}
        for formula in formulas:
            for name, tensor in formula(graph).items():
                if name in tensors:
                    raise ValueError(f"Two signals are called {name!r}. Rename one.")
                tensors[name] = tensor
        return dict(sorted(tensors.items()))

    return all_signals
