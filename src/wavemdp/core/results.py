"""What solving, learning and scoring return."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

import numpy as np

from wavemdp.core.arguments import criterion_name
from wavemdp.core.arrays import Dense, StateArray
from wavemdp.core.language import caps
from wavemdp.core.language.model import Model
from wavemdp.core.language.rules import Rule
from wavemdp.core.log import Log
from wavemdp.core.policies.policy import Policy
from wavemdp.core.support import storage
from wavemdp.core.support.display import html_table, text_table, written
from wavemdp.core.support.errors import ConvergenceError, ModelError, unknown
from wavemdp.core.support.files import PathLike

if TYPE_CHECKING:
    import pandas as pd

    from wavemdp.core.analysis.delay import Delay

_Value = TypeVar("_Value")
_QUICK_PAIRS = 200_000  # of states and actions; their long run is found in a fraction of a second


class _Detail(Generic[_Value]):
    """A typed attribute that reads the entry of `details` with its name, if the result has one."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, result: "Result", owner: type | None = None) -> _Value:
        if self._name not in getattr(result, "details", ()):
            raise AttributeError(self._name)
        return result.details[self._name]


class Metrics(Mapping[str, float]):
    """Per-slot means by name, each worked out when first read."""

    def __init__(self, names: Iterable[str], measure: Callable[[str], float]) -> None:
        self._known: dict[str, float | None] = dict.fromkeys(names)
        self._measure = measure

    def __getitem__(self, name: str) -> float:
        if name not in self._known:
            raise KeyError(unknown("metric", name, self._known))
        value = self._known[name]
        if value is None:
            value = self._known[name] = float(self._measure(name))
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(self._known)

    def __len__(self) -> int:
        return len(self._known)

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> Any:
        return dict, (dict(self),)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """A policy and its cost-to-go. What a method adds in `details` reads as an attribute."""

    values: StateArray
    policy: Policy | None = None
    q: StateArray | None = None
    discount: float | None = None
    model: Model | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def value(self, time: int = 0, /, **state: Any) -> float:
        """The cost-to-go of one state, as in `value(queue=3)`. `time` is a horizon's slot."""
        return float(self.values.entry(state, time))

    def save(self, path: PathLike) -> None:
        """Write the result to a file that `wavemdp.load` opens."""
        storage.write(self, path)

    def summary(self) -> dict[str, Any]:
        """The headline facts, as plain values."""
        return {"states": self.values.states.size, "discount": self.discount}

    if not TYPE_CHECKING:  # or a type checker would accept any name

        def __getattr__(self, name: str) -> object:
            details = self.__dict__.get("details", {})
            if name not in details:
                known = [*self.__dataclass_fields__, *details]
                raise AttributeError(unknown("attribute", name, known))
            return details[name]

    def _facts(self) -> dict[str, str]:
        facts = {name: value for name, value in self.summary().items() if value is not None}
        return {name: written(value) for name, value in facts.items()}

    @property
    def remarks(self) -> tuple[str, ...]:
        """The `notes`, and those that are worked out only when the result is shown."""
        return self.notes

    def __repr__(self) -> str:
        return text_table(type(self).__name__, self._facts(), self.remarks)

    def _repr_html_(self) -> str:
        return html_table(type(self).__name__, self._facts(), self.remarks)


class _Criterion(Protocol):
    """What a solution asks of the criterion that it was found under."""

    @property
    def name(self) -> str: ...

    @property
    def horizon(self) -> int | None: ...

    def metrics(self, model: Model, policy: Policy) -> Metrics: ...

    def stationary(self, model: Model, policy: Policy) -> np.ndarray: ...


@storage.saved("solution", solved_under="goal")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Solution(Result):
    """What `solve` and `evaluate` return: a `policy`, its `values` and `q`, and an `error_bound`.

    `values` holds each state's cost-to-go, and `q` that of each state and action. `np.asarray`
    builds either in full. No value is off by more than `error_bound`.

    Under the average criterion the bound is on `gain`, the long-run cost per slot, and `values`
    are relative to the first state. The gain is one number, or an array over the states if it
    depends on where one starts. If slots have a duration, the gain and the metrics are per unit of
    time.

    >>> import wavemdp as wm
    >>> result = wm.solve(wm.models.multi_access(transmitters=1))
    >>> result.policy(buffer_0=9, channel_0=0), np.asarray(result.q).shape
    (1, (60, 2))
    """

    error_bound: float
    model: Model
    policy: Policy = field()
    solved_under: _Criterion
    gain: float | np.ndarray | None = None

    prices = _Detail[dict[str, float]]()
    """With bounds: the cost that one more unit of each budget saves."""

    @property
    def criterion(self) -> str:
        """One of "discounted", "total" (discount 1), "horizon" and "average"."""
        return self.solved_under.name

    @property
    def horizon(self) -> int | None:
        """The number of slots whose costs count, or None if there is no horizon."""
        return self.solved_under.horizon

    @cached_property
    def start_value(self) -> float:
        """The mean of `values` over the model's start."""
        return self.values.mean_over(self.model.network.start)

    @cached_property
    def start_gain(self) -> float | None:
        """The mean of `gain` over the model's start."""
        if not isinstance(self.gain, np.ndarray):
            return self.gain
        return Dense(self.values.states, self.gain).mean_over(self.model.network.start)

    @property
    def achieved(self) -> float:
        """`start_gain` under the average criterion, and otherwise `start_value`, as in a plan."""
        return self.start_value if self.start_gain is None else self.start_gain

    @cached_property
    def metrics(self) -> Mapping[str, float]:
        """Each cost and metric from the start: a mean per slot or, at discount 1, a total."""
        return self.solved_under.metrics(self.model, self.policy)

    @cached_property
    def stationary(self) -> np.ndarray:
        """The long-run share of time in each state, from the start. Episodes start afresh."""
        shares = self.solved_under.stationary(self.model, self.policy)
        shares.flags.writeable = False
        return shares

    @cached_property
    def at_last(self) -> Mapping[str, float]:
        """The long-run share of time that each state variable spends at its last value."""
        states, found = self.model.network.states, {}
        shares = self.stationary.reshape(tuple(states.shape.values()))
        for place, axis in enumerate(states.axes):
            own = shares.sum(axis=tuple(i for i in range(shares.ndim) if i != place))
            for position, column in zip(axis.positions, axis.members.T, strict=True):
                last = column == states.sizes[position] - 1
                found[states.names[position]] = float(own[last].sum())
        return found

    @property
    def remarks(self) -> tuple[str, ...]:
        """The `notes`, and one on capped states that are often at their last value.

        That needs the long run, so a large model has it only once `stationary` has been read.
        """
        network = self.model.network
        quick = network.states.size * network.actions.size <= _QUICK_PAIRS
        endless = self.horizon is None and not network.can_stop
        if (quick or "stationary" in self.__dict__) and endless and network.derived(caps.capped):
            with suppress(ConvergenceError, ModelError):  # too slow a chain, or too little memory
                return *self.notes, *caps.cap_notes(network, self.at_last)
        return self.notes

    def distribution(self, name: str, *, per: str | None = None) -> "pd.Series":
        """The long-run probability of each value of a state, action, event, cost or metric.

        A copied variable gives the mean over its copies. If slots have a duration, a state's
        values are weighted `per="time"` by default, and all others `per="slot"`.

        >>> import wavemdp as wm
        >>> result = wm.solve(wm.models.multi_access(transmitters=1), criterion="average")
        >>> result.distribution("send_0").round(2).tolist()
        [0.07, 0.93]
        """
        from wavemdp.core.analysis.readings import distribution

        return distribution(self.model.network, self.policy, self.stationary, name, per)

    def transient(self, n: int) -> "pd.DataFrame":
        """The mean of each cost and metric in slots 0 to n - 1, from the start and undiscounted."""
        from wavemdp.core.analysis.readings import transient

        return transient(self.model.network, self.policy, n)

    def to_frame(self, time: int = 0) -> "pd.DataFrame":
        """A row for each state: its variables, its action and its `value`.

        Where the policy randomises, each action that it takes has a row, with its `probability`.
        `time` is the slot to show, under a horizon.
        """
        from wavemdp.core.analysis.readings import frame

        return frame(self.model.network, self.policy, self.values, time)

    def delay(self, queue: str, *, arrivals: Rule, departures: Rule) -> "Delay":
        """The delay of a packet in the first-in-first-out queue whose length is the state `queue`.

        `arrivals` and `departures` are names or rules that count the packets offered and served
        in a slot. Arrivals that do not fit are lost, and service of an empty queue is ignored.
        """
        from wavemdp.core.analysis.delay import delay

        return delay(self.model, self.policy, self.stationary, queue, arrivals, departures)

    def summary(self) -> dict[str, Any]:
        facts = super().summary() | {"criterion": self.criterion, "horizon": self.horizon}
        start = self.start_value if self.gain is None else None  # a bias means little by itself
        facts |= {"start_value": start, "gain": self.start_gain}
        if isinstance(self.gain, np.ndarray):
            facts["gain_range"] = float(self.gain.min()), float(self.gain.max())
        return facts | {"error_bound": self.error_bound} | dict(self.details)

    def _facts(self) -> dict[str, str]:
        bounded = self.details.get("prices", ())
        return super()._facts() | {name: written(self.metrics[name]) for name in bounded}

    def __getstate__(self) -> dict[str, Any]:
        return {name: self.__dict__[name] for name in self.__dataclass_fields__}


@storage.saved("learned")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Learned(Result):
    """What `learn` and `estimate` return: a `policy`, its `values` and `q`, and some evidence.

    `samples` counts the real transitions that `method` used. `model` is the fitted model, for the
    methods that fit one. `notes` say in words what was found. Each further attribute exists only
    for the methods and options that report it.

    >>> import wavemdp as wm
    >>> result = wm.learn(wm.models.multi_access(transmitters=1), method="q", samples=100, seed=0)
    >>> result.samples, result.table_cells
    (100, 120)
    """

    method: str
    samples: int

    gain = _Detail[float | np.ndarray]()
    """Under the average criterion: the estimated long-run cost per slot."""
    interval = _Detail[tuple[float, float]]()
    """With `interval=`: a confidence interval for the policy's cost."""
    thin_share = _Detail[float]()
    """The share of states in which some allowed action rests on fewer than 5 samples."""
    rollout_samples = _Detail[int]()
    """The samples that were spent on `interval`."""
    log = _Detail[Log]()
    """The transitions that were fitted."""
    paid = _Detail[np.ndarray]()
    """With `online=True`: the cost that was paid in each slot."""
    achieved = _Detail[float]()
    """The policy's start value or gain in the fitted model, where it was worked out."""
    baseline = _Detail[Policy]()
    """From a log: the policy that wrote it, as given or as recovered."""
    baseline_achieved = _Detail[float]()
    """From a log: the baseline's start value or gain in the fitted model."""
    departures = _Detail[np.ndarray]()
    """From a log: the states where the policy leaves the baseline, most visited first."""
    metrics = _Detail[dict[str, float]]()
    """With `subject_to`: the predicted mean of each bounded metric."""
    margins = _Detail[dict[str, float]]()
    """With `subject_to`: by how much each budget was tightened for the fit's error."""
    table_cells = _Detail[int]()
    """Of a tabular method: the number of entries of one Q-table."""
    table_bytes = _Detail[int]()
    """Of a tabular method: the memory of all its tables."""
    min_visits_reached = _Detail[bool]()
    """With `min_visits`: whether every entry got its visits before the samples ran out."""
    virtual_samples = _Detail[int]()
    """Of link learning: the steps of all virtual chains."""
    chains = _Detail[tuple[int, ...]]()
    """Of link learning: the order of each chain."""
    chain_q = _Detail[list[StateArray]]()
    """Of link learning: each chain's own Q-table."""
    q_it = _Detail[StateArray]()
    """Of link learning: the Q-table that was fused round by round."""
    q_nonit = _Detail[StateArray]()
    """Of link learning: the chains' last Q-tables, fused with the last weights."""
    weights = _Detail[np.ndarray]()
    """Of link learning: the chains' weights over time, with a row for each of `weights_at`."""
    weights_at = _Detail[np.ndarray]()
    """Of link learning: the number of real samples at each row of `weights`."""
    coefficients = _Detail[np.ndarray]()
    """Of a sparse estimate: the coefficient of each wavelet."""
    support = _Detail[np.ndarray]()
    """Of a sparse estimate: the wavelets whose coefficient is not zero."""
    sparsity = _Detail[int]()
    """Of a sparse estimate: the number of wavelets in `support`."""
    error = _Detail[float]()
    """Of `approximate`: the `estimation_error` of the approximation."""

    @property
    def criterion(self) -> str:
        """One of "discounted", "total" (discount 1), "horizon" and "average", as in a solution."""
        if self.values.horizon:
            return "horizon"
        return criterion_name(None if "gain" in self.details else self.discount)

    def act(self, observation: object, time: int | None = None) -> Any:
        """The action for an observation, both in the formats of the environment that was sampled.

        `time` is the slot of the episode, which only a horizon needs.
        """
        if "interface" not in self.details:
            raise ModelError(
                "act needs a result that was learned from an environment. Call "
                "result.policy(...) with the values of the states."
            )
        return self.details["interface"].act(require_policy(self), observation, time)

    def summary(self) -> dict[str, Any]:
        plain = {k: v for k, v in self.details.items() if isinstance(v, int | float | str | tuple)}
        if self.criterion != "discounted":  # the discount alone would not tell which
            plain = {"criterion": self.criterion} | plain
        return {"method": self.method, "samples": self.samples} | super().summary() | plain


@dataclass(frozen=True)
class Score:
    """How far a policy is from the optimum.

    `policy_error` is the share of states in which it takes no optimal action. `cost_gap` is its
    extra cost from the start, relative to the optimal cost.

    >>> import wavemdp as wm
    >>> model = wm.models.multi_access(transmitters=1)
    >>> wm.score(model, wm.solve(model))
    Score(policy_error=0.0, cost_gap=0.0)
    """

    policy_error: float
    cost_gap: float


def require_policy(result: Result) -> Policy:
    """The result's policy, which an estimate of a cost-to-go may lack."""
    if result.policy is None:
        raise ModelError("This result is an estimate of a cost-to-go, and holds no policy.")
    return result.policy
