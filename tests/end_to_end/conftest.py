import pytest

from tests.helpers import tilted


@pytest.fixture(scope="module")
def fresh(digits):
    """Digits that no calibration has seen, through the tilted camera; and their labels."""
    return tilted(digits["fresh"][0]), digits["fresh"][1]
