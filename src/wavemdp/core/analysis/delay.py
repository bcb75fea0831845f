"""The delay of a packet in a first-in-first-out queue, by following a tagged packet.

F[s, k] is the long-run rate of packets that begin their t-th slot in state s, with k others ahead
of them. If d packets leave, which has the chances P_d(s, s'), those with k < d are done with the
delay t, and the rest go on to F[s', k - d]. Later arrivals and the policy act through s alone.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from wavemdp.core.analysis.outcomes import STATE, Outcomes
from wavemdp.core.language.declarations import NEXT
from wavemdp.core.language.model import Model
from wavemdp.core.language.network import Network
from wavemdp.core.language.rules import Rule
from wavemdp.core.language.space import listed
from wavemdp.core.language.totals import as_numbers
from wavemdp.core.policies.policy import Policy
from wavemdp.core.support import memory, progress
from wavemdp.core.support.errors import ConvergenceError, ModelError, choose, number

if TYPE_CHECKING:
    import pandas as pd

_TAIL = 1e-13  # of the packets; when fewer still wait, the distribution ends
_NOISE = 1e-11  # packets per slot; fewer are the rounding of the long-run shares
# Multiplications, with `_SLOT_WORK` more for each slot. This many take up to about a minute.
_MOST_WORK, _SLOT_WORK = 4e10, 40_000


@dataclass(frozen=True, eq=False, repr=False)
class Delay:
    """How long the packets that join a queue stay in it, in the long run.

    A packet's delay is the number of slots that begin with it in the queue. `rate` is the packets
    that join in a slot, and `lost` the share of arrivals that do not.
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
        return int(cumulative.searchsorted(max(share - 10 * _TAIL, _TAIL)))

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
    from scipy import sparse

    declared = model.declared
    for name in queue, arrivals, departures:
        if isinstance(name, str) and name in declared.groups and not declared.key(name):
            first = declared.groups[name][0]
            raise ModelError(f"delay follows one queue. For {name!r}, name a copy, as {first!r}.")
    network, counts = _counted(model, policy, arrivals, departures)
    sizes = _packets(queue, np.asarray(choose("state", queue, network.states.variables)))
    nexts = [NEXT + name for name in network.states.names]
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
    if (rate := float(slot.weights @ joined)) < _NOISE:
        raise ModelError(f"In the long run no packet joins {queue}, so there is no delay to give.")

    reached = network.states.index(np.column_stack([slot.columns[key] for key in nexts]))
    states, ends = np.unique(np.append(slot.columns[STATE], reached), return_inverse=True)
    sources, targets = ends.reshape(2, -1)
    longest, chances = int(max(after.max(), 1)), slot.weights / shares[slot.columns[STATE]]
    memory.require(32 * len(states) * longest, f"Following a packet through {queue}")
    waiting = np.zeros((len(states), longest))
    for place in range(int(np.minimum(joined, after).max())):  # from the back of the queue
        rows = (place < joined) & (place < after)
        np.add.at(waiting, (targets[rows], after[rows] - 1 - place), slot.weights[rows] / rate)
    moves = {
        d: sparse.csr_array((chances[rows], (targets[rows], sources[rows])), (len(states),) * 2)
        for d in np.unique(left).tolist()
        for rows in [left == d]
    }
    found = [float(slot.weights @ np.maximum(joined - after, 0)) / rate]
    most = int(_MOST_WORK / (len(chances) * longest + _SLOT_WORK))
    while (still := float(waiting.sum())) > _TAIL:
        if len(found) > most:
            raise ConvergenceError(
                f"After {most:,} slots, {still:.2g} of the packets still wait in {queue}, and "
                "following them further would take too long. Use a shorter queue or fewer states."
            )
        later, done = np.zeros_like(waiting), 0.0
        for count, matrix in moves.items():
            moved = matrix @ waiting
            later[:, : max(longest - count, 0)] += moved[:, count:]
            done += float(moved[:, :count].sum())
        found.append(done)
        waiting = later
        progress.report("Following a packet", -math.log(still), -math.log(_TAIL))
    series = pd.Series(found, pd.RangeIndex(len(found), name="delay"), name="probability")
    return Delay(series, rate, float(slot.weights @ (offered - joined) / (slot.weights @ offered)))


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
