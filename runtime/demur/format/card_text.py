"""What a card says, in words for a summary, a report or `demur inspect`."""

from demur.format.card import Card
from demur.promises.threshold import ALWAYS_REJECTED

_SHOWN_NAMES = {"good": "right answers", "good images rejected": "right answers rejected"}
_ANSWERS = {
    None: "the classifier's own",
    "confidence": "the classifier's own, judged by a refitted last layer",
    "answer": "a refitted last layer's (--refit), not the classifier's own",
}


def shown_name(name: str) -> str:
    """A figure's name for a reader, who would take `good` for the name of a class."""
    return _SHOWN_NAMES.get(name, name)


def class_notes(card: Card) -> list[str]:
    """A sentence for each sort of class that a promise for each class treats otherwise."""
    offsets = zip(card.classes, card.class_offsets, strict=False)
    always_rejected = [name for name, offset in offsets if offset <= -ALWAYS_REJECTED]
    sorts = {
        "are too rare, so the promise holds for them together": card.pooled_classes,
        "are always rejected, since no threshold keeps the promise for them": always_rejected,
    }
    return [f"These classes {what}: {', '.join(names)}." for what, names in sorts.items() if names]


def whose_answer(card: Card) -> str:
    if card.finetuned:
        return "a fine-tuned network's (--finetune), not the classifier's own"
    return _ANSWERS[card.refit]


def scaling(card: Card) -> str:
    """Words for how pixels are scaled for the classifier, which most model files do not say."""
    tensor = card.tensor
    mean, std = (",".join(f"{value:.4g}" for value in one) for one in (tensor.mean, tensor.std))
    return f"pixels in 0..1, with mean {mean} and std {std}" + (
        ", blue first" if tensor.bgr else ""
    )


def refit_note(card: Card) -> str | None:
    """A sentence or two on what learning the answer from DATA gained, or would gain."""
    if card.refit_gain is None:
        return None
    change = f"from {card.refit_gain.own:.1%} to {card.refit_gain.refitted:.1%}"
    if not (card.finetuned or card.refit == "answer"):
        return (
            f"--refit would take held-out accuracy {change}, so the mistakes are systematic. "
            "Try --finetune, which usually gains more."
        )
    whose = "a fine-tuned network's" if card.finetuned else "a refitted last layer's"
    return (
        f"The answer is {whose}, which took held-out accuracy {change}. It suits the camera that "
        "these images came from, and may be worse on any other."
    )
