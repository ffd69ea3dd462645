import numpy as np

from demur_calibrate.activations.learning_curve import LearningCurve
from demur_calibrate.families import plan


def test_more_errors_help_only_where_they_are_hard_to_tell():
    rng = np.random.default_rng(0)
    curve, direction = LearningCurve(rng.normal(size=(3000, 200))), np.full(200, 200**-0.5)
    gains = {
        (distance, count): curve.gain(rng.normal(size=(count, 200)) + distance * direction)
        for distance, count in ((8, 60), (1.5, 60), (1.5, 4000))
    }
    assert gains[8, 60] < 0.001 and gains[1.5, 60] > 0.02 and gains[1.5, 4000] < 0.01


def test_rounds_stop_early_and_a_longer_run_reuses_them(quick, files, monkeypatch, tmp_path):
    def shards(gain):
        monkeypatch.setattr(plan.Planner, "least_gain", gain)
        figures = quick(data=files / "data.npz").figures
        return set(tmp_path.glob("cal/demur-work/*/*.npz")), figures["kinds"]["corrupted"]["count"]

    (few, tested), (many, also_tested) = shards(1), shards(-1)
    assert few < many and tested == also_tested
