"""What a guard must pass before it is written."""

import numpy as np
import onnx

from demur.errors import DemurError, first_line
from demur.format.card import Card
from demur.format.guard_file import INPUT
from demur.self_test import synthetic_image
from demur_calibrate.arrays import Features
from demur_calibrate.graph import editing
from demur_calibrate.graph.builder import declare
from demur_calibrate.graph.running import Session
from demur_calibrate.tensor_names import OUTPUT_TYPES
from demur_export.portability import PORTABLE

_AGAIN = "Nothing was written. Calibrate again with this version of demur."


def check_operators(detector: onnx.ModelProto) -> None:
    foreign = {n.op_type for n in detector.graph.node if n.domain or n.op_type not in PORTABLE}
    if foreign:
        raise DemurError(
            f"The detector uses {', '.join(sorted(foreign))}, which TensorRT or the CUDA provider "
            f"may lack. {_AGAIN}"
        )


def check_graph(guard: onnx.ModelProto) -> None:
    try:
        onnx.checker.check_model(guard, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise DemurError(
            f"The fused graph is not valid ONNX ({first_line(error)}). {_AGAIN}"
        ) from error


def check_stored_activations(guard: onnx.ModelProto, stored: Features, card: Card) -> None:
    """The guard's own detector nodes, on real activations, against the calibration's verdicts."""
    taps = [
        declare(name, ["N", values.shape[1]]) for name, values in stored.items() if values.ndim == 2
    ]
    outputs = [declare(name, ["N"], dtype) for name, dtype in OUTPUT_TYPES.items()]
    verdicts = Session(editing.cut(guard, outputs, taps), batch=16)(stored)
    finite = np.isfinite(stored["score"])
    scores = stored["score"] - (
        np.array(card.class_offsets)[stored["label"]] if card.class_offsets else 0
    )
    sizes = np.maximum(np.abs(stored["score"]), 1e-3 * np.abs(scores))
    tolerance = 1e-3 * (sizes + np.median(np.abs(stored["score"][finite])))
    rejected = ~(finite & (scores <= card.threshold))
    decided = ~finite | (np.abs(scores - card.threshold) > tolerance)
    if not (
        (np.abs(verdicts["score"][finite] - scores[finite]) <= tolerance[finite]).all()
        and (verdicts["label"] == stored["label"])[finite].all()
        and (verdicts["reject"] == rejected)[decided].all()
        and (verdicts["reason"][~verdicts["reject"]] == -1).all()
    ):
        raise DemurError(f"The fused detector does not repeat the calibration's verdicts. {_AGAIN}")


def check_join(guard: onnx.ModelProto, card: Card) -> None:
    """The whole graph, on the self-test's images, against classifier and detector run apart."""
    images = np.stack([synthetic_image(vector.seed, card.preparation) for vector in card.self_test])
    inputs = images if card.input == "uint8" else card.tensor.from_pixels(images)
    verdicts = Session(guard, batch=1 if card.one_at_a_time else len(images))({INPUT: inputs})
    for vector, label, score in zip(
        card.self_test, verdicts["label"], verdicts["score"], strict=True
    ):
        if label != vector.index or not abs(score - vector.score) <= vector.score_tolerance:
            raise DemurError(
                f"The fused graph scores a test image {score:.4f}, where the calibration scored it "
                f"{vector.score:.4f}. {_AGAIN}"
            )
