import copy
import pickle
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import demur
from demur.field.tracks import Track
from tests.helpers import write_video


def frames_of(text):
    """A capital is an accepted answer, and a small letter a rejected one."""
    return [
        demur.Verdict(c.upper(), ord(c.upper()), 0.9, 9.0 * c.islower(), c.islower(), None)
        for c in text
    ]


def end_of(text):
    verdict = [*map(Track().update, frames_of(text))][-1]
    return verdict.label.lower() if verdict.rejected else verdict.label


@pytest.fixture(scope="module")
def scene(digits):
    tiles = digits["fresh"][0][:6].reshape(2, 3, 28, 28, 1)
    grey = np.hstack(np.hstack(tiles))
    return np.concatenate([grey, grey // 2, grey // 3], 2)


def test_regions_are_the_crops_verdicts(guard, scene, tmp_path):
    boxes = [(0, 0, 28, 28), (27.6, 0.4, 56.2, 27.9), (50, 20, 99, 1e9), (-9, -np.inf, 30, 3)]
    crops = [scene[:28, :28], scene[:28, 28:56], scene[20:, 50:], scene[:3, :30]]
    turned = Image.fromarray(np.rot90(scene))
    exif = turned.getexif()
    exif[274] = 6
    turned.save(tmp_path / "turned.png", exif=exif)
    for frame in (scene, Image.fromarray(scene), tmp_path / "turned.png"):
        assert guard.predict_regions(frame, boxes) == guard.predict_batch(crops)
    flipped = guard.predict_regions(scene[..., ::-1], np.array(boxes), bgr=True)
    assert flipped == guard.predict_batch(crops)


def test_empty_boxes_are_rejected_and_bad_ones_refused(guard, scene):
    boxes = [(5, 5, 5, 9), (20, 9, 10, 30), (-30, 0, -2, 9), (900, 0, 950, 9), (0, 0, np.nan, 9)]
    assert {(v.rejected, v.index) for v in guard.predict_regions(scene, boxes)} == {(True, -1)}
    assert guard.predict_regions(scene, []) == guard.predict_regions(scene, np.zeros((0, 4))) == []
    for wrong in ((0, 0, 9, 9), [(0, 0, 9, 9, 0.8)], [("a", 0, 1, 1)], None):
        with pytest.raises(demur.DemurError, match="left, top, right and bottom"):
            guard.predict_regions(scene, wrong)
    with pytest.raises(demur.ImageError, match="not uint8"):
        guard.predict_regions(scene / 255, [(0, 0, 9, 9)])


@pytest.mark.parametrize(
    ("text", "end"),
    [
        ("A", "A"),
        ("AAAAAa", "A"),
        ("AAAAAB", "a"),
        ("AAAAABb", "a"),
        ("AAAAABA", "A"),
        ("bbbbAAAA", "A"),
        ("aaaaaaaA", "a"),
        ("ABABABAB", "b"),
        ("A" * 500 + "B" * 15, "B"),
    ],
)
def test_a_track_weighs_its_frames(text, end):
    assert end_of(text) == end


@given(st.text("ABCabc", min_size=1, max_size=60))
def test_a_track_accepts_only_an_answer_that_a_frame_did(text):
    assert end_of(text.lower()).islower()
    frames = frames_of(text)
    verdict = [*map(Track().update, frames)][-1]
    assert verdict.rejected == (verdict.score > 1) and (verdict.rejected or verdict in frames)


def test_a_tracks_memory_is_level():
    track, sizes = Track(), []
    for index in range(3000):
        track.update(demur.Verdict("", 1000 + index, 0.5, 0.0, False, None))
        sizes += [len(pickle.dumps(track))] if index % 1000 == 999 else []
    assert sizes[0] == sizes[-1]


def test_the_example_decides_each_track(guard, guard_path, digits, tmp_path):
    images = digits["fresh"][0][:40]
    best = images[np.argmin([verdict.score for verdict in guard.predict_batch(images)])]
    video = write_video(tmp_path / "a.mkv", [np.hstack([best, np.full_like(best, 128)])] * 5)
    rows = [f"{n},{name},{x},0,{x + 28},28" for n in range(5) for name, x in (("a", 0), ("b", 28))]
    (tmp_path / "boxes.csv").write_text("\n".join(["frame,track,left,top,right,bottom", *rows]))
    script = Path(__file__).parents[2] / "examples" / "tracks.py"
    words = [sys.executable, script, guard_path, video, tmp_path / "boxes.csv"]
    assert subprocess.check_output(words, text=True).splitlines() == [
        f"0.16 s  track a: {guard.predict(best).label}",
        "0.16 s  track b: not trusted",
    ]


@given(st.text("ABCabc", min_size=1, max_size=60))
def test_a_track_never_accepts_an_answer_against_the_latest_accepted_frame(text):
    end = end_of(text)
    assert end.islower() or end == [letter for letter in text if letter.isupper()][-1]


def test_boxes_in_shares_of_the_frame_are_refused(guard, scene):
    for boxes in ([(0.1, 0.2, 0.6, 0.9)], [(0, 0, 1, 1), (np.nan,) * 4]):
        with pytest.raises(demur.DemurError, match=r"within 0\.\.1.*in pixels"):
            guard.predict_regions(scene, boxes)
    assert guard.predict_regions(scene, np.zeros((2, 4)))[0].rejected


@pytest.mark.workstation
def test_boxes_may_be_tensors_that_require_a_gradient(guard, scene):
    import torch

    boxes = torch.tensor([[0.0, 0, 28, 28]], requires_grad=True)
    for form in (boxes, list(boxes), [list(boxes[0])]):
        assert guard.predict_regions(scene, form) == guard.predict_batch([scene[:28, :28]])


def test_a_copied_verdict_keeps_its_logits(guard, scene):
    verdict = guard.predict(scene)
    for other in (
        replace(verdict, label="x"),
        copy.copy(verdict),
        pickle.loads(pickle.dumps(verdict)),
    ):
        assert other.logits.tolist() == verdict.logits.tolist() != []
    assert "logits" not in asdict(verdict) and not verdict.logits.flags.writeable
