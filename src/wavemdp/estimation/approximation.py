"""Sparse approximation of a cost-to-go that is known exactly (equations 10-11)."""

from dataclasses import replace

import numpy as np

from wavemdp.core.arguments import PolicyLike
from wavemdp.core.language.model import Model, as_model
from wavemdp.core.operator import Operator
from wavemdp.core.results import Learned, Solution
from wavemdp.core.structure import Structure
from wavemdp.core.support.errors import ModelError, choose, whole
from wavemdp.estimation.accuracy import estimation_error
from wavemdp.estimation.bellman import BellmanRegression
from wavemdp.estimation.estimator import Problem
from wavemdp.estimation.statistics import EmpiricalChain
from wavemdp.graphs.basis import Atoms, Basis
from wavemdp.graphs.selection import basis_for
from wavemdp.solvers.exact import evaluate

_CERTAIN = 1e12  # exact probabilities, as so many observations that no prior counts
_MOST_ROWS = 20_000  # states; several for each atom of the largest basis
_MOST_ENTRIES = 20_000_000  # of the transition matrix: about 250 MB


def approximate(
    model: Model,
    policy: PolicyLike | None = None,
    *,
    sparsity: int = 15,
    method: str = "omp",
    target: str = "values",
    basis: str | Basis = "product",
    atoms: int | None = None,
    discount: float | None = None,
) -> Learned:
    """Represent a model's exact cost-to-go by `sparsity` atoms, the constant included.

    `method` picks them: "omp" or "lasso". `target` is what they fit: the "values", or the
    "bellman" equation, as in the paper. States weigh as often as they are visited in the long
    run; beyond 20,000 of them, a fixed sample stands for all. The result has `.error`, `.support`
    and `.coefficients`.

    >>> import wavemdp as wm
    >>> wm.approximate(wm.models.arq(), sparsity=15).error < 0.2
    True
    """
    pick = choose("method", method, {"omp": BellmanRegression.omp, "lasso": _lasso_path})
    bellman = choose("target", target, {"values": False, "bellman": True})
    sparsity = whole("sparsity", sparsity)
    exact = evaluate(as_model(model), policy, discount=discount)
    assert exact.discount is not None
    if bellman and exact.discount == 1:
        raise ModelError("This estimate needs a discount below 1.")
    problem = Problem(method, Structure.of(model), exact.discount)
    chosen = basis_for(problem.structure, None, basis, atoms)
    discount = exact.discount * bellman  # values are their own Bellman equation, at discount zero
    system = BellmanRegression(_exact_chain(exact, discount), chosen, discount)
    coefficients = system.refit(pick(system, min(sparsity, len(chosen)) - 1))
    result = problem.sparse_result(0, chosen, coefficients)
    return replace(result, details={**result.details, "error": estimation_error(result, exact)})


def _lasso_path(system: BellmanRegression, count: int) -> Atoms:
    """The largest LASSO support of at most `count` atoms, by bisection on the penalty."""
    high = float(np.linalg.norm(system.target))
    low, best = high * 1e-5, np.zeros(0, np.intp)
    for _ in range(16):  # narrows five decades to 0.02%
        middle = (low * high) ** 0.5
        support = np.flatnonzero(system.lasso(system.target, middle))
        if len(support) > count:
            low = middle
        else:
            high, best = middle, max(support, best, key=len)
        if len(best) == count:
            break
    return best


def _exact_chain(exact: Solution, discount: float) -> EmpiricalChain:
    """The empirical chain of an endless path, on the states that recur."""
    from scipy import sparse

    weights = np.where(exact.stationary > 1e-12, exact.stationary, 0)
    if np.count_nonzero(weights) > _MOST_ROWS:
        weights = np.random.default_rng(0).multinomial(_MOST_ROWS, weights / weights.sum())
    rows = np.flatnonzero(weights)
    visits, values = weights[rows] * (_CERTAIN / weights.sum()), np.asarray(exact.values)
    moves = sparse.csr_array((len(rows), len(values)))
    if discount:
        assert exact.policy is not None
        operator = Operator.of(exact.model.network, reduce=False)
        chain = operator.chain(exact.policy.choices.full()).select(rows)
        if (entries := chain.entries()) > _MOST_ENTRIES:
            raise ModelError(
                f"The Bellman equations have {entries:,} entries, and the limit is "
                f"{_MOST_ENTRIES:,}. Use target='values'."
            )
        moves = chain.matrix()
    costs = values[rows] - discount * (moves @ values)
    involved = np.union1d(rows, moves.indices)
    spread = sparse.csr_array(
        (visits, (np.searchsorted(involved, rows), np.arange(len(rows)))),
        (len(involved), len(rows)),
    )
    space = exact.values.states
    found = EmpiricalChain(space.sizes)
    found.states, found.moves = space.multi_indices(involved), spread @ moves[:, involved]
    found.visits, found.costs = spread.sum(axis=1), spread @ costs
    return found
