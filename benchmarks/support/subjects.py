"""The benchmarked classifiers and their data, loaded through their own libraries, not demur."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file
from torch import nn
from torchvision import transforms

from examples import networks

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
HUB_MODELS = {
    "resnet18": "timm:resnet18.a1_in1k",
    "resnet50": "timm:resnet50.a1_in1k",
    "vit": "hf:google/vit-base-patch16-224",
}
NAMES = ("resnet20", *HUB_MODELS)


class PixelModel(nn.Module):
    """A network behind its normalisation: pixels in 0..1 to logits."""

    def __init__(self, network: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.network = network
        self.normalise = transforms.Normalize(mean, std)
        self.eval().requires_grad_(False)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        output = self.network(self.normalise(pixels))
        return getattr(output, "logits", output)


class InBfloat16(nn.Module):
    """A model in bfloat16 on a processor that has it, and else unchanged."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        native = torch.cpu.get_capabilities().get("avx512_bf16", False)
        with torch.autocast("cpu", torch.bfloat16, enabled=native):
            return self.model(pixels.contiguous(memory_format=torch.channels_last)).float()


def to_pixels(images: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(images).permute(0, 3, 1, 2).contiguous() / 255


def to_images(pixels: torch.Tensor | np.ndarray) -> np.ndarray:
    return np.rint(np.asarray(pixels) * 255).astype(np.uint8).transpose(0, 2, 3, 1).copy()


def predict(model: nn.Module, images: np.ndarray) -> np.ndarray:
    with torch.no_grad():
        batches = (to_pixels(images[start : start + 32]) for start in range(0, len(images), 32))
        return torch.cat([model(batch).argmax(1) for batch in batches]).numpy()


@dataclass
class Subject:
    name: str
    data: Path
    options: dict[str, Any] = field(init=False)

    def __post_init__(self) -> None:
        if self.name == "resnet20":
            self.options = {
                "model": f"{networks.__file__}:ResNet20",
                "weights": self.data / "models" / "cifar10-resnet20.safetensors",
                "mean": IMAGENET_MEAN,
                "std": IMAGENET_STD,
            }
        else:
            self.options = {"model": HUB_MODELS[self.name]}

    @cached_property
    def model(self) -> PixelModel:
        if self.name == "resnet20":
            network = networks.ResNet20()
            state = load_file(self.options["weights"])
            network.load_state_dict({key.removeprefix("module."): state[key] for key in state})
            return PixelModel(network, IMAGENET_MEAN, IMAGENET_STD)
        source, name = HUB_MODELS[self.name].split(":")
        if source == "timm":
            return PixelModel(timm.create_model(name, pretrained=True), IMAGENET_MEAN, IMAGENET_STD)
        vit = transformers.AutoModelForImageClassification.from_pretrained(name)
        return PixelModel(vit, [0.5] * 3, [0.5] * 3)

    def read(self, paths: Sequence[Path]) -> np.ndarray:
        """Photographs at the network's size."""
        if self.name == "vit":
            fit = transforms.Resize((224, 224))
        else:
            resize = transforms.Resize(235, transforms.InterpolationMode.BICUBIC)
            fit = transforms.Compose([resize, transforms.CenterCrop(224)])
        return np.stack([np.asarray(fit(Image.open(path).convert("RGB"))) for path in paths])


def imagenet_photos(data: Path) -> tuple[list[Path], np.ndarray]:
    """The labelled photographs in a fixed shuffled order, with class indices."""
    wordnet_ids = (data / "photos" / "imagenet-classes.txt").read_text().split()
    paths = shuffled_photos(data / "photos" / "imagenet")
    return paths, np.array([wordnet_ids.index(path.parent.name) for path in paths])


def shuffled_photos(folder: Path) -> list[Path]:
    paths = sorted(folder.resolve().rglob("*.jpg"))
    return [paths[index] for index in np.random.default_rng(0).permutation(len(paths))]
