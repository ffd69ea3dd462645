"""Frames of one thing are found, or the doubt is told; stills of any sort stand alone."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from demur.data.alike import are_grouped, find_alike, sketch
from demur.data.linking import connected


def alike_in(images, labels, names=()):
    return find_alike([*map(sketch, images)], np.asarray(labels, np.int64), names)


def as_bytes(values):
    return np.asarray(values).round().clip(0, 255).astype(np.uint8)


def steel(count, rng):
    """Faint grain of five sorts, under light that varies."""
    grains = [(64, 64), (64, 12), (24, 24), (12, 64), (8, 8)]
    labels = rng.integers(5, size=count)
    fields = [Image.fromarray(rng.normal(0, 9, grains[at]).astype(np.float32)) for at in labels]
    light = rng.uniform(60, 190, (count, 1, 1)) + rng.normal(0, 15, (count, 1, 1)) * np.linspace(
        -1, 1, 64
    )
    return as_bytes(
        np.stack([np.asarray(field.resize((64, 64))) for field in fields]) + light
    ), labels


def boards(count, rng):
    """One or two copper tracks, which vary in few ways, and a spot on half of them."""
    images, labels = np.full((count, 32, 32), 200.0), rng.integers(2, size=count)
    for image, label in zip(images, labels, strict=True):
        for _ in range(rng.integers(1, 3)):
            start = rng.integers(28)
            (image.T if rng.random() < 0.5 else image)[start : start + rng.integers(4, 12)] = 60
        image[14:18, 14:18] = 260 - image[14:18, 14:18] if label else image[14:18, 14:18]
    light = rng.normal(0, 12, (count, 1, 1))
    return as_bytes(images + light + rng.normal(0, 6, images.shape)), labels


def test_a_class_that_never_varies_is_no_group(digits):
    images, labels = (values[:400] for values in digits["data"])
    belt = as_bytes(
        np.random.default_rng(0).normal(90, 2, (200, 28, 28, 1))
        + 30 * (np.arange(28) // 7 % 2)[:, None]
    )
    assert alike_in(np.r_[images, belt], np.r_[labels, [10] * 200]).note is None


@pytest.mark.parametrize("count", [100, 500, 1500])
@pytest.mark.parametrize("by_class", [False, True])
@pytest.mark.parametrize("sort", [steel, boards, "digits", "photographs"])
def test_stills_stand_alone(digits, photo, sort, by_class, count):
    rng = np.random.default_rng(0)
    if sort == "digits":
        images, labels = (values[:count] for values in digits["data"])
    elif sort == "photographs":
        tiles = photo[:400, :640].reshape(25, 16, 40, 16, 3).swapaxes(1, 2).reshape(-1, 16, 16, 3)
        images = rng.permutation(tiles[tiles.std((1, 2)).mean(1) > 10])[:count]
        labels = rng.integers(4, size=len(images))
    else:
        images, labels = sort(count, rng)
    order = np.argsort(labels, kind="stable") if by_class else np.arange(len(labels))
    found = alike_in(images[order], labels[order])
    assert not found.doubtful and found.groups.max() + 1 >= 0.98 * len(labels)


def filmed(images, frames, noise, motion, rng):
    """Each image turns and drifts by `motion` in all, under sensor noise."""
    clips = [
        Image.fromarray(image[..., 0]).rotate(
            20 * step, Image.Resampling.BILINEAR, translate=(2 * step, 0)
        )
        for image in images
        for step in np.linspace(0, motion, frames)
    ]
    return as_bytes(
        np.array([*map(np.asarray, clips)]) + rng.normal(0, noise, (len(clips), 28, 28))
    )


@pytest.mark.parametrize("order", ["filmed", "by name", "shuffled"])
@pytest.mark.parametrize("classes", [2, 10])
@pytest.mark.parametrize(("noise", "motion"), [(2, 0), (12, 0), (4, 1)])
@pytest.mark.parametrize(("shots", "frames"), [(10, 150), (30, 15), (150, 4)])
def test_frames_are_never_taken_for_so_many_stills(
    digits, shots, frames, noise, motion, classes, order
):
    rng, (images, labels) = np.random.default_rng(0), digits["data"]
    chosen = np.flatnonzero(labels < classes)[:shots]
    video, labels = (
        filmed(images[chosen], frames, noise, motion, rng),
        labels[chosen].repeat(frames),
    )
    rows = np.arange(len(video)) if order == "filmed" else rng.permutation(len(video))
    found = alike_in(video[rows], labels[rows], [f"{r}.png" for r in rows] * (order == "by name"))
    if motion and frames < 10:  # too few and too far apart to be sure of: docs/promises.md
        assert order == "shuffled" or found.groups.max() < 0.7 * len(video)
    elif not (found.doubtful and order == "shuffled"):
        assert not found.doubtful and are_grouped(found.groups)
        assert shots / 3 <= found.groups.max() + 1 <= 1.3 * shots


@pytest.mark.parametrize("name", ["pcb-calibration", "optdigits", "cifar10-test", "svhn-test"])
def test_real_stills_stand_alone(public_data, name):
    data = np.load(public_data / "small" / f"{name}.npz")
    found = alike_in(data["images"][:3000], data["labels"][:3000])
    assert not found.doubtful and found.groups.max() + 1 >= 0.99 * len(found.groups)


def test_real_tracks_are_found_in_order_and_doubted_out_of_it(public_data):
    data = dict(np.load(public_data / "small/signs-calibration.npz"))
    groups = alike_in(data["images"], data["labels"]).groups
    assert np.mean([len(set(groups[data["track"] == one])) for one in set(data["track"])]) < 1.2
    assert groups.max() > 350
    rows = np.random.default_rng(0).permutation(len(groups))
    assert alike_in(data["images"][rows], data["labels"][rows]).doubtful


@pytest.mark.parametrize("count", [1, 2, 17])
def test_a_few_images_are_no_trouble(digits, count):
    images, labels = (values[:count] for values in digits["data"])
    assert alike_in(images, labels).note is None


@pytest.mark.workstation
@given(st.lists(st.tuples(st.integers(0, 29), st.integers(0, 29)), min_size=1, max_size=40))
def test_linked_sets_are_scipys(links):
    from scipy.sparse import coo_array, csgraph

    first, second = np.array(links).T
    graph = coo_array((np.ones(len(links)), (first, second)), shape=(30, 30))
    assert np.array_equal(
        connected(first, second, 30), csgraph.connected_components(graph, False)[1]
    )
