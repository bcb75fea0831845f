"""`priority`: a rule that scores one part, made into a policy for all of them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.language import rules
from wavemdp.core.language.model import Model, as_model
from wavemdp.core.language.network import Network
from wavemdp.core.policies.functions import refuse_faults
from wavemdp.core.policies.scores import ScorePolicy, Usage
from wavemdp.core.support.errors import ModelError, brief, unknown

ScoreRule = Callable[..., object]
_LABEL = "The priority rule"
_INFINITE = 1e100  # stands for an infinite score, which could not be added or subtracted
_NUDGE = 2.0**-50  # a few units of rounding: it orders equal scores, and no others


@dataclass(frozen=True)
class Priority:
    """A rule that scores the parts of a network, as `priority` returns it.

    Pass it to any call that takes a policy. To call it yourself, first give it a model with `on`.
    """

    rule: ScoreRule | tuple[ScoreRule, ...]

    def on(self, model: Model) -> ScorePolicy:
        """The policy on one model, which can be called, saved, and asked for a controller."""
        return self.fitted(as_model(model).network)

    def fitted(self, network: Network) -> ScorePolicy:
        """Tabulate the rule, once for all parts that give it the same values."""
        parts = _acting_parts(network)
        each_rule = self.rule if isinstance(self.rule, tuple) else (self.rule,) * len(parts)
        if len(each_rule) != len(parts):
            raise ModelError(
                f"priority has {len(each_rule):,} rules, and {len(parts):,} parts of the model act."
            )
        variables = {**network.states.variables, **network.actions.variables}
        usage, scores = Usage(network.actions, network.limits), []
        signatures = {id(each): each for each in each_rule}
        arguments = {key: rules.argument_names(_LABEL, f, None) for key, f in signatures.items()}
        tables: dict[tuple[object, ...], np.ndarray] = {}
        for rule, (suffix, acting) in zip(each_rule, parts, strict=True):
            names = [n + suffix if n + suffix in variables else n for n in arguments[id(rule)]]
            for name in names:
                if name not in network.states.variables and name not in acting:
                    known = [each.removesuffix(suffix) for each in (*acting, *network.states.names)]
                    raise ModelError(
                        f"{_LABEL}: {unknown('name', name, known)} It reads states, and the "
                        "actions of its own part."
                    )
            axes, joint = tuple(dict.fromkeys([*names, *acting])), usage.ordered(acting)
            values = (
                v if isinstance(v, range) else tuple(v) for v in map(variables.__getitem__, axes)
            )
            key = id(rule), id(joint), *map(axes.index, acting), *values
            if key not in tables:
                read = [rules.Argument({name: variables[name]}) for name in names]
                table = rules.tabulate(_LABEL, rule, read, _score)
                if table.conditionals is not None:
                    raise ModelError(f"{_LABEL} must return a number, not a distribution.")
                refuse_faults(table, network.states, network.actions)
                sizes = {name: len(variables[name]) for name in axes}
                score = Tensor(table.parents, np.asarray(np.array(table.values)[table.rows.data]))
                tables[key] = score.filled(sizes)
                if set(acting).isdisjoint(names):
                    tables[key] *= _served(joint)
            scores.append(Tensor(axes, tables[key]))
        return ScorePolicy.of(network, scores)

    def __call__(self, /, **state: object) -> NoReturn:
        """Refused, as is `controller`: only `on(model)` knows the parts and the limits."""
        raise ModelError("A priority rule needs its model first: priority(...).on(model).")

    controller = __call__


def priority(rule: ScoreRule | Sequence[ScoreRule]) -> Priority:
    """The policy that serves the parts with the highest scores, within the model's limits.

    `rule` reads one part's states by their own names, and any shared states. A list gives each
    part that acts its own rule. Ties go to the earlier part. A score of zero or less is served only
    where `at_least` needs it. A part that `allow` or any limit rules out is passed over.

    A served part takes the action that uses most of the limits and still fits. To choose among
    several, let the rule read the action too: it then gives each action's score.

    >>> import wavemdp as wm
    >>> model = wm.models.multi_access(transmitters=3)
    >>> model.limit("send", at_most=1)
    >>> longest = wm.priority(lambda buffer: buffer)
    >>> longest.on(model)(buffer=[2, 7, 7], channel=[0, 0, 0])
    {'send_0': 0, 'send_1': 1, 'send_2': 0}
    """
    listed = isinstance(rule, Sequence) and len(rule) > 0
    for each in rule if isinstance(rule, Sequence) and listed else [rule]:
        if not callable(each):
            raise ModelError(f"priority takes a function or a list of them, not {brief(each)}.")
    return Priority(tuple(rule) if isinstance(rule, Sequence) else rule)


def _score(value: object) -> float:
    """Accept a score. An index is infinite where one action is best at any price."""
    if isinstance(value, float) and math.isinf(value):
        return math.copysign(_INFINITE, value)
    return rules.finite_number(value)


def _acting_parts(network: Network) -> list[tuple[str, list[str]]]:
    """The suffix and action variables of each part that acts; any other action is its own part."""
    parts = [(part.suffix, list(map(part.key, part.declared.actions))) for part in network.parts]
    owned = {name for _, acting in parts for name in acting}
    others = [("", [name]) for name in network.actions.names if name not in owned]
    return [(suffix, acting) for suffix, acting in parts if acting] + others


def _served(joint: np.ndarray) -> np.ndarray:
    """Weights over a part's action variables: 0 at rest, else 1, nudged up with their usage."""
    weights = np.zeros(joint.max(axis=0) + 1)
    weights[tuple(joint[1:].T)] = 1 + _NUDGE * np.arange(len(joint) - 1)
    return weights
