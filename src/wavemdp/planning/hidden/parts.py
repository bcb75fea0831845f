"""The plan of many hidden parts that meet only through limits, each with a belief of its own.

On a grid of beliefs, a hidden part is an ordinary part that knows slightly more than the real one.
So the relaxation of those parts bounds the model. Its scores give the policy, in which each part's
memory rounds its belief to the nearest point of the grid.
"""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.language import parts
from wavemdp.core.language.builder import Builder
from wavemdp.core.language.declarations import NEXT, Part, shown
from wavemdp.core.language.limits import ActionSpace
from wavemdp.core.language.model import Model
from wavemdp.core.language.network import Network
from wavemdp.core.language.space import Space
from wavemdp.core.policies.finite import FiniteController, Memory
from wavemdp.core.policies.scores import ScorePolicy
from wavemdp.core.support.errors import ConvergenceError, ModelError
from wavemdp.planning.coupled import Relaxation, relax
from wavemdp.planning.hidden.graphs import MEMORY, by_memory, memory_of, told
from wavemdp.planning.hidden.grid import POINT, Grid, reachable_grid
from wavemdp.planning.hidden.pomdp import Finding, Pomdp
from wavemdp.planning.request import Request
from wavemdp.planning.result import Plan
from wavemdp.sampling.monte_carlo import Simulated, monte_carlo

# For each round: the most divisions of a probability, and the transitions of all unlike parts.
_ROUNDS = (1 << 10, 1 << 17), (1 << 13, 1 << 19), (1 << 16, 1 << 21)
_FEWEST_ENTRIES = 1 << 12  # that one part's grid may have, however many parts there are
_MOST_ENTRIES = 1 << 21  # of a part's coarsest grid
_REFINING = 0.15  # of `seconds`; a round that began later would not end in time
_ROUNDING = 1e-9  # of the bound; far more than the rounding of the grids' probabilities moves it
_RUNS, _QUANTITY = 20, 5  # runs of a simulation, and about the nanoseconds to draw one quantity
_FIRST, _LONGEST, _LONGER = 2e8, 4e9, 4  # nanoseconds of a simulation, and their growth
_FEWEST_STEPS = 1000  # of a run, so that its warm-up is long enough
_SHARP = 0.1  # of the gap; an interval that is narrower tells enough


def entangled(network: Network) -> str | None:
    """What keeps a model's parts from being planned one by one, if anything does."""
    owners, declared = network.owners, network.declared
    if network.can_stop:
        return "the model has a stop rule"
    for key in *declared.states, *declared.actions, *network.observed:
        if key not in owners:
            return f"{key!r} belongs to no part"
    if not owners.keys() >= set(declared.tests("valid")):
        return "a valid rule belongs to no part"
    for part in network.parts:
        for key in part.declared.inputs:
            return f"a part reads the input {shown(key)!r}"
    for name in declared.costs:
        for term in declared.measures[name]:
            if term[0] not in owners or len({owners.get(key) for key in term}) > 1:
                return f"{name!r} is not a sum of the parts' own costs"
    return None


class _Kind:
    """Parts that are alike, under their local names, and their grid."""

    def __init__(self, network: Network) -> None:
        self.pomdp, self.members = Pomdp(network), list[Part]()

    def refine(self, divisions: int, most: int) -> None:
        """Take the finest grid with no more divisions or transitions than these."""
        grid = None
        while divisions and not grid:
            grid = reachable_grid(self.pomdp, divisions, most if divisions > 1 else _MOST_ENTRIES)
            divisions //= 2
        if not grid:
            raise ModelError(f"{self.members[0]} has too many hidden states to plan among others.")
        self.grid: Grid = grid

    def memory(self) -> tuple[Memory, Tensor]:
        """The memory that follows the grid, and the point for each visible value and memory."""
        grid = self.grid
        opening = grid.nearest[0] < 0
        given = grid.visible, grid.nearest[2, opening], *grid.nearest[:, ~opening]
        memory, values = memory_of(self.pomdp, *given)
        points = np.zeros((self.pomdp.size, len(memory.following)), np.int64)
        points[grid.visible, values] = np.arange(len(values))
        return memory, by_memory(self.pomdp, points)


def plan_by_parts(request: Request) -> Plan:
    """Relax the parts on ever finer grids, and simulate the controller until its gap is clear."""
    network, bound = request.model.network, -np.inf
    kinds = _kinds(network)
    for divisions, entries in _ROUNDS:
        relaxation, least = _relaxed(request, kinds, divisions, entries)
        bound = max(bound, least)
        policy, began = _controller(network, kinds, relaxation.policy), request.elapsed()
        found = _simulated(request, policy, _FIRST)
        request.record(found.achieved, network.sign * bound)
        unasked = request.seconds is None and request.gap is None
        if unasked or request.out_of_time(_REFINING):
            break
        if request.met([found.achieved], network.sign * bound):
            break
    work, signed = _FIRST, network.sign * bound
    while not _clear(request, found, signed):
        work, lasted = work * _LONGER, request.elapsed() - began
        if request.seconds is None:
            if work > _LONGEST:
                break
        elif request.elapsed() + _LONGER * lasted > request.seconds:
            break
        began, found = request.elapsed(), _simulated(request, policy, work)
        request.record(found.achieved, signed)
    return request.plan("relaxation on belief grids", policy, found, signed, (), relaxation.prices)


def relaxed_bounds(request: Request) -> Iterator[Finding]:
    """The bound of the first round, for a model that is planned jointly."""
    kinds = _kinds(request.model.network)
    with suppress(ModelError, ConvergenceError):  # the joint plan has other bounds
        _, bound = _relaxed(request, kinds, *_ROUNDS[0])
        yield Finding(sum(kind.grid.work for kind in kinds), 0, bound)


def _relaxed(
    request: Request, kinds: list[_Kind], divisions: int, entries: int
) -> tuple[Relaxation, float]:
    """The relaxation of the parts on new grids, and its bound in costs."""
    for kind in kinds:
        kind.refine(divisions, max(entries // len(kinds), _FEWEST_ENTRIES))
    relaxation = relax(_on_grids(request.model.network, kinds), request.discount)
    return relaxation, relaxation.bound - _ROUNDING * abs(relaxation.bound)


def _clear(request: Request, found: Simulated, bound: float) -> bool:
    """Whether a longer simulation would tell little more."""
    low, high = found.interval
    if not found.settled or request.met(found.interval, bound):
        return found.settled
    hopeful = request.met([low], bound) or request.met([high], bound)
    return high - low <= _SHARP * abs(found.achieved - bound) and not hopeful


def _simulated(request: Request, policy: FiniteController, work: float) -> Simulated:
    quantities = len(request.model.network.nodes) + sum(1 + len(m.reads) for m in policy.memories)
    steps = max(int(work / _RUNS / _QUANTITY / quantities), _FEWEST_STEPS)
    return monte_carlo(
        request.model, policy, steps=steps, runs=_RUNS, discount=request.discount, seed=request.rng
    )


def _kinds(network: Network) -> list[_Kind]:
    kinds: dict[Hashable, _Kind] = {}
    for part in network.parts:
        alone = parts.alone(network, part)
        key = parts.content(alone), repr(alone.start)
        if key not in kinds:
            kinds[key] = _Kind(Network(alone, network.sign))
        kinds[key].members.append(part)
    return list(kinds.values())


def _on_grids(network: Network, kinds: list[_Kind]) -> Model:
    """The ordinary model, in costs, in which each part's state is a point of its grid."""
    points, visible = {}, dict[str, Tensor]()
    for kind in kinds:
        columns = kind.pomdp.visible.named(kind.pomdp.visible.multi_indices(kind.grid.visible))
        for part in kind.members:
            points[point := POINT + part.suffix] = range(len(kind.grid.visible))
            visible |= {part.key(name): Tensor((point,), each) for name, each in columns.items()}
    limits = [replace(c, terms=[term.take(visible) for term in c.terms]) for c in network.limits]
    builder = Builder.over(Space(points), ActionSpace(network.actions.variables, limits=limits))
    for kind in kinds:
        actions = kind.pomdp.network.actions
        axes = [(POINT + p.suffix, *map(p.key, actions.names)) for p in kind.members]
        kind.grid.add_to(builder, actions, axes)
    return builder.model


def _controller(network: Network, kinds: list[_Kind], relaxed: ScorePolicy) -> FiniteController:
    """The relaxation's policy, with each part's point read from its visible states and memory."""
    memories, points = [], {}
    for kind in kinds:
        memory, point = kind.memory()
        for part in kind.members:
            names = {**part.names, MEMORY: MEMORY + part.suffix}
            names |= {NEXT + name: NEXT + part.key(name) for name in part.declared.states}
            reads = tuple(names[name] for name in memory.reads)
            memories.append(replace(memory, name=names[MEMORY], reads=reads))
            points[POINT + part.suffix] = point.renamed(names)
    states = Space(network.visible | {each.name: range(len(each.following)) for each in memories})
    scores = [each.take(points) for each in relaxed.scores]
    decision = ScorePolicy(states, network.actions, scores, network.allow_rules, network.limits)
    visible = Space(network.visible)
    return FiniteController(visible, network.actions, told(network), memories, decision)
