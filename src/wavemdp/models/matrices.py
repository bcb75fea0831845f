"""Models from explicit matrices, and back."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from wavemdp.core.language.model import Model, as_model
from wavemdp.core.language.rules import as_floats
from wavemdp.core.operator import Operator
from wavemdp.core.support.errors import ModelError

Matrix: TypeAlias = Any  # dense, or in any of SciPy's sparse formats, which have no types


class Matrices(NamedTuple):
    """One CSR transition matrix per joint action, and the (states, actions) mean costs.

    A forbidden action has an infinite cost and an empty row. Rows sum to less than one where
    the episode can end. Rewards come negated.
    """

    P: list[Matrix]
    costs: np.ndarray

    @property
    def allowed(self) -> np.ndarray:
        return np.isfinite(self.costs)


def from_matrices(
    P: Matrix,
    *,
    costs: ArrayLike | None = None,
    rewards: ArrayLike | None = None,
    discount: float | None = None,
    allowed: ArrayLike | None = None,
) -> Model:
    """A model with the variables `state` and `action`, from one matrix per action.

    Matrices may be dense or in any SciPy sparse format; a single matrix is a Markov chain.
    Give `costs` or `rewards`, shaped (states, actions) or (states,). `allowed` is a boolean
    (states, actions) array; a cost of infinity also forbids its action. `discount` becomes the
    model's own.

    >>> import wavemdp as wm
    >>> stay, swap = [[1, 0], [0, 1]], [[0, 1], [1, 0]]
    >>> m = wm.from_matrices([stay, swap], costs=[[1, 2], [0, 0]], discount=0.9)
    >>> np.asarray(wm.solve(m).policy).tolist()
    [1, 0]
    """
    from scipy import sparse

    if (costs is None) == (rewards is None):
        raise ModelError("Give either costs or rewards.")
    matrices = _square_matrices(P)
    states, actions = matrices[0].shape[0], len(matrices)
    kind = "costs" if rewards is None else "rewards"
    table = as_floats(kind, costs if rewards is None else rewards)
    table = table[:, None].repeat(actions, axis=1) if table.shape == (states,) else table
    mask = np.ones(table.shape, np.bool_) if allowed is None else as_floats("allowed", allowed) != 0
    for name, array in (kind, table), ("allowed", mask):
        if array.shape != (states, actions):
            raise ModelError(
                f"{name} has shape {array.shape}, not (states, actions) = {states, actions}."
            )
    mask &= table != (np.inf if rewards is None else -np.inf)

    m = Model(discount, rewards=rewards is not None)
    m.state("state", range(states))
    m.action("action", range(actions))
    if not mask.all():
        m.allow(mask, inputs=["state", "action"])
    m.next("state", sparse.vstack(matrices, format="csr"), inputs=["action", "state"])
    m.declared.tables["next_state"].label = "P"
    m.cost(kind[:-1], table, inputs=["state", "action"])
    m.check()
    return m


def _square_matrices(P: Matrix) -> list[Matrix]:
    from scipy import sparse

    def matrix(given: Matrix) -> Matrix:
        array = given if sparse.issparse(given) else as_floats("Each matrix of P", given)
        if array.ndim != 2 or array.shape[0] != array.shape[1] or not array.shape[0]:
            raise ModelError(
                f"P holds one square matrix per action, not one of shape {array.shape}."
            )
        return sparse.csr_array(array)

    if sparse.issparse(P):
        return [matrix(P)]
    if not isinstance(P, list | tuple | np.ndarray) or not (np.iterable(P) and len(P)):
        raise ModelError(f"P must be a list of square matrices, one per action, not {P!r:.80}.")
    single = not sparse.issparse(P[0]) and as_floats("Each matrix of P", P[0]).ndim == 1
    matrices = [matrix(each) for each in ([P] if single else P)]
    if len({each.shape for each in matrices}) > 1:
        raise ModelError(f"The matrices of P differ in shape: {[each.shape for each in matrices]}.")
    return matrices


def to_matrices(model: Model) -> Matrices:
    """Build a model's matrices, for other tools. One too large for memory is refused.

    >>> import wavemdp as wm
    >>> P, costs = wm.to_matrices(wm.models.arq())
    >>> P[0].shape, P[0].nnz, costs.shape
    ((1681, 1681), 142129, (1681, 1))
    """
    from scipy import sparse

    as_model(model).network.check_supported("to_matrices")
    operator = Operator.of(model.network, reduce=False)
    whole = operator.program.select(operator.rows.reshape(-1)).matrix()
    policies = (np.full(operator.size, action) for action in range(operator.actions))
    costs = np.column_stack([operator.mean(choices) for choices in policies])
    matrices = []
    for action, column in enumerate(costs.T):
        matrix = whole[action * operator.size : (action + 1) * operator.size]
        if not (allowed := np.isfinite(column)).all():
            matrix = sparse.diags_array(allowed.astype(np.float64), format="csr") @ matrix
        matrices.append(matrix)
    return Matrices(matrices, costs)
