"""The Lagrangian relaxation of a model: its bound, its prices and its policy."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from wavemdp.core.language.model import Model
from wavemdp.core.language.network import Network
from wavemdp.core.policies.scores import ScorePolicy
from wavemdp.core.support.errors import ModelError
from wavemdp.planning.coupled.arms import InseparableError, Split
from wavemdp.planning.coupled.batches import in_batches
from wavemdp.planning.coupled.iteration import BatchSolver
from wavemdp.planning.coupled.prices import Search
from wavemdp.planning.coupled.schedulers import Schedulers
from wavemdp.solvers.budgets.generation import Bound

_WORK = 1e10  # about the nanoseconds that the search for prices may take


class Relaxation:
    """`bound` is a start value or a gain that no policy beats, in the model's own sign.

    It is proved at whatever prices the search has reached when it ends, or when `stop()` is true.
    """

    def __init__(
        self,
        network: Network,
        discount: float | None,
        budgets: Sequence[Bound] = (),
        stop: Callable[[], bool] | None = None,
    ) -> None:
        network.check_supported("plan for many parts")
        self.split = Split(network, budgets)
        if discount == 1:
            raise InseparableError('plan needs a discount below 1 here, or criterion="average".')
        solvers = [BatchSolver(self.split, batch, discount) for batch in in_batches(self.split)]
        self.search = Search(self.split, solvers)
        zeros = np.zeros(self.split.rows)
        stop = stop or self.search.allowance(_WORK)
        self.optimum = self.search.maximise(zeros, zeros, stop)
        prices = self.optimum.prices
        if self.search.infeasible(self.optimum.value):
            raise _infeasible(self.split, prices, budgets)
        for solver in solvers:
            solver.solve(prices)
        slots = 1 if discount is None else 1 / (1 - discount)
        self.bound = network.sign * slots * sum(each.lower_bound(prices) for each in solvers) + 0.0

    @property
    def prices(self) -> dict[str, float]:
        """What one more unit of each limit or budget would take off the bound's cost per slot.

        A price that depends on a shared chain is left out.
        """
        found: dict[str, float] = {}
        for coupling in self.split.couplings:
            if not coupling.total and len(coupling.rows) == 1:
                price = coupling.sign * float(self.optimum.prices[coupling.rows.start])
                found[coupling.label] = found.get(coupling.label, 0.0) + price
        return found

    @cached_property
    def policy(self) -> ScorePolicy:
        """In each slot, the actions with the best sum of Q-values that the limits allow."""
        return self.schedulers.policy(self.schedulers.styles[0])

    @cached_property
    def schedulers(self) -> Schedulers:
        """What makes policies of the Q-values at the best prices."""
        return Schedulers(self.search, self.split, self.optimum)

    def marked_up(self, markup: float) -> Schedulers:
        """The same at higher prices, for upper limits and for adding to a total."""
        raised = (c for c in self.split.couplings if c.kind in ("limit", "sum") and c.sign > 0)
        rows = np.array([row for coupling in raised for row in coupling.rows], np.int64)
        prices = self.search.marked_up(self.optimum.prices, rows, markup)
        return Schedulers(self.search, self.split, self.optimum._replace(prices=prices))


def relax(model: Model, discount: float | None, budgets: Sequence[Bound] = ()) -> Relaxation:
    """The relaxation of a model, with nothing simulated. A `discount` of None is the long run.

    >>> import wavemdp as wm
    >>> model = wm.models.multi_access(transmitters=1, combine="sum")
    >>> round(relax(model, 0.9).bound, 6) == round(wm.solve(model).start_value, 6)
    True
    """
    return Relaxation(model.network, discount, budgets)


def _infeasible(split: Split, prices: np.ndarray, budgets: Sequence[Bound]) -> ModelError:
    """The error that names the budgets and limits whose prices rose without end."""
    priced = [c for c in split.couplings if not c.total and prices[c.rows].any()]
    names = [str(budgets[c.rows.start]) if c.kind == "budget" else c.label for c in priced]
    listed = " and ".join(names[:4]) + " and others" * (len(names) > 4)
    return ModelError(f"{listed} is infeasible: no policy keeps that, even on average.")
