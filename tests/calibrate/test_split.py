import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from demur import DemurError
from demur.data.image_set import ImageSet
from demur.data.opening import open_images
from demur.images.preparing import Preparation
from demur.promises.threshold import images_needed
from demur_calibrate import pipeline
from demur_calibrate.data.catalogue import catalogue
from demur_calibrate.data.split import FIT, TEST, THRESHOLD, split_groups
from tests.helpers import write_folders


@given(st.integers(250, 900), st.integers(1, 6), st.integers(0, 99), st.sampled_from([0.05, 0.025]))
def test_no_group_is_in_two_parts(count, size, seed, rate):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(
        np.r_[np.arange(count + 30), rng.integers(count + 30, size=count * (size - 1))]
    )
    labelled, correct = groups < count, rng.random(len(groups)) < 0.95
    first = split_groups(groups, labelled, 10_000, rate, seed)
    split = first.widened(correct, rate)
    parts = [set(groups[split.parts == part]) for part in (FIT, THRESHOLD, TEST)]
    assert all(parts) and sum(map(len, parts)) == count + 30
    chosen = split.threshold_entries(correct, seed)
    assert len(set(groups[chosen])) == len(chosen) >= images_needed(rate)
    assert correct[chosen].all() and (split.parts[chosen] == THRESHOLD).all()
    assert (split.parts[first.always_fitted()] == FIT).all()


def test_nothing_fitted_shares_a_group_with_anything_scored(quick, digits, tmp_path, monkeypatch):
    images, labels = (values[:900] for values in digits["data"])
    tracks = np.arange(900) // 3
    np.savez(tmp_path / "tracks.npz", images=images, labels=labels, track=tracks)
    seen = {}

    def spy(name):
        original = getattr(pipeline, name)

        def recording(collection, *rest):
            seen["collection"], seen[name] = collection, original(collection, *rest)
            return seen[name]

        monkeypatch.setattr(pipeline, name, recording)

    spy("training_for")
    spy("score_held_out")
    quick(data=tmp_path / "tracks.npz", group="track", skip=["blur"], false_reject=0.03)
    collection = seen["collection"]
    assert (collection.images.groups == tracks).all()
    fitted = set(seen["training_for"][0].examples.group)
    tested = set(seen["score_held_out"][0].test.group)
    promised = set(tracks[collection.split.parts == THRESHOLD])
    assert fitted and tested and not (fitted & tested or fitted & promised or tested & promised)
    assert len(seen["score_held_out"][0].promise) <= len(promised)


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


def test_too_few_images_say_how_many_are_needed(quick):
    with pytest.raises(DemurError, match=r"needs 299 correctly classified.*Give about 5\d0 images"):
        quick(false_reject=0.01)
    with pytest.raises(DemurError, match=r"Give at least 5,0\d0"):
        quick(false_reject=0.001)
