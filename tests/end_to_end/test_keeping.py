import csv
import errno
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import demur
from demur.data.opening import open_images
from demur_calibrate import evaluate
from tests.helpers import filmed, muddy, write_video

NOTHING_MADE = ["corrupted", "camera-changes"]


def rows_of(folder):
    with (folder / "kept-verdicts.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def label(folder, labels, **form):
    rows = [row | {"label": labels(row)} for row in rows_of(folder)]
    with (folder / "kept-verdicts.csv").open("w", encoding="cp1252", newline="") as file:
        writer = csv.DictWriter(file, rows[0], **form)
        writer.writeheader()
        writer.writerows(rows)


def keep(guard, folder, images, **options):
    keeper, verdicts = guard.keeper(folder, **options), guard.predict_batch(images)
    for row, (image, verdict) in enumerate(zip(images, verdicts, strict=True)):
        keeper.offer(image, verdict, source=f"row {row}", group=f"part {row}")
    return verdicts


@pytest.fixture
def labelled(guard, digits, tmp_path):
    """A long stream's worth of random frames, from a short one."""
    images, labels = digits["fresh"]
    keep(guard, tmp_path / "kept", images, random=0.4)
    label(tmp_path / "kept", lambda row: labels[int(row["source"][4:])], delimiter=";")
    return tmp_path / "kept"


@pytest.fixture(scope="module")
def rejected(guard, digits):
    """Images that every keeper keeps."""
    images = 255 - digits["fresh"][0]
    return images[[verdict.rejected for verdict in guard.predict_batch(images)]]


def test_what_is_kept(guard, digits, tmp_path):
    images = digits["fresh"][0]
    verdicts = keep(guard, tmp_path / "kept", images)
    rows = {int(row["source"][4:]): row for row in rows_of(tmp_path / "kept")}
    assert {at for at, verdict in enumerate(verdicts) if verdict.rejected} <= rows.keys()
    near = [verdicts[at] for at, row in rows.items() if "near" in row["path"]]
    usual = np.quantile([verdict.score for verdict in verdicts], 0.7)
    assert near and all(usual < verdict.score <= guard.threshold for verdict in near)
    # 10 are due. The draws hash the scores, so they differ by machine: this fails one in 15,000.
    assert 1 <= sum("random" in row["path"] for row in rows.values()) <= 25
    for at, row in rows.items():
        assert (row["label"], row["answer"]) == ("", verdicts[at].label)
        assert np.array_equal(Image.open(tmp_path / "kept" / row["path"]), images[at, ..., 0])


def test_it_is_off_by_default_and_keeps_videos_places(
    cli, guard_path, rejected, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "=clip.mkv", rejected[:4])
    plain = cli("run", guard_path, "=clip.mkv")
    assert len(list(tmp_path.iterdir())) == 1
    for _ in range(2):
        assert cli("run", guard_path, "=clip.mkv", "--keep", "kept").stdout == plain.stdout
    rows = rows_of(tmp_path / "kept")
    assert len({row["path"] for row in rows}) == 8 == len(list(tmp_path.glob("kept/*.png")))
    assert (rows[3]["source"], rows[3]["time"]) == ("'=clip.mkv", "0.120")
    assert "holds other things" in cli("run", guard_path, "=clip.mkv", "--keep", ".").stderr


def test_the_sample_is_random_across_restarts(guard, digits, tmp_path):
    images = digits["fresh"][0]
    for image, verdict in zip(images, guard.predict_batch(images), strict=True):
        if not verdict.rejected:
            guard.keeper(tmp_path).offer(image, verdict)
    assert 1 <= len(list(tmp_path.glob("*-random.png"))) <= 25


def test_the_cap_holds_across_restarts(guard, rejected, tmp_path):
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match="reached its cap") as caught:
            keep(guard, tmp_path, rejected[:80], megabytes=0.01)
        assert len(caught) == 1
        assert 9000 < sum(file.stat().st_size for file in tmp_path.iterdir()) <= 10_000


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", [".png", ".csv"])
def test_a_full_disk_stops_no_verdict_and_leaves_no_half(
    guard, rejected, tmp_path, monkeypatch, suffix
):
    images, real = rejected[:5], Path.open
    keep(guard, tmp_path, images)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}

    def nearly_full(path, mode="r", *rest, **options):
        file = real(path, mode, *rest, **options)
        if mode in ("xb", "ab") and path.suffix == suffix:

            def write(content, whole=file.write):
                whole(content[:9])
                raise OSError(errno.ENOSPC, "No space left on device")

            file.write = write
        return file

    monkeypatch.setattr(Path, "open", nearly_full)
    assert len(keep(guard, tmp_path, images)) == 5
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_labels_survive_more_keeping_and_ood_is_read_apart(guard, rejected, tmp_path):
    images = rejected[:8]
    keep(guard, tmp_path, images[:4])
    with pytest.raises(demur.DemurError, match="Fill in the `label` column"):
        open_images(tmp_path, labelled=True)
    label(
        tmp_path, lambda row: {"row 0": "OOD", "row 1": ""}.get(row["source"], "7"), delimiter=";"
    )
    keep(guard, tmp_path, images[4:])
    data, ood = (open_images(tmp_path, labelled=wanted) for wanted in (True, False))
    assert data.labels == ["OOD", "7", "7"] and data.groups == ["part 0", "part 2", "part 3"]
    assert ood.groups == ["part 0"]
    assert f"{len(list(tmp_path.glob('*.png'))) - 3} frames" in data.notes[0]


def test_only_the_random_frames_set_a_promise(labelled, guard_path, quick, tmp_path):
    count = len(list(labelled.glob("*-random.png")))
    with pytest.warns(UserWarning, match="biased sample"):
        card = demur.retune(guard_path, labelled, tmp_path / "new.onnx", false_reject=0.2)
    assert card.figures["accuracy"]["count"] == count
    with pytest.warns(UserWarning, match="biased sample"):
        calibration = quick(data=labelled, false_reject=0.1)
    held_out = calibration.read_scores().test
    assert len(held_out.clean) < 0.76 * count and "given misclassified" not in held_out.family
    with pytest.warns(UserWarning, match="say nothing of the promise"):
        figures = evaluate(
            guard_path, labelled, skip=NOTHING_MADE, report=tmp_path / "r.html", progress=False
        )
    assert figures["accuracy"]["count"] == len(list(labelled.glob("*.png"))) > count
    assert "does not hold" not in (tmp_path / "r.html").read_text()


def test_a_biased_sample_is_refused_in_any_form(guard, guard_path, digits, tmp_path):
    images, labels = digits["fresh"]
    keep(guard, kept := tmp_path / "kept", muddy(images))
    for row in rows_of(kept):
        if "random" not in row["path"]:
            (folder := tmp_path / "sorted" / str(labels[int(row["source"][4:])])).mkdir(
                parents=True, exist_ok=True
            )
            shutil.copy(kept / row["path"], folder)
    label(
        kept, lambda row: "" if row["path"].endswith("random.png") and row["rejected"] == "0" else 1
    )
    for data, advice in ((tmp_path / "sorted", "Keep more"), (kept, "Label the other")):
        with pytest.raises(demur.DemurError, match=f"biased sample.*{advice}"):
            demur.retune(guard_path, data, tmp_path / "new.onnx")


@pytest.mark.parametrize("resaved", [False, True])
def test_no_name_comes_back_after_its_picture_is_gone(guard, digits, tmp_path, resaved):
    images = digits["fresh"][0]
    one, other = (guard.keeper(tmp_path, random=1) for _ in range(2))
    names = []
    for keeper, image in zip([one, other, other, one, None, one, None], images, strict=False):
        file = (keeper or guard.keeper(tmp_path, random=1)).offer(image, guard.predict(image))
        names.append(file.name)
        file.unlink()  # uploaded, to free the disk
        if resaved:
            label(tmp_path, lambda row: "", delimiter=";")
    assert len(set(names)) == 7


def test_keepers_share_a_folder_and_its_cap(guard, digits, tmp_path):
    images, verdict = digits["fresh"][0][:120], guard.predict(digits["fresh"][0][0])

    def run(part, megabytes=1):
        keeper = guard.keeper(tmp_path, random=1, megabytes=megabytes)
        return [keeper.offer(images[at], verdict, source=str(at)) for at in range(part, 120, 4)]

    with ThreadPoolExecutor(4) as pool:
        assert all(all(files) for files in pool.map(run, range(4)))
        rows = rows_of(tmp_path)
        assert len(rows) == 120
        for row in rows:
            assert np.array_equal(
                Image.open(tmp_path / row["path"]), images[int(row["source"]), ..., 0]
            )
    cap = sum(file.stat().st_size for file in tmp_path.iterdir()) + 5000
    keepers = [guard.keeper(tmp_path, random=1, megabytes=cap / 1e6) for _ in range(2)]
    with pytest.warns(RuntimeWarning, match="reached its cap"):
        for at, image in enumerate(images):
            keepers[at % 2].offer(image, verdict)
    assert cap - 1000 < sum(file.stat().st_size for file in tmp_path.iterdir()) <= cap


def test_halves_that_lack_each_other_are_counted(cli, guard, guard_path, digits, tmp_path):
    keep(guard, tmp_path, digits["fresh"][0][:6], random=1)
    label(tmp_path, lambda row: 1)
    first, second, third, *_ = sorted(tmp_path.glob("*.png"))
    first.unlink()
    second.rename(tmp_path / "kept-0000099-near.png")
    images, words = open_images(tmp_path, labelled=True), "2 rows have no picture and 1 pictures"
    assert len(images) == 4 and words in images.notes[0]
    assert words in cli("run", guard_path, third, "--keep", tmp_path).stderr


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_the_share_kept_at_random_can_be_set(cli, guard_path, digits, tmp_path, share):
    video = write_video(tmp_path / "a.mkv", digits["fresh"][0][:200])
    cli("run", guard_path, video, "--keep", tmp_path / "kept", "--keep-random", share)
    count = len(list(tmp_path.glob("kept/*-random.png")))
    assert abs(count - 200 * share) <= 3 * (200 * share * (1 - share)) ** 0.5


def test_a_copy_of_the_table_changes_nothing_unless_it_disagrees(guard, digits, tmp_path):
    keep(guard, tmp_path, digits["fresh"][0][:4], random=1)
    table, copy = tmp_path / "kept-verdicts.csv", tmp_path / "kept-verdicts - Copy.csv"
    for labels, count in ((lambda row: 1, 4), (lambda row: 1 + (row["source"] == "row 0"), 3)):
        shutil.copy(table, copy)
        label(tmp_path, labels)
        assert len(images := open_images(tmp_path, labelled=True)) == count
    assert "1 pictures have rows that disagree" in images.notes[0]


@pytest.mark.filterwarnings("ignore:Some of these")
@pytest.mark.parametrize("group", [None, "group"])
@pytest.mark.parametrize("command", ["retune", "calibrate"])
def test_time_windows_do_not_pass_for_objects(
    guard, guard_path, quick, digits, tmp_path, command, group
):
    """14 objects linger for 100 seconds each, which is 140 windows."""
    images, labels = (values[:14] for values in digits["fresh"])
    keeper, frames = guard.keeper(tmp_path / "kept", random=1), filmed(images, 30)
    for at, (frame, verdict) in enumerate(zip(frames, guard.predict_batch(frames), strict=True)):
        keeper.offer(frame, verdict, source="camera", seconds=at / 0.3)
    label(tmp_path / "kept", lambda row: labels[round(float(row["time"]) * 0.3) // 30])
    assert len({row["group"] for row in rows_of(tmp_path / "kept")}) == 140
    with pytest.raises(demur.DemurError, match=r"(have|into) 1\d groups"):
        if command == "retune":
            demur.retune(guard_path, tmp_path / "kept", tmp_path / "new.onnx", group=group)
        else:
            quick(data=tmp_path / "kept", group=group)


def test_objects_that_pass_quickly_keep_their_time_windows(guard, guard_path, digits, tmp_path):
    images, labels = (values[:600] for values in digits["fresh"])
    keeper = guard.keeper(tmp_path / "kept", random=1)
    for at, (image, verdict) in enumerate(zip(images, guard.predict_batch(images), strict=True)):
        keeper.offer(image, verdict, seconds=5 * at)
    label(tmp_path / "kept", lambda row: labels[round(float(row["time"]) / 5)])
    card = demur.retune(guard_path, tmp_path / "kept", tmp_path / "new.onnx", allow_looser=True)
    assert "on 600 images in 300 groups" in card.notes[-1]
