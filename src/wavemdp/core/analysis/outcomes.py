"""The joint distribution of some quantities of a slot, as a list of weighted rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from wavemdp.core.factors.tables import Table, closure
from wavemdp.core.factors.tensor import distinct_rows
from wavemdp.core.language.network import Network
from wavemdp.core.policies.policy import Policy
from wavemdp.core.support import memory

STATE = "#state"  # the column of the flat number of the state in which the slot begins
_DIGITS = 12  # sums that agree this far count as one value


@dataclass(frozen=True)
class Outcomes:
    """Each row has a value index in each of the `columns`, a weight, and a sum of terms."""

    columns: dict[str, np.ndarray]
    weights: np.ndarray
    sums: np.ndarray

    @classmethod
    def of(cls, network: Network, policy: Policy, shares: np.ndarray, time: int = 0) -> "Outcomes":
        """The pairs of a state and an action, where each state has the weight in `shares`."""
        (states,) = shares.nonzero()
        choices = policy.choices.full(time)[states]
        rows, actions = choices.nonzero() if policy.randomised else (slice(None), choices)
        states, chances = states[rows], choices[rows, actions] if policy.randomised else 1.0
        _require(len(states), len(network.states.names) + len(network.actions.names))
        columns = network.states.named(network.states.multi_indices(states))
        columns |= network.actions.named(network.actions.multi_indices(actions))
        return cls(columns | {STATE: states}, shares[states] * chances, np.zeros(len(states)))

    def through(
        self, network: Network, keys: Sequence[str], terms: Sequence[list[str]] = ()
    ) -> "Outcomes":
        """The distribution of `keys` and of the sum of `terms`, with all else summed out.

        Tables are drawn in turn, and each column is dropped after its last reader.
        """
        waiting = closure(network.lean, [*(key for term in terms for key in term), *keys])
        found, left = self, list(terms)
        while True:
            for term in [term for term in left if found.columns.keys() >= set(term)]:
                factors = [np.asarray(network.lean[k].values)[found.columns[k]] for k in term]
                found = Outcomes(found.columns, found.weights, found.sums + np.prod(factors, 0))
                left.remove(term)
            read = (parent for table in waiting.values() for parent in table.parents)
            found = found._only({*keys, *read, *(key for term in left for key in term)})
            if not waiting:
                return found
            key = next(iter(waiting))
            found = found._drawn(key, waiting.pop(key))

    def _drawn(self, key: str, table: Table) -> "Outcomes":
        picks = np.broadcast_to(table.rows.at(self.columns), len(self.weights))
        conditionals = table.distributions
        _require(int(conditionals.counts[picks].sum()), len(self.columns))
        counts, entries = conditionals.entries(picks)
        columns = {name: column.repeat(counts) for name, column in self.columns.items()}
        columns[key] = conditionals.outcomes[entries].astype(np.int64)
        weights = self.weights.repeat(counts) * conditionals.probabilities[entries]
        return Outcomes(columns, weights, self.sums.repeat(counts))

    def _only(self, keys: Collection[str]) -> "Outcomes":
        """The rows with the other columns dropped, and those that are then equal merged."""
        columns = {name: column for name, column in self.columns.items() if name in keys}
        levels, ranks = np.zeros(1), np.zeros(len(self.sums), np.int64)
        if largest := float(abs(self.sums).max()):
            rounded = self.sums.round(_DIGITS - int(np.log10(largest)))
            levels, ranks = np.unique(rounded + 0.0, return_inverse=True)
        rows, merged = distinct_rows(np.array([ranks, *columns.values()]).T)
        kept = dict(zip(columns, rows.T[1:], strict=True))
        return Outcomes(kept, np.bincount(merged, self.weights), levels[rows[:, 0]])


def _require(rows: int, columns: int) -> None:
    memory.require(24 * rows * (columns + 3), f"Listing {rows:,} outcomes of a slot")
