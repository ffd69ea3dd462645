import numpy as np
import pytest

from demur_calibrate import pipeline
from demur_calibrate.data.split import FIT, HELD_OUT
from demur_calibrate.families.cameras import CHANGES, FITTED_CHANGES
from demur_calibrate.stages.errors import make_errors
from demur_calibrate.stages.fit_examples import fit_examples


@pytest.mark.parametrize("shape", [(40, 24, 3), (9, 9, 1), (1, 1, 3)])
@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_slight_and_keeps_the_form(name, shape):
    waves = 128 + 60 * np.sin(np.indices(shape).sum(0) / 2)
    image = waves.astype(np.uint8)
    change = CHANGES[name](image, np.random.default_rng(0)).astype(int) - image
    assert change.shape == shape and np.abs(change).mean() < 10
    assert change.any() or shape[0] == 1


@pytest.fixture
def changed_shares(quick, monkeypatch):
    """Of the attacks' sources in each part, and of the good images fitted on."""

    def run(**options):
        found = {}

        def watched(*values):
            collection, notes = make_errors(*values)
            examples = fit_examples(collection, keep_degraded=True, as_if_unseen=None)
            [attack] = [family for family in collection.families if family.attack]
            sources = enumerate(map(collection.images.pixels, attack.sources))
            changed = np.array([(attack.render(at) != pixels).any() for at, pixels in sources])
            for part in (FIT, HELD_OUT):
                found[part] = changed[collection.in_part(attack, part)].mean()
            members = examples.member[examples.outcome == "good"]
            found["good"] = (members != "clean").mean()
            return collection, notes

        monkeypatch.setattr(pipeline, "make_errors", watched)
        return found, quick(false_reject=0.2, **options)

    return run


def test_good_and_attacked_images_have_the_same_history(changed_shares):
    shares, calibration = changed_shares()
    assert shares == pytest.approx({FIT: 0.5, "good": 0.5, HELD_OUT: 0}, abs=0.12)
    assert calibration.figures["accuracy"]["count"] == 200
    assert calibration.figures["false_reject"]["count"] < 200


@pytest.mark.parametrize("options", [{"detector": "gorbett"}, {"skip": ["camera-changes"]}])
def test_the_papers_detectors_see_images_as_they_come(changed_shares, options):
    assert set(changed_shares(**options)[0].values()) == {0}


def test_a_harmless_change_costs_no_more_than_with_softmax(calibration):
    table = calibration.figures["camera_changes"]
    assert list(table) == list(CHANGES) and set(table) > set(FITTED_CHANGES)
    assert all(row["rise"] <= row["msp_rise"] + 0.02 for row in table.values())
    assert "16-bit colour</td>" in (calibration.path / "report.html").read_text("utf-8")
