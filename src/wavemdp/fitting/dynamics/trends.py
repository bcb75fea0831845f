"""Trends within the leaves of a tree: a queue drains a little faster at each better channel.

A tree would need a leaf for each level of the channel, and the samples to justify each. A trend
needs one slope. Number a node's outcomes k in order, and let a leaf have the frequencies p[k], with
mean m and variance v. Its context with the features x, centred in the leaf, gets

    p[k] * (1 + (b . x) * (k - m)),

which shifts the mean by v * (b . x). Each leaf has its own slopes b, fitted by ridge regression of
k on x. Their prior variance is chosen for each feature by empirical Bayes, and is often zero.
"""

import numpy as np
from scipy import sparse

_VARIANCES = 3.0 ** np.arange(-3, 3)  # of a slope, where the feature runs from 0 to 1
_LEAST_FACTOR = 0.1  # a trend never rules out what its leaf has shown


def slope_prior(
    leaves: np.ndarray, weights: np.ndarray, outcomes: np.ndarray, features: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each feature alone, the likeliest variance t of its slopes, and the log Bayes factor.

    `features` has shape (features, rows), and the others (rows,). With the score u and the
    information i of each leaf's slope, that is the sum of (t u^2 / (1 + t i) - log(1 + t i)) / 2.
    """
    errors, totals = _centred(outcomes, leaves, weights), np.bincount(leaves, weights)
    spread = np.bincount(leaves, weights * errors**2) / totals
    centred = [_centred(each, leaves, weights) for each in features]
    scores = np.array([np.bincount(leaves, weights * x * errors) for x in centred])
    information = np.array([np.bincount(leaves, weights * x**2) * spread for x in centred])
    t = _VARIANCES[:, None, None]
    gains = (t * scores**2 / (1 + t * information) - np.log1p(t * information)).sum(axis=2) / 2
    return _VARIANCES[gains.argmax(axis=0)], gains.max(axis=0)


def with_trends(
    counts: sparse.csr_array, leaves: np.ndarray, features: np.ndarray, variances: np.ndarray
) -> sparse.csr_array:
    """Each context's distribution under the trends of its leaf, as (contexts, outcomes).

    `counts` has that shape too. `leaves` is (contexts,), and `features` (features, contexts).
    """
    weights, k, contexts = counts.sum(axis=1), np.arange(counts.shape[1]), np.arange(len(leaves))
    by_leaf = sparse.csr_array((np.ones(len(leaves)), (leaves, contexts)))  # sums over each leaf
    pooled, totals = by_leaf @ counts, by_leaf @ weights
    mean = pooled @ k / totals
    spread = (pooled @ k**2 / totals - mean**2).clip(0)
    x = np.array([_centred(each, leaves, weights) for each in features]).T
    scores = by_leaf @ (x * (counts @ k - weights * mean[leaves])[:, None])
    products = (weights[:, None, None] * x[:, :, None] * x[:, None]).reshape(len(x), -1)
    information = (spread[:, None] * (by_leaf @ products)).reshape(-1, len(features), len(features))
    slopes = np.linalg.solve(information + np.diag(1 / variances), scores[..., None])[..., 0]
    found = pooled[leaves]
    owners = contexts.repeat(np.diff(found.indptr))
    shifts = (slopes[leaves] * x).sum(axis=1)[owners] * (found.indices - mean[leaves[owners]])
    found.data *= (1 + shifts).clip(_LEAST_FACTOR)
    found.data /= np.bincount(owners, found.data)[owners]
    return found


def _centred(values: np.ndarray, leaves: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return values - (np.bincount(leaves, weights * values) / np.bincount(leaves, weights))[leaves]
