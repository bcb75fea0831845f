"""From recorded transitions to a `Model`: the one fit behind `learn` and `estimate`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from wavemdp.core.factors.expectation import Term
from wavemdp.core.factors.tables import Table
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.language.builder import Builder
from wavemdp.core.language.declarations import NEXT
from wavemdp.core.language.model import DURATION, Model
from wavemdp.core.language.space import Space
from wavemdp.core.log import Log
from wavemdp.core.operator.bellman import MOST_PAIRS
from wavemdp.core.policies.decisions import Decisions
from wavemdp.core.structure import Structure
from wavemdp.core.support.errors import ModelError, count
from wavemdp.fitting.assembly import assembled, start_distribution, with_metrics
from wavemdp.fitting.costs.selection import fit_form, select_form
from wavemdp.fitting.costs.terms import CostForm
from wavemdp.fitting.dataset import ACTION, ENDED, Dataset, Scope
from wavemdp.fitting.durations import mean_durations
from wavemdp.fitting.dynamics.network import BayesianNetwork
from wavemdp.fitting.evidence import Evidence, evidence_counts
from wavemdp.fitting.notes import cost_note, dynamics_notes


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted model, what was found in words, and how many samples stand behind each pair."""

    model: (
        Model  # it has the total cost and the `measured` metrics, which is all that solving needs
    )
    full_model: Model  # the same with all the log's named costs and metrics, fitted on first use
    notes: tuple[str, ...]
    evidence: Evidence
    rows: Dataset
    tables: Mapping[str, Table]  # of the next variables
    cost: Sequence[Term]  # to be minimised
    cost_scopes: Sequence[Scope]
    tabular: bool

    def strict_evidence(self, multi_indices: np.ndarray) -> np.ndarray:
        """The (states, actions) evidence with no trust in pooling, for a log that may confound.

        The joint action must have been seen with each state variable's value, and with the values
        of all the state variables that one table or one term of the cost reads.
        """
        states, actions = self.evidence.decisions.states, self.evidence.decisions.actions
        read = [*(table.parents for table in self.tables.values()), *self.cost_scopes]
        read += [(name,) for name in states.names]
        rows, least = self.rows.with_joint(ACTION, actions), self.evidence.at(multi_indices)
        columns = states.named(multi_indices[:, None]) | {ACTION: np.arange(actions.size)}
        for scope in {tuple(name for name in states.names if name in each) for each in read}:
            least = np.minimum(least, rows.totals([*scope, ACTION]).at(columns))
        return least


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
        self._forms: dict[str | None, CostForm] = {}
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
        caution: Literal["never", "states", "if tabular"] = "never",
        starts: np.ndarray | None = None,
        measured: Collection[str] = (),
    ) -> Fit:
        """Fit a model to rows that each count by their weight.

        Without `search`, the last parents and cost terms are kept and only the numbers change.
        `allowed` holds boolean tensors that forbid further pairs. `starts` are states in which
        episodes begin; by default the log shows them. The `measured` metrics are fitted at once.

        `caution` applies to a `tabular` fit. With "states", a state that no sample leaves gets the
        worst cost seen. With "if tabular", actions with no evidence are forbidden as well.
        """
        structure, log = self.structure, replace(log, space=self.structure.states)
        rows = Dataset.of(log, weights)
        tables = self.dynamics(rows, search)
        final = _final_states(structure.states, rows) if self.tabular else None
        form = self._form(None, rows, search)
        cost, per_pair = fit_form(structure, structure.scopes(structure.costs), rows, form)

        counts = evidence_counts(structure, rows, self._evidence_scopes(form, per_pair))
        decisions = Decisions(structure.states, structure.actions, [*structure.allowed, *allowed])
        evidence = Evidence(decisions, counts, final)
        if self.tabular and caution == "if tabular":
            allowed = [*allowed, *evidence.supported()]
        if self.tabular and caution != "never":
            unvisited = rows.totals(structure.states.names).data == 0
            cost = _overridden(cost, Tensor(structure.states.names, unvisited), rows.costs.max())
        cost = _overridden(cost, final, 0.0)

        total, names = _names(log)
        model = assembled(structure, tables, cost, allowed, discount, log.rewards, total)
        builder = Builder(model)
        starts = episode_starts(log) if starts is None else starts
        builder.start(start_distribution(structure.states, starts))
        if final is not None:
            builder.stop(final)

        def metric(name: str, search: bool = True) -> list[Term]:
            own = Dataset.of(replace(log, costs=log.metrics[name], metrics={}), weights)
            found = fit_form(
                structure, structure.scopes([name]), own, self._form(name, own, search)
            )
            return _overridden(found[0], final, 0.0)

        if structure.timed or log.timed:
            builder.duration(mean_durations(log, discount, lambda: metric(DURATION, search)))
            names.remove(DURATION)
        for name in (name for name in names if name in measured):
            builder.metric(name, metric(name, search))
        later = [name for name in names if name not in measured]
        full = with_metrics(model, lambda: {n: metric(n) for n in later}) if later else model
        notes = dynamics_notes(structure, self._network.learned, tables)
        notes.append(cost_note(structure, form, per_pair, log.rewards))
        found = rows, tables, cost, form.scopes(), self.tabular
        return Fit(model, full, tuple(notes), evidence, *found)

    def _form(self, metric: str | None, rows: Dataset, search: bool) -> CostForm:
        """The terms of a metric or, for None, of the total cost. `rows.costs` holds its samples."""
        if search or metric not in self._forms:
            declared = self.structure.scopes(self.structure.costs if metric is None else [metric])
            self._forms[metric] = select_form(self.structure, declared, rows)
        return self._forms[metric]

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


def restart_rate(log: Log) -> float:
    """The share of the rows after which the path was broken off, though no episode had ended."""
    return float(len(episode_starts(log)) - 1 - log.terminated[:-1].sum()) / len(log)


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
