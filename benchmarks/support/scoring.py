"""Score held-out images through the exported files."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from sklearn.metrics import roc_auc_score

from benchmarks.support.cache import Arrays
from demur.format.card import KINDS
from demur_calibrate.graph import editing
from demur_calibrate.graph.builder import declare
from demur_calibrate.graph.running import Session
from demur_calibrate.tensor_names import DEPTHS, FRAME, PENULTIMATE

COLUMNS = {
    "misclassified": "Misclassified",
    "ood": "OOD",
    "corrupted": "Corrupted",
    "fgsm": "FGSM",
    "pgd": "PGD",
    "bim-a": "BIM-A",
}
COMPARED_AT = 0.05  # of the test set's good images rejected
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
    """Each set's errors against good images: AUROC, and the share caught where 5% of those are
    rejected. For a guard, also what it does at its own threshold."""
    wrong = {name: outputs[name]["label"] != sets[name]["labels"] for name in sets}
    good = outputs["clean"]["score"][~wrong["clean"]]
    limit = np.quantile(good, 1 - COMPARED_AT)
    result: dict[str, Any] = {"accuracy": float(1 - wrong["clean"].mean())}
    result |= {"counts": {"good": len(good)}, "caught": {}, "right but rejected": {}}
    for name in sets:
        column, scores = "misclassified" if name == "clean" else name, outputs[name]["score"]
        result[column] = auroc(good, scores[wrong[name]])
        result["counts"][column] = int(wrong[name].sum())
        result["caught"][column] = _share(scores[wrong[name]] > limit)
        result["right but rejected"][column] = _share(scores[~wrong[name]] > limit)
    result["mean"] = float(np.mean([result[column] for column in COLUMNS]))
    if "reject" in outputs["clean"]:
        result["false reject"] = _share(outputs["clean"]["reject"][~wrong["clean"]])
        result["degraded"] = _share(outputs["corrupted"]["reject"][~wrong["corrupted"]])
        result["called adversarial"] = {
            name: _share(found["reason"][found["reject"]] == KINDS.index("adversarial"))
            for name, found in outputs.items()
        }
    return result


def _share(hits: np.ndarray) -> float:
    return float(hits.sum() / max(len(hits), 1))
