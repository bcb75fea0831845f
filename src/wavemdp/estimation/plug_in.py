"""The plug-in estimate: the exact cost-to-go of the chain of observed frequencies."""

import numpy as np

from wavemdp.core.results import Learned
from wavemdp.estimation.estimator import ChainEstimator
from wavemdp.graphs.lookup import Lookup
from wavemdp.models.matrices import from_matrices
from wavemdp.solvers.exact import evaluate


class PlugIn(ChainEstimator):
    """Solves v = c + discount P v for the empirical P and c. Other states get a constant."""

    def result(self, samples: int) -> Learned:
        from scipy import sparse

        chain, discount = self.chain, self.problem.discount
        constant = chain.constant(discount)
        # Measured from the constant, the value of an unvisited state is zero, like that of an
        # ended episode. Both lead to one last, absorbing state.
        shares = 1 / np.where(chain.visits > 0, chain.visits, np.inf)
        moves = sparse.diags_array(shares) @ chain.moves
        going = moves.sum(axis=1)
        costs = shares * (chain.costs - constant * chain.visits) + discount * constant * going
        matrix = sparse.block_array([[moves, np.maximum(1 - going, 0)[:, None]], [None, [[1.0]]]])
        model = from_matrices(matrix, costs=np.r_[costs, 0], discount=discount)
        values = constant + np.asarray(evaluate(model).values)[:-1]
        lookup = Lookup(self.problem.structure.states, chain.states, values, constant)
        return self.problem.result(samples, lookup, visited=chain.visited)
