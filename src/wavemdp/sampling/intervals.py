"""Confidence intervals from independent runs, and a test of whether the runs have settled."""

import numpy as np

_CONFIDENCE = 0.95
_FALSE_ALARMS = 0.002  # the chance that settled runs are said to drift
# Neighbouring segments that correlate by more than this mean that the model remembers for longer
# than a segment, so that a warm-up of two has not forgotten the start.
_MOST_CORRELATION = 0.6


def ratio_intervals(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The estimates r = sum(sums) / sum(counts), and their low and high ends: shape (3, measures).

    `sums` has shape (runs, measures), and `counts` (runs,) holds each run's slots or episodes. The
    interval is Student's for the residuals (sums - r counts) / mean(counts), which is the delta
    method for a ratio (Asmussen and Glynn 2007).

    The means of queues are skewed, and Student's interval then covers only about 92%. So its end on
    the side of the long tail moves out to that of Hall's transformation (Hall 1992, Willink 2005):
    a quantile t becomes (cbrt(1 + 6 a (t - a)) - 1) / (2 a), with a = skewness / (6 sqrt(runs)).
    """
    from scipy.special import stdtrit

    runs, means = len(counts), sums.sum(axis=0) / counts.sum()
    residuals = (sums - means * counts[:, None]) / counts.mean()
    deviation = residuals.std(axis=0, ddof=1)
    cubes = ((residuals / np.where(deviation > 0, deviation, 1)) ** 3).sum(axis=0)
    a = cubes * runs / ((runs - 1) * max(runs - 2, 1)) / (6 * np.sqrt(runs))
    t = stdtrit(runs - 1, (1 + _CONFIDENCE) / 2) * np.array([[1], [-1]])
    root = np.cbrt(1 + 6 * a * (t - a))
    hall = 3 * (t - a) / (root**2 + root + 1)  # the same as above, and defined at a = 0
    error = deviation / np.sqrt(runs)
    low, high = np.maximum(t[0], hall[0]), np.minimum(t[1], hall[1])
    return np.array([means, means - low * error, means - high * error])


def unsettled(segments: np.ndarray) -> np.ndarray:
    """For means of shape (runs, segments, measures), which measures drift or change slowly.

    Drift is a paired t-test of the first quarter against the last half. Slowness is a high
    correlation of neighbouring segments, which with few runs must also pass three standard errors.
    Changes under a thousandth of the mean are ignored.
    """
    from scipy.special import stdtrit

    runs, count, measures = segments.shape
    changes = segments[:, : count // 4].mean(axis=1) - segments[:, count // 2 :].mean(axis=1)
    critical = stdtrit(runs - 1, 1 - _FALSE_ALARMS / measures / 2)
    slight = 1e-3 * abs(segments.mean(axis=(0, 1)))  # as where a cycle does not divide a segment
    noise = critical * changes.std(axis=0, ddof=1) / np.sqrt(runs)
    drifts = abs(changes.mean(axis=0)) > np.maximum(noise, slight)
    spread = segments - segments.mean(axis=0)
    variance = (spread**2).mean(axis=(0, 1))
    covariance = (spread[:, 1:] * spread[:, :-1]).mean(axis=(0, 1))
    most = max(_MOST_CORRELATION, 3 / np.sqrt((runs - 1) * (count - 1)))
    return drifts | ((covariance > most * variance) & (variance > slight**2))
