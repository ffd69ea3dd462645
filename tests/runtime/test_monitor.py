import json
from pathlib import Path

import numpy as np
import pytest

import demur
from demur.field.baseline import baseline_of
from demur.field.monitor import Monitor
from demur.promises.threshold import Sample
from tests.helpers import filmed, muddy, write_folders, write_video


def alarms_of(monitor, verdicts):
    return [alarm for alarm in map(monitor.update, verdicts) if alarm]


def simulated(rng, tracks, frames, shift=0.0):
    """Standard normal scores, of which a track's frames share most."""
    own = 0.3 if frames > 1 else 1
    shared = rng.normal(shift, (1 - own) ** 0.5, tracks).repeat(frames)
    return shared + rng.normal(0, own**0.5, len(shared))


def verdicts_of(scores):
    return (demur.Verdict("", 0, 0.5, score, score > 1.7, None) for score in scores.tolist())


def baseline_for(rng, tracks, frames):
    scores = simulated(rng, tracks, frames)
    answers, groups = np.zeros(len(scores), int), np.arange(tracks).repeat(frames)
    return baseline_of(Sample(scores, answers, groups, 0 * answers), 0.045, 2)


@pytest.mark.parametrize(("calibrated", "seen"), [(1, 1), (10, 10), (1, 30)])
def test_false_alarms_are_no_more_frequent_than_set(calibrated, seen):
    rng, count = np.random.default_rng(0), 0
    for _ in range(6):
        monitor = Monitor(baseline_for(rng, 400, calibrated), 1000)
        count += len(alarms_of(monitor, verdicts_of(simulated(rng, 9000 // seen, seen))))
    assert count <= 54 and (count > 2 or seen != calibrated)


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
