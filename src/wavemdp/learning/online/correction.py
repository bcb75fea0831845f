"""A smooth correction for what the fitted model gets wrong on average.

The fit lets one variable depend on another only when the samples pay for a whole new table of
probabilities, which can take thousands of slots. A change in the variable's mean move is one
number, and shows in a few hundred. So the fit's errors r, in a next level or in the cost, are
regressed on the state s and the action a:

    r = sum over i and k of g_k(a)' W_ki f_i(s) + noise.

Each f_i is a few functions of one state variable's level: some cosines, or flags for its first and
last levels. Each g_k is the same for an action variable, and f_0 and g_0 are 1. Each block W_ki has
a normal prior with mean zero, and with a variance that is found by empirical Bayes (MacKay 1992).
A block that the samples do not support shrinks to nothing.
"""

import numpy as np

from wavemdp.core.language.space import Space

_COSINES = 4  # for each variable: enough for a trend or a threshold, and quick to fit
_FIRST_VARIANCE, _LEAST_VARIANCE = 0.03, 1e-7  # of a block's prior, as shares of the noise's
_ROUNDS = 8  # of empirical Bayes, after which the blocks that matter have been found


class ErrorRegression:
    """The regression above, on samples that are given by their flat numbers and their weights."""

    def __init__(
        self,
        states: Space,
        actions: Space,
        samples: tuple[np.ndarray, np.ndarray],
        weights: np.ndarray,
    ) -> None:
        self._f, state_blocks = _features(states)
        self._g, action_blocks = _features(actions)
        self._blocks = (action_blocks[:, None] * (state_blocks[-1] + 1) + state_blocks).ravel()
        action, state = samples
        pairs, self._pair_of = np.unique(action * states.size + state, return_inverse=True)
        action, state = np.divmod(pairs, states.size)
        self._design = (self._g[action, :, None] * self._f[state, None, :]).reshape(len(pairs), -1)
        self._weights = weights
        self._gram = self._design.T * np.bincount(self._pair_of, weights) @ self._design

    def means(self, errors: np.ndarray) -> np.ndarray:
        """The posterior mean of r at all (actions, states), from its value in each sample."""
        noise = np.average(errors**2, weights=self._weights) or 1.0
        moments = np.bincount(self._pair_of, self._weights * errors) @ self._design
        blocks, variances = self._blocks, np.full(len(self._blocks), _FIRST_VARIANCE)
        for _ in range(_ROUNDS):
            covariance = np.linalg.inv(self._gram + np.diag(1 / variances))
            coefficients = covariance @ moments
            # How many of a block's coefficients the samples determine, rather than the prior.
            determined = np.bincount(blocks, 1 - covariance.diagonal() / variances)
            squares = np.bincount(blocks, coefficients**2) / noise
            variances = (squares / determined.clip(_LEAST_VARIANCE)).clip(_LEAST_VARIANCE, 1)[
                blocks
            ]
        return self._g @ coefficients.reshape(self._g.shape[1], -1) @ self._f.T


def _features(space: Space) -> tuple[np.ndarray, np.ndarray]:
    """The functions f or g, as (members, features), and the block of each feature.

    The k-th cosine has a size of 1 / k, which makes the prior like a random walk over the levels.
    """
    blocks = [np.ones((space.size, 1))]
    for levels, size in zip(space.multi_indices().T, space.sizes, strict=True):
        orders = np.arange(1, min(size, _COSINES + 1))
        cosines = np.cos(np.pi * np.outer(np.arange(size) + 0.5, orders) / size) / orders
        blocks.append((cosines / np.sqrt(cosines.var(axis=0).sum()))[levels])
        if size > _COSINES + 1:  # an empty or a full level often behaves unlike the rest
            blocks.append(1.0 * (levels[:, None] == [0, size - 1]))
    return np.hstack(blocks), np.arange(len(blocks)).repeat([each.shape[1] for each in blocks])
