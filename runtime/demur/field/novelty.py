"""The integrated autocorrelation time of a stream: how many frames are worth one independent one.

Levels have a variance near 1, so it is the sum of their autocovariance over all lags. It needs no
object's identity: sixteen objects in view show as a correlation at every sixteenth lag.
"""

import numpy as np
from numpy.typing import NDArray

HISTORY = 4096  # frames
LONGEST_TRACK = 120  # frames. An object that stays longer counts again
# The longest autocorrelation time that a still scene is given: a covered lens is still too, and
# must be noticed.
_LINGERING = 20
_SIGNIFICANT = 3  # standard errors
_NEARBY = 8  # lags
# A weak correlation is clear only over a band of lags. Few long tracks fit in the history, so the
# widest band errs upwards. For each width in lags, the factor on its covariances:
_BANDS = {1: 1, 8: 1, 64: 1.5}


def frames_a_piece(
    levels: NDArray[np.float64], suspect: int, calibrated: float, spread: float
) -> float:
    """The integrated autocorrelation time of `levels`, of shape (frames,); at least `calibrated`.

    The last `suspect` levels get a mean of their own, so that a drift is not taken for correlation.
    `calibrated` is the same time for the calibration's images, and `spread` their levels' variance.
    """
    count = len(levels)
    centred = levels.copy()
    for part in (centred[:-suspect], centred[-suspect:]):
        part -= part.sum() / max(len(part), 1)
    measured = _long_run_variance(centred, calibrated)

    # Levels that vary less than the calibration's come from few objects. The missing variance is
    # that between objects, which stays correlated for a whole track. The term fades as frames come.
    track = min(max(count - suspect, 0), LONGEST_TRACK)
    missing = _missing_variance(centred, calibrated, spread)
    unseen = missing * track * LONGEST_TRACK / (LONGEST_TRACK + count)

    # The suspect frames may show one still scene. A fault narrows the levels too, but by less than
    # half, so only variance that is missing from that half counts.
    lingering = _missing_variance(centred[-suspect:], calibrated, spread / 2) * _LINGERING
    return float(max(min(measured + unseen, LONGEST_TRACK), lingering, calibrated))


def _long_run_variance(centred: NDArray[np.float64], calibrated: float) -> float:
    """c_0 + 2 sum_k c_k, where c_k is the autocovariance at lag k.

    Lags are summed in bands, and only bands that are significantly positive count. The result is
    the largest that any width of band gives.
    """
    count = len(centred)
    power = np.abs(np.fft.rfft(centred, 2 * count)) ** 2  # padded, so that lags do not wrap round
    covariances = np.fft.irfft(power)[:count] / count
    variance = covariances[0]
    # Chance correlations grow with the true ones nearby (Bartlett), which may be the calibration's.
    nearby = min(2 * (variance + 2 * max(covariances[1:_NEARBY].sum(), 0)), calibrated)
    largest = 0.0
    for width, factor in _BANDS.items():
        bands = np.add.reduceat(np.r_[covariances[1:], 0], np.arange(0, count, width))
        standard_error = (width * nearby * min(width * variance, nearby) / count) ** 0.5
        significant = bands[bands > _SIGNIFICANT * standard_error]
        largest = max(largest, variance + 2 * factor * significant.sum())
    return largest


def _missing_variance(centred: NDArray[np.float64], calibrated: float, spread: float) -> float:
    """The share, from 0 to 1, by which these levels' variance is below the least that chance gives.

    The logarithm of the variance of n levels has a standard error near sqrt(2 calibrated / n).
    The least is `_SIGNIFICANT` of those below `spread`.
    """
    standard_error = (2 * calibrated / len(centred)) ** 0.5
    least = spread * np.exp(-_SIGNIFICANT * standard_error)
    return max(float(1 - np.mean(centred**2) / least), 0)
