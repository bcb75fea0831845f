"""Safe improvement from a log: keep the policy that wrote it, except where the rows show a gain.

A fit is most wrong where the log is thinnest, and a planner goes wherever the fit is too kind. So
an action other than the baseline's needs enough rows (Laroche, Trichelair and Tachet des Combes
2019), and is charged for the error that those rows leave (Petrik, Ghavamzadeh and Chow 2016):

    charge(s, a) = CAUTION * sd / sqrt(1 + rows behind (s, a)).

Here sd is the standard deviation of one slot's cost plus the baseline's value after it.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from wavemdp.core.arguments import CriterionOptions, PolicyLike
from wavemdp.core.arrays import Dense
from wavemdp.core.factors.tables import Table
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.language.builder import Builder
from wavemdp.core.language.model import Model
from wavemdp.core.policies.policy import Policy, RuleChoices, action_value
from wavemdp.core.results import Solution
from wavemdp.core.structure import Structure
from wavemdp.core.support.errors import DataError, ModelError
from wavemdp.fitting.behaviour import logging_policy
from wavemdp.fitting.dataset import ACTION
from wavemdp.fitting.evidence import check_size, dead_ends
from wavemdp.fitting.fit import Fit
from wavemdp.learning.model_based.errors import pairs_of, surprises, visits
from wavemdp.solvers.exact import evaluate

# Chosen together on logs of nine networks. With half the rows, or with no charge, one log in 30
# gave a worse policy than its rule; with twice the charge, a third of the gains were lost.
FEWEST_ROWS, CAUTION = 10, 0.4
_USUAL = 0.5  # of the likeliest action's chance; a rarer action is the baseline's exploration
_MOST_COMPARED = 1 << 20  # pairs; past this, the cost of random actions is not worth its time
_PROHIBITIVE = 100  # times the range of the baseline's Q-values: a charge that no gain repays
_MOST_SHOWN = 2  # departures that a note spells out


def given_baseline(structure: Structure, baseline: PolicyLike) -> Policy:
    """The user's `baseline` as a table."""
    policy = structure.policy(baseline)
    if policy.horizon is not None:
        raise ModelError("baseline takes a policy that does not change with time.")
    return policy


class Baseline:
    """The policy that wrote a log, and the model in which leaving it has a price.

    Arrays have shape (states, joint actions). Where the baseline draws among several *usual*
    actions, any of them counts as following it.
    """

    def __init__(self, fit: Fit, given: Policy | None, options: CriterionOptions) -> None:
        self._fit, self._given, self._options = fit, given, options
        self._decisions = decisions = fit.evidence.decisions
        self._states, self._actions = decisions.states, decisions.actions
        self._pairs = self._states.combinations * self._actions.size
        self._recovered = None if given else logging_policy(decisions, fit.rows)

    @cached_property
    def _is_random(self) -> bool:
        """Whether the log draws from all actions about evenly, so that there is nothing to keep."""
        if self._recovered is None or self._fit.tabular:
            return False
        chances = self._recovered.distributions.matrix(self._actions.size).toarray()
        return bool(_usual(chances[np.unique(self._recovered.rows.data)]).all())

    @cached_property
    def solution(self) -> Solution:
        """The baseline's cost in the fitted model. A recovered one is without its exploration."""
        chances = self._chances * self._usual
        chances /= chances.sum(axis=1, keepdims=True)
        choices = chances.argmax(axis=1) if (chances.max(axis=1) == 1).all() else chances
        policy = self._given or Policy(Dense(self._states, choices), self._actions)
        return evaluate(self._fit.model, policy, **self._options)

    def improved(self, optimise: Callable[[Model], Solution]) -> Solution:
        """The policy that `optimise` finds under the charges, with its cost without them."""
        if self._is_random:
            return optimise(self._fit.model)
        fit, usual = self._fit, self._usual
        counts = fit.strict_evidence(self._states.multi_indices())
        if fit.tabular:  # an untried pair is a guess: prefer a tried one, or else one that moves on
            for preferred in counts > 0, (counts > 0) | ~dead_ends(self._decisions, fit.rows):
                kept = usual & preferred
                usual = np.where(kept.any(axis=1, keepdims=True), kept, usual)
        squares = surprises(fit.rows, self.solution) ** 2
        sd = np.sqrt((fit.rows.weights @ squares + fit.rows.scatter.sum()) / fit.rows.weights.sum())
        q, barred = np.asarray(self.solution.q), ~usual & (counts < FEWEST_ROWS)
        charges = np.where(usual, 0.0, CAUTION * sd / np.sqrt(1 + counts))
        charges[barred] = _PROHIBITIVE * (np.ptp(q[np.isfinite(q)]) or 1)
        found = optimise(self._charged(charges)).policy
        if (found.probabilities() * barred).max() > 0:  # only a budget can force that
            raise DataError(
                f"The budget needs actions that the log holds fewer than {FEWEST_ROWS} times in "
                "like states. Give a longer log, or one with more random actions."
            )
        data = found.probabilities() if found.randomised else np.asarray(found.choices)
        policy = replace(found, choices=Dense(self._states, data, found.horizon is not None))
        return evaluate(fit.model, policy, **self._options)

    def report(self, new: Solution) -> tuple[dict[str, object], list[str]]:
        """The details and the notes that set a new policy beside the baseline."""
        if self._is_random and self._pairs > _MOST_COMPARED:
            return {}, ["the log's actions are random, so there is no baseline to keep"]
        strays, ever, slots = np.zeros(self._usual.shape), np.zeros(self._usual.shape), 0.0
        for _, weights, chances in visits(new):
            ever += (away := chances * ~self._usual)
            strays, slots = strays + weights[:, None] * away, slots + weights.sum()
        departures = np.flatnonzero(ever.any(axis=1))
        departures = departures[np.argsort(-strays[departures].sum(axis=1), kind="stable")]
        source = "given" if self._given else "recovered from the log"
        note = f"the policy keeps to the baseline ({source}): the log shows no safe gain"
        if len(departures):
            share = strays.sum() / slots
            shown = "; ".join(self._change(s, ever[s].argmax()) for s in departures[:_MOST_SHOWN])
            note = (
                f"the policy differs from the baseline ({source}) in {len(departures):,} states "
                f"and {share:.1%} of its slots, most often at {shown}"
            )
        elif (self._usual.sum(axis=1) > 1).any():
            note = f"the policy picks among the usual actions of the baseline ({source})"
        details = {"baseline": self.solution.policy, "departures": departures}
        return {"baseline_achieved": self.solution.achieved, **details}, [note]

    @cached_property
    def _chances(self) -> np.ndarray:
        """The baseline's chance of each allowed action."""
        check_size(self._pairs, "The baseline's choices")
        allowed = self._decisions.mask()
        if self._recovered is None:
            assert self._given is not None
            chances = self._given.probabilities() * allowed
        else:
            guess = Policy(RuleChoices(self._states, self._recovered), self._actions)
            chances = guess.probabilities() * allowed
            taken = np.zeros(allowed.shape, np.bool_)
            taken[pairs_of(self._fit.rows, self._decisions)] = True
            if taken.sum(axis=1).max() == 1:  # a rule that never varies is known where it was seen
                chances = np.where(taken.any(axis=1, keepdims=True), taken & allowed, chances)
        return np.where(chances.any(axis=1, keepdims=True), chances, allowed)

    @cached_property
    def _usual(self) -> np.ndarray:
        return _usual(self._chances)

    def _charged(self, charges: np.ndarray) -> Model:
        """The fitted model with a further cost.

        It reads the number of the joint action, since limits may leave few of all combinations.
        """
        states, actions, builder = self._states, self._actions, Builder(self._fit.model.copy())
        numbers = np.zeros(actions.sizes, np.int64)
        numbers[*actions.multi_indices().T] = np.arange(actions.size)
        builder.table(
            ACTION, Table("The action", range(actions.size), Tensor(actions.names, numbers))
        )
        data = np.zeros((*states.sizes, actions.size))
        data[*states.multi_indices().T] = self._fit.model.network.sign * charges
        builder.cost(builder.private("charge"), [[Tensor((*states.names, ACTION), data).trimmed()]])
        return builder.model

    def _change(self, state: int, action: int) -> str:
        numbers = np.array([action, self._chances[state].argmax()])
        new, old = (action_value(self._actions, a) for a in self._actions.multi_indices(numbers))
        return (
            f"{self._states.describe(self._states.multi_indices(state))}: {new} in place of {old}"
        )


def _usual(chances: np.ndarray) -> np.ndarray:
    return chances >= _USUAL * chances.max(axis=1, keepdims=True)
