"""What calibration makes of groups that nobody named. tests/runtime has the search itself."""

import numpy as np
import pytest

import demur
from demur_calibrate.classifier.tensors import to_unit


def noisy_copies(images, count):
    noise = np.random.default_rng(0).integers(-2, 3, (len(images) * count, 28, 28, 1))
    return (images.repeat(count, 0) + noise).clip(0, 255).astype(np.uint8)


@pytest.mark.filterwarnings("ignore:Some of these")
def test_forty_things_filmed_are_too_few(quick, digits, tmp_path):
    images, labels = (values[:40] for values in digits["data"])
    np.savez(tmp_path / "video.npz", images=noisy_copies(images, 20), labels=labels.repeat(20))
    with pytest.raises(demur.DemurError, match="too few groups"):
        quick(data=tmp_path / "video.npz")


@pytest.mark.filterwarnings("ignore:Some of these")
def test_frames_of_one_thing_are_one_witness_for_another_scaling(quick, digits, network, tmp_path):
    """The labels are the brighter scaling's answers, so that it mends two things of ten."""
    images = digits["data"][0]
    own, labels = (network(gain * to_unit(images)).argmax(1).numpy() for gain in (1, 255))
    mended = np.flatnonzero(own != labels)[:2]
    rows = np.r_[mended, np.flatnonzero((own == labels) & np.isin(labels, labels[mended]))[:8]]
    np.savez(
        tmp_path / "video.npz", images=images[rows].repeat(40, 0), labels=labels[rows].repeat(40)
    )
    assert len(mended) == 2
    with pytest.raises(demur.DemurError, match=r"too few|more images"):
        quick(data=tmp_path / "video.npz")


def test_the_promise_holds_on_copies_without_a_group(quick_guard, digits, tmp_path):
    images, labels = (values[:700] for values in digits["data"])
    np.savez(tmp_path / "video.npz", images=noisy_copies(images, 4), labels=labels.repeat(4))
    with pytest.warns(UserWarning, match="frames or copies"):
        guard = quick_guard(data=tmp_path / "video.npz", skip=["corrupted", "ood"])
    assert any("2,800 images are frames or copies" in note for note in guard.card.notes)
    assert guard.card.grouped
    images, labels = digits["fresh"]
    verdicts = zip(guard.predict_batch(images), labels, strict=True)
    assert np.mean([v.rejected for v, label in verdicts if v.index == label]) <= 0.05


@pytest.mark.filterwarnings("ignore:Some of these")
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


@pytest.mark.filterwarnings("ignore:Some of these")
@pytest.mark.parametrize("way", ["static shots", "shuffled tracks"])
def test_a_few_filmed_things_support_no_promise(quick, public_data, tmp_path, way):
    data, rng = dict(np.load(public_data / "small/signs-calibration.npz")), np.random.default_rng(0)
    rows = rng.permutation(np.flatnonzero(np.isin(data["track"], np.unique(data["track"])[::14])))
    rows = rows[:20].repeat(150) if way == "static shots" else rows
    noise = rng.normal(0, 6 * (way == "static shots"), data["images"][rows].shape)
    images = (data["images"][rows] + noise).clip(0, 255).astype(np.uint8)
    np.savez(tmp_path / "video.npz", images=images, labels=data["labels"][rows])
    with pytest.raises(demur.DemurError, match="groups"):
        quick(public_data / "models/signs-cnn.onnx", tmp_path / "video.npz", mean=0.35, std=0.27)
