"""Other solvers, set up to do their best. Building their input is not timed."""

import time

import numpy as np
from scipy import sparse

import wavemdp as wm
from benchmarks.timing import fastest

TOL = 1e-6


class QuantEcon:
    """Sparse modified policy iteration, at its best number of inner sweeps."""

    def __init__(self, model):
        from quantecon.markov import DiscreteDP

        P, costs = wm.to_matrices(model)
        states, actions = costs.shape
        by_state = np.arange(costs.size).reshape(actions, states).T.ravel()
        matrix = sparse.csr_matrix(sparse.vstack(P, format="csr")[by_state])
        pairs = np.arange(states).repeat(actions), np.tile(np.arange(actions), states)
        self.problem = DiscreteDP(-costs.ravel(), matrix, 0.5, *pairs)
        self.problem.solve("mpi", max_iter=1)  # compiles

    def solve(self, discount):
        """Seconds and values. Its error is at most half of `epsilon`."""
        self.problem.beta = discount
        options = {"epsilon": 2 * TOL, "max_iter": 100_000}
        repeats = 1 if self.problem.Q.nnz > 5e6 else 5
        runs = [
            fastest(lambda k=k: self.problem.solve("mpi", k=k, **options).v, repeats)
            for k in (3, 5, 10, 20, 50, 100)
        ]
        seconds, rewards = min(runs, key=lambda run: run[0])
        return seconds, -rewards


def mdpsolver_seconds(P, costs, discount):
    """Its best time over its algorithms, and its values."""
    import mdpsolver

    def by_state(field):
        rows = [np.split(getattr(each, field), each.indptr[1:-1]) for each in P]
        return [[row.tolist() for row in state] for state in zip(*rows, strict=True)]

    given = {"tranMatProbs": by_state("data"), "tranMatColumns": by_state("indices")}
    runs = []
    for algorithm in "mpi", "pi", "vi":
        solver = mdpsolver.model()
        solver.mdp(discount=discount, rewards=(-costs).tolist(), **given)
        began = time.perf_counter()
        solver.solve(algorithm=algorithm, tolerance=TOL, parallel=True)
        runs.append((time.perf_counter() - began, -np.array(solver.getValueVector())))
    return min(runs, key=lambda run: run[0])
