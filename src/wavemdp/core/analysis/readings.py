"""A solution's distributions, its first slots, and its table of states."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from wavemdp.core.analysis.outcomes import STATE, Outcomes
from wavemdp.core.arrays import StateArray
from wavemdp.core.factors.tables import Values
from wavemdp.core.language.network import Network
from wavemdp.core.operator import Operator
from wavemdp.core.policies.policy import Policy
from wavemdp.core.support import memory, progress
from wavemdp.core.support.errors import ModelError, choose, instance, whole

MOST_SLOTS = 1_000_000  # of a transient; each takes at least some tens of microseconds


def distribution(
    network: Network, policy: Policy, shares: np.ndarray, name: str, per: str | None
) -> pd.Series:
    """`Solution.distribution`, given the long-run `shares` of time in each state."""
    declared = network.declared
    instance("name", name, str, "the name of a state, action, event or metric")
    measured = name in declared.measures and not (declared.key(name) or name in declared.groups)
    keys = [] if measured else declared.members("distribution", name)
    by_time = bool(keys) and keys[0] in declared.states
    by_time = by_time if per is None else choose("per", per, {"time": True, "slot": False})
    pairs, clock = Outcomes.of(network, policy, shares), list[str]()
    if network.duration:
        (clock,) = declared.measures[network.duration]
        slots = pairs.through(network, [STATE, *clock])
        time = np.bincount(slots.columns[STATE], slots.weights * _lengths(network, slots, clock))
        states = pairs.columns[STATE]  # the slots begun there are their time over their mean length
        pairs = replace(pairs, weights=pairs.weights * shares[states] / time[states])
    clock = clock if by_time else []
    totals: dict[object, float] = {}
    for key in keys or [name]:
        if measured:
            found = pairs.through(network, clock, declared.measures[name])
            values, ranks = np.unique(found.sums, return_inverse=True)
        else:
            found = pairs.through(network, [key, *clock])
            values, ranks = np.arange(len(declared.values(key))), found.columns[key]
        weights = np.bincount(ranks, found.weights * _lengths(network, found, clock), len(values))
        labels = values.tolist() if measured else declared.values(key)
        for label, weight in zip(labels, weights.tolist(), strict=True):
            totals[label] = totals.get(label, 0.0) + weight
    series = pd.Series(totals.values(), _index(list(totals), name), name="probability")
    if keys and declared.is_event(keys[0]) and series.index.dtype.kind in "biuf":
        series = series.sort_index()  # an event's values are listed as its rule first gave them
    return series / series.sum()


def _lengths(network: Network, outcomes: Outcomes, clock: list[str]) -> np.ndarray | float:
    """Each row's duration, if `clock` holds its key, and else 1."""
    for key in clock:
        return np.asarray(network.declared.values(key))[outcomes.columns[key]]
    return 1.0


def transient(network: Network, policy: Policy, slots: int) -> pd.DataFrame:
    """`Solution.transient`: row t is start P_0 ... P_(t-1) times each measure's mean in slot t."""
    slots, operator = whole("n", slots, 1, MOST_SLOTS), Operator.of(network)
    if slots > (policy.horizon or slots):
        raise ModelError(f"This policy is for {policy.horizon:,} slots, not {slots:,}.")
    names = list(network.declared.measures)
    memory.require(16 * len(names) * (slots + operator.size), f"A transient of {slots:,} slots")
    costs = [operator.costs({name: 1.0}) for name in names]
    found, weights, last = np.empty((slots, len(names))), operator.start, None
    for slot, choices in zip(range(slots), _choices_by_slot(policy), strict=False):
        if slot < 2 or choices is not last:  # in slot 0, memoryless states are as they start
            chain, last = operator.chain(choices, first=not slot), choices
            means = np.array([operator.mean(choices, each, first=not slot) for each in costs])
        found[slot], weights = means.reshape(-1, len(weights)) @ weights, chain.push(weights)
        progress.report("Following the slots", slot, slots)
    return pd.DataFrame(found, pd.RangeIndex(slots, name="slot"), names)


def _choices_by_slot(policy: Policy) -> Iterator[np.ndarray]:
    if policy.horizon:
        return map(policy.choices.full, range(policy.horizon))
    if not policy.schedule:
        return itertools.repeat(policy.choices.full())
    phases = [choices.full() for choices, _ in policy.schedule]
    return (phases[policy.phase(slot)] for slot in itertools.count())


def frame(network: Network, policy: Policy, values: StateArray, time: int) -> pd.DataFrame:
    """`Solution.to_frame`."""
    time = whole("time", time, 0, (values.horizon or 1) - 1)
    pairs = Outcomes.of(network, policy, np.ones(network.states.size), time)
    variables = {**network.states.variables, **network.actions.variables}
    columns = {name: _index(each, name)[pairs.columns[name]] for name, each in variables.items()}
    more = {"probability": pairs.weights} if policy.randomised else {}
    more["value"] = values.full(time)[pairs.columns[STATE]]
    for name, column in more.items():
        while name in columns:  # a variable has that name
            name += "_"
        columns[name] = pd.Index(column)
    return pd.DataFrame(columns)


def _index(values: Values, name: str) -> pd.Index:
    return pd.Index(values, name=name, tupleize_cols=False)
