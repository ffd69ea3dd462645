"""Other channel orders and scalings that a classifier may have been trained with."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from demur.format.card import TensorInput
from demur.images.preparing import Pixels
from demur.promises.binomial import at_most
from demur.promises.promise import Mask

_LEVEL = 1 / 255
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CAFFE = (0.4815, 0.4578, 0.4079), (_LEVEL,) * 3
_SIGNED_BYTES = (128 * _LEVEL,), (_LEVEL,)
_USUAL = [((0.0,), (1.0,)), ((0.5,), (0.5,)), _IMAGENET, ((0.0,), (_LEVEL,)), _CAFFE, _SIGNED_BYTES]
_STEPS = (2.0, 0.1), (1.25, 0.05)  # a factor on the deviation, and a shift of the mean
_CHANCE = 0.05


def candidates(own: TensorInput, pixels: Pixels) -> list[TensorInput]:
    """The likeliest first: the usual ones, that of these images, and those beside its own."""
    channels = len(own.mean)
    forms = [replace(own, bgr=not own.bgr)] if channels == 3 else []
    of_data = _rounded(pixels.mean((0, 1, 2)) / 255), _rounded(pixels.std((0, 1, 2)) / 255 + _LEVEL)
    for scaling in (*_USUAL, of_data):
        for bgr in (False, True) if channels == 3 else (False,) * (len(scaling[0]) == 1):
            mean, std = ((v * 3)[:channels][:: -1 if bgr else 1] for v in scaling)
            forms.append(replace(own, mean=mean, std=std, bgr=bgr))
    return [form for form in dict.fromkeys([*forms, *_beside(own, *_STEPS[0])]) if form != own]


def best_of(forms: list[TensorInput], right: Callable[[TensorInput], Mask]) -> TensorInput:
    """From the best of `forms`, it climbs for as long as more answers are right. Of all that it
    tried, it gives the first that the best does not clearly beat, since that is the likeliest."""
    tried = {form: right(form) for form in forms}

    def leader() -> TensorInput:
        return max(tried, key=lambda form: tried[form].sum())

    for step in _STEPS:
        while untried := [form for form in _beside(leader(), *step) if form not in tried]:
            tried |= {form: right(form) for form in untried}
    return next(form for form in tried if chance_of_lead(tried[leader()], tried[form]) > _CHANCE)


def chance_of_lead(better: Mask, worse: Mask) -> float:
    """McNemar's exact test."""
    return float(at_most(int((worse & ~better).sum()), int((worse != better).sum()), 0.5)[-1])


def as_options(form: TensorInput) -> str:
    fractions = {_LEVEL: "1/255", 128 * _LEVEL: "128/255"}
    mean, std = (
        ",".join(fractions.get(v, f"{v:g}") for v in values[: 1 if len({*values}) == 1 else 3])
        for values in (form.mean, form.std)
    )
    order = "--bgr " if form.bgr else "--no-bgr " if len(form.mean) == 3 else ""
    return f"{order}--mean {mean} --std {std}"


def _beside(form: TensorInput, factor: float, shift: float) -> Iterator[TensorInput]:
    for sign in (-1, 1):
        yield replace(form, std=_rounded(np.array(form.std) * factor**sign))
        yield replace(form, mean=_rounded((np.array(form.mean) + sign * shift).round(4)))


def _rounded(values: Iterable[float]) -> tuple[float, ...]:
    return tuple(float(f"{value:.3g}") + 0.0 for value in values)
