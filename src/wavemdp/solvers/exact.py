"""`solve` and `evaluate`."""

from wavemdp.core.arguments import PolicyLike, is_average
from wavemdp.core.language.model import Model, as_model
from wavemdp.core.policies.decisions import Decisions
from wavemdp.core.policies.finite import FiniteController
from wavemdp.core.policies.policy import Policy
from wavemdp.core.results import Solution
from wavemdp.core.support.errors import ModelError, number, whole
from wavemdp.solvers.budgets.constrained import solve_within
from wavemdp.solvers.budgets.generation import Budgets, read_bounds
from wavemdp.solvers.criteria.average import Average
from wavemdp.solvers.criteria.criterion import Criterion
from wavemdp.solvers.criteria.discounted import Discounted
from wavemdp.solvers.criteria.episodes import Episodes
from wavemdp.solvers.criteria.horizon import MOST_SLOTS, Horizon
from wavemdp.solvers.criteria.timed import Timed


def solve(
    model: Model,
    *,
    discount: float | None = None,
    criterion: str = "discounted",
    horizon: int | None = None,
    subject_to: Budgets | None = None,
    tol: float | None = None,
) -> Solution:
    """The optimal policy and its cost-to-go, with no value off by more than `error_bound`.

    The criterion says what is minimised:

    - By default, the sum of the costs under `discount`, or under the model's own. A discount of 1
      needs episodes that end.
    - With `criterion="average"`, the long-run cost per slot, which is called the gain.
    - With `horizon=n`, the total of n slots. Like the gain, it ignores the model's own discount.

    `subject_to` maps metrics to upper bounds, or to (lower, upper) pairs. The policy may then
    randomise.

    It returns a `Solution`. Its `error_bound` is on the values or, in the long run, on the gain. By
    default that bound is 1e-6, or as near as rounding allows in the model's units. A long-run
    budget that cannot carry the load adds about 2.5%, so that it holds in a run. If you give `tol`,
    a bound above that absolute figure raises `ConvergenceError`.

    >>> import wavemdp as wm
    >>> model = wm.models.multi_access(combine="sum")
    >>> round(wm.solve(model).value(buffer_0=0, channel_0=0, buffer_1=0, channel_1=0), 4)
    1.4004
    >>> result = wm.solve(model, criterion="average", subject_to={"airtime": 1.0})
    >>> round(result.metrics["airtime"], 6)
    1.0
    """
    under, tol = chosen_criterion(model, discount, criterion, horizon), checked_tol(tol)
    model.network.check_supported("solve", duration=True)
    if subject_to is not None and (bounds := read_bounds(model, subject_to)):
        return solve_within(model.frozen(), under, bounds, tol)
    return under.solve(model.frozen(), tol)


def evaluate(
    model: Model,
    policy: PolicyLike | None = None,
    *,
    discount: float | None = None,
    criterion: str = "discounted",
    horizon: int | None = None,
    tol: float | None = None,
) -> Solution:
    """The cost-to-go of a policy: a `Policy`, a result, an array or a rule. A chain needs none.

    It returns a `Solution`. `discount`, `criterion`, `horizon` and `tol` are those of `solve`. A
    policy that changes with time is evaluated over its own horizon.
    The memories of a controller for hidden state become the last state variables of the result.

    >>> import wavemdp as wm
    >>> model = wm.models.multi_access(transmitters=1)
    >>> result = wm.evaluate(model, lambda buffer_0: int(buffer_0 >= 3), criterion="average")
    >>> round(result.metrics["throughput"], 6), result.stationary.shape
    (0.9, (60,))
    """
    if isinstance(controller := getattr(policy, "policy", policy), FiniteController):
        own = (
            getattr(policy, "discount", None)
            if as_model(model).discount is None
            else model.discount
        )
        model, policy = controller.attached(model.network)
        model.discount = own
    under, fitted = fitted_policy(model, policy, discount, criterion, horizon)
    return under.evaluate(model.frozen(), fitted, checked_tol(tol))


def chosen_criterion(
    model: Model, discount: float | None, criterion: str, horizon: int | None
) -> Criterion:
    """The criterion that the arguments of a call describe."""
    plain = _per_slot(as_model(model).discount, discount, criterion, horizon)
    if not model.declared.durations:
        return plain
    if horizon is not None:
        raise ModelError(
            "A horizon counts slots, and this model's slots have a duration. Keep the time left "
            "in a state, stop when it runs out, and use discount=1."
        )
    return Timed(plain, model.frozen())


def _per_slot(
    own: float | None, discount: float | None, criterion: str, horizon: int | None
) -> Criterion:
    given = None if discount is None else number("discount", discount, 0, 1)
    if is_average(criterion):
        if horizon is not None or given not in (None, 1):
            raise ModelError("The average criterion takes neither a horizon nor a discount.")
        return Average()
    if horizon is not None:
        return Horizon(whole("horizon", horizon, 1, MOST_SLOTS), 1.0 if given is None else given)
    if (given := own if given is None else given) is None:
        raise ModelError(
            'Give a discount, to the model or to this call; or criterion="average" (--average), '
            "or a horizon."
        )
    return Episodes() if given == 1 else Discounted(given)


def fitted_policy(
    model: Model,
    policy: PolicyLike | None,
    discount: float | None,
    criterion: str,
    horizon: int | None,
) -> tuple[Criterion, Policy]:
    """The criterion of a call that is given a policy, and that policy as the model's table."""
    fitted = Decisions.of_network(as_model(model).network).policy(policy)
    if fitted.horizon is not None:
        if criterion == "average" or horizon not in (None, fitted.horizon):
            raise ModelError(f"This policy changes with time, and is for horizon={fitted.horizon}.")
        horizon = fitted.horizon
    if (discount, model.discount, criterion, horizon) == (None, None, "discounted", None):
        discount = getattr(policy, "discount", None)  # a result knows what it was made for
    return chosen_criterion(model, discount, criterion, horizon), fitted


def checked_tol(tol: float | None) -> float | None:
    return None if tol is None else number("tol", tol, 1e-300)
