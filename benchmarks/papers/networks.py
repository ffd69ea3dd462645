"""The papers' small networks, trained here, and their data."""

import io
import runpy
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.torch import load_file
from torch import nn

from benchmarks.support.cache import Arrays
from benchmarks.support.run import Run
from benchmarks.support.training import NETWORKS, train

TITLES = {
    "mnist": "MNIST",
    "cifar10": "CIFAR-10",
    "svhn": "SVHN",
    "imagenet": "ImageNet",
    "tiny-imagenet": "Tiny ImageNet",
}
# factory name: data set, epochs
RECIPES = {
    "feinman_mnist": ("mnist", 3),
    "gorbett_mnist": ("mnist", 2),
    "feinman_svhn": ("svhn", 30),
    "feinman_cifar10": ("cifar10", 15),
}


def read_set(data: Path, name: str) -> Arrays:
    """`NAME.npz`, or `NAME.packed.npz`, whose 32 px images are stacked in JPEG strips."""
    plain = data / "small" / f"{name}.npz"
    if plain.exists():
        return dict(np.load(plain))
    packed = dict(np.load(plain.with_suffix(".packed.npz")))
    strips = [packed.pop(key) for key in sorted(packed) if key.startswith("strip")]
    pixels = np.concatenate([np.asarray(Image.open(io.BytesIO(strip))) for strip in strips])
    return {"images": pixels.reshape(-1, 32, 32, 3), **packed}


def trained(name: str, run: Run) -> nn.Module:
    if run.tiny:
        name, weights = "tiny", run.data / "models" / "tiny.safetensors"
    else:
        data_set, epochs = RECIPES[name]
        stored = read_set(run.data, f"{data_set}-train")
        mirrored = data_set == "cifar10"
        weights = run.cache.file(".safetensors", train, NETWORKS, name, stored, epochs, mirrored)
    network: nn.Module = runpy.run_path(str(NETWORKS))[name]()
    network.load_state_dict(load_file(weights))
    return network.eval().requires_grad_(False)
