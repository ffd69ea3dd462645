"""How many frames of a stream it takes to bring one independent piece of evidence.

That is the sum of the levels' autocovariance over all lags. It needs no object's identity: sixteen
objects in view show as a correlation at every sixteenth lag.
"""

import numpy as np
from numpy.typing import NDArray

HISTORY = 4096  # frames
LONGEST_TRACK = 120  # frames. An object that stays longer counts again
_LINGERING = 20  # frames a piece, and no more: a covered lens lingers too, and must be noticed
_CLEAR = 3  # standard errors
_NEARBY = 8  # lags
# A weak correlation is clear only over a band of lags. Few long tracks fit in the history, so the
# widest band errs upwards.
_BANDS = {1: 1, 8: 1, 64: 1.5}


def frames_a_piece(
    levels: NDArray[np.float64], suspect: int, calibrated: float, spread: float
) -> float:
    """The last `suspect` levels get a mean of their own, so that a drift is no correlation.
    `calibrated` is the same number for the calibration's images, and the least answer. `spread` is
    their levels' variance."""
    values = levels.copy()
    for part in (values[:-suspect], values[-suspect:]):
        part -= part.sum() / max(len(part), 1)
    count = len(values)
    power = np.abs(np.fft.rfft(values, 2 * count)) ** 2
    covariances = np.fft.irfft(power)[:count] / count
    variance = covariances[0]
    # Chance correlations grow with the true ones nearby (Bartlett), which may be the calibration's.
    near = min(2 * (variance + 2 * max(covariances[1:_NEARBY].sum(), 0)), calibrated)
    seen = 0.0
    for width, caution in _BANDS.items():
        bands = np.add.reduceat(np.r_[covariances[1:], 0], np.arange(0, count, width))
        error = (width * near * min(width * variance, near) / count) ** 0.5
        seen = max(seen, variance + 2 * caution * bands[bands > _CLEAR * error].sum())
    # The variance that frames lack lies between their objects: a young stream has shown few of
    # those, and a scene that lingers only one.
    track = min(max(count - suspect, 0), LONGEST_TRACK)
    young = _lacking(values, calibrated, spread) * track * LONGEST_TRACK / (LONGEST_TRACK + count)
    # A fault narrows the levels too, but by less than half.
    lingering = _lacking(values[-suspect:], calibrated, spread / 2) * _LINGERING
    return float(max(min(seen + young, LONGEST_TRACK), lingering, calibrated))


def _lacking(centred: NDArray[np.float64], calibrated: float, spread: float) -> float:
    least = spread * np.exp(-_CLEAR * (2 * calibrated / len(centred)) ** 0.5)
    return max(float(1 - np.mean(centred**2) / least), 0)
