"""Score held-out images through the exported files."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from sklearn.metrics import roc_auc_score

from benchmarks.support.cache import Arrays
from demur_calibrate.folder.tensor_names import DEPTHS, FRAME, PENULTIMATE
from demur_calibrate.graph import editing
from demur_calibrate.graph.builder import declare
from demur_calibrate.graph.running import Session

COLUMNS = {
    "misclassified": "Misclassified",
    "ood": "OOD",
    "corrupted": "Corrupted",
    "fgsm": "FGSM",
    "pgd": "PGD",
    "bim-a": "BIM-A",
}
Outputs = dict[str, Arrays]  # for each held-out set


def run_whole(guard: Path, sets: Outputs) -> Outputs:
    """A `bank` guard's outputs, and its taps."""
    model = onnx.load(guard)
    model.graph.output.extend(
        onnx.ValueInfoProto(name=name) for name in (PENULTIMATE, DEPTHS, FRAME)
    )
    session = Session(model, batch=16)
    return {name: session({"image": stored["images"]}) for name, stored in sets.items()}


def run_head(guard: Path, outputs: Outputs) -> Outputs:
    """Another guard of the same classifier: its own nodes after the taps, on the same taps."""
    model = onnx.load(guard)
    taps = [declare(name, ["N", "width"]) for name in ("logits", PENULTIMATE, DEPTHS, FRAME)]
    verdict = [value for value in model.graph.output if value.name != "logits"]
    session = Session(editing.cut(model, verdict, taps))
    return {name: session(taps) for name, taps in outputs.items()}


def auroc(good: np.ndarray, errors: np.ndarray) -> float:
    truth = np.r_[np.zeros(len(good)), np.ones(len(errors))]
    return float(roc_auc_score(truth, np.r_[good, errors]))


def measure(sets: Outputs, outputs: Outputs) -> dict[str, Any]:
    """AUROC of each set's errors against good images; with a threshold, the rest too."""
    wrong = {name: outputs[name]["label"] != sets[name]["labels"] for name in sets}
    good = outputs["clean"]["score"][~wrong["clean"]]
    result: dict[str, Any] = {"accuracy": float(1 - wrong["clean"].mean()), "counts": {}}
    result["counts"]["good"] = len(good)
    for name in sets:
        column = "misclassified" if name == "clean" else name
        result[column] = auroc(good, outputs[name]["score"][wrong[name]])
        result["counts"][column] = int(wrong[name].sum())
    result["mean"] = float(np.mean([result[column] for column in COLUMNS]))
    # Every detector is also compared at the same point: 5% of these good images rejected.
    degraded = outputs["corrupted"]["score"][~wrong["corrupted"]]
    result["degraded at 5%"] = float((degraded > np.quantile(good, 0.95)).mean())
    if "reject" in outputs["clean"]:
        result["false reject"] = float(outputs["clean"]["reject"][~wrong["clean"]].mean())
        result["degraded"] = float(outputs["corrupted"]["reject"][~wrong["corrupted"]].mean())
        result["caught"], result["reason"] = {}, {}
        for kind, name, column in zip(
            (0, 1, 2, 3, 3, 3), ("clean", *list(COLUMNS)[1:]), COLUMNS, strict=True
        ):
            caught = outputs[name]["reject"] & wrong[name]
            result["caught"][column] = float(caught.sum() / wrong[name].sum())
            right = outputs[name]["reason"][caught] == kind
            result["reason"][column] = float(right.sum() / max(len(right), 1))
    return result
