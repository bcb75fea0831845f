"""The delay of a packet in a first-in-first-out queue, by following a tagged packet.

F[s, k] is the long-run rate of packets that begin their t-th slot in state s, with k others ahead
of them. If d packets leave, which has the chances P_d(s, s'), those with k < d are done with the
delay t, and the rest go on to F[s', k - d]. Later arrivals and the policy act through s alone.

Most of F is zero or negligible: k is below the queue's length, and long queues are rare. So each
state keeps only a window of the k that matter.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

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
from wavemdp.core.support.compiling import reducing
from wavemdp.core.support.errors import ConvergenceError, ModelError, choose, number

if TYPE_CHECKING:
    import pandas as pd

_TAIL = 1e-13  # of the packets; when fewer still wait, the distribution ends
_LEAST_RATE = 1e-11  # packets per slot; fewer are the rounding of the long-run shares
# Multiplications, with `_SLOT_WORK` more for each slot. This many take up to about a minute.
_MOST_WORK, _SLOT_WORK = 1e11, 40_000
_ENTRY_WORK = 20  # what visiting a transition costs, beside its multiplications
_NEGLIGIBLE = 1e-15  # over the number of states: a share of time or of packets that is left out


class _Moves(NamedTuple):
    """The transitions of state s are the entries from `starts[s]` to `starts[s + 1]`."""

    starts: np.ndarray
    targets: np.ndarray
    chances: np.ndarray
    departures: np.ndarray


class _Waiting(NamedTuple):
    """F as `shares` of all packets. Row s is zero outside `windows[s, 0] <= k < windows[s, 1]`."""

    shares: np.ndarray  # (states, places in the queue)
    windows: np.ndarray  # (states, 2)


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

    declared = model.declared
    for name in queue, arrivals, departures:
        if isinstance(name, str) and name in declared.groups and not declared.key(name):
            first = declared.groups[name][0]
            raise ModelError(f"delay follows one queue. For {name!r}, name a copy, as {first!r}.")
    network, counts = _counted(model, policy, arrivals, departures)
    sizes = _packets(queue, np.asarray(choose("state", queue, network.states.variables)))
    nexts = [NEXT + name for name in network.states.names]
    shares = shares * (shares > _NEGLIGIBLE / len(shares))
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
    states, ends = np.unique(np.append(slot.columns[STATE], reached), return_inverse=True)
    sources, targets = ends.reshape(2, -1)
    longest, chances = int(max(after.max(), 1)), slot.weights / shares[slot.columns[STATE]]
    memory.require(32 * len(states) * longest, f"Following a packet through {queue}")
    waiting = np.zeros((len(states), longest))
    for place in range(int(np.minimum(joined, after).max())):  # from the back of the queue
        rows = (place < joined) & (place < after)
        np.add.at(waiting, (targets[rows], after[rows] - 1 - place), slot.weights[rows] / rate)
    order = sources.argsort(kind="stable")
    starts = sources[order].searchsorted(np.arange(len(states) + 1))
    moves = _Moves(starts, targets[order], chances[order], left[order])
    at_once = float(slot.weights @ np.maximum(joined - after, 0)) / rate
    found = [at_once, *_leaving(moves, waiting, queue)]
    series = pd.Series(found, pd.RangeIndex(len(found), name="delay"), name="probability")
    return Delay(series, rate, float(slot.weights @ (offered - joined) / (slot.weights @ offered)))


def _leaving(moves: _Moves, shares: np.ndarray, queue: str) -> Iterator[float]:
    """The share of the packets that leave in their first slot, in their second, and so on."""
    states, longest = shares.shape
    now = _Waiting(shares, np.tile([0, longest], (states, 1)))
    later = _Waiting(np.zeros(shares.shape), np.tile([longest, 0], (states, 1)))
    still, slots, work = float(shares.sum()), 0, 0
    while still > _TAIL:
        if work > _MOST_WORK:
            raise ConvergenceError(
                f"After {slots:,} slots, {still:.2g} of the packets still wait in {queue}, and "
                "following them further would take too long. Use a shorter queue or fewer states."
            )
        progress.report("Following a packet", -math.log(still), -math.log(_TAIL))
        done, still, spent = _take_slot(moves, now, later, _NEGLIGIBLE / states)
        now, later, slots, work = later, now, slots + 1, work + spent + _SLOT_WORK
        yield done


@reducing
def _take_slot(
    moves: _Moves, now: _Waiting, later: _Waiting, negligible: float
) -> tuple[float, float, int]:
    """Empty `now` into `later`. Returns the shares that leave and that still wait, and the work."""
    done, waited, work = 0.0, 0.0, len(now.shares)
    for state in range(len(now.shares)):
        row, low, high = now.shares[state], now.windows[state, 0], now.windows[state, 1]
        while low < high and row[low] < negligible:
            row[low], low = 0.0, low + 1
        while low < high and row[high - 1] < negligible:
            row[high - 1], high = 0.0, high - 1
        now.windows[state, 0], now.windows[state, 1] = len(row), 0
        if low >= high:
            continue
        for entry in range(moves.starts[state], moves.starts[state + 1]):
            target, chance = moves.targets[entry], moves.chances[entry]
            left = moves.departures[entry]
            first = min(max(low, left), high)  # the packets before this place leave
            for place in range(low, first):
                done += chance * row[place]
            if first < high:
                staying, moved = row[first:high], later.shares[target][first - left :]
                for place in range(len(staying)):
                    moved[place] += chance * staying[place]
                later.windows[target, 0] = min(later.windows[target, 0], first - left)
                later.windows[target, 1] = max(later.windows[target, 1], high - left)
            work += _ENTRY_WORK + high - low
        emptied = row[low:high]
        for place in range(len(emptied)):
            waited += emptied[place]
            emptied[place] = 0.0
    return done, waited - done, work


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
