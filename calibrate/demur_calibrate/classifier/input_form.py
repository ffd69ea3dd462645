"""Settle the size, channels and scaling of a model's input: options, then model, then data."""

import math
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from torch import nn

from demur.data.image_set import ImageSet
from demur.errors import DemurError, ImageError
from demur.format.card import Layout, TensorInput
from demur.images.decoding import decode
from demur.images.preparing import Preparation
from demur_calibrate.classifier.own_preparation import (
    OwnPreprocessing,
    own_preparation,
    own_scaling,
)
from demur_calibrate.classifier.sources.source import SourceModel
from demur_calibrate.options import InputOptions


def settle_input(
    source: SourceModel, data: ImageSet, options: InputOptions
) -> tuple[Preparation, TensorInput]:
    layout: Layout = "nchw"
    own = TensorInput(layout, (), (0.0,), (1.0,))
    if source.preprocessing:
        preparation, own = _as_its_own(source.preprocessing, options)
    else:
        seen_size, seen_channels = _commonest_form(data)
        size, channels = options.size or source.size or seen_size, None
        if source.input_shape is not None:
            layout, size, channels = _from_declared(source, size, options)
        elif isinstance(source.network, nn.Module):
            first = next((p.shape[1] for p in source.network.parameters() if p.ndim == 4), None)
            channels = first if first in (1, 3) else None
        given = max(len(options.mean or ()), len(options.std or ()))
        chosen: Any = channels or (3 if given == 3 or options.bgr else seen_channels)
        preparation = Preparation(*size, chosen, source.resize, staged=True, direct=True)
    if options.resize and options.resize != preparation.resize:
        preparation = replace(preparation, resize=options.resize, cover=None)
    if options.interpolation:
        preparation = replace(preparation, interpolation=options.interpolation)

    height, width, count = preparation.shape
    bgr = own.bgr if options.bgr is None else options.bgr
    if bgr and count == 1:
        raise DemurError("The model takes grey images, which have no order. Leave --bgr out.")
    order = 1 if bgr == own.bgr else -1  # its own scaling stays with each colour
    mean, std = options.mean or own.mean[::order], options.std or own.std[::order]
    if {len(mean), len(std)} - {1, count}:
        raise DemurError(f"The model takes {count} channel(s). Give --mean and --std 1 or {count}.")
    shapes = {
        2: (height * width * count,),
        3: (height, width),
        4: (count, height, width) if layout == "nchw" else (height, width, count),
    }
    shape = shapes[len(source.input_shape) if source.input_shape else 4]
    means, deviations = (tuple(np.broadcast_to(v, count).tolist()) for v in (mean, std))
    return preparation, TensorInput(layout, shape, means, deviations, bgr)


def _as_its_own(own: OwnPreprocessing, options: InputOptions) -> tuple[Preparation, TensorInput]:
    """What ours cannot repeat is refused, unless an option says what to do instead."""
    if (form := own_scaling(own)) is None:
        raise DemurError(
            "The model's own preprocessing does more to colours than scale and shift them, so "
            "demur's would give it another input. Give the model as file.py:factory, with that "
            "step inside it, and its --size."
        )
    preparation, difference = own_preparation(own, form)
    if difference and not options.resize:
        raise DemurError(
            "demur cannot resize as this model's own preprocessing does. The nearest way is "
            f"--resize {preparation.resize}, but {difference}. Give --resize, and --size if need "
            "be, to go on regardless: the guard is then calibrated on that input."
        )
    return _resized(preparation, options.size), form


def _resized(preparation: Preparation, size: tuple[int, int] | None) -> Preparation:
    if size is None:
        return preparation
    height, width = preparation.cover or preparation.shape[:2]
    cover = size[0] * height // preparation.height, size[1] * width // preparation.width
    return replace(preparation, height=size[0], width=size[1], cover=cover)


def _commonest_form(data: ImageSet) -> tuple[tuple[int, int], int]:
    sizes: Counter[tuple[int, int]] = Counter()
    channels, problem = 1, None
    for row in range(0, len(data), 1 if data.has_video else max(1, len(data) // 32))[:64]:
        try:
            picture = decode(data.read(row))
        except ImageError as error:
            problem = f"{data.names[row]}: {error}"
            continue
        sizes[picture.height, picture.width] += 1
        channels = max(channels, len(picture.getbands()))
    if not sizes:
        raise DemurError(f"The images in {data.origin} cannot be read. {problem}")
    return sizes.most_common(1)[0][0], channels


def _from_declared(
    source: SourceModel, size: tuple[int, int], options: InputOptions
) -> tuple[Layout, tuple[int, int], int | None]:
    sizes = (source.input_shape or [])[1:]
    layout: Layout = "nchw"
    if len(sizes) == 1 and sizes[0]:
        side = math.isqrt(sizes[0] // 3 if math.isqrt(sizes[0]) ** 2 != sizes[0] else sizes[0])
        for height, width in [size] if options.size else [size, (side, side)]:
            if sizes[0] in (height * width, 3 * height * width):
                # A flat input does not show its order; TensorFlow and NumPy have channels last.
                network = source.network
                channels_last = isinstance(network, onnx.ModelProto) and any(
                    word in network.producer_name for word in ("tf2onnx", "keras", "skl2onnx")
                )
                return (
                    "nhwc" if channels_last else "nchw",
                    (height, width),
                    sizes[0] // (height * width),
                )
        raise DemurError(f"The model takes {sizes[0]} values an image. Give its --size as HxW.")
    if len(sizes) == 2:
        sizes = [1, *sizes]
    if len(sizes) == 3 and sizes[0] not in (1, 3) and sizes[2] in (1, 3):
        layout, sizes = "nhwc", [sizes[2], *sizes[:2]]
    if len(sizes) != 3 or sizes[0] not in (1, 3, None):
        raise DemurError(
            f"The model's input {source.input_shape} is not a batch of grey or RGB images. "
            "demur guards image classifiers: export it with such an input."
        )
    declared = sizes[1] or size[0], sizes[2] or size[1]
    if options.size and options.size != declared:
        raise DemurError(f"The model's size is fixed at {declared[0]}x{declared[1]}. Drop --size.")
    return layout, declared, sizes[0]
