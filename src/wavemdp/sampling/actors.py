"""Compiling each kind of policy for the stepping loop."""

from collections.abc import Mapping, Sequence

import numpy as np

from wavemdp.core.factors.blocks import Block
from wavemdp.core.factors.tables import Conditionals
from wavemdp.core.factors.tensor import Tensor, distinct_rows
from wavemdp.core.language.network import Network
from wavemdp.core.language.space import Space
from wavemdp.core.policies.constraints import compile_constraints
from wavemdp.core.policies.decisions import Decisions
from wavemdp.core.policies.finite import FiniteController
from wavemdp.core.policies.functions import refuse_hidden
from wavemdp.core.policies.local import LocalPolicy
from wavemdp.core.policies.policy import Policy, RuleChoices, foreign
from wavemdp.core.policies.priorities import Priority
from wavemdp.core.policies.scores import ScorePolicy
from wavemdp.core.support import memory
from wavemdp.core.support.errors import ModelError
from wavemdp.sampling.callbacks import Callback
from wavemdp.sampling.loop import Actor
from wavemdp.sampling.sampler import PHASE_NAME, TIME
from wavemdp.sampling.stages import compile_stages

# None acts at random.
Fitted = Policy | ScorePolicy | LocalPolicy | FiniteController | Callback | None
_RANDOM_KEYS = 1 << 23  # with this many keys to draw from, ties favour no part noticeably


def fit_policy(given: object, network: Network, rng: np.random.Generator) -> Fitted:
    """What a user passed as a policy, in a form that runs on this model. Only tables are listed."""
    if given is None:
        return None
    given = getattr(given, "policy", given)
    if isinstance(given, type):
        raise ModelError(f"The policy is a class. Pass an object of it, as in {given.__name__}().")
    if isinstance(given, Priority):
        given = given.fitted(network)
    if isinstance(given, FiniteController):
        return given
    if isinstance(given, LocalPolicy):
        return given.fitted(network)
    if isinstance(given, ScorePolicy):
        if not (network.states.matches(given.states) and network.actions.matches(given.actions)):
            raise foreign(given, network.states, network.actions)
        refuse_hidden((name for each in given.scores for name in each.axes), network.hidden)
        return given
    if not isinstance(given, Policy) and (callable(given) or hasattr(given, "act")):
        return Callback(given, network, rng)
    return Decisions.of_network(network).policy(given)


def with_memory(network: Network, policy: Fitted) -> tuple[Network, Fitted]:
    """The network and policy to run. A finite controller's memories become the last states."""
    if not isinstance(policy, FiniteController):
        return network, policy
    model, inner = policy.attached(network)
    if isinstance(inner, Policy):
        inner = Decisions.of_network(model.network).policy(inner)
    return model.network, inner


def compile_actor(policy: Fitted, network: Network, registers: Mapping[str, int]) -> Actor:
    """The policy for the loop, with the checks that nothing has made for it yet."""
    blocks, lengths, greedy, checked = list[Block](), list[float](), None, False
    if isinstance(policy, Policy):
        blocks, lengths = [_table_block(policy)], [length for _, length in policy.schedule]
    elif isinstance(policy, ScorePolicy):
        greedy = policy.compiled(_by_position(policy, network, registers))
        checked = policy.limits is not network.limits
    elif isinstance(policy, LocalPolicy):
        blocks, checked = policy.blocks, True
    elif isinstance(policy, FiniteController):
        raise ModelError("A finite controller runs in simulate, monte_carlo, evaluate and replay.")
    elif policy is not None:
        checked = True
    elif network.limits:
        flat = [Tensor(each.axes, np.zeros(each.data.shape)) for each in network.action_masks]
        greedy = ScorePolicy.of(network, flat).compiled(registers)
        keys = np.where(greedy.keys == greedy.forced, 2 * _RANDOM_KEYS - 1, greedy.keys)
        greedy = greedy._replace(keys=keys, gaining=_RANDOM_KEYS, forced=2 * _RANDOM_KEYS - 1)
    else:
        blocks = _uniform_blocks(network.action_masks, network.actions)
    allow_rules, limits = (network.allow_rules, network.limits) if checked else ([], [])
    return Actor(
        compile_stages(blocks, registers),
        np.cumsum(lengths, dtype=np.float64),
        greedy,
        policy is None,
        compile_constraints(allow_rules, limits, registers),
    )


def _by_position(
    policy: ScorePolicy, network: Network, registers: Mapping[str, int]
) -> dict[str, int]:
    """The registers of the policy's variables, which match the model's in order."""
    theirs = *policy.states.names, *policy.actions.names
    own = *network.states.names, *network.actions.names
    return {name: registers[each] for name, each in zip(theirs, own, strict=True)}


def _uniform_blocks(masks: Sequence[Tensor], space: Space) -> list[Block]:
    """Blocks that draw a uniformly chosen action from those that the masks allow."""
    blocks = []
    for mask in masks:
        actions = {name: size for name, size in mask.sizes.items() if name in space.variables}
        states = {name: size for name, size in mask.sizes.items() if name not in actions}
        if actions:
            outcomes = np.argwhere(np.ones(tuple(actions.values())))
            allowed, rows = distinct_rows(mask.filled(states | actions).reshape(-1, len(outcomes)))
            allowed[~allowed.any(axis=1)] = True  # only in invalid states
            conditionals = Conditionals.from_dense(allowed / allowed.sum(axis=1, keepdims=True))
            where = Tensor(tuple(states), rows.reshape(tuple(states.values())))
            blocks.append(Block(tuple(actions), outcomes, where, conditionals))
    return blocks


def _table_block(policy: Policy) -> Block:
    """The block that draws a tabular policy's action, from the state and the time or phase."""
    space, actions = policy.states, policy.actions
    if isinstance(policy.choices, RuleChoices) and not policy.schedule:
        rows, conditionals = policy.choices.table.rows, policy.choices.table.distributions
        return Block(actions.names, actions.multi_indices(), rows, conditionals)
    phases = [choices for choices, _ in policy.schedule] or [policy.choices]
    sizes = {PHASE_NAME: len(phases), TIME: policy.horizon or 1} | space.shape
    entries = space.size * sizes[PHASE_NAME] * sizes[TIME]
    memory.require(64 * entries, f"A policy for {space.size:,} states")
    data, conditionals = np.array(list(map(np.asarray, phases))), Conditionals.certain(actions.size)
    if policy.randomised and not policy.schedule:
        conditionals = Conditionals.from_dense(data.reshape(-1, actions.size))
        data = np.arange(len(conditionals))
    sizes = {name: size for name, size in sizes.items() if size > 1}
    by_variable = {
        axis.name: Tensor(tuple(space.names[i] for i in axis.positions), np.maximum(axis.ranks, 0))
        for axis in space.axes
        if axis.name not in space.variables
    }
    rows = Tensor(tuple(sizes), data.reshape(tuple(sizes.values()))).take(by_variable)
    return Block(actions.names, actions.multi_indices(), rows, conditionals)
