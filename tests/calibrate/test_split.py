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
from demur_calibrate import pipeline
from demur_calibrate.activations.harvest import Harvest
from demur_calibrate.data.catalogue import catalogue
from demur_calibrate.data.split import FIT, HELD_OUT, split_groups
from demur_calibrate.stages import detector
from demur_calibrate.stages.detector import training_for
from demur_calibrate.stages.suspect_labels import review_labels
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


def test_nothing_fitted_shares_a_group_with_anything_scored(quick, digits, tmp_path, monkeypatch):
    """Judged by the images whose activations each stage really reads, not by the split's word."""
    images, labels = (values[:900] for values in digits["data"])
    tracks = np.arange(900) // 3
    np.savez(tmp_path / "tracks.npz", images=images, labels=labels, track=tracks)
    reads, read = [], Harvest.read

    def recording(self, family, wanted=None):
        for positions, features in read(self, family, wanted):
            if wanted is not None:
                sources = np.r_[family.sources[positions], family.partners[positions]]
                reads.append((family.name, set(sources.tolist())))
            yield positions, features

    def marking(job):
        training, notes = training_for(job)
        fitted.update(*(sources for _, sources in reads))
        assert set(training.examples.group) <= set(tracks[list(fitted)])
        reads.clear()
        return training, notes

    def reviewing(job):
        """The list of suspect labels reads all of DATA, and the guard learns nothing from it."""
        reviewed = review_labels(job)
        reads.clear()
        return reviewed

    fitted = set()
    monkeypatch.setattr(pipeline, "review_labels", reviewing)
    monkeypatch.setattr(Harvest, "read", recording)
    monkeypatch.setattr(detector, "training_for", marking)
    made = quick(data=tmp_path / "tracks.npz", group="track", skip=["blur"])
    scores = made.read_scores()
    clean = scores.test.clean
    assert (clean.group == tracks[clean.position]).all()

    parts = [
        set(tracks[list(entries)]) for entries in (fitted, set().union(*(s for _, s in reads)))
    ]
    assert all(parts) and not parts[0] & parts[1]
    assert set(scores.sample.group) == set(scores.test.group) == parts[1]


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
