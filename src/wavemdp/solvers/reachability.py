"""What can be reached, whatever the probabilities. These answers are exact."""

import numpy as np

from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.operator import Operator
from wavemdp.core.operator.layout import Layout
from wavemdp.core.operator.program import Program

MOST_ENTRIES = 60_000_000  # of a transition matrix that is built, which then takes about 2 GB
_FEW_SWEEPS = 30  # a graph that is deeper is searched on its matrix


def stop_chances(program: Program) -> np.ndarray:
    """The chance that the episode ends in each row. One minus the row's sum would be noisy."""
    ends = (program.layout.places < 0).astype(np.int32)
    return Program(Layout(2, ends), program.steps).apply(np.array([0.0, 1.0]))


def distances(chain: Program, targets: np.ndarray) -> np.ndarray:
    """The fewest slots in which each state can reach one of the `targets`; inf if it cannot."""
    found, slots = np.where(targets, 0.0, np.inf), 0
    while (new := (chain.apply(np.isfinite(found) * 1.0) > 0) & np.isinf(found)).any():
        found[new] = slots = slots + 1
        if slots == _FEW_SWEEPS and chain.entries() <= MOST_ENTRIES:
            from scipy.sparse.csgraph import dijkstra

            edges = (chain.matrix() > 0).T
            return dijkstra(edges, indices=targets.nonzero()[0], unweighted=True, min_only=True)
    return found


def allowed_pairs(operator: Operator) -> np.ndarray:
    """Which actions each stored state allows at some memoryless values; (actions, states)."""
    sizes = operator.network.actions.shape | operator.stored_axes
    allowed = np.ones(tuple(sizes.values()), np.bool_)
    for (ban,) in operator.terms({}):
        memoryless = tuple(i for i, axis in enumerate(ban.axes) if axis not in sizes)
        others = tuple(axis for axis in ban.axes if axis in sizes)
        allowed &= Tensor(others, np.asarray((ban.data == 0).any(memoryless))).on(tuple(sizes))
    return allowed.reshape(operator.rows.shape)


def any_action(operator: Operator) -> Program:
    """A map whose entry is positive wherever an allowed action can move between stored states."""
    return operator.program.mix(operator.rows, allowed_pairs(operator) * 1.0)


def heading(operator: Operator, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Choices that lead to the stored states `targets`, and the distance of each stored state.

    Of the actions that can get nearer, they take the one with the least expected distance.
    """
    away, program = distances(any_action(operator), targets), operator.program
    farthest = int(away[np.isfinite(away)].max(initial=0))
    nearest = np.full(program.rows, np.inf)
    if farthest > _FEW_SWEEPS and program.entries() <= MOST_ENTRIES:
        rows, columns = program.matrix().nonzero()
        np.minimum.at(nearest, rows, away[columns])
    else:
        for level in reversed(range(farthest)):
            nearest[program.apply(1.0 * (away == level)) > 0] = level
    lost = 2.0 * farthest + 2  # more than any expected distance
    expected = operator.ahead(np.minimum(away, lost), 1.0)
    scores = expected + 2 * lost * (nearest[operator.rows] >= away)
    return operator.greedy(scores, operator.costs({})), away
