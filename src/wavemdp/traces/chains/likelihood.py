"""The likeliest hidden Markov chain behind a sequence of levels.

The hidden state x moves by `matrix`, shaped (states, states), and shows level y with probability
`emissions[x, y]`. Every run begins from the stationary distribution. The forward-backward recursion
(Rabiner 1989) gives the likelihood and its gradient, and L-BFGS climbs from several starts.

This is not hmmlearn, which is in limited maintenance, has no wheels for Python 3.14, takes no
missing values, and climbs by EM alone. `benchmarks/hidden_chains.py` times the two.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from wavemdp.core.support import memory
from wavemdp.core.support.compiling import kernel
from wavemdp.core.support.progress import report
from wavemdp.traces.chains.evidence import count_pairs, pair_codes

MOST_STATES = 16
_STARTS = 4  # for each hidden state
_STAYS = (0.9, 0.99, 0.05)  # the chances to stay with which states start
_SEARCHED_ROWS = 100_000  # on which starts are compared; the best then climbs on all rows
_STRETCHES = 20  # from all over a longer trace, which make up those rows
_SEARCH_STEPS, _FINAL_STEPS = 30, 300  # of L-BFGS
_FLAT = 1e-4  # a step that gains less log-likelihood ends the climb; 2 would be significant
_FLOOR = 1e-10  # under each probability, so that no sequence is impossible
_PIECE = 50_000_000  # multiplications between two looks at Ctrl-C


class LevelSequence(NamedTuple):
    """Each row's level, or -1 if it is missing, and whether the row begins a run."""

    levels: np.ndarray
    begins: np.ndarray

    @classmethod
    def of(cls, index: np.ndarray, linked: np.ndarray) -> "LevelSequence":
        return cls(index.astype(np.int16), np.append(True, ~linked))

    def only(self, rows: np.ndarray) -> "LevelSequence":
        """The rows of a mask. A run begins after each row that is left out."""
        return LevelSequence(self.levels[rows], (self.begins | ~np.roll(rows, 1))[rows])


class Parameters(NamedTuple):
    matrix: np.ndarray
    emissions: np.ndarray


def stationary(matrix: np.ndarray) -> np.ndarray:
    """The solution of p (I - P + 1) = 1, where 1 is all ones, for P with one closed class."""
    return np.linalg.solve((np.eye(len(matrix)) - matrix + 1).T, np.ones(len(matrix)))


def likeliest(sequence: LevelSequence, states: int, levels: int) -> Parameters:
    """The best local optimum found, with its states in the order of their mean level.

    The starts are random but always the same, so a trace has one fit.
    """
    rows = len(sequence.levels)
    memory.require(8 * rows * (states + 1), f"Fitting {states} hidden states to {rows:,} rows")
    searched = sequence
    if rows > _SEARCHED_ROWS:
        searched = sequence.only(
            np.arange(rows) % (rows // _STRETCHES) < _SEARCHED_ROWS // _STRETCHES
        )
    shares, places = _line_up(sequence, levels)
    rng, climbs = np.random.default_rng(0), []
    for number in range(starts := _STARTS * states):
        report("Fitting hidden states", number, starts + 1)
        start = _start(shares, places, states, number, rng)
        climbs.append(_climb(searched, start, _SEARCH_STEPS))
    _, best = max(climbs, key=lambda climb: climb[0])
    _, (matrix, emissions) = _climb(sequence, best, _FINAL_STEPS)
    order = np.argsort(emissions @ np.arange(levels))
    return Parameters(matrix[np.ix_(order, order)], emissions[order])


def predictions(sequence: LevelSequence, parameters: Parameters) -> np.ndarray:
    """The probability of each row's level, given the earlier rows of its run; 1 if missing."""
    recursion = _Recursion(sequence, len(parameters.matrix))
    recursion.forward(parameters)
    return recursion.chances


def _line_up(sequence: LevelSequence, levels: int) -> tuple[np.ndarray, np.ndarray]:
    """Each level's share, and its quantile when levels that lead to the same ones are neighbours.

    The order is that of the function of the level whose correlation over one step is strongest.
    """
    pairs = count_pairs(pair_codes(sequence.levels, ~sequence.begins[1:], levels), levels)
    joint = pairs + pairs.T + 1 / levels
    shares = joint.sum(axis=0) / joint.sum()
    independent = np.outer(shares, shares)
    strengths, vectors = np.linalg.eigh((joint / joint.sum() - independent) / np.sqrt(independent))
    order = np.argsort(vectors[:, np.abs(strengths).argmax()] / np.sqrt(shares))
    return shares, shares[order].cumsum()[np.argsort(order)] - shares / 2


def _start(
    shares: np.ndarray, places: np.ndarray, states: int, number: int, rng: np.random.Generator
) -> Parameters:
    """The first starts give each state a band of neighbouring levels, and the others random ones.

    Every other random start has one state like the whole trace, beside which rare ones are found.
    """
    stays = np.full((states, 1), _STAYS[number % len(_STAYS)])
    if number < len(_STAYS):
        distances = (np.arange(states)[:, None] + 0.5) / states - places
        weights = np.exp(-2 * states * np.abs(distances)) * np.sqrt(shares)
    else:
        weights = rng.exponential(size=(states, len(shares))) ** 2
        if number % 2 == 0:
            stays = rng.choice(_STAYS, (states, 1))
            weights[0], stays[0] = shares, max(_STAYS)
    matrix = stays * np.eye(states) + (1 - stays) * rng.dirichlet(np.full(states, 4.0), states)
    emissions = weights / weights.sum(axis=1, keepdims=True) + 0.01 / len(shares)
    return Parameters(matrix, emissions / emissions.sum(axis=1, keepdims=True))


def _climb(sequence: LevelSequence, start: Parameters, steps: int) -> tuple[float, Parameters]:
    """A log-likelihood at least that of `start`, and its parameters.

    Each row of probabilities is r^2 / sum(r^2) for free roots r. The curvature in r is about the
    same for rare and common outcomes, and a probability of zero lies at a finite point.
    """
    from scipy.optimize import minimize

    states, rows = len(start.matrix), len(sequence.levels)
    recursion = _Recursion(sequence, states)

    def blocks(point: np.ndarray) -> list[np.ndarray]:
        return np.hsplit(point.reshape(states, -1), [states])

    def parameters(point: np.ndarray) -> Parameters:
        weights = (roots**2 + _FLOOR for roots in blocks(point))
        return Parameters(*(each / each.sum(axis=1, keepdims=True) for each in weights))

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        at, slopes = parameters(point), []
        value = recursion.forward(at)
        for roots, chances, slope in zip(blocks(point), at, recursion.gradient(at), strict=True):
            centred = slope - (chances * slope).sum(axis=1, keepdims=True)
            slopes.append(2 * roots * centred / (roots**2 + _FLOOR).sum(axis=1, keepdims=True))
        return -value / rows, -np.hstack(slopes).ravel() / rows

    options = {"maxiter": steps, "ftol": _FLAT / rows, "gtol": 0, "maxcor": 30}
    roots = np.sqrt(np.hstack(start)).ravel()
    found = minimize(loss, roots, jac=True, method="L-BFGS-B", options=options)
    return -found.fun * rows, parameters(found.x)


class _Recursion:
    """`beliefs[t]` is P(x_t | y up to t), and `chances[t]` is P(y_t | y before t)."""

    def __init__(self, sequence: LevelSequence, states: int) -> None:
        rows = len(sequence.levels)
        self.sequence, self.beliefs, self.chances = (
            sequence,
            np.empty((rows, states)),
            np.empty(rows),
        )
        self.pieces = list(pairwise([*range(0, rows, _PIECE // (states + 2) ** 2), rows]))

    def forward(self, at: Parameters) -> float:
        """Fill the beliefs and chances, and return the log-likelihood."""
        tables = _Tables.of(at)
        return sum(
            _forward(*piece, self.sequence, tables, self.beliefs, self.chances)
            for piece in self.pieces
        )

    def gradient(self, at: Parameters) -> Parameters:
        """The log-likelihood's derivative by each probability, after `forward` at the same."""
        tables, states = _Tables.of(at), len(at.matrix)
        slopes, carried = _Tables(*map(np.zeros_like, tables)), np.ones((2, states))
        for piece in reversed(self.pieces):
            _backward(*piece, self.sequence, tables, self.beliefs, self.chances, carried, slopes)
        # The first state's distribution p moves with the matrix: dp = p dP (I - P + 1)^-1.
        through_start = np.linalg.solve(np.eye(states) - at.matrix + 1, slopes.start)
        by_matrix = slopes.matrix + np.outer(tables.start, through_start)
        return Parameters(by_matrix, slopes.shown[:-1].T / at.emissions)


class _Tables(NamedTuple):
    """`shown[y, x]` is P(y | x). Its last row, that of a missing level, is all ones."""

    start: np.ndarray
    matrix: np.ndarray
    shown: np.ndarray

    @classmethod
    def of(cls, at: Parameters) -> "_Tables":
        shown = np.vstack([at.emissions.T, np.ones(len(at.matrix))])
        return cls(stationary(at.matrix), *map(np.ascontiguousarray, (at.matrix, shown)))


@kernel
def _forward(
    low: int,
    high: int,
    rows: LevelSequence,
    tables: _Tables,
    beliefs: np.ndarray,
    chances: np.ndarray,
) -> float:
    start, matrix, shown = tables
    total, product = 0.0, 1.0
    for t in range(low, high):
        chance = 0.0
        for x in range(len(start)):
            prior = 0.0
            if rows.begins[t]:
                prior = start[x]
            else:
                for before in range(len(start)):
                    prior += beliefs[t - 1, before] * matrix[before, x]
            beliefs[t, x] = prior * shown[rows.levels[t], x]
            chance += beliefs[t, x]
        for x in range(len(start)):
            beliefs[t, x] /= chance
        chances[t] = chance
        product *= chance
        if product < 1e-200:  # a logarithm takes longer than all the rest
            total, product = total + np.log(product), 1.0
    return total + np.log(product)


@kernel
def _backward(
    low: int,
    high: int,
    rows: LevelSequence,
    tables: _Tables,
    beliefs: np.ndarray,
    chances: np.ndarray,
    carried: np.ndarray,
    slopes: _Tables,
) -> None:
    """Add to the derivatives by `start` and `matrix`, and to the expected counts of `shown`.

    `future[x]` is P(later y | x_t = x) / P(later y | y up to t).
    """
    future, weights, states = carried[0], carried[1], len(tables.start)
    for t in range(high - 1, low - 1, -1):
        level, scale = rows.levels[t], 1 / chances[t]
        for x in range(states):
            slopes.shown[level, x] += beliefs[t, x] * future[x]
            weights[x] = tables.shown[level, x] * scale * future[x]
        for x in range(states):
            if rows.begins[t]:
                slopes.start[x] += weights[x]
                future[x] = 1.0
            else:
                total, belief = 0.0, beliefs[t - 1, x]
                for after in range(states):
                    slopes.matrix[x, after] += belief * weights[after]
                    total += tables.matrix[x, after] * weights[after]
                future[x] = total
