import numpy as np
import pytest
from scipy import ndimage
from sklearn.metrics import adjusted_rand_score

import demur
from demur_calibrate.activations.alike import alike_pairs
from demur_calibrate.classifier.tensors import to_unit
from demur_calibrate.data.groups import connected
from demur_calibrate.folder.tensor_names import DEPTHS
from tests.helpers import run_plainly
from tests.workstation import lowered


@pytest.fixture(scope="module")
def found_in(files, digits):
    model = lowered(files / "net.onnx", digits["data"][0][0]).model

    def find(images, labels, names=None):
        names = names or [f"x[{row}]" for row in range(len(labels))]
        pairs = alike_pairs(run_plainly(model, images)[DEPTHS], labels, names)
        first, second = np.concatenate([np.zeros((2, 0), int), *pairs.values()], 1)
        return set(pairs), connected(first, second, len(labels))

    return find


def noisy_copies(images, count):
    frames = images.repeat(count, 0) + np.random.default_rng(0).integers(
        -2, 3, (len(images) * count, 28, 28, 1)
    )
    return frames.clip(0, 255).astype(np.uint8)


def video_of(images):
    """Each digit drifts and turns over ten frames."""
    return np.stack(
        [
            ndimage.shift(
                ndimage.rotate(image, 2 * frame, reshape=False, order=1),
                (0.15 * frame, 0, 0),
                order=1,
            )
            for image in images
            for frame in range(10)
        ]
    )


@pytest.mark.parametrize("count", [60, 400, 1500])
@pytest.mark.parametrize("by_class", [False, True])
def test_stills_stand_alone_in_any_order(found_in, digits, count, by_class):
    images, labels = (values[:count] for values in digits["data"])
    order = np.argsort(labels, kind="stable") if by_class else np.arange(count)
    assert found_in(images[order], labels[order])[0] == set()


def test_a_class_whose_images_are_all_alike_is_no_group(found_in, digits):
    images, labels = (values[:400] for values in digits["data"])
    belt = np.random.default_rng(0).normal(90, 2, (200, 28, 28, 1)).astype(np.uint8)
    assert found_in(np.r_[images, belt], np.r_[labels, [10] * 200])[0] == set()


@pytest.mark.parametrize("copies", [2, 20])
def test_near_copies_are_found_in_any_order(found_in, digits, copies):
    images, labels = (values[:100] for values in digits["data"])
    order = np.random.default_rng(0).permutation(100 * copies)
    what, groups = found_in(noisy_copies(images, copies)[order], labels.repeat(copies)[order])
    assert "near-copies" in what
    assert all(len(set(groups[order // copies == source])) == 1 for source in range(100))
    assert len(set(groups)) > 60


@pytest.mark.parametrize("way", ["in order", "by name", "shuffled"])
def test_video_is_found(found_in, digits, way):
    images, labels = (values[:150] for values in digits["data"])
    order = np.arange(1500) if way == "in order" else np.random.default_rng(0).permutation(1500)
    names = [f"frame{row}.png" for row in order] if way == "by name" else None
    what, groups = found_in(video_of(images)[order], labels.repeat(10)[order], names)
    assert f"{'shuffled' if way == 'shuffled' else 'neighbouring'} video frames" in what
    assert np.mean([len(set(groups[order // 10 == track])) == 1 for track in range(150)]) > 0.9
    assert adjusted_rand_score(order // 10, groups) > 0.6


@pytest.mark.filterwarnings("ignore:DATA holds")
def test_forty_things_filmed_are_too_few(quick, digits, tmp_path):
    images, labels = (values[:40] for values in digits["data"])
    np.savez(tmp_path / "video.npz", images=noisy_copies(images, 20), labels=labels.repeat(20))
    with pytest.raises(demur.DemurError, match="too few groups"):
        quick(data=tmp_path / "video.npz")


@pytest.mark.filterwarnings("ignore:DATA holds")
def test_frames_of_one_thing_are_one_witness_for_another_scaling(quick, digits, network, tmp_path):
    images, labels = digits["data"]
    own, brighter = (
        network(gain * to_unit(images)).argmax(1).numpy() == labels for gain in (1, 255)
    )
    mended = np.flatnonzero(brighter & ~own)[:2]
    rows = np.r_[mended, np.flatnonzero(own & brighter & np.isin(labels, labels[mended]))[:8]]
    np.savez(
        tmp_path / "video.npz", images=images[rows].repeat(40, 0), labels=labels[rows].repeat(40)
    )
    assert len(mended) == 2
    with pytest.raises(demur.DemurError, match=r"too few|more images"):
        quick(data=tmp_path / "video.npz")


def test_the_promise_holds_on_copies_without_a_group(quick_guard, digits, tmp_path):
    images, labels = (values[:700] for values in digits["data"])
    np.savez(tmp_path / "video.npz", images=noisy_copies(images, 4), labels=labels.repeat(4))
    with pytest.warns(UserWarning, match="near-copies"):
        guard = quick_guard(data=tmp_path / "video.npz", skip=["corrupted", "ood"])
    assert any("2,800 images were put into" in note for note in guard.card.notes)
    images, labels = digits["fresh"]
    verdicts = zip(guard.predict_batch(images), labels, strict=True)
    assert np.mean([v.rejected for v, label in verdicts if v.index == label]) <= 0.05


def test_one_shot_of_each_class_is_one_group(found_in, digits):
    images, labels = digits["data"]
    firsts = np.unique(labels, return_index=True)[1]
    groups = found_in(noisy_copies(images[firsts], 80), labels[firsts].repeat(80))[1]
    assert (groups == np.arange(10).repeat(80)).all()


@pytest.mark.parametrize("stills", ["one factor", "two factors", "stored by product"])
def test_stills_with_structure_are_not_video(stills):
    rng, labels = np.random.default_rng(0), np.arange(2000) // 1000
    if stills == "stored by product":
        x = rng.normal(size=(10, 40)).repeat(200, 0) + 0.3 * rng.normal(size=(2000, 40))
    else:
        factors = 1 if stills == "one factor" else 2
        x = rng.random((2000, factors)) @ rng.normal(size=(factors, 40)) + 3 * labels[:, None]
    pairs = alike_pairs(x, labels, [str(row) for row in range(2000)])
    groups = connected(*pairs.get("near-copies", np.zeros((2, 0), int)), 2000)
    assert set(pairs) <= {"near-copies"} and len(set(groups)) > 1700


@pytest.mark.filterwarnings("ignore:DATA holds")
@pytest.mark.parametrize("noisy", [False, True])
def test_one_stalled_shot_among_stills_counts_once(quick, digits, tmp_path, noisy):
    images, labels = (values[:400] for values in digits["data"])
    shot = noisy_copies(images[:1], 80) if noisy else images[:1].repeat(80, 0)
    np.savez(
        tmp_path / "data.npz", images=np.r_[images, shot], labels=np.r_[labels, [labels[0]] * 80]
    )
    made = quick(data=tmp_path / "data.npz", detector="msp")
    assert "80 images repeat another unusually often, and were left out." in made.notes
    assert made.figures["accuracy"]["count"] == 200
