import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from demur import DemurError
from demur.data.image_set import ImageSet
from demur.data.opening import open_images
from demur.images.preparing import Preparation
from demur.promises.claim import Claim
from demur.promises.promise import Promise
from demur_calibrate.classifier.tensors import to_unit
from demur_calibrate.data.catalogue import catalogue
from demur_calibrate.data.split import FIT, HELD_OUT, split_groups
from demur_calibrate.folder.calibration import DETECTOR
from tests.helpers import write_folders


@given(
    st.integers(900, 1500), st.integers(1, 6), st.integers(0, 99), st.sampled_from([0.05, 0.025])
)
def test_no_group_is_in_two_parts(count, size, seed, rate):
    rng, promise = np.random.default_rng(seed), Promise(rate=rate)
    groups = rng.permutation(
        np.r_[np.arange(count + 30), rng.integers(count + 30, size=count * (size - 1))]
    )
    labelled, correct = groups < count, rng.random(len(groups)) < 0.95
    first = split_groups(groups, labelled, 10_000, promise, seed)
    split = first.widened(1 * correct, np.ones(len(groups), int), promise)
    parts = [set(groups[split.parts == part]) for part in (FIT, HELD_OUT)]
    assert all(parts) and sum(map(len, parts)) == count + 30
    setting = groups[labelled & correct & (split.parts == HELD_OUT)]
    sizes = np.unique(setting, return_counts=True)[1]
    assert Claim(rate, 0.05, sizes.max()).is_enough(sizes)
    assert (split.parts[first.always_fitted()] == FIT).all()


@pytest.mark.parametrize("count", [60, 100, 300, 1000])
@pytest.mark.parametrize("accuracy", [0.05, 0.25, 0.6, 1])
def test_a_network_that_will_be_tuned_is_not_refused_for_its_own_mistakes(count, accuracy):
    labels, promise = np.ones(count, int), Promise()
    answers = 1 * (np.random.default_rng(0).random(count) < accuracy)
    first = split_groups(np.arange(count), labels > 0, 10_000, promise, 0)
    if 0.75 * count < 59:  # right answers that 5% needs at 95% confidence: 0.95^59 < 0.05
        with pytest.raises(DemurError, match="too few"):
            first.widened_for_tuning(answers, labels, promise)
        return
    held_out = first.widened_for_tuning(answers, labels, promise).parts == HELD_OUT
    if answers[held_out].sum() < 59:
        assert held_out.mean() == 0.75
    else:
        assert np.array_equal(held_out, first.widened(answers, labels, promise).parts)


@pytest.fixture
def retouching(quick, digits, network, tmp_path):
    """Calibrates tracks of three images, with the lowest bit of some tracks' pixels flipped."""
    images, labels = (values[:1000] for values in digits["data"])
    # Which images are attacked depends on the answers, so those must not change.
    before, after = (network(to_unit(pixels)).argmax(1) for pixels in (images, images ^ 1))
    steady = np.flatnonzero(before == after)[:900]
    tracks = np.arange(900) // 3

    def run(retouched=(), **options):
        flips = np.isin(tracks, retouched).astype(np.uint8)[:, None, None, None]
        data = {"images": images[steady] ^ flips, "labels": labels[steady], "track": tracks}
        np.savez(tmp_path / "tracks.npz", **data)
        made = quick(data=tmp_path / "tracks.npz", group="track", **options)
        return made.read(DETECTOR), made.read_scores().test

    return run


def test_no_pixel_of_a_scored_group_reaches_the_detector(retouching):
    detector, scored = retouching(skip=["blur"])
    assert (scored.clean.group == scored.clean.position // 3).all()
    again, rescored = retouching(scored.group, skip=["blur"])
    assert again == detector and not np.array_equal(rescored.score, scored.score)


def test_no_pixel_of_a_fitted_group_reaches_a_scored_image(retouching):
    """Softmax learns nothing, so its scores change only with the images."""
    options = {"detector": "msp", "skip": ["blur", "dead-frames"]}
    _, scored = retouching(**options)
    fitted = np.setdiff1d(np.arange(300), scored.group)
    assert len(fitted) >= 75
    assert np.array_equal(retouching(fitted, **options)[1].score, scored.score)


def groups_of(sets, group=None):
    return catalogue(
        sets, Preparation(28, 28, 1), list("0123456789"), {}, group, False
    ).groups.tolist()


def test_identical_images_share_a_group(digits):
    images = digits["data"][0][[0, 1, 0, 2]]
    data = ImageSet("data", list("abcd"), images.__getitem__, [0, 0, 0, 0])
    ood = ImageSet("ood", ["e"], lambda _: images[3])
    assert groups_of([("clean", data), ("ood", ood)]) == [0, 1, 0, 2, 2]


def test_patterns_group_and_copies_join_their_source(digits, tmp_path):
    images = digits["data"][0]
    write_folders(tmp_path / "data", images[:3], [1, 1, 2], ["t1_a.png", "t1_b.png", "t2_a.png"])
    write_folders(tmp_path / "fog", images[3:5], [2, 2], ["t2_a.jpg", "unrelated.jpg"])
    sets = [
        (kind, open_images(tmp_path / name, labelled=True))
        for kind, name in (("clean", "data"), ("corrupted", "fog"))
    ]
    assert groups_of(sets) == [0, 1, 2, 2, 3]
    assert groups_of(sets, r"(t\d)_") == [0, 0, 1, 1, 2]
    with pytest.raises(DemurError, match=r"no group for 2/t2_a\.png"):
        groups_of(sets, "t1")


def test_too_few_images_say_how_many_are_needed(quick, digits, tmp_path):
    with pytest.raises(
        DemurError, match=r"400 labelled images are too few.*Give about \d0 more images \(4\d0 in"
    ):
        quick(false_reject=0.01)
    # 2,995 right answers among three quarters of the images, and a tenth to spare.
    with pytest.raises(DemurError, match=r"\(4,6\d0 in all\)"):
        quick(false_reject=0.001)
    images, labels = digits["data"]
    np.savez(tmp_path / "tracks.npz", images=images, labels=labels, track=np.arange(1500) // 15)
    with pytest.raises(
        DemurError, match=r"100 groups, of up to 15 each: too few groups.*about \d0 more"
    ):
        quick(data=tmp_path / "tracks.npz", group="track")


def test_grouped_errors_are_not_called_loose(digits):
    images = digits["data"][0]
    data = ImageSet("data", ["t1_a", "t2_a"], images.__getitem__, [0, 0])
    fog = ImageSet("fog", ["t3_b", "t3_c", "other"], images[2:].__getitem__, [0, 0, 0])
    sets = [("clean", data), ("corrupted", fog)]
    [note] = catalogue(sets, Preparation(28, 28, 1), ["0", "1"], {}, r"t\d", False).notes
    assert note.startswith("1 of the corrupted") and "independent" not in note
