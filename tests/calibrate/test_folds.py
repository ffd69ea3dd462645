import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from demur_calibrate.data.split import FOLDS, group_folds
from demur_export import export
from tests.helpers import run_plainly, tilted

CHEAP = {"group": ".*", "skip": ["corrupted", "ood", "adversarial", "input-check"]}


@pytest.mark.parametrize("size", [1, 5])
@pytest.mark.parametrize("classes", [2, 4, 8, 10])
@pytest.mark.parametrize("order", [np.sort, np.asarray])
def test_every_fold_has_its_share_of_every_class_in_any_order(order, classes, size):
    groups = np.arange(20 * classes).repeat(size)
    labels = order(groups % classes)
    folds = group_folds(labels, groups)
    assert (np.bincount(labels * FOLDS + folds) == 5 * size).all()
    assert len(np.unique(np.c_[groups, folds], axis=0)) == 20 * classes


@pytest.mark.filterwarnings("error")
@given(st.lists(st.tuples(st.integers(-1, 12), st.integers(0, 9)), min_size=1, max_size=30))
def test_rare_classes_and_few_groups_are_dealt_too(rows):
    labels, groups = np.array(rows).T
    folds = group_folds(labels, groups)
    assert set(folds) <= set(range(FOLDS))
    assert len(np.unique(np.c_[groups, folds], axis=0)) == len(set(groups))


@pytest.mark.parametrize("classes", [4, 8])
def test_the_order_of_the_rows_does_not_decide_what_is_learnt(quick, digits, tmp_path, classes):
    """The classes in turn, as a rig that shows one part of each after another saves them."""
    (images, labels), (fresh, truth), caught = digits["data"], digits["fresh"], []
    in_turn = np.stack([np.flatnonzero(labels == k)[:90] for k in range(classes)], 1).ravel()
    for rows in (in_turn, np.random.default_rng(0).permutation(in_turn)):
        np.savez(tmp_path / "d.npz", images=tilted(images[rows]), labels=labels[rows])
        made = quick(data=tmp_path / "d.npz", **CHEAP)
        assert made.card.refit == "confidence"
        found = run_plainly(export(made, tmp_path / "g.onnx"), tilted(fresh))
        among = (truth < classes) & (found["label"] < classes)
        wrong = (found["label"] != truth)[among]
        own, softmax = (
            np.mean(score[wrong] > np.quantile(score[~wrong], 0.95))
            for score in (found["score"][among], -found["confidence"][among])
        )
        assert 1 - own < (1 - softmax) / 2
        caught.append(own)
    assert caught[0] == pytest.approx(caught[1], abs=0.1)


def test_a_second_opinion_that_cannot_be_tried_is_noted(quick, digits, tmp_path):
    images, labels = (values[:44] for values in digits["data"])
    np.savez(tmp_path / "d.npz", images=images, labels=labels)
    notes = quick(data=tmp_path / "d.npz", false_reject=0.2, **CHEAP).notes
    assert any("too few labelled groups each" in note for note in notes)
