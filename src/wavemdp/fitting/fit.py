"""From recorded transitions to a `Model`: the one fit behind `learn` and `estimate`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from wavemdp.core.factors.expectation import Term
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.language.builder import Builder
from wavemdp.core.language.declarations import NEXT
from wavemdp.core.language.model import Model
from wavemdp.core.language.space import Space
from wavemdp.core.log import Log
from wavemdp.core.operator.bellman import MOST_PAIRS
from wavemdp.core.policies.decisions import Decisions
from wavemdp.core.structure import Structure
from wavemdp.core.support.errors import ModelError, count
from wavemdp.fitting.assembly import assembled, start_distribution, with_metrics
from wavemdp.fitting.costs.selection import fit_form, select_form
from wavemdp.fitting.costs.terms import CostForm
from wavemdp.fitting.dataset import ENDED, Dataset
from wavemdp.fitting.dynamics.network import BayesianNetwork
from wavemdp.fitting.evidence import Evidence, evidence_counts
from wavemdp.fitting.notes import cost_note, dynamics_notes


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted model, what was found in words, and how many samples stand behind each pair."""

    model: Model  # it has the total cost alone, which is all that solving it needs
    full_model: Model  # the same with the log's named costs and metrics, fitted on first use
    notes: tuple[str, ...]
    evidence: Evidence


class Fitter:
    """Fits models to logs of one source. It keeps what its last search found.

    >>> import wavemdp as wm
    >>> log = wm.simulate(wm.models.multi_access(transmitters=1), steps=2000, seed=0)
    >>> Fitter(Structure(log.space, log.action_space)).fit(log).notes[:2]
    ('buffer_0 depends on buffer_0, send_0', 'channel_0 depends on nothing')
    """

    def __init__(self, structure: Structure) -> None:
        states, actions = structure.states, structure.actions
        if states.size * actions.size > MOST_PAIRS:
            raise ModelError(
                f"{count(states.size)} states with {count(actions.size)} actions are too many to "
                f"fit and solve: the limit is {MOST_PAIRS:,} pairs. Use fewer variables or levels."
            )
        self.structure = structure
        self._network = BayesianNetwork(structure)
        self._form: CostForm | None = None
        self.dynamics = self._network.fit  # all that exploration needs

    @property
    def tabular(self) -> bool:
        """Whether the dynamics showed no parts, so that each pair needs samples of its own."""
        return self._network.tabular

    def fit(
        self,
        log: Log,
        weights: np.ndarray | None = None,
        *,
        discount: float | None = None,
        search: bool = True,
        allowed: Sequence[Tensor] = (),
        caution: Literal["never", "if tabular", "always"] = "never",
        starts: np.ndarray | None = None,
    ) -> Fit:
        """Fit a model to rows that each count by their weight.

        Without `search`, the last parents and cost terms are kept and only the numbers change.
        `allowed` holds boolean tensors that forbid further pairs. `caution` says when actions with
        no evidence are forbidden too. `starts` are states in which episodes begin; by default the
        log shows them.
        """
        structure, log = self.structure, replace(log, space=self.structure.states)
        rows = Dataset.of(log, weights)
        tables = self.dynamics(rows, search)
        declared = structure.scopes(structure.costs)
        if search or self._form is None:
            self._form = select_form(structure, declared, rows)
        cost, per_pair = fit_form(structure, declared, rows, self._form)

        final = _final_states(structure.states, rows) if self.tabular else None
        counts = evidence_counts(structure, rows, self._evidence_scopes(self._form, per_pair))
        decisions = Decisions(structure.states, structure.actions, [*structure.allowed, *allowed])
        evidence = Evidence(decisions, counts, final)
        if cautious := caution == "always" or (caution == "if tabular" and self.tabular):
            allowed = [*allowed, *evidence.supported()]
        if cautious and self.tabular:  # a state that no sample leaves gets the worst cost seen
            unvisited = rows.totals(structure.states.names).data == 0
            cost = _overridden(cost, Tensor(structure.states.names, unvisited), rows.costs.max())

        total, metrics = _names(log)
        cost = _overridden(cost, final, 0.0)
        model = assembled(structure, tables, cost, allowed, discount, log.rewards, total)
        starts = episode_starts(log) if starts is None else starts
        Builder(model).start(start_distribution(structure.states, starts))
        if final is not None:
            Builder(model).stop(final)
        full = with_metrics(
            model, lambda: {n: self._metric(n, log, weights, final) for n in metrics}
        )
        notes = dynamics_notes(structure, self._network.learned, tables)
        notes.append(cost_note(structure, self._form, per_pair, log.rewards))
        return Fit(model, full if metrics else model, tuple(notes), evidence)

    def _metric(
        self, name: str, log: Log, weights: np.ndarray | None, final: Tensor | None
    ) -> list[Term]:
        """The terms of a named cost or metric, found as those of the total cost are."""
        rows = Dataset.of(replace(log, costs=log.metrics[name], metrics={}), weights)
        given = self.structure, self.structure.scopes([name]), rows
        return _overridden(fit_form(*given, select_form(*given))[0], final, 0.0)

    def _evidence_scopes(self, form: CostForm, per_pair: bool) -> list[Sequence[str]]:
        """The sets of variables whose values must have been seen together to trust the fit."""
        states, actions = self.structure.states.names, self.structure.actions.names
        scopes = [*self._network.evidence_scopes(), *form.tables]
        for scope in form.scopes():  # a monomial carries over to any mix of the levels seen
            scopes += [[name, *set(scope).intersection(actions)] for name in scope]
        # A cost that only pair effects explain says nothing about the pairs never seen.
        only_pairs = per_pair and all(set(scope).isdisjoint(states) for scope in form.scopes())
        return [*scopes, (*states, *actions)] if self.tabular or only_pairs else scopes


def episode_starts(log: Log) -> np.ndarray:
    """The states of the rows that do not continue the row before."""
    broken = (log.states[1:] != log.next_states[:-1]).any(axis=1) | log.terminated[:-1]
    return log.states[np.append(True, broken)]


def _names(log: Log) -> tuple[str, list[str]]:
    """A name for a log's total cost, and the names of its other costs and metrics."""
    total, column = ("reward", -log.costs) if log.rewards else ("cost", log.costs)
    others = [n for n, m in log.metrics.items() if n != total or not np.allclose(m, column, atol=0)]
    while total in others:
        total = f"total_{total}"
    return total, others


def _final_states(states: Space, rows: Dataset) -> Tensor | None:
    """The states that no sample leaves, and that were reached only as an episode ended."""
    following = [NEXT + name for name in states.names]
    ended = rows.totals(following, rows.weights * rows.columns[ENDED]).data
    only_ended = (ended > 0) & (ended == rows.totals(following).data)
    final = only_ended & (rows.totals(states.names).data == 0)
    return Tensor(states.names, final) if final.any() else None


def _overridden(terms: list[Term], where: Tensor | None, value: float) -> list[Term]:
    """The same sum of products, except that it has one value where a boolean tensor holds."""
    if where is None or not where.data.any():
        return terms
    elsewhere = Tensor(where.axes, 1.0 * ~where.data)
    return [*([*term, elsewhere] for term in terms), [Tensor(where.axes, value * where.data)]]
