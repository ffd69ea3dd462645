import itertools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import demur
from demur.field.baseline import baseline_of
from demur.field.monitor import Monitor
from demur.promises.sample import Sample
from tests.helpers import filmed, muddy, scores, write_folders, write_video


def alarms_of(monitor, verdicts):
    return [alarm for alarm in map(monitor.update, verdicts) if alarm]


def simulated(rng, count, objects=1, frames=1, shared=0.7, shift=0.0):
    """Standard normal scores of interleaved tracks, whose frames share some of their variance."""
    track = (np.arange(count // objects)[:, None] + rng.integers(frames, size=objects)) // frames
    own = rng.normal(0, shared**0.5, (track.max() + 1, objects))[track, np.arange(objects)]
    return (own + rng.normal(shift, (1 - shared) ** 0.5, own.shape)).ravel()


def verdicts_of(scores):
    return (demur.Verdict("", 0, 0.5, score, score > 1.7, None) for score in scores.tolist())


def baseline_for(rng, frames, tracks=400):
    groups = np.arange(tracks).repeat(frames)
    scores = rng.normal(0, 0.7**0.5, tracks)[groups] + rng.normal(0, 0.3**0.5, len(groups))
    return baseline_of(Sample(scores, 0 * groups, groups, 0 * groups), 0.045, 2)


@pytest.mark.parametrize("objects", [1, 4, 16])
@pytest.mark.parametrize("calibrated", [1, 15])
def test_false_alarms_come_at_most_twice_as_often_as_set(calibrated, objects):
    rng = np.random.default_rng(0)
    for frames, shared in itertools.product((5, 30, 120), (0.2, 0.5, 0.9)):
        monitor = Monitor(baseline_for(rng, calibrated), 2000)
        stream = verdicts_of(simulated(rng, 8000, objects, frames, shared))
        assert len(alarms_of(monitor, stream)) <= 8, (frames, shared)


def test_false_alarms_do_come_where_many_are_allowed():
    rng = np.random.default_rng(0)
    monitor = Monitor(baseline_for(rng, 1, 4000), 500)
    assert 5 <= len(alarms_of(monitor, verdicts_of(simulated(rng, 20_000)))) <= 80


@pytest.mark.parametrize(("objects", "frames"), [(1, 1), (1, 15), (4, 15), (16, 30)])
def test_a_drift_is_noticed_in_proportion_to_what_is_new(objects, frames):
    rng, delays = np.random.default_rng(0), []
    for _ in range(5):
        monitor = Monitor(baseline_for(rng, 1), 300_000)
        before, after = (simulated(rng, 2000, objects, frames, shift=shift) for shift in (0, 1))
        alarms = alarms_of(monitor, verdicts_of(np.r_[before, after]))
        delays.append(alarms[-1].frame - 2000)
    assert 0 < np.median(delays) < 50 * frames


def test_one_stranger_in_nine_is_noticed():
    rng, noticed = np.random.default_rng(0), 0
    for _ in range(10):
        scores = np.where(
            rng.random(2000) < 1 / 9, rng.normal(1.8, 0.5, 2000), rng.normal(size=2000)
        )
        noticed += bool(alarms_of(Monitor(baseline_for(rng, 1), 300_000), verdicts_of(scores)))
    assert noticed >= 8


@pytest.mark.parametrize("boxes", [1, 32, 33, 300, 5000])
def test_a_frozen_camera_is_told_with_any_number_of_boxes(boxes):
    rng = np.random.default_rng(0)
    live, frame, baseline = (
        rng.normal(size=(3, boxes)),
        rng.normal(size=boxes),
        baseline_for(rng, 1),
    )
    frame[-1] = frame[0]  # a detector may give one box twice

    def frozen(scores):
        return [
            a for a in alarms_of(Monitor(baseline, 3e5), verdicts_of(scores)) if a.cause == "frozen"
        ]

    assert not frozen(live.repeat(4, 0).ravel())
    assert len(frozen(np.tile(frame, 22 if boxes < 5000 else 10))) == 1


def test_an_accepted_scene_may_stay_for_ever():
    rng = np.random.default_rng(0)
    scores = np.r_[rng.normal(size=5000), rng.normal(1.55, 0.02, 20_000)]
    assert not alarms_of(Monitor(baseline_for(rng, 1), 300_000), verdicts_of(scores))


def test_clean_stills_raise_nothing_and_mud_is_told_once(guard, digits):
    images, monitor = digits["fresh"][0], guard.monitor()
    assert not alarms_of(monitor, guard.predict_batch(images[:800]))
    [alarm] = alarms_of(monitor, guard.predict_batch(muddy(images[800:])))
    assert alarm.cause == "drift" and 770 < alarm.since <= 810 and alarm.frame < 860
    assert alarm.rejected > 2 * alarm.expected and alarm.shift > 0.5
    assert f"since frame {alarm.since}" in str(alarm) and monitor.alarm == alarm
    assert not alarms_of(monitor, guard.predict_batch(images[:300])) and monitor.alarm is None


@pytest.mark.parametrize("buffers", [1, 3])
def test_a_frozen_camera_is_told(guard, digits, buffers):
    images = digits["fresh"][0]
    stream = [*images[:50], *list(images[50 : 50 + buffers]) * 40]
    [alarm] = alarms_of(guard.monitor(), map(guard.predict, stream))
    assert (alarm.cause, alarm.since) == ("frozen", 50 + buffers) and alarm.frame < 80


def test_still_scenes_and_doubled_frames_raise_nothing(guard, digits):
    images = digits["fresh"][0][:100]
    order = np.argsort([verdict.score for verdict in guard.predict_batch(images)])
    for stream in (filmed(images[order[[0, 50, 85]]], 400), images.repeat(6, 0)):
        assert not alarms_of(guard.monitor(), guard.predict_batch(stream))
    empty = guard.predict(images[0][:0])
    assert not alarms_of(guard.monitor(), [empty] * 500)


def test_a_covered_lens_is_told_though_it_is_still(guard):
    covered = filmed(np.full((1, 28, 28, 1), 20), 300)
    assert [a.cause for a in alarms_of(guard.monitor(), guard.predict_batch(covered))] == ["drift"]


def test_state_goes_across_a_restart_and_stays_small(guard, digits):
    images = digits["fresh"][0]
    verdicts = guard.predict_batch([*images[:100], *muddy(images[:80]), *[images[0]] * 30])
    state, found = None, []
    for verdict in verdicts:
        monitor = guard.monitor(state=state)
        found += alarms_of(monitor, [verdict])
        state = monitor.state()
        assert len(state) < 2000
    assert len(found) == 2 and found == alarms_of(guard.monitor(), verdicts)
    foreign = json.dumps(json.loads(state) | {"guard": 1})
    for bad, message in ((state[:-9], "damaged"), (foreign, "another guard")):
        with pytest.raises(demur.DemurError, match=message):
            guard.monitor(state=bad)
    with pytest.raises(demur.DemurError, match="100 or more"):
        guard.monitor(false_alarm_frames=0.01)


@pytest.mark.workstation
@pytest.mark.parametrize("number", [1, 2])
def test_an_old_guard_says_what_it_lacks_and_export_adds_it(tmp_path, number):
    from demur_export import export

    folder = Path(__file__).parents[1] / "fixtures" / f"format-{number}"
    old = demur.load(folder / "guard.onnx")
    with pytest.raises(demur.DemurError, match="Export it again"):
        old.monitor()
    new = demur.load(export(folder / "calibration", tmp_path / "new.onnx"))
    assert new.threshold == old.threshold
    images = np.load(folder / "expected.npz")["images"]
    assert alarms_of(new.monitor(), new.predict_batch([images[0]] * 30))[0].cause == "frozen"


def test_the_command(cli, guard_path, digits, tmp_path):
    images, state = digits["fresh"][0], tmp_path / "state.json"
    clean = write_folders(tmp_path / "clean", images[:120], ["all"] * 120)
    result = cli("monitor", guard_path, clean, "--state", state)
    assert result.exit_code == 0 and "120 frames" in result.stdout
    dirty = write_video(tmp_path / "dirty.mkv", muddy(images[120:220]))
    result = cli("monitor", guard_path, dirty, "--state", state, "--json")
    raised, totals = map(json.loads, result.stdout.splitlines())
    assert result.exit_code == 1 and totals["alarms"] == 1
    assert (
        raised["alarm"]["frame"] == 120 + raised["frame"] and raised["time"] == raised["frame"] / 25
    )
    notes = tmp_path / "notes.txt"
    notes.write_text("mine")
    assert cli("monitor", guard_path, clean, "--state", notes).exit_code == 1
    assert notes.read_text() == "mine"


def test_a_state_of_an_older_monitor_starts_afresh(guard):
    assert guard.monitor(state='{"guard":7,"frames":9,"total":3.5,"recent":[1]}').frames == 0


@pytest.mark.parametrize(("noise", "alarms"), [(1, 0), (0, 1)])
def test_a_still_scene_in_h264_is_not_frozen_and_a_frozen_one_is(
    cli, guard, guard_path, digits, tmp_path, noise, alarms
):
    images = digits["fresh"][0][:40]
    scene = images[np.argmin(scores(guard, images))].repeat(2, 0).repeat(2, 1) * 0.9 + 10
    frames = np.random.default_rng(0).normal(scene, noise, (800, 56, 56, 1)).round()
    video = write_video(tmp_path / "a.mp4", frames.astype(np.uint8), "libx264", "yuv420p")
    lines = cli("monitor", guard_path, video).stdout.splitlines()[:-1]
    assert len(lines) == alarms and all("frozen" in line and "H.264" in line for line in lines)


def test_an_alarm_survives_a_kill(guard, guard_path, digits, tmp_path):
    video, state = write_video(tmp_path / "a.mkv", [digits["fresh"][0][0]] * 3000), tmp_path / "s"
    words = [sys.executable, "-m", "demur", "monitor", guard_path, *[video] * 99, "--state", state]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as run:
        assert b"ALARM frozen" in run.stdout.readline()
        run.kill()
    assert guard.monitor(state=state.read_text()).alarm.cause == "frozen"


def test_a_state_outlives_a_change_of_rate(guard, guard_path):
    (monitor := guard.monitor()).update(guard.predict(np.zeros((28, 28), np.uint8)))
    assert demur.load(guard_path, false_reject=0.1).monitor(state=monitor.state()).frames == 1


@pytest.mark.parametrize(
    ("past", "latest"), [((1.4, 0.02, 20_000), 2500), ((1, 1, 1500), 400)], ids=["scene", "fault"]
)
def test_a_long_scene_or_a_mended_fault_does_not_hide_the_next(past, latest):
    rng = np.random.default_rng(0)
    before = np.r_[rng.normal(size=1000), rng.normal(*past), rng.normal(size=1000)]
    stream = verdicts_of(np.r_[before, rng.normal(1, 1, 2500)])
    alarms = alarms_of(Monitor(baseline_for(rng, 1), 300_000), stream)
    assert 0 < alarms[-1].frame - len(before) < latest
