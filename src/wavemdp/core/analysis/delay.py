"""The delay of a packet in a first-in-first-out queue, by following a tagged packet.

Later arrivals and the policy act on a waiting packet through the state alone. This file lists the
moves of a slot with the packets that join and leave in each, and `waiting` follows the packets.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from wavemdp.core.analysis.outcomes import STATE, Outcomes
from wavemdp.core.analysis.waiting import NEGLIGIBLE, TAIL, Joining, Step, leaving
from wavemdp.core.factors.tables import closure
from wavemdp.core.language.declarations import NEXT
from wavemdp.core.language.model import Model
from wavemdp.core.language.network import Network
from wavemdp.core.language.rules import Rule
from wavemdp.core.language.space import listed
from wavemdp.core.language.totals import as_numbers
from wavemdp.core.policies.policy import Policy
from wavemdp.core.support.errors import ModelError, choose, number

if TYPE_CHECKING:
    import pandas as pd

_LEAST_RATE = 1e-11  # packets per slot; fewer are the rounding of the long-run shares


@dataclass(frozen=True, eq=False, repr=False)
class Delay:
    """How long the packets that join a queue stay in it, in the long run.

    A packet's delay is the number of slots that begin with it in the queue. `rate` is the packets
    that join in a slot, and `lost` the share of arrivals that do not.

    >>> import wavemdp as wm
    >>> m = wm.Model()
    >>> m.state("queue", range(50))
    >>> m.event("new", wm.bernoulli(0.25))
    >>> m.event("served", wm.bernoulli(0.5))
    >>> m.next("queue", lambda queue, served, new: min(max(queue - served, 0) + new, 49))
    >>> m.cost("backlog", lambda queue: queue)
    >>> result = wm.evaluate(m, criterion="average")
    >>> delay = result.delay("queue", arrivals="new", departures="served")
    >>> round(delay.mean, 6), delay.percentile(99)
    (3.0, 12)
    """

    distribution: "pd.Series"  # the probability of each delay, from 0
    rate: float
    lost: float

    @property
    def mean(self) -> float:
        """The mean delay. By Little's law, it is the mean queue divided by `rate`."""
        return float(self.distribution.to_numpy() @ self.distribution.index.to_numpy())

    def percentile(self, percent: float) -> int:
        """The least delay that at least `percent` in 100 packets do not exceed."""
        share = number("percent", percent, 0, 100) / 100
        cumulative = self.distribution.to_numpy().cumsum()
        return int(cumulative.searchsorted(max(share - 10 * TAIL, TAIL)))

    def late(self, deadline: float) -> float:
        """The chance that a packet that joined waits for more than `deadline` slots."""
        first = math.floor(number("deadline", deadline, 0)) + 1
        return float(self.distribution.to_numpy()[first:].sum())

    def __repr__(self) -> str:
        ranks = ", ".join(f"{each:g}% within {self.percentile(each):,}" for each in (50, 95, 99))
        return f"Delay in slots: mean {self.mean:.6g}, {ranks}; {self.lost:.3g} of arrivals lost"


def delay(
    model: Model, policy: Policy, shares: np.ndarray, queue: str, arrivals: Rule, departures: Rule
) -> Delay:
    """`Solution.delay`, given the long-run `shares` of the states."""
    import pandas as pd

    declared = model.declared
    for name in queue, arrivals, departures:
        if isinstance(name, str) and name in declared.groups and not declared.key(name):
            first = declared.groups[name][0]
            raise ModelError(f"delay follows one queue. For {name!r}, name a copy, as {first!r}.")
    network, counts = _counted(model, policy, arrivals, departures)
    sizes = _packets(queue, np.asarray(choose("state", queue, network.states.variables)))
    chains = _own_chains(network, queue, counts)
    nexts = [name if name in chains else NEXT + name for name in network.states.names]
    shares = shares * (shares > NEGLIGIBLE / len(shares))
    slot = Outcomes.of(network, policy, shares).through(network, [STATE, queue, *nexts, *counts])
    offered, served = (
        _packets(name, np.asarray(network.nodes[key].values)[slot.columns[key]])
        for name, key in zip(("arrivals", "departures"), counts, strict=True)
    )
    before, after = sizes[slot.columns[queue]], sizes[slot.columns[NEXT + queue]]
    left = np.minimum(served, before + offered - after)  # unused service is no departure
    joined = after - before + left
    if (wrong := (left < 0) | (joined < 0)).any():
        row = int(np.flatnonzero(wrong)[slot.weights[wrong].argmax()])
        raise ModelError(
            f"{queue} goes from {before[row]} to {after[row]} in a slot with {offered[row]} "
            f"arrivals and {served[row]} departures. They must count all that joins and leaves it."
        )
    if (rate := float(slot.weights @ joined)) < _LEAST_RATE:
        raise ModelError(f"In the long run no packet joins {queue}, so there is no delay to give.")

    reached = network.states.index(np.column_stack([slot.columns[key] for key in nexts]))
    sources = slot.columns[STATE]
    steps = [Step(sources, reached, slot.weights / shares[sources], left)]
    for name in chains:
        steps.append(_chain_step(network, name, np.unique(steps[-1].targets)))
    stay = np.minimum(joined, after)
    rows = np.arange(len(stay)).repeat(stay)
    places = (after - stay.cumsum())[rows] + np.arange(len(rows))  # the last `stay` of the queue
    joining = Joining(reached[rows], places, slot.weights[rows] / rate)
    at_once = float(slot.weights @ np.maximum(joined - after, 0)) / rate
    mean = float(slot.weights @ before) / rate  # Little's law
    # A packet joins in the first step, so its own slots begin with the second.
    found = [at_once, *leaving([*steps[1:], steps[0]], joining, mean, queue)]
    series = pd.Series(found, pd.RangeIndex(len(found), name="delay"), name="probability")
    return Delay(series, rate, float(slot.weights @ (offered - joined) / (slot.weights @ offered)))


def _own_chains(network: Network, queue: str, counts: list[str]) -> list[str]:
    """The variables that move by themselves, such as channels.

    Each takes a step of its own after the rest of the slot, so that its moves are added to the
    others' and not multiplied with them.
    """
    tables = closure(network.lean, [*network.outputs, *counts])
    read = {*counts, *(parent for table in tables.values() for parent in table.parents)}
    return [
        name
        for name in network.states.names
        if name != queue
        and name in network.states.shape  # no `valid` rule ties it to another
        and NEXT + name not in read
        and set(tables[NEXT + name].parents) <= {name}
    ]


def _chain_step(network: Network, name: str, states: np.ndarray) -> Step:
    """The moves from `states` in which only the variable `name` changes."""
    space, ones = network.states, np.ones(len(states))
    columns = space.named(space.multi_indices(states)) | {STATE: states}
    keys = [NEXT + each if each == name else each for each in space.names]
    moved = Outcomes(columns, ones, 0 * ones).through(network, [STATE, *keys])
    targets = space.index(np.column_stack([moved.columns[key] for key in keys]))
    return Step(moved.columns[STATE], targets, moved.weights, np.zeros_like(targets))


def _counted(
    model: Model, policy: Policy, arrivals: Rule, departures: Rule
) -> tuple[Network, list[str]]:
    """The network with an event for each count, which is a name or a rule, and their keys."""
    if model.network.duration or model.network.can_stop or policy.schedule:
        raise ModelError(
            "delay needs slots of equal length, no stop rule, and a policy with no schedule. "
            "Otherwise, the mean delay is the mean queue divided by the rate of packets."
        )
    model, keys = model.copy(), ["the arrivals", "the departures"]
    for key, given in zip(keys, (arrivals, departures), strict=True):
        if isinstance(given, str):
            model.event(key, lambda count: count, inputs=[given])
        else:
            model.event(key, given)
        as_numbers("delay", key, model.declared.values(key))
    return model.network, keys


def _packets(name: str, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "biuf" or values.min() < 0 or (values % 1).any():
        taken = listed(np.unique(values).tolist())
        raise ModelError(f"{name} must count packets, and it takes {taken}.")
    return values.astype(np.int64)
