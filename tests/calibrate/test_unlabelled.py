"""Which unlabelled images fine-tuning may see."""

import numpy as np
import pytest

from demur import DemurError
from demur.data.opening import open_images
from demur.images.preparing import Preparation
from demur_calibrate.data import unlabelled
from demur_calibrate.data.catalogue import catalogue
from tests.helpers import filmed, write_folders, write_video

FORM, CLASSES = Preparation(28, 28, 1), list("0123456789")


def kept_of(data, sets, held_out, group=None):
    given = catalogue(
        [("clean", open_images(data, labelled=True))], FORM, CLASSES, {}, group, False
    )
    opened = [open_images(path, labelled=False) for path in sets]
    read = unlabelled.read_unlabelled(opened, given, group, False)
    return {image.tobytes() for image in read.without_held_out(given, held_out(given), group)}


def share_kept(kept, images):
    return np.mean([image.tobytes() in kept for image in images])


@pytest.mark.parametrize("form", ["npz", "folder", "video"])
def test_copies_and_other_frames_of_held_out_things_are_left_out(digits, tmp_path, form):
    images, labels = digits["data"]
    np.savez(tmp_path / "d.npz", images=images[:200], labels=labels[:200])
    leaks, of_fitted = np.r_[images[:20], filmed(images[20:50], 3)], filmed(images[100:130], 3)
    frames, path = np.r_[leaks, of_fitted, images[300:600]], tmp_path / form
    if form == "npz":
        np.savez(path := tmp_path / "u.npz", images=frames)
    elif form == "folder":
        write_folders(path, frames, ["frames"] * len(frames))
    else:
        path = write_video(tmp_path / "u.mkv", frames)
    kept = kept_of(tmp_path / "d.npz", [path], lambda given: given.row_of < 100)
    assert share_kept(kept, leaks) == 0
    assert share_kept(kept, of_fitted) > 0.8 and share_kept(kept, images[300:600]) > 0.8


def test_a_name_finds_what_the_pixels_cannot(digits, tmp_path):
    images, labels = digits["data"]
    np.savez(tmp_path / "d.npz", images=images[:100], labels=labels[:100], pole=np.arange(100))
    np.savez(tmp_path / "u.npz", images=images[100:300], pole=np.arange(200))
    kept = kept_of(tmp_path / "d.npz", [tmp_path / "u.npz"], lambda one: one.row_of < 50, "pole")
    assert share_kept(kept, images[100:150]) == 0 and share_kept(kept, images[150:300]) > 0.8


@pytest.mark.parametrize("pattern", [r"thing(\d+)", "(.*)/"])
def test_a_pattern_finds_a_thing_outside_its_class_folder(digits, tmp_path, pattern):
    images, labels = digits["data"]
    write_folders(tmp_path / "d", images[:50], [f"{labels[at]}/thing{at}" for at in range(50)])
    write_folders(tmp_path / "u", images[100:200], [f"thing{at}" for at in range(100)])
    kept = kept_of(tmp_path / "d", [tmp_path / "u"], lambda given: given.row_of >= 0, pattern)
    assert share_kept(kept, images[100:150]) == 0 and share_kept(kept, images[150:200]) > 0.7


def test_a_columns_name_is_no_pattern_for_a_folder(digits, tmp_path):
    images, labels = digits["data"]
    np.savez(tmp_path / "d.npz", images=images[:100], labels=labels[:100], clip=np.arange(100))
    write_folders(tmp_path / "u", images[99:200], ["clips"] * 101)
    kept = kept_of(tmp_path / "d.npz", [tmp_path / "u"], lambda one: one.row_of >= 50, "clip")
    assert share_kept(kept, images[99:100]) == 0 and share_kept(kept, images[100:200]) > 0.8


def test_a_sample_spans_every_set_and_passes_over_repeats_and_damage(digits, tmp_path, monkeypatch):
    monkeypatch.setattr(unlabelled, "MOST_UNLABELLED", 30)
    images = digits["data"][0]
    np.savez(tmp_path / "a.npz", images=np.r_[images[:100], np.zeros_like(images[:100])])
    (write_folders(tmp_path / "b", images[100:199], ["c"] * 99) / "z.png").write_bytes(b"cut")
    sets = [open_images(tmp_path / name, labelled=False) for name in ("a.npz", "b")]
    np.savez(tmp_path / "d.npz", images=images[:5], labels=range(5))
    given = catalogue(
        [("clean", open_images(tmp_path / "d.npz", labelled=True))], FORM, CLASSES, {}, None, False
    )
    read = unlabelled.read_unlabelled(sets, given, None, False)
    kept = {image.tobytes() for image in read.images}
    assert (len(read.images), read.unreadable) == (10 + 1 + 9, 1)
    assert share_kept(kept, images[:100]) == 0.1 and share_kept(kept, images[100:200]) == 0.09


def test_it_needs_finetune(quick, files):
    with pytest.raises(DemurError, match="Only --finetune learns from --unlabelled"):
        quick(unlabelled=files / "fresh.npz")
