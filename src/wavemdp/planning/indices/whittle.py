"""`whittle`: the index of each state of an arm."""

import inspect
from dataclasses import dataclass
from numbers import Real

import numpy as np

from wavemdp.core.arrays import Dense
from wavemdp.core.language.model import Model, as_model
from wavemdp.core.language.network import Network
from wavemdp.core.operator import Operator
from wavemdp.core.support import memory
from wavemdp.core.support.errors import ConvergenceError, ModelError, count
from wavemdp.planning.indices.tableau import ArmMatrices
from wavemdp.planning.indices.thresholds import Crossings, thresholds
from wavemdp.solvers.criteria.discounted import Discounted
from wavemdp.solvers.exact import chosen_criterion

MOST_STATES = 10_000  # a dense arm's time grows with their cube, and memory with their square
_COPIES = 6  # arrays of (states, states) numbers that are held at once, at most
_TIE = 1e-7  # prices this close, relative to their size plus the spread of the costs, are equal
_ROUGHEST = 1e-4  # the relative error of an extrapolated index past which it is refused


@dataclass(frozen=True, eq=False, repr=False)
class Index(Dense):
    """Whittle's index of every state: an array, a function of the state, and a `priority` rule.

    For the result `index` of `whittle`, write `np.asarray(index)`, `index(age=3)` or
    `wm.priority(index)`.
    """

    def __call__(self, /, **state: object) -> float:
        """The index of one state, given by its values."""
        return float(self.entry(state))

    @property
    def __signature__(self) -> inspect.Signature:
        """The names that it reads as a rule."""
        by_name = inspect.Parameter.KEYWORD_ONLY
        return inspect.Signature([inspect.Parameter(name, by_name) for name in self.space.names])

    def __repr__(self) -> str:
        return f"Whittle indices over {self.space}:\n{self.data}"


def whittle(arm: Model, *, discount: float | None = None, criterion: str = "discounted") -> Index:
    """Find Whittle's index of each state: the price at which acting is just as good as waiting.

    `arm` has one action variable of two values: passive, then active. The price is paid in each
    active slot, in the units of the costs or rewards, and below it the active action is better.
    Where `allow` leaves only the passive action the index is -inf, and only the active one, inf.
    An arm in which a higher price can make a state active again has no index: `ModelError`.

    `discount` replaces the arm's own, and `criterion="average"` asks for the long run. Long-run
    indices are the limits of the discounted ones, so several closed classes may occur.

    >>> import wavemdp as wm
    >>> user = wm.Model()
    >>> user.state("age", range(1, 61))
    >>> user.action("send", [0, 1])
    >>> user.event("heard", lambda send: wm.bernoulli(0.5 * send))
    >>> user.next("age", lambda age, heard: 1 if heard else min(age + 1, 60))
    >>> user.cost("staleness", lambda age: age)
    >>> round(whittle(user, criterion="average")(age=3), 6)
    4.5
    """
    network = as_model(arm).network
    network.check_supported("whittle")
    _require_an_arm(network)
    under = chosen_criterion(arm, discount, criterion, None)
    factor = under.discount if isinstance(under, Discounted) else 1.0
    if factor == 1 and network.can_stop == (criterion == "average"):
        raise ModelError(
            "An arm that stops has no long-run average. Give a discount, which may be 1."
            if network.can_stop
            else 'Discount 1 needs an arm that stops. For the long run, say criterion="average".'
        )
    operator = Operator.of(network, reduce=False)
    costs = operator.table()
    # The indices ignore a constant in the costs of an endless arm, and scale with their unit.
    costs = costs - (0 if network.can_stop else np.median(costs[np.isfinite(costs)]))
    unit = float(np.abs(costs[np.isfinite(costs)]).max()) or 1.0
    moves = operator.program.select(operator.rows.reshape(-1)).matrix()
    found = thresholds(ArmMatrices(moves, costs / unit, network.can_stop), factor)
    _require_indices(network, found, unit)
    return Index(network.states, found.prices * unit + 0.0)


def _require_an_arm(network: Network) -> None:
    actions, size = network.actions, network.states.size
    if actions.sizes != (2,) or actions.size != 2:
        has = f"the actions {actions}" if actions.names else "no action"
        raise ModelError(
            f"An arm has one action of two values, passive and then active; this model has {has}. "
            "Give whittle one user's part, or give plan the whole network."
        )
    ((name, (passive, active)),) = actions.variables.items()
    if active == 0 and isinstance(passive, Real) and float(passive) > 0:
        raise ModelError(
            f"An arm's first action is the passive one, and {name!r} lists {passive!r} before "
            f"{active!r}. Declare its values as [{active!r}, {passive!r}]."
        )
    if size > MOST_STATES:
        raise ModelError(
            f"The arm has {count(size)} states, and whittle's limit is {MOST_STATES:,}. Use fewer "
            "levels, or plan, which needs no index."
        )
    memory.require(8 * _COPIES * size**2, f"Indexing {size:,} states", "Use fewer levels.")


def _require_indices(network: Network, found: Crossings, unit: float) -> None:
    def named(state: int) -> str:
        return network.states.describe(network.states.multi_indices([state])[0])

    finite = np.isfinite(found.prices)
    sizes = 1 + np.abs(found.prices, where=finite, out=np.zeros(len(finite)))
    excess = found.misfits / sizes - _TIE - 10 * found.errors
    if excess.max() > 0:
        state = int(excess.argmax())
        changes = found.path.prices[found.path.states == state] * unit
        raise ModelError(
            f"The arm is not indexable: at {named(state)}, the active action stops being best as "
            "its price rises, and then is best again. The choice changes at the prices "
            f"{', '.join(f'{price:.6g}' for price in changes[:5])}. plan needs no index."
        )
    if (errors := np.where(finite, found.errors, 0)).max() > _ROUGHEST:
        raise ConvergenceError(
            f"The long-run index of {named(int(errors.argmax()))} is lost in rounding, since the "
            "arm takes too long to forget its state. Give a discount, such as 0.9999."
        )
