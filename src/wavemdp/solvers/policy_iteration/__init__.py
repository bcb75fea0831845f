"""Policy iteration: with factors where a model's chains are thin, and else inexactly."""

import numpy as np

from wavemdp.core.operator import Operator
from wavemdp.core.operator.costs import Costs
from wavemdp.solvers.linear.direct import thin_model
from wavemdp.solvers.policy_iteration import factorised, inexact
from wavemdp.solvers.policy_iteration.iterate import Iterate


def optimise(
    operator: Operator,
    discount: float,
    tol: float,
    costs: Costs | None = None,
    start: Iterate | np.ndarray | None = None,
) -> Iterate:
    """Solve v + rate = T v as closely as `tol` or rounding allows; no bound is proved here.

    Discount 1 stands for the average criterion, in a model whose episodes never end. `start` is
    the answer to a similar problem, or its values.
    """
    start = Iterate(start, 0.0) if isinstance(start, np.ndarray) else start
    if thin := thin_model(operator, discount):
        return factorised.optimise(operator, thin, discount, tol, costs, start)
    values = None if start is None else start.values
    if discount < 1:
        return inexact.optimise(operator, discount, tol, costs, values)
    return inexact.optimise_gain(operator, tol, costs, values)
