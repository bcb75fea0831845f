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
    method for a ratio (Asmussen and Glynn 2007, III.3).
    """
    from scipy.special import stdtrit

    runs, means = len(counts), sums.sum(axis=0) / counts.sum()
    residuals = (sums - means * counts[:, None]) / counts.mean()
    error = residuals.std(axis=0, ddof=1) / np.sqrt(runs)
    reach = stdtrit(runs - 1, (1 + _CONFIDENCE) / 2) * error
    return np.array([means, means - reach, means + reach])


def unsettled(segments: np.ndarray) -> np.ndarray:
    """For means of shape (runs, segments, measures), which measures drift or change slowly.

    Drift is a paired t-test of the first quarter against the last half. Slowness is the correlation
    of neighbouring segments across runs, less twice its standard error if there were none.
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
