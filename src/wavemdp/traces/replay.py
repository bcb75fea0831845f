"""`replay`: how a policy would have done on a measured channel that its model has not seen."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Unpack

import numpy as np

from wavemdp.core.arguments import PolicyLike, Seed, generator
from wavemdp.core.arrays import Dense
from wavemdp.core.language.model import Model, as_model
from wavemdp.core.language.network import Network
from wavemdp.core.overview import is_small
from wavemdp.core.policies.decisions import Decisions
from wavemdp.core.policies.finite import FiniteController
from wavemdp.core.policies.local import LocalPolicy
from wavemdp.core.policies.policy import BasePolicy, Policy
from wavemdp.core.policies.priorities import Priority
from wavemdp.core.policies.scores import ScorePolicy
from wavemdp.core.support.display import in_columns
from wavemdp.core.support.errors import ModelError, choose, instance
from wavemdp.sampling.actors import Fitted, fit_policy
from wavemdp.solvers.exact import evaluate
from wavemdp.traces.chains.fitted import Origin, origins
from wavemdp.traces.chains.held_out import replayed_levels
from wavemdp.traces.driven import TraceDrivenSimulator
from wavemdp.traces.levels import Bins, Levels
from wavemdp.traces.reading.options import Reading

SLOTS = 1_000_000  # simulated for each policy, to average out arrivals and losses
MOST_PASSES = 1000  # over a short trace, whose own noise then outweighs the simulation's
WINDOW = 50_000  # slots; the spread of a longer trace's mean is scaled from this
FEWEST_SLOTS = 1000  # below this, a mean is uncertain by several percent
MOST_FIXED = 8  # joint actions up to which each is a baseline


@dataclass(frozen=True, repr=False)
class Replay:
    """Per-slot means on the trace (`metrics`), in the model (`predicted`), and for baselines.

    `predicted_range` holds 95% of the model's own runs of `slots` slots. `held_out` is None for a
    channel that `fit_chain` did not make, whose history is unknown.
    """

    slots: int
    passes: int
    held_out: bool | None
    metrics: Mapping[str, float]
    predicted: Mapping[str, float]
    predicted_range: Mapping[str, tuple[float, float]]
    baselines: Mapping[str, Mapping[str, float]]
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        def row(label: str, means: Mapping[str, float]) -> list[str]:
            return [label, *(f"{mean:.4g}" for mean in means.values())]

        ranges = (f"{low:.3g} to {high:.3g}" for low, high in self.predicted_range.values())
        table = [
            ["", *self.metrics],
            row("policy, on the trace", self.metrics),
            row("policy, predicted", self.predicted),
            ["  95% of such runs", *ranges],
            *(row(name, means) for name, means in self.baselines.items()),
        ]
        if len(table[0]) > len(table):
            table = [list(column) for column in zip(*table, strict=True)]
        kind = {True: ", held out", False: ", which the fit has seen", None: ""}[self.held_out]
        title = f"Means per slot over {self.slots:,} slots{kind}"
        return "\n".join([title, *in_columns(table), *self.notes])


def replay(
    model: Model,
    policy: PolicyLike | None,
    trace: object,
    *,
    state: str | None = None,
    column: str | None = None,
    bins: Bins = None,
    seen: bool = False,
    baselines: Mapping[str, PolicyLike] | None = None,
    seed: Seed = None,
    **reading: Unpack[Reading],
) -> Replay:
    """Run a policy in a model whose fitted channel follows a measured `trace` instead.

    Returns a `Replay`: the means per slot on the trace, beside the model's prediction and some
    baselines. A hidden channel follows the trace too, and the policy sees only what the model lets
    it see.

    Args:
        model: A model with a part from `fit_chain`.
        policy: A policy, a result or a rule, as in `evaluate`.
        trace: As the `source` of `fit_chain`. Of the trace that was fitted, only the rows that were
            held out are used. Another trace is used whole.
        state: The one variable to drive. If `fit_chain` did not make it, give `column` and `bins`.
        column: Replaces the column that the fit read.
        seen: Whether to use the rows that the fit saw, too.
        baselines: Further policies or rules to compare with, by name.
        seed: Fixes the other random events, which are the same for every policy.
        **reading: Options of `Reading`, which replace those of the fit.

    >>> import wavemdp as wm
    >>> trace = {"cqi": [3, 3, 12, 12, 12] * 400}
    >>> m = wm.Model(discount=0.9)
    >>> m.add(wm.fit_chain(trace, "cqi", [7], holdout=0.25))
    >>> m.action("send", [False, True])
    >>> m.cost("loss", lambda channel, send: send != channel)
    >>> result = wm.replay(m, wm.solve(m).policy, trace, seed=0)
    >>> result.slots, result.metrics["loss"], round(result.baselines["always send=True"]["loss"], 2)
    (499, 0.0, 0.4)
    """
    network = as_model(model).network
    network.check_supported("replay", hidden=True, local=True)
    fitted = _compiled(model, policy)
    instance("baselines", baselines, Mapping | None, "a dict of named policies")
    own = {str(name): _compiled(model, each) for name, each in (baselines or {}).items()}
    sources = _sources(model, state, column, bins)
    levels, held_out, notes = replayed_levels(trace, sources, bins, reading, seen)
    passes = min(-(-SLOTS // len(levels)), MOST_PASSES)
    simulator, rng = TraceDrivenSimulator(model, list(sources)), generator(seed)
    shared_seed = rng.integers(1 << 63)  # the same arrivals and losses for every policy

    def measured(each: Fitted) -> dict[str, float]:
        means = simulator.means(each, levels, passes, generator(shared_seed)).mean(axis=0)
        return _named(network, means)

    metrics = measured(fitted)
    predicted, ranges = _prediction(model, fitted, len(levels), rng)
    rivals = _baselines(model, fitted, list(sources), levels) | own
    compared = {name: measured(each) for name, each in rivals.items()}
    if off := _outside(metrics, ranges, compared):
        notes.append(
            f"Outside the model's range: {', '.join(off)}. These rows differ from the fitted "
            "channel by more than chance."
        )
    if isinstance(fitted, FiniteController) and (
        count := simulator.impossible(fitted, levels, rng)
    ):
        notes.append(
            f"The policy's model holds {count:,} of the observations impossible. The controller "
            "went on from a fresh belief after each."
        )
    if len(levels) < FEWEST_SLOTS:
        notes.append(f"Too little evidence for fine comparisons: only {len(levels):,} slots.")
    return Replay(len(levels), passes, held_out, metrics, predicted, ranges, compared, tuple(notes))


def _compiled(model: Model, given: PolicyLike | None) -> Fitted:
    """A policy that runs compiled: a table, unless it has a memory or the model is large."""
    policy = getattr(given, "policy", given)
    if isinstance(policy, FiniteController) or (
        isinstance(policy, Priority | ScorePolicy | LocalPolicy) and not is_small(model)
    ):
        return fit_policy(policy, model.network, generator(0))
    return Decisions.of_network(model.network).policy(policy)


def _sources(model: Model, state: str | None, column: str | None, bins: Bins) -> dict[str, Origin]:
    """The variables to drive, and how each is read."""
    found = origins(model)
    if state is not None:
        measured = {name: model.declared.values(name) for name in found}
        values = choose("state", state, model.declared.states | measured)
        found = {state: found.get(state) or Origin(column or state, Levels(tuple(values)))}
    if not found:
        raise ModelError(
            "No state of this model was fitted from a trace. Name the one to drive (--state), "
            "with its --column and --bins."
        )
    if bins is not None and any(origin.rows for origin in found.values()):
        raise ModelError("A fitted channel keeps the bins of its fit, so replay takes none.")
    if column is not None and len({origin.column for origin in found.values()}) > 1:
        raise ModelError(f"Say which of {', '.join(found)} the column is for (--state).")
    return {name: replace(each, column=column or each.column) for name, each in found.items()}


def _named(network: Network, means: np.ndarray) -> dict[str, float]:
    total = "total_cost" if network.sign > 0 else "total_reward"
    named = dict(zip(network.declared.measures, means[1:].tolist(), strict=True))
    return {total: network.sign * float(means[0]) + 0.0} | named


def _prediction(
    model: Model, policy: Fitted, slots: int, rng: np.random.Generator
) -> tuple[dict[str, float], dict[str, tuple[float, float]]]:
    """The model's means per slot, and the range of the means of its runs of `slots` slots."""
    network, window = model.network, min(slots, WINDOW)
    passes = min(max(SLOTS // window, 100), MOST_PASSES)
    runs = TraceDrivenSimulator(model).means(policy, np.empty((window, 0, 2)), passes, rng)
    means = runs.mean(axis=0)
    ends = means + (np.quantile(runs, [0.025, 0.975], axis=0) - means) * np.sqrt(window / slots)
    one_memory = isinstance(policy, FiniteController) and len(policy.memories) == 1
    stationary = one_memory or (isinstance(policy, Policy) and not policy.horizon)
    if isinstance(policy, BasePolicy) and stationary and is_small(model) and not network.can_stop:
        exact = evaluate(model, policy, criterion="average").metrics
        cost = sum(weight * exact[name] for name, weight in network.objective.items())
        long_run = np.array([cost, *(exact[name] for name in network.declared.measures)])
        ends, means = ends + (long_run - means) * (slots > window), long_run
    low, high = (
        _named(network, each) for each in (np.minimum(ends[0], means), np.maximum(ends[1], means))
    )
    ranges = {name: (min(low[name], high[name]), max(low[name], high[name])) for name in low}
    return _named(network, means), ranges


def _outside(
    metrics: Mapping[str, float],
    ranges: Mapping[str, tuple[float, float]],
    baselines: Mapping[str, Mapping[str, float]],
) -> list[str]:
    """The metrics beyond their range. A rare event has an empty range, so a margin is allowed."""
    found = []
    for name, (low, high) in ranges.items():
        margin = 1e-3 * max(abs(means[name]) for means in (metrics, *baselines.values()))
        if not low - margin <= metrics[name] <= high + margin:
            found.append(name)
    return found


def _baselines(
    model: Model, policy: Fitted, driven: list[str], levels: np.ndarray
) -> dict[str, Fitted]:
    """The policy blind to the channel, each action taken whenever allowed, and random actions."""
    network = model.network
    states, actions = network.states, network.actions
    if actions.numberable and actions.size == 1:
        return {}
    rivals: dict[str, Fitted] = {}
    if is_small(model):
        seen = states.shape.keys() - set(network.hidden)
        if isinstance(policy, Policy) and not policy.horizon and set(driven) <= seen:
            rivals["blind to the channel"] = _blind(network, policy, driven, levels)
        for action, multi_index in enumerate(
            actions.multi_indices() if actions.size <= MOST_FIXED else ()
        ):
            fixed = Policy(Dense(states, np.full(states.size, action)), actions, guessed=True)
            rivals[f"always {actions.describe(multi_index)}"] = Decisions.of_network(
                network
            ).policy(fixed)
    return rivals | {"random": None}


def _blind(network: Network, policy: Policy, driven: list[str], levels: np.ndarray) -> Policy:
    """The policy as it acts on a level drawn afresh from those of the trace."""
    states = network.states
    chances = policy.probabilities().reshape(*states.shape.values(), -1)
    for variable, name in enumerate(driven):
        shares = np.bincount(levels[:, variable, 0], minlength=states.shape[name])
        mean = np.average(chances, list(states.shape).index(name), shares, keepdims=True)
        chances = np.broadcast_to(mean, chances.shape)
    mask = Decisions.of_network(network).mask()
    chances = chances.reshape(mask.shape) * mask
    chances += mask * (chances.sum(axis=1, keepdims=True) == 0)
    return Policy(Dense(states, chances / chances.sum(axis=1, keepdims=True)), network.actions)
