"""Improving all the tables at once, along the policy gradient.

For the table of a node that sees o, the gradient of the cost in the logit of action a is

    d(o) p(a | o) A(o, a),   A(o, a) = E[Q(s, all actions) | o, a] - E[Q(s, all actions) | o],

where d is the occupancy measure (Jaakkola, Singh and Jordan 1995). Its size spans many orders
between common views and rare ones, so each logit has its own step, which grows while the advantage
A keeps its sign and shrinks when it turns (Rprop; Riedmiller and Braun 1993).
"""

import numpy as np

from wavemdp.planning.local.nodes import Nodes, PerGroup

FEWEST_STEPS = 20  # of the first descent, even if time is up: they do most of the good
_FIRST_STEP, _LONGEST_STEP, _GROWTH, _SHRINKAGE = 0.25, 1.0, 1.2, 0.5
# No logit falls further below the best of its view, so that an action can come back.
_DEEPEST = 12.0
_DECIMALS = 5  # enough for one node in 10,000 to send


class Descent:
    """The logits of every table, and their steps."""

    def __init__(self, nodes: Nodes, logits: PerGroup, shortest_step: float = 0.0) -> None:
        self._shortest = shortest_step
        self._allowed = [group.allowed for group in nodes.groups]
        self.logits = [self._bounded(*each) for each in zip(logits, self._allowed, strict=True)]
        self._steps = [np.full(each.shape, _FIRST_STEP) for each in logits]
        self._last = [np.zeros(each.shape) for each in logits]

    def chances(self) -> PerGroup:
        """The probabilities."""
        weights = [np.exp(x) * ok for x, ok in zip(self.logits, self._allowed, strict=True)]
        return [each / each.sum(axis=1, keepdims=True) for each in weights]

    def step(self, signs: PerGroup) -> None:
        """Move against the advantages' `signs`, which lie between -1 and 1 where unsure."""
        for i, sign in enumerate(signs):
            turn = np.sign(sign * self._last[i]).astype(np.int64)
            factor = np.array([1, _GROWTH, _SHRINKAGE])[turn]
            self._steps[i] = (self._steps[i] * factor).clip(self._shortest, _LONGEST_STEP)
            self._last[i] = np.where(turn < 0, 0, sign)  # one turn shrinks the step once
            self.logits[i] = self._bounded(self.logits[i] - self._steps[i] * sign, self._allowed[i])

    @staticmethod
    def _bounded(logits: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        logits = np.where(allowed, logits, -np.inf)
        return np.maximum(logits - logits.max(axis=1, keepdims=True), -_DEEPEST)


def rounded(chances: PerGroup, floor: float) -> PerGroup:
    """The probabilities to a few digits, less those under `floor` times their view's largest."""
    tables = []
    for each in chances:
        table = each.round(_DECIMALS) * (each >= floor * each.max(axis=1, keepdims=True))
        table[np.arange(len(each)), each.argmax(axis=1)] += 1 - table.sum(axis=1)
        tables.append(table)
    return tables


def advantages(sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A(o, a), from the `(views, actions)` weighted sums of Q; 0 where there is no weight."""
    seen = weights > 0
    totals = weights.sum(axis=1, keepdims=True)
    means = sums.sum(axis=1, keepdims=True) / np.where(totals > 0, totals, 1)
    return np.where(seen, sums / np.where(seen, weights, 1) - means, 0.0)
