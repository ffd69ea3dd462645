"""Train a small network. A checkpoint after each epoch makes it resumable."""

import runpy
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import nn
from tqdm import tqdm

from benchmarks.support.pixels import to_pixels

NETWORKS = Path(__file__).parents[2] / "examples" / "networks.py"
BATCH = 128


def train(
    weights: Path,
    factories: Path,
    name: str,
    stored: Mapping[str, np.ndarray],
    epochs: int,
    mirrored: bool,
) -> None:
    checkpoint = weights.with_suffix(".checkpoint")
    pixels, labels = to_pixels(stored["images"]), torch.from_numpy(stored["labels"]).long()
    torch.manual_seed(0)
    network = runpy.run_path(str(factories))[name]().to(memory_format=torch.channels_last)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):  # as Keras, which the authors used
            nn.init.xavier_uniform_(layer.weight)
            assert layer.bias is not None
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
            if mirrored and torch.rand(()) < 0.5:
                batch = batch.flip(3)
            with torch.autocast("cpu", torch.bfloat16, enabled=half):
                loss = nn.functional.cross_entropy(network(batch), labels[rows])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        partial = checkpoint.with_suffix(".new")
        torch.save((epoch + 1, network.state_dict(), optimiser.state_dict()), partial)
        partial.replace(checkpoint)
    save_file({key: value.contiguous() for key, value in network.state_dict().items()}, weights)
    checkpoint.unlink()
