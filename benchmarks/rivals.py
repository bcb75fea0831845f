"""Other solvers, set up to do their best. Building their input is not timed."""

import time
from functools import partial

import numpy as np
from scipy import sparse

import wavemdp as wm
from benchmarks.timing import fastest

TOL = 1e-6


class QuantEcon:
    """Sparse modified policy iteration, at its best number of inner sweeps. It uses one thread."""

    def __init__(self, model):
        P, costs = wm.to_matrices(model)
        states, actions = costs.shape
        by_state = np.arange(costs.size).reshape(actions, states).T.ravel()
        self._rewards = -costs.ravel()
        self._matrix = sparse.csr_matrix(sparse.vstack(P, format="csr")[by_state])
        self._pairs = np.arange(states).repeat(actions), np.tile(np.arange(actions), states)
        self.problem = self.construct()
        self.problem.solve("mpi", max_iter=1)  # compiles

    def construct(self):
        """Its constructor alone, given the arrays in the form that it takes."""
        from quantecon.markov import DiscreteDP

        return DiscreteDP(self._rewards, self._matrix, 0.5, *self._pairs)

    def solver(self, discount):
        """A function that returns the values. Their error is at most half of `epsilon`."""

        def solve(sweeps):
            self.problem.beta = discount
            return -self.problem.solve("mpi", k=sweeps, epsilon=2 * TOL, max_iter=100_000).v

        repeats = 1 if self.problem.Q.nnz > 5e6 else 3
        return min(
            (partial(solve, sweeps) for sweeps in (3, 5, 10, 20, 50, 100)),
            key=lambda job: fastest(job, repeats)[0],
        )


def mdpsolver_seconds(P, costs, discount, parallel, repeats):
    """Its best time over some runs of each of its algorithms, and its values."""
    import mdpsolver

    def by_state(field):
        rows = [np.split(getattr(each, field), each.indptr[1:-1]) for each in P]
        return [[row.tolist() for row in state] for state in zip(*rows, strict=True)]

    given = {"tranMatProbs": by_state("data"), "tranMatColumns": by_state("indices")}
    runs = []
    for algorithm in ("mpi", "pi", "vi") * repeats:
        solver = mdpsolver.model()
        solver.mdp(discount=discount, rewards=(-costs).tolist(), **given)
        began = time.perf_counter()
        solver.solve(algorithm=algorithm, tolerance=TOL, parallel=parallel)
        runs.append((time.perf_counter() - began, -np.array(solver.getValueVector())))
    return min(runs, key=lambda run: run[0])
