import numpy as np
import pytest
import torch

from demur import DemurError
from demur_calibrate.classifier.tensors import to_unit
from tests.helpers import write_folders


def test_named_folders_need_the_models_class_names(quick, digits, tmp_path):
    data = write_folders(tmp_path / "data", digits["data"][0][:2], ["cat", "dog"])
    with pytest.raises(DemurError, match="Give --classes"):
        quick(data=data)


def test_accuracy_near_chance_stops_early(quick, tmp_path):
    with pytest.raises(DemurError, match=r"class order.*mean and deviation.*channel order"):
        quick(mean=40, skip=["input-check"])
    assert not list(tmp_path.rglob("*.npz"))


def test_a_partly_wrong_class_order_is_noticed(quick, digits, tmp_path):
    images, labels = digits["data"]
    np.savez(
        tmp_path / "data.npz",
        images=images,
        labels=np.array([0, 1, 2, 9, 3, 4, 5, 6, 7, 8])[labels],
    )
    with pytest.raises(DemurError, match="in another order it would get"):
        quick(data=tmp_path / "data.npz")


def test_a_torch_dataset_gives_the_same_calibration(quick, small_calibration, digits):
    images, labels = (values[:400] for values in digits["data"])
    dataset = torch.utils.data.TensorDataset(to_unit(images), torch.tensor(labels))
    assert quick(data=dataset).threshold == small_calibration.threshold
    with pytest.raises(DemurError, match="already normalised"):
        quick(data=torch.utils.data.TensorDataset(to_unit(images) - 0.5, torch.tensor(labels)))


def test_two_swapped_classes_are_named(quick, small_calibration, digits, tmp_path):
    images, labels = (values[:400] for values in digits["data"])
    np.savez(tmp_path / "data.npz", images=images, labels=np.array([1, 0, *range(2, 10)])[labels])
    [note] = [note for note in quick(data=tmp_path / "data.npz").notes if "misnamed" in note]
    assert "of '0' are called '1'" in note and "of '1' are called '0'" in note
    assert not any("misnamed" in note for note in small_calibration.notes)
