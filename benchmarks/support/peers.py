"""pytorch-ood's detectors, on the activations of the exported file. They see no errors."""

from collections.abc import Callable

import numpy as np
import torch
from pytorch_ood import detector
from torch import nn

from benchmarks.support.cache import Arrays
from demur_calibrate.tensor_names import PENULTIMATE


def peer_scores(
    model: nn.Module, pool: Arrays, labels: np.ndarray, sets: dict[str, Arrays]
) -> dict[str, Arrays]:
    """Each peer's scores of each set. They fit on the whole pool: twice what demur fits on."""
    head = [layer for layer in model.modules() if isinstance(layer, nn.Linear)][-1]
    features = torch.from_numpy(pool[PENULTIMATE])
    # The library wants every class present.
    classes = torch.from_numpy(np.unique(labels, return_inverse=True)[1])
    on_logits = {
        "MSP": detector.MaxSoftmax(None),
        "Energy": detector.EnergyBased(None),
        "Max logit": detector.MaxLogit(None),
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

    @torch.no_grad()
    def scores(predict: Callable[[torch.Tensor], torch.Tensor], tap: str) -> Arrays:
        batches = {name: torch.from_numpy(taps[tap]).split(256) for name, taps in sets.items()}
        return {name: torch.cat([*map(predict, batches[name])]).numpy() for name in sets}

    return {name: scores(peer.predict_logits, "logits") for name, peer in on_logits.items()} | {
        name: scores(peer.predict_features, PENULTIMATE) for name, peer in on_features.items()
    }
