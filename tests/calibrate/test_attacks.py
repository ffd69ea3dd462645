"""Our batched attacks keep their bounds, and are as strong as ART's on the same images."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import demur
from demur_calibrate.classifier.tensors import LEVEL, rounded, to_images, to_unit
from demur_calibrate.families.attacks.attacker import flipping_bound
from demur_calibrate.families.attacks.batch import Batch
from demur_calibrate.families.attacks.carlini_wagner import (
    carlini_wagner_l0,
    carlini_wagner_l2,
    carlini_wagner_linf,
)
from demur_calibrate.families.attacks.gradient import ascend
from demur_calibrate.families.attacks.jsma import jsma
from demur_calibrate.families.attacks.table import ATTACKS
from demur_calibrate.families.noise import change_sizes, matched_noise

# ART's first import writes its configuration, and fails if another worker does so meanwhile.
with FileLock(Path(tempfile.gettempdir()) / f"demur-art-{Path.home().name}.lock"):
    from art.attacks import evasion
    from art.estimators.classification import PyTorchClassifier

BOUND = 30 * LEVEL


@pytest.fixture(scope="module")
def good(network, digits):
    pixels, labels = to_unit(digits["fresh"][0][:100]), torch.tensor(digits["fresh"][1][:100])
    right = network(pixels).argmax(1) == labels
    return pixels[right][:60], labels[right][:60]


@pytest.fixture
def victim(network):
    np.random.seed(0)  # noqa: NPY002 - ART draws from the global generator
    return PyTorchClassifier(
        network, nn.CrossEntropyLoss(), (1, 28, 28), 10, clip_values=(0, 1), device_type="cpu"
    )


def outcome(network, pixels, labels, attacked, norm):
    """The share that fools the network after rounding to 8 bits, and their median distortion."""
    attacked = rounded(torch.as_tensor(attacked))
    fooled = network(attacked).argmax(1) != labels
    distortion = (attacked - pixels).flatten(1).norm(norm, 1)[fooled]
    return fooled.float().mean().item(), distortion.median().nan_to_num(torch.inf).item()


@pytest.mark.parametrize("name", ATTACKS)
def test_every_attack_gives_8_bit_pixels_that_fool(network, good, name):
    pixels, labels = (values[:16] for values in good)
    unit = flipping_bound(network, pixels, labels)
    rng = np.random.default_rng(0)
    made = ATTACKS[name].make(Batch(network, network, pixels, labels, 10, unit, 0.0, rng))
    assert torch.allclose(to_unit(to_images(made)), made, atol=1e-6)
    assert (network(made).argmax(1) != labels).float().mean() >= 0.5


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"step": BOUND, "steps": 1}, partial(evasion.FastGradientMethod)),
        (
            {"step": 3 * LEVEL, "steps": 15},
            partial(evasion.BasicIterativeMethod, eps_step=3 * LEVEL, max_iter=15, verbose=False),
        ),
        (
            {"step": 6 * LEVEL, "steps": 10, "start": torch.linspace(-1, 1, 28)},
            partial(
                evasion.ProjectedGradientDescent,
                eps_step=6 * LEVEL,
                max_iter=10,
                num_random_init=1,
                verbose=False,
            ),
        ),
    ],
    ids=["fgsm", "bim-b", "pgd"],
)
def test_gradient_attacks_match_arts(network, victim, good, ours, theirs):
    made = ascend(network, *good, bound=BOUND, **ours)
    reference = theirs(victim, eps=BOUND).generate(*(values.numpy() for values in good))
    assert (made - good[0]).abs().max() <= BOUND + 1e-6
    (success, size), (art_success, art_size) = (
        outcome(network, *good, images, 2) for images in (made, reference)
    )
    assert success >= art_success - 0.05 > 0.2
    assert size <= 1.1 * art_size


def test_bim_a_stops_at_the_first_wrong_answer(network, good):
    run = partial(ascend, network, *good, bound=0.3, step=2 * LEVEL, steps=40)
    early, late = (outcome(network, *good, run(stop_when_wrong=s), 2) for s in (True, False))
    assert early[0] == late[0] == 1 and early[1] < 0.6 * late[1]


def test_an_l2_bound_holds_but_for_rounding(network, good):
    made = ascend(network, *good, bound=1.5, step=0.4, steps=10, norm="l2")
    lengths = (made - good[0]).flatten(1).norm(2, 1)
    assert lengths.median() > 1.4 and lengths.max() <= 1.5 + 28 * LEVEL / 2


@pytest.mark.parametrize(
    ("ours", "theirs", "norm", "count"),
    [
        (
            carlini_wagner_l2,
            partial(evasion.CarliniL2Method, confidence=0.2, initial_const=1.0, batch_size=12),
            2,
            12,
        ),
        (
            carlini_wagner_linf,
            partial(
                evasion.CarliniLInfMethod,
                confidence=0.2,
                learning_rate=0.5,
                max_iter=30,
                initial_const=1.0,
                largest_const=4.0,
                decrease_factor=0.7,
            ),
            torch.inf,
            4,
        ),
        (
            carlini_wagner_l0,
            partial(
                evasion.CarliniL0Method,
                confidence=0.2,
                initial_const=10.0,
                binary_search_steps=2,
                max_iter=10,
                batch_size=6,
            ),
            0,
            6,
        ),
    ],
    ids=["l2", "linf", "l0"],
)
def test_carlini_wagner_matches_arts(network, victim, good, ours, theirs, norm, count):
    pixels, labels = (values[:count] for values in good)
    reference = theirs(victim, verbose=False).generate(pixels.numpy(), labels.numpy())
    (success, size), (art_success, art_size) = (
        outcome(network, pixels, labels, images, norm)
        for images in (ours(network, pixels, labels), reference)
    )
    assert success >= art_success > 0
    assert size <= 1.15 * art_size


def test_kappa_is_the_margin_and_linf_keeps_its_bound(network, good):
    pixels, labels = (values[:8] for values in good)
    logits = network(carlini_wagner_l2(network, pixels, labels, kappa=5, rate=0.05))
    assert (logits.amax(1) - logits[range(8), labels] > 5).all()
    made = carlini_wagner_linf(network, pixels, labels, bound=BOUND)
    assert 0 < (made - pixels).abs().max() <= BOUND + 1e-6


def test_jsma_matches_arts(network, victim, good):
    pixels, labels = (values[:12] for values in good)
    targets = (labels + 3) % 10
    theirs = evasion.SaliencyMapMethod(victim, 1.0, 0.1, batch_size=12, verbose=False)
    reference = theirs.generate(pixels.numpy(), np.eye(10)[targets])
    made = jsma(network, pixels, targets)
    assert (made != pixels).flatten(1).sum(1).max() <= 0.1 * 784
    reached, art_reached = (
        (network(torch.as_tensor(images)).argmax(1) == targets).sum()
        for images in (made, reference)
    )
    assert reached >= art_reached > 0
    sizes = [outcome(network, pixels, labels, images, 0)[1] for images in (made, reference)]
    assert sizes[0] <= 1.15 * sizes[1]


def test_jsma_builds_no_table_of_pairs():
    sizes = []

    class Sizes(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            sizes.append(result.numel() if torch.is_tensor(result) else 0)
            return result

    model, pixels = nn.Sequential(nn.Flatten(), nn.Linear(3072, 10)), torch.rand(16, 3, 32, 32)
    with Sizes():
        jsma(model, pixels, torch.zeros(16).long(), gamma=0.01)
    assert max(sizes) == pixels.numel()


@pytest.mark.parametrize("sparse", [False, True])
def test_noise_is_as_large_as_the_attack(network, good, sparse):
    pixels, labels = (values[:8] for values in good)
    if sparse:
        made = jsma(network, pixels, (labels + 1) % 10)
    else:
        made = ascend(network, pixels, labels, bound=BOUND, step=BOUND, steps=1)
    images, rng = to_images(pixels), np.random.default_rng(0)
    sizes = change_sizes(images, to_images(made))
    noisy = np.stack(
        [matched_noise(*pair, sparse, rng) for pair in zip(images, sizes, strict=True)]
    )
    measure = int(sparse)  # the count of changed values, or else the L2 norm
    assert change_sizes(images, noisy)[:, measure] == pytest.approx(sizes[:, measure], rel=0.03)


def test_calibrate_takes_the_slow_attacks_by_name(quick):
    names = ["jsma", "cw-l2:2", "cw-linf"]
    made = quick(attacks=names, skip=["corrupted", "ood"], detector="feinman")
    # Each of the three has 6 held-out images, so 15 is more than any two of them can give.
    assert made.figures["kinds"]["adversarial"]["count"] >= 15
    with pytest.raises(demur.DemurError, match=r"Choose from: fgsm, bim-a"):
        quick(attacks=["fgms"])
