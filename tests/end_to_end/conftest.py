import pytest

from demur_calibrate.finetuning import training
from tests.helpers import tilted


@pytest.fixture(scope="module")
def fresh(digits):
    """Digits that no calibration has seen, through the tilted camera; and their labels."""
    return tilted(digits["fresh"][0]), digits["fresh"][1]


@pytest.fixture
def short_runs(monkeypatch):
    """For tests of what fine-tuning works with, and not of how well."""
    monkeypatch.setattr(training, "STEPS", 60)
