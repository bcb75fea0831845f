"""The model-based rival: a flat table of frequencies, solved exactly (certainty equivalence)."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

import wavemdp as wm
from wavemdp.sampling.source import ModelSource

# 24 settings, as for Q-learning. An exploration is a share of random actions, and what the others
# minimise: the cost, the cost if untried pairs were the cheapest, or minus 1 / sqrt(1 + visits).
SETTINGS = {
    "trajectory": [5, None],
    "exploration": [
        (1.0, "cost"),
        (0.3, "novelty"),
        (0.3, "hope"),
        (0.1, "hope"),
        (0.3, "cost"),
        (0.1, "cost"),
    ],
    "untried": ["max", "mean"],
}


def table_curve(
    model: wm.Model,
    budgets: Sequence[int],
    seed: int,
    trajectory: int | None = 5,
    exploration: tuple[float, str] = (1.0, "cost"),
    untried: str = "max",
) -> Iterator[wm.Policy]:
    """The table's best policy at each number of samples, where it also plans its exploration anew.

    An untried pair stays where it is, at the "max" or the "mean" of the tried pairs' costs.
    """
    source = ModelSource(model, np.random.default_rng(seed), trajectory)
    structure, (epsilon, goal) = source.structure, exploration
    states, allowed = structure.states.size, structure.mask().T.ravel()  # by action, then state
    stays = sparse.vstack([sparse.eye_array(states)] * structure.actions.size, format="csr")
    counts, totals, explorer = 0 * stays, np.zeros(len(allowed)), None

    def best(moves: sparse.csr_array, costs: np.ndarray) -> wm.Policy:
        matrices = [moves[first : first + states] for first in range(0, len(costs), states)]
        costs = np.where(allowed, costs, np.inf).reshape(-1, states).T
        solution = wm.solve(wm.from_matrices(matrices, costs=costs, discount=model.discount))
        return structure.policy(np.asarray(solution.policy))

    for budget in budgets:
        log = source.collect(budget - source.samples, explorer, epsilon)
        pairs = log.choices * states + log.space.index(log.states)
        entries = np.ones(len(log)), (pairs, log.space.index(log.next_states))
        counts += sparse.csr_array(entries, counts.shape)
        totals += np.bincount(pairs, log.costs, len(totals))
        visits = counts.sum(axis=1)
        tried, means = visits > 0, totals / visits.clip(1)
        moves = sparse.diags_array(1 / visits.clip(1)) @ counts
        moves += sparse.diags_array(1.0 * ~tried) @ stays
        policy = best(moves, np.where(tried, means, getattr(np, untried)(means[tried])))
        yield policy
        if goal == "novelty":
            explorer = best(moves, -1 / np.sqrt(1 + visits))
        elif goal == "hope":
            explorer = best(moves, np.where(tried, means, means[tried].min()))
        elif epsilon < 1:
            explorer = policy
