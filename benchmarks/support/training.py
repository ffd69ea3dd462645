"""Train the papers' small networks. A checkpoint after each epoch makes it resumable."""

import io
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import nn
from tqdm import tqdm

from benchmarks.support.run import Arrays
from benchmarks.support.subjects import to_pixels
from examples import networks

# factory name: data set, epochs
RECIPES = {
    "feinman_mnist": ("mnist", 3),
    "gorbett_mnist": ("mnist", 2),
    "feinman_svhn": ("svhn", 30),
    "feinman_cifar10": ("cifar10", 15),
}
BATCH = 128


def read_set(data: Path, name: str) -> Arrays:
    """`NAME.npz`, or `NAME.packed.npz`, whose 32 px images are stacked in JPEG strips."""
    plain = data / "small" / f"{name}.npz"
    if plain.exists():
        return dict(np.load(plain))
    packed = dict(np.load(plain.with_suffix(".packed.npz")))
    strips = [packed.pop(key) for key in sorted(packed) if key.startswith("strip")]
    pixels = np.concatenate([np.asarray(Image.open(io.BytesIO(strip))) for strip in strips])
    return {"images": pixels.reshape(-1, 32, 32, 3), **packed}


def trained(name: str, data: Path, cache: Path) -> nn.Module:
    weights = cache / "networks" / f"{name}.safetensors"
    if not weights.exists():
        weights.parent.mkdir(parents=True, exist_ok=True)
        state = _train(name, data, weights.with_suffix(".checkpoint")).state_dict()
        save_file({key: value.contiguous() for key, value in state.items()}, weights)
    network: nn.Module = getattr(networks, name)()
    network.load_state_dict(load_file(weights))
    return network.eval().requires_grad_(False)


def _train(name: str, data: Path, checkpoint: Path) -> nn.Module:
    data_set, epochs = RECIPES[name]
    stored = read_set(data, f"{data_set}-train")
    pixels, labels = to_pixels(stored["images"]), torch.from_numpy(stored["labels"]).long()
    torch.manual_seed(0)
    network: nn.Module = getattr(networks, name)().to(memory_format=torch.channels_last)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):  # as Keras, which the authors used
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
    optimiser = torch.optim.Adadelta(network.parameters(), rho=0.95)
    done = 0
    if checkpoint.exists():
        done, network_state, optimiser_state = torch.load(checkpoint, weights_only=True)
        network.load_state_dict(network_state)
        optimiser.load_state_dict(optimiser_state)
    half = torch.cpu.get_capabilities().get("avx512_bf16", False)
    for epoch in tqdm(range(done, epochs), desc=name):
        torch.manual_seed(epoch)
        optimiser.param_groups[0]["lr"] = 1.0 if epoch < 0.8 * epochs else 0.2
        for rows in torch.randperm(len(pixels)).split(BATCH):
            batch = pixels[rows].contiguous(memory_format=torch.channels_last)
            if data_set == "cifar10" and torch.rand(()) < 0.5:
                batch = batch.flip(3)
            with torch.autocast("cpu", torch.bfloat16, enabled=half):
                loss = nn.functional.cross_entropy(network(batch), labels[rows])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        partial = checkpoint.with_suffix(".partial")
        torch.save((epoch + 1, network.state_dict(), optimiser.state_dict()), partial)
        partial.replace(checkpoint)
    checkpoint.unlink()
    return network
