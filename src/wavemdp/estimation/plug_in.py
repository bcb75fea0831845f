"""The plug-in estimate: the exact cost-to-go of the chain of observed frequencies."""

import numpy as np

from wavemdp.estimation.estimator import Counting, Reading
from wavemdp.graphs.lookup import Lookup
from wavemdp.models.matrices import from_matrices
from wavemdp.solvers.exact import evaluate


class PlugIn(Counting):
    """Solves equations 7-8 directly. A state never visited gets the best constant."""

    def read(self) -> Reading:
        from scipy import sparse

        counts, discount = self.counts, self.setting.discount
        constant = counts.constant(discount)
        # Measured from the constant, the value of an unvisited state is zero, like that of an
        # ended episode. Both lead to one last, absorbing state.
        shares = 1 / np.where(counts.visits > 0, counts.visits, np.inf)
        moves = sparse.diags_array(shares) @ counts.moves
        going = moves.sum(axis=1)
        costs = shares * (counts.costs - constant * counts.visits) + discount * constant * going
        chain = sparse.block_array([[moves, np.maximum(1 - going, 0)[:, None]], [None, [[1.0]]]])
        unit = np.abs(costs).max() / (1 - discount) or 1.0  # the solver's tolerance is absolute
        model = from_matrices(chain, costs=np.r_[costs / unit, 0], discount=discount)
        values = constant + unit * np.asarray(evaluate(model, tol=1e-9).values)[:-1]
        lookup = Lookup(self.setting.space, counts.states, values, constant)
        return Reading(lookup, {"visited": self.visited})
