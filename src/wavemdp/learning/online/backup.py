"""The online learner's Bellman backup: that of the fitted model, corrected and made optimistic.

Both changes move a state variable by one level. The fit tabulates no such move, so it is taken
before the slot: the slot goes on as it would from a *neighbour*, which is a state that differs by
one level in one variable. With F(s, a) for the fit's discounted mean of the next value,

    E(s, a) = F(s, a) + sum over variables i of |d_i(s, a)| (F(s + sign(d_i) e_i, a) - F(s, a)),
    Q(s, a) = cost - bonus + (1 - luck) E(s, a) + luck * the least E(., a) at s or a neighbour.

The drift d_i is the mean error of the fit's next level (see `correction`), and e_i is one level of
variable i. Both lines mix probabilities, so the backup is still that of an MDP.
"""

import numpy as np

from wavemdp.core.language.declarations import NEXT
from wavemdp.core.language.network import Network
from wavemdp.core.language.space import Space
from wavemdp.core.operator import Operator
from wavemdp.core.support import memory
from wavemdp.core.support.compiling import kernel
from wavemdp.fitting.dataset import ACTION, ENDED, Dataset
from wavemdp.learning.model_based.replanning import SOLVED_PAIRS
from wavemdp.learning.online.correction import ErrorRegression

_PAIR_BYTES = 80  # the ten or so arrays of a plan, besides the drifts
_LEVEL_BYTES = 80  # for each variable of each state: its level, its neighbours and its cosines


class OptimisticOperator(Operator):
    """The backup above. Its arrays have the shape (actions, stored states).

    `rows` are the samples, with the column `ACTION`, and `cost_errors` is what the fit leaves of
    their costs. Unless the levels are `ordered`, no state has a neighbour and nothing is corrected.
    The caller sets `luck` and `bonus`. Each backup sets `expected`, which is E plus the correction
    of the cost, and `saving`, which is what a lucky move takes off it.
    """

    luck: np.ndarray
    bonus: np.ndarray

    def __init__(
        self, network: Network, rows: Dataset, cost_errors: np.ndarray, ordered: bool
    ) -> None:
        # A small model stores every variable, in case the fit has missed that one matters.
        super().__init__(network, network.states.size * network.actions.size > SOLVED_PAIRS)
        self.space = space = _stored_space(network.states, self.stored_axes)
        needed = self.rows.size * (_PAIR_BYTES + 4 * len(space.names))
        needed += self.size * _LEVEL_BYTES * len(space.names)
        memory.require(needed, "Planning online", "Use fewer variables or levels.")
        self.levels = space.named(space.multi_indices())
        self.sampled = rows.columns[ACTION], space.index(rows.indices(space.names))
        moving = space.names if ordered else ()
        self._neighbours = _neighbours(space, len(moving))
        self._drifts = np.zeros((len(moving), *self.rows.shape), np.float32)
        self._cost_correction = np.zeros(self.rows.shape)
        if ordered:
            regression = ErrorRegression(space, network.actions, self.sampled, rows.weights)
            self._cost_correction = regression.means(cost_errors)
            for drift, errors in zip(self._drifts, self._move_errors(rows), strict=True):
                drift[:] = regression.means(errors)
            self._drifts /= abs(self._drifts).sum(axis=0).clip(1)  # they serve as probabilities
        self.expected, self.saving = np.empty((2, *self.rows.shape))

    def ahead(self, values: np.ndarray, discount: float) -> np.ndarray:
        """Q less the fitted cost."""
        fitted = super().ahead(values, discount)
        _shift(fitted, self._drifts, self._neighbours, self.expected, self.saving)
        self.expected += self._cost_correction
        return self.expected - self.bonus - self.luck * self.saving

    def _move_errors(self, rows: Dataset) -> list[np.ndarray]:
        """Each variable's move in each sample, less its fitted mean. An end counts as no move."""
        goes_on, errors = super().ahead(np.ones(self.size), 1)[self.sampled], []
        for name, levels in self.levels.items():
            level = rows.columns[name]
            fitted = super().ahead(levels.astype(np.float64), 1)[self.sampled] - goes_on * level
            errors.append((1 - rows.columns[ENDED]) * (rows.columns[NEXT + name] - level) - fitted)
        return errors


def _stored_space(states: Space, stored_axes: dict[str, int]) -> Space:
    """The variables of some axes, with the rules that say which of their values are valid."""
    stored = (axis for axis in states.axes if axis.name in stored_axes)
    names = [states.names[position] for axis in stored for position in axis.positions]
    valid = [holds for holds in states.valid if set(holds.axes) <= set(names)]
    return Space({name: states.variables[name] for name in names}, valid)


def _neighbours(space: Space, variables: int) -> np.ndarray:
    """The state one level down and one up, as (states, variables, 2); itself if there is none."""
    levels, own = space.multi_indices(), np.arange(space.size)
    neighbours = np.empty((space.size, variables, 2), np.int32)
    for variable in range(variables):
        for side, step in enumerate((-1, 1)):
            moved = levels.copy()
            moved[:, variable] = (levels[:, variable] + step).clip(0, space.sizes[variable] - 1)
            found = space.index(moved)
            neighbours[:, variable, side] = np.where(found < 0, own, found)
    return neighbours


@kernel
def _shift(
    fitted: np.ndarray,
    drifts: np.ndarray,
    neighbours: np.ndarray,
    expected: np.ndarray,
    saving: np.ndarray,
) -> None:
    """Fill in E from F, and then how far E is above its least value among the neighbours."""
    actions, states = fitted.shape
    for action in range(actions):
        for state in range(states):
            total = here = fitted[action, state]
            for variable in range(len(drifts)):
                drift = drifts[variable, action, state]
                there = fitted[action, neighbours[state, variable, int(drift > 0)]]
                total += abs(drift) * (there - here)
            expected[action, state] = total
        for state in range(states):
            least = expected[action, state]
            for variable in range(len(drifts)):
                for side in range(2):
                    least = min(least, expected[action, neighbours[state, variable, side]])
            saving[action, state] = expected[action, state] - least
