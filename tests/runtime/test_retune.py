import json
from pathlib import Path

import numpy as np
import pytest

import demur
from tests.helpers import filmed, muddy, run_plainly


@pytest.fixture
def retune(guard_path, digits, tmp_path):
    def run(images=digits["fresh"][0], labels=digits["fresh"][1], track=(), **options):
        np.savez(tmp_path / "new.npz", images=images, labels=labels, track=track)
        paths = {"guard": guard_path, "output": tmp_path / "new.onnx"}
        return demur.retune(data=tmp_path / "new.npz", **(paths | options))

    return run


@pytest.mark.workstation
@pytest.mark.parametrize(
    "promise",
    [{"false_reject": 0.13}, {"max_error": 0.03}, {"false_reject": 0.2, "per_class": True}],
)
def test_the_new_file_keeps_its_promise_in_a_bare_session(
    retune, guard, guard_path, digits, tmp_path, promise
):
    import onnx

    (images, labels), before = digits["fresh"], guard_path.read_bytes()
    card, path = retune(**promise), tmp_path / "new.onnx"
    assert guard_path.read_bytes() == before and demur.load(path).card == card
    assert {file.name for file in tmp_path.iterdir()} == {"new.npz", "new.onnx"}
    onnx.checker.check_model(path, full_check=True)
    found, old = run_plainly(path, images), run_plainly(guard_path, images)
    right, rejected = found["label"] == labels, found["reject"]
    assert (rejected == (found["score"] > np.float32(card.threshold))).all()
    assert (rejected == (found["reason"] >= 0)).all() and (found["logits"] == old["logits"]).all()
    offsets = np.array(card.class_offsets or [0] * 10)[found["label"]]
    assert found["score"] == pytest.approx(old["score"] - offsets, abs=1e-3, rel=1e-6)
    failing = rejected[right].mean() if card.false_reject else (~right)[~rejected].mean()
    assert 0.3 * card.promise.rate < failing < card.promise.rate
    assert card.figures["coverage"] == pytest.approx(1 - rejected.mean(), abs=0.03)
    assert card.figures["accuracy"]["count"] == 1000 and "kinds" not in card.figures
    assert all(set(point.rejected) == {"good", "misclassified"} for point in card.operating_points)
    assert card.baseline != guard.card.baseline


def test_class_offsets_can_be_set_again_and_taken_away(retune, guard_path, digits, tmp_path):
    path, images = tmp_path / "new.onnx", digits["fresh"][0][:50]
    first = retune(false_reject=0.2, per_class=True, output=tmp_path / "classes.onnx")
    assert retune(guard=tmp_path / "classes.onnx").class_offsets == first.class_offsets
    assert not retune(guard=tmp_path / "classes.onnx", per_class=False).class_offsets
    assert (run_plainly(path, images)["score"] == run_plainly(guard_path, images)["score"]).all()


@pytest.mark.workstation
def test_offsets_that_export_wrote_are_replaced(tmp_path, digits, quick, retune):
    import onnx

    from demur_export import export

    source = export(quick(false_reject=0.3, per_class=True), tmp_path / "classes.onnx")
    card = retune(guard=source, false_reject=0.1)
    assert card.class_offsets != demur.load(source).card.class_offsets
    assert 0.02 < card.figures["false_reject"]["value"] < 0.1
    assert len(onnx.load(source).graph.node) == len(onnx.load(tmp_path / "new.onnx").graph.node)


def test_what_it_refuses(retune, guard_path, files, digits, tmp_path):
    images, labels = digits["fresh"]
    video = filmed(images[:60], 10), labels[:60].repeat(10), np.arange(60).repeat(10)
    for arguments, options, message in (
        (digits["data"], {}, r"calibrated on 1,500 of these images, such as new\.npz\[0\]"),
        ((images[:40], labels[:40]), {}, "needs 59 right answers"),
        (video, {"group": "track"}, r"needs \d+ groups"),
        (video, {}, r"needs \d+ groups"),
        ((muddy(images), labels), {}, "look degraded.*--max-error"),
        ((), {"output": guard_path}, "the guard itself"),
        ((), {"output": files / "net.onnx"}, "not a guard"),
    ):
        with pytest.raises(demur.DemurError, match=message):
            retune(*arguments, **options)
        assert not (tmp_path / "new.onnx").exists()


def test_degraded_images_may_tighten_it_and_sound_ones_loosen_it(retune, guard, digits, tmp_path):
    images, labels = digits["fresh"]
    dirty = np.where(np.random.default_rng(0).random((1000, 1, 1, 1)) < 0.4, muddy(images), images)
    assert retune(dirty, labels, max_error=0.04).threshold < guard.threshold
    retune(dirty, labels, max_error=0.04, output=tmp_path / "strict.onnx")
    with pytest.raises(demur.DemurError, match="look degraded"):
        retune(dirty, labels, guard=tmp_path / "strict.onnx", false_reject=0.05)
    assert retune(dirty, labels, allow_looser=True).threshold > guard.threshold
    assert retune(false_reject=0.01).threshold > guard.threshold


def test_a_guard_of_video_stays_one(retune, digits, tmp_path):
    images, labels = (values[:200] for values in digits["fresh"])
    video, options = (
        (filmed(images, 6), labels.repeat(6), np.arange(1200) // 6),
        {"false_reject": 0.2},
    )
    first = retune(*video, group="track", output=tmp_path / "video.onnx", **options).baseline
    with pytest.raises(demur.DemurError, match="calibrated on video"):
        retune(guard=tmp_path / "video.onnx")
    stills = retune(guard=tmp_path / "video.onnx", group=".*", allow_looser=True).baseline
    assert stills.steepness == first.steepness


def test_the_command_and_what_follows_it(cli, guard_path, files, tmp_path):
    new = tmp_path / "fleet" / "new.onnx"
    result = cli("retune", guard_path, files / "fresh.npz", "--false-reject", "0.1", "-o", new)
    assert result.exit_code == 0 and "at most 10% of right answers" in result.stdout
    result = cli("retune", guard_path, files / "fresh.npz", "-o", new, "--json")
    assert json.loads(result.stdout)["threshold"] == demur.load(new).threshold
    assert "set again on 1,000 images" in cli("inspect", new).stdout
    assert "not held out" in cli("verify", new, files / "fresh.npz").stderr


def test_a_guard_of_the_first_format_can_be_retuned(tmp_path):
    folder = Path(__file__).parents[1] / "fixtures" / "format-1"
    old = demur.load(folder / "guard.onnx")
    images = filmed(np.load(folder / "expected.npz")["images"], 30)
    answers = [verdict.index for verdict in old.predict_batch(images)]
    np.savez(tmp_path / "data.npz", images=images, labels=answers)
    options = {"false_reject": 0.5, "group": ".*", "allow_looser": True, "per_class": True}
    demur.retune(folder / "guard.onnx", tmp_path / "data.npz", tmp_path / "new.onnx", **options)
    new = demur.load(tmp_path / "new.onnx")
    assert [verdict.index for verdict in new.predict_batch(images)] == answers
    assert new.monitor().update(new.predict(images[0])) is None


def test_a_guard_cannot_be_loosened_step_by_step(guard_path, digits, tmp_path):
    """The first step is allowed outright. The same images must not then look usual."""
    images, labels = digits["fresh"]
    dirty = np.r_[images[:700], muddy(images[700:])]
    np.savez(tmp_path / "d.npz", images=dirty, labels=labels)
    first = demur.retune(guard_path, tmp_path / "d.npz", tmp_path / "1.onnx", allow_looser=True)
    assert first.origin.threshold == demur.load(guard_path).threshold < first.threshold
    with pytest.raises(demur.DemurError, match=r"right answers rejected: .* at calibration"):
        demur.retune(tmp_path / "1.onnx", tmp_path / "d.npz", tmp_path / "2.onnx")


@pytest.mark.filterwarnings("ignore:Some of these")
@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize("repeats", [1, 80])
def test_a_stalled_shot_counts_once(retune, digits, repeats, noisy):
    images, labels = (values[:500] for values in digits["fresh"])
    shot = images[:1].repeat(repeats, 0)
    shot = shot ^ np.random.default_rng(0).integers(0, 1 + noisy, shot.shape, np.uint8)
    plain = retune(images, labels, allow_looser=True)
    with pytest.warns(UserWarning, match=f"^{repeats} images repeat another"):
        card = retune(np.r_[images, shot], np.r_[labels, [labels[0]] * repeats], allow_looser=True)
    assert card.threshold == plain.threshold


def test_images_of_no_class_do_not_dilute_an_escape_rate(guard, guard_path, digits, tmp_path):
    """An empty belt fills most random frames."""
    (images, labels), names = digits["fresh"], [*"0123456789", "ood"]
    wrong = np.array([verdict.index for verdict in guard.predict_batch(images)])
    worst, limits = int(np.bincount(wrong[wrong != labels]).argmax()), []
    empty = np.random.default_rng(0).normal(128, 3, (3000, 28, 28, 1)).astype(np.uint8)
    for count in (0, len(empty)):
        data = {"images": np.r_[images, empty[:count]], "labels": np.r_[labels, np.full(count, 10)]}
        np.savez(tmp_path / "d.npz", **data, class_names=names)
        options = {"group": ".*", "max_escape": {worst: 0.004}, "allow_looser": True}
        card = demur.retune(guard_path, tmp_path / "d.npz", tmp_path / "g.onnx", **options)
        limits.append(card.class_offsets[worst])
        assert card.figures["escapes"][0]["escaped"]["count"] == (labels != worst).sum()
    assert limits[0] == limits[1] < 0
