"""pytorch-ood's detectors, on the activations of the exported file. They see no errors."""

from collections.abc import Callable

import numpy as np
import torch
from pytorch_ood import detector
from torch import nn

from benchmarks.support.run import Arrays
from demur_calibrate.folder.tensor_names import PENULTIMATE

Scorer = Callable[[Arrays], np.ndarray]


def fitted_peers(model: nn.Module, pool: Arrays, labels: np.ndarray) -> dict[str, Scorer]:
    """Fitted on the whole labelled pool, which is twice what demur fits on."""
    head = [layer for layer in model.modules() if isinstance(layer, nn.Linear)][-1]
    features = torch.from_numpy(pool[PENULTIMATE])
    # The library wants every class present.
    classes = torch.from_numpy(np.unique(labels, return_inverse=True)[1])
    on_logits = {
        "MSP": detector.MaxSoftmax(None),
        "energy": detector.EnergyBased(None),
        "max logit": detector.MaxLogit(None),
        "GEN": detector.GEN(None),
    }
    on_features = {
        "KNN": detector.KNN(None, k=50 if len(labels) > 100 * len(classes.unique()) else 1),
        "Mahalanobis": detector.Mahalanobis(None),
        "RMD": detector.RMD(None),
        "ViM": detector.ViM(None, features.shape[1] // 2, head.weight, head.bias),
        "fDBD": detector.fDBD(nn.Identity(), head),
    }
    for peer in on_features.values():
        peer.fit_features(features, classes)

    def scorer(predict: Callable[[torch.Tensor], torch.Tensor], tap: str) -> Scorer:
        def score(outputs: Arrays) -> np.ndarray:
            with torch.no_grad():
                batches = torch.from_numpy(outputs[tap]).split(256)
                return torch.cat([predict(batch) for batch in batches]).numpy()

        return score

    return {name: scorer(peer.predict_logits, "logits") for name, peer in on_logits.items()} | {
        name: scorer(peer.predict_features, PENULTIMATE) for name, peer in on_features.items()
    }
