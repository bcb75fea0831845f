"""The bound of a genie who reveals the hidden state late, and later where that matters most.

The genie's policy knows the hidden value h of some slots ago, and the *path* u of signals since
then. With paths of one signal this is the fast informed bound (Hauskrecht 2000). Values are not
normalised: W[u, h] is the chance of the path given h, times its cost-to-go. For an action a,

    Q[u, a] = R[u, a] + discount * sum over the signals e of a of W[u e]   if those paths are held,
    Q[u, a] = M_first(u) Q[rest(u), a]                                     otherwise,

where R is the mean cost, and the second line reveals the state after the path's first signal.
The backup is TW = min over a of Q. For any W, let r be the least (TW - W) / chance. Then no policy
beats the gain r (Odoni 1969), or the value TW + r discount / (1 - discount) (MacQueen 1966).
"""

import math
from collections.abc import Iterator

import numpy as np

from wavemdp.core.factors.tensor import ranges
from wavemdp.planning.hidden.pomdp import Finding, Pomdp, grouped

_MOST_ENTRIES = 1 << 24  # of Q, which then takes 130 MB
_GROWTH = 0.5  # the share of paths that a round adds
_SWEEPS, _FLOWS = 6, 3  # in each round: backups, and slots of the occupancy that guides the growth
_DAMPING = 0.9  # of a backup under the average criterion, so that periodic chains settle
_MOST_KEPT = 0.99  # of the occupancy in each slot; the rest begins again at the start
_RARE = 1e-12  # a choice with less occupancy than this is not worth longer paths


class Paths:
    """The paths that are held. Path x < `pomdp.size` is empty, and the next ones are the openings.

    Path u has a `first` signal, the path `rest` without it, and ends in the visible value `end`.
    `held[u, a]` numbers the choices whose longer paths are held, and is -1 for the others. Those
    paths are neighbours, from `children[choice]` to `children[choice + 1]`.
    """

    def __init__(self, pomdp: Pomdp, discount: float) -> None:
        self.pomdp, self.discount = pomdp, discount
        empty, begun = np.arange(pomdp.size), pomdp.target[pomdp.openings]
        self.first, self.rest, self.end, self.length = -np.ones_like(empty), empty, empty, 0 * empty
        self.held = np.full(pomdp.allowed.shape, -1)
        self.chance = np.ones((pomdp.size, pomdp.hidden))
        self.values, self.occupancy = 0 * self.chance, 0 * self.chance
        self._append(pomdp.openings, begun, begun)
        self._opening = slice(pomdp.size, len(self.end))
        self.occupancy[self._opening, 0] = 1
        self.children, self.costs = np.array([len(self.end)]), pomdp.costs[pomdp.allowed]
        self.held[: pomdp.size][pomdp.allowed] = np.arange(len(self.costs))
        places, signals = pomdp.signals_of(np.flatnonzero(pomdp.allowed))
        self.children = self.children[0] + np.r_[0, np.bincount(places).cumsum()]
        self._append(signals, pomdp.target[signals], pomdp.target[signals])
        self._arrange()

    def sweep(self) -> float:
        """Back the values up once, and return the bound that this proves."""
        q, discount, hidden = self._q, self.discount, self.pomdp.hidden
        ahead = self.costs + discount * np.add.reduceat(self.values, self.children[:-1])
        flat = q.reshape(-1, hidden)
        for groups, places, choices in self._levels:
            for matrix, paths, rests, scale in groups:
                moved = (q[rests].reshape(-1, hidden) @ matrix.T).reshape(len(paths), -1, hidden)
                q[paths] = np.multiply(moved, scale, out=moved)
            flat[places] = ahead[choices]
        backed = q.min(axis=1, where=self._allowed, initial=np.inf)
        possible = self.chance > 0
        rate = float(((backed - self.values)[possible] / self.chance[possible]).min())
        error = self.pomdp.rounding(backed[possible] / self.chance[possible], discount)
        error *= len(self._levels)
        if discount == 1:
            self.values += _DAMPING * (backed - self.values - rate * self.chance)
            return rate - error
        self.values = backed
        return float(backed[self._opening, 0].sum()) + rate * discount / (1 - discount) - error

    def flow(self, slots: int) -> np.ndarray:
        """Move the genie's occupancy on. Returns the part of it that passes through each choice."""
        hidden, keep = self.pomdp.hidden, min(self.discount, _MOST_KEPT)
        best = np.where(self._allowed, self._q, np.inf).argmin(axis=1)[:, None]
        for _ in range(slots):
            flows, reached = np.zeros_like(self._q), np.empty_like(self.costs)
            np.put_along_axis(flows, best, self.occupancy[:, None], axis=1)
            flat = flows.reshape(-1, hidden)
            for groups, places, choices in reversed(self._levels):
                reached[choices], flat[places] = flat[places], 0
                for matrix, paths, rests, scale in groups:
                    moved = (flows[paths] * scale).reshape(-1, hidden) @ matrix
                    _add_rows(flows, rests, moved.reshape(len(paths), -1, hidden))
            self.occupancy[self.children[0] :] = keep * reached.repeat(np.diff(self.children), 0)
            self.occupancy[self._opening, 0] = 1 - keep
        return np.einsum("uah,uh->ua", flows, self.chance)

    def grow(self, flows: np.ndarray) -> bool:
        """Hold the longer paths of the busiest choices. False if there is no room or no need."""
        pomdp = self.pomdp
        (open_,) = ((self.held[self.rest] >= 0) & (flows > _RARE)).reshape(-1).nonzero()
        open_ = open_[np.argsort(-flows.reshape(-1)[open_], kind="stable")]
        paths, actions = np.divmod(open_, pomdp.actions)
        shorter = self.held[self.rest[paths], actions]
        counts = np.diff(self.children)[shorter]
        taken = slice(1 + counts.cumsum().searchsorted(_GROWTH * len(self.end)))
        paths, actions, shorter, counts = (x[taken] for x in (paths, actions, shorter, counts))
        if not len(paths) or (len(self.end) + counts.sum()) * self._q[0].size > _MOST_ENTRIES:
            return False
        self.held[paths, actions] = len(self.costs) + np.arange(len(paths))
        self.costs = np.vstack([self.costs, pomdp.backward(self.costs[shorter], self.first[paths])])
        rests = ranges(self.children[shorter], counts)
        self.children = np.r_[self.children, self.children[-1] + counts.cumsum()]
        self._append(self.first[paths].repeat(counts), rests, self.end[rests])
        self._arrange()
        return True

    def _append(self, first: np.ndarray, rest: np.ndarray, end: np.ndarray) -> None:
        backward = self.pomdp.backward
        self.first, self.rest = np.r_[self.first, first], np.r_[self.rest, rest]
        self.end, self.length = np.r_[self.end, end], np.r_[self.length, self.length[rest] + 1]
        self.held = np.vstack([self.held, np.full((len(rest), self.pomdp.actions), -1)])
        self.chance = np.vstack([self.chance, backward(self.chance[rest], first)])
        self.values = np.vstack([self.values, backward(self.values[rest], first)])
        self.occupancy = np.vstack([self.occupancy, np.zeros((len(rest), self.pomdp.hidden))])

    def _arrange(self) -> None:
        """Group the paths by length, and then by their first matrix."""
        pomdp, self._levels = self.pomdp, []
        for length, paths in grouped(self.length):
            groups = [
                (matrix, own, self.rest[own], pomdp.scale[self.first[own], None, None])
                for matrix, places in (pomdp.by_kind(self.first[paths]) if length else ())
                for own in [paths[places]]
            ]
            places, actions = (self.held[paths] >= 0).nonzero()
            own = paths[places]
            self._levels.append((groups, own * pomdp.actions + actions, self.held[own, actions]))
        self._q = np.zeros((*self.held.shape, pomdp.hidden))
        self._allowed = pomdp.allowed[self.end, :, None]
        calls = sum(1 + len(groups) for groups, _, _ in self._levels)
        self.work = pomdp.work(self.held.size, calls)


def _add_rows(total: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
    if len(np.unique(rows)) == len(rows):
        total[rows] += values
    else:
        np.add.at(total, rows, values)


def delay_bounds(pomdp: Pomdp, discount: float) -> Iterator[Finding]:
    """The bound after each backup, as the paths grow. Discount 1 is the average criterion."""
    paths, before = Paths(pomdp, discount), -np.inf
    while True:
        work = 2 * _FLOWS * paths.work  # of growing
        for coming in [paths.work] * (_SWEEPS - 1) + [work]:
            yield Finding(paths.work, coming, bound := paths.sweep())
        if not paths.grow(paths.flow(_FLOWS)) and math.isclose(bound, before):
            return
        yield Finding(work, paths.work, before := bound)
