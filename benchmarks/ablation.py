"""What each part of `bank` earns: take it out, fit the rest again, and score held-out images."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.support.cache import Arrays, Cache
from benchmarks.support.guards import guard_for, write_guard
from benchmarks.support.held_out import held_out_sets
from benchmarks.support.run import Run, parser
from benchmarks.support.scoring import COLUMNS, Outputs, measure, run_whole
from benchmarks.support.subjects import Subject
from demur_calibrate.detectors.bank import evidence
from demur_calibrate.detectors.bank.estimator import cross_fit, learnt_errors, scored
from demur_calibrate.detectors.bank.members import AS_IT_IS, HINGE_FEATURES, fit_members
from demur_calibrate.detectors.bank.score import KNOTS, Score, for_the_svms
from demur_calibrate.detectors.bank.signals import SIGNALS
from demur_calibrate.detectors.examples import Examples, Fitted, Training
from demur_calibrate.detectors.formulas import DetectorGraph, Hinges
from demur_calibrate.detectors.heads import Linear
from demur_calibrate.detectors.second_opinion import common_classes, fit_opinion
from demur_calibrate.detectors.table import DETECTORS, fit_msp
from demur_calibrate.tensor_names import DEPTHS, PENULTIMATE

SEEDS = {"resnet20": 3, "signs": 3, "boards": 3, "mobilenet-small": 1}


@dataclass(frozen=True)
class Without:
    signals: tuple[str, ...] = ()  # the starts of their names
    depths: bool = False
    hinges: bool = False
    second_level: bool = False
    too_far: bool = False
    kinds: tuple[str, ...] = ()  # of error, as if they had not been made or given


PARTS = {
    "Nothing": Without(),
    "The SVMs on activations": Without(("margin",)),
    "The taps at depth": Without(depths=True),
    "The second level of SVMs": Without(second_level=True),
    "Hinges": Without(hinges=True),
    "The second opinion": Without((evidence.REFITTED_LOG_ODDS,)),
    "The class distance": Without((evidence.CLASS_DISTANCE,)),
    "The relative distance": Without(("relative distance",)),
    "The top logit": Without((evidence.TOP_LOGIT,)),
    "All of those three": Without(
        (evidence.CLASS_DISTANCE, "relative distance", evidence.TOP_LOGIT)
    ),
    "*Too far*": Without(too_far=True),
    "Attacks and `--ood`, from fitting": Without(kinds=("adversarial", "ood")),
    "Those, and *too far*": Without(kinds=("adversarial", "ood"), too_far=True),
}


def training_of(subject: Subject, cache: Cache, seed: int) -> Training:
    """What a default calibration fits its detector on."""
    seen = []

    def recording(training: Training) -> Fitted:
        seen.append(training)
        return fit_msp(training)

    DETECTORS["recording"] = replace(DETECTORS["bank"], fit=recording)
    try:
        with tempfile.TemporaryDirectory() as folder:
            options = {"detector": "recording"}
            write_guard(Path(folder, "guard.onnx"), cache, subject, subject.model, seed, options)
    finally:
        del DETECTORS["recording"]
    return seen[0]


def signals_of(training: Training, taps: Outputs, depths: bool) -> tuple[Arrays, Outputs]:
    """The fit part's cross-fitted signals, and each held-out set's."""
    read = ["logits", PENULTIMATE, *([DEPTHS] if depths else [])]
    examples = replace(
        training.examples, features={name: training.examples.features[name] for name in read}
    )
    widths = training.tap_widths if depths else []
    formula, fitted = cross_fit(examples, widths, fit_opinion(examples), training.seed, SIGNALS)
    graph = DetectorGraph.reading(examples.features)
    tensors = formula(graph)
    return fitted, {name: graph.evaluate(tensors, features) for name, features in taps.items()}


def score_without(
    part: Without, signals: Arrays, outcomes: np.ndarray, errors: Arrays, is_familiar: np.ndarray
) -> Score:
    """`Score.fit`, with the part left out."""
    x = for_the_svms(signals)
    if part.hinges:  # a hinge at the least value is a straight line
        hinges = Hinges(Linear(np.eye(x.shape[1]), -x.min(0)))
    else:
        hinges = Hinges.at([*np.quantile(x, KNOTS, axis=0).T])
    members = []
    for member in fit_members(signals, hinges(x), outcomes, errors):
        if part.second_level and member.reads == HINGE_FEATURES:
            members.append(replace(member, reads=f"margin of {member.name}", head=AS_IT_IS))
        elif not (part.too_far and member.name == "too far"):
            members.append(member)
    return Score.of(signals, hinges, members, is_familiar)


def figures(
    part: Without, examples: Examples, signals: tuple[Arrays, Outputs], sets: Outputs, taps: Outputs
) -> list[float]:
    """Mean AUROC, and the share caught of each kind of error."""
    errors = learnt_errors(examples)
    unlearnt = [name for name, rows in errors.items() if examples.outcome[rows][0] in part.kinds]
    dropped = (*part.signals, *(f"margin of {name}" for name in unlearnt))

    def kept(values: Mapping[str, Any]) -> Arrays:
        return {name: value for name, value in values.items() if not name.startswith(dropped)}

    rows = ~np.isin(examples.outcome, part.kinds)
    fitted = {name: values[rows] for name, values in kept(signals[0]).items()}
    errors = {name: own[rows] for name, own in errors.items() if name not in unlearnt}
    head = score_without(part, fitted, examples.outcome[rows], errors, common_classes(examples))
    outputs = {
        name: {
            "label": taps[name]["label"],
            "score": scored(head, kept(values), taps[name]["logits"])["score"][:, 0],
        }
        for name, values in signals[1].items()
    }
    found = measure(sets, outputs)
    return [found["mean"], *(found["caught"][column] for column in COLUMNS)]


def ablated(subject: Subject, cache: Cache, seed: int, sets: Outputs) -> dict[str, list[float]]:
    training = training_of(subject, cache, seed)
    taps = cache(run_whole, guard_for(subject, cache, seed), sets)
    signals = {depths: signals_of(training, taps, depths) for depths in (True, False)}
    return {
        title: figures(part, training.examples, signals[not part.depths], sets, taps)
        for title, part in PARTS.items()
    }


def main(argv: Sequence[str] | None = None) -> None:
    run = Run.of(__name__, parser(__doc__).parse_args(argv))
    by_model, titles = [], []
    for name, seeds in SEEDS.items():
        subject = Subject.named(name, run)
        titles.append(subject.title)
        if run.tiny:
            subject, seeds = Subject.named("resnet20", run), 1
        part = "dev" if "dev" in subject.parts else "test"
        sets = held_out_sets(replace(subject, svhn=None), run.cache, part)
        runs = [run.cache(ablated, subject, run.cache, seed, sets) for seed in range(seeds)]
        by_model.append(np.mean([[*one.values()] for one in runs], 0))
    found = np.array(by_model)  # models x parts x figures
    means = found.mean(0)
    rows = [
        [
            title,
            *found[:, at, 0].tolist(),
            float(means[at, 0]),
            *(f"{v:.1%}" for v in means[at, 1:4]),
        ]
        for at, title in enumerate(PARTS)
    ]
    caught = ["Mistakes caught", "OOD caught", "Corrupted caught"]
    run.report("ablation", ["Taken out", *titles, "Mean", *caught], rows)


if __name__ == "__main__":
    main()
