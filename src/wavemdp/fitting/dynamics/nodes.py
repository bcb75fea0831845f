"""The nodes of the Bayesian network: what each may read, and which values it may take.

By the chain rule, P(next state | state, action) is a product with one factor for each next
variable, given the state, the action and the next variables before it. Each factor is a node.
"""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from wavemdp.core.language.declarations import NEXT
from wavemdp.core.language.space import Values
from wavemdp.core.structure import Structure
from wavemdp.core.support.errors import ModelError
from wavemdp.fitting.dataset import ENDED, MOST_CELLS, Scope
from wavemdp.fitting.dynamics.supports import Support

_MOST_JOINT_CELLS = 1 << 16  # past this, a joint support is slow to list, and marginal ones serve


@dataclass(eq=False)
class Node:
    """One next variable, which stands for its twins in the other copies of a part too."""

    key: str  # its column in the dataset
    values: Values
    candidates: Scope  # the columns that may be its parents
    support: Support
    declared: bool = False  # whether a structure gave the support
    copies: list[dict[str, str]] = field(default_factory=lambda: [{}])  # each one's column names

    @classmethod
    def unrestricted(cls, key: str, values: Values, candidates: Sequence[str]) -> "Node":
        """A node that may always take any of its values."""
        return cls(key, values, tuple(candidates), Support.full(len(values)))


def nodes_of(structure: Structure) -> list[Node]:
    """The next variables in order and then, if the structure has one, the end of an episode."""
    states, nodes = structure.states, []
    for place, name in enumerate(states.names):
        earlier = states.names[:place]
        candidates = [*states.names, *structure.actions.names, *(NEXT + each for each in earlier)]
        node = Node.unrestricted(NEXT + name, states.variables[name], candidates)
        if structure.known:
            (block,) = (block for block in structure.blocks if name in block.names)
            siblings = [each for each in earlier if each in block.names]
            _restrict(node, structure, structure.parents(name), siblings)
        node.support = node.support.kept_valid(states, name)
        nodes.append(node)
    for block in structure.blocks:
        if block.stops:
            nodes.append(Node.unrestricted(ENDED, (False, True), ()))
            _restrict(nodes[-1], structure, block.parents, list(block.names))
    return _tie_copies(nodes, structure.copies)


def _restrict(node: Node, structure: Structure, parents: Scope, siblings: list[str]) -> None:
    """Give a node the candidates and the support that a structure declares.

    `siblings` are the earlier variables that share a random event with it. Their next values
    reveal that event, but only together with their own parents.
    """
    sizes = {
        n: len(v) for n, v in {**structure.states.variables, **structure.actions.variables}.items()
    }
    read = set(parents).union(*map(structure.parents, siblings))
    current = [name for name in sizes if name in read]
    node.candidates = (*current, *(NEXT + name for name in siblings))
    if math.prod(sizes[name] for name in current + siblings) > _MOST_JOINT_CELLS:
        siblings = []
    if math.prod(sizes[name] for name in parents) <= MOST_CELLS:
        with contextlib.suppress(ModelError):  # too many to list: the data must show them
            own = [] if node.key == ENDED else [node.key.removeprefix(NEXT)]
            block = structure.support(siblings + own, stop=not own)
            shape = [*(sizes[name] for name in siblings), len(node.values)]
            node.support, node.declared = Support.conditional(block, shape), True


def _tie_copies(nodes: list[Node], parts: Sequence[Sequence[Sequence[str]]]) -> list[Node]:
    """Fold each node into its twin of the first copy, if both have equal candidates and support."""
    by_key = {node.key: node for node in nodes}
    for first, *others in parts:
        for other in others:
            inside = dict(zip(first, other, strict=True))
            inside |= {NEXT + name: NEXT + twin for name, twin in inside.items()}
            for key, twin in inside.items():
                if key in by_key and twin in by_key and len(by_key[twin].copies) == 1:
                    names = _renaming(by_key[key], by_key[twin], inside)
                    if names is not None:
                        by_key[key].copies.append(names)
                        del by_key[twin]
    return list(by_key.values())


def _renaming(node: Node, twin: Node, inside: Mapping[str, str]) -> dict[str, str] | None:
    """The twin's name for each column that a node reads; None if the two are not alike.

    `inside` renames the part's own variables. Others match in order, if only their numbers differ.
    """
    outside = [name for name in node.candidates if name not in inside]
    theirs = [name for name in twin.candidates if name not in inside.values()]
    if [n.rpartition("_")[0] for n in outside] != [n.rpartition("_")[0] for n in theirs]:
        return None
    names = dict(zip(outside, theirs, strict=True)) | dict(inside)
    mine, other = node.support.tags().renamed(names), twin.support.tags()
    alike = (
        {names[name] for name in node.candidates} == set(twin.candidates)
        and mine.sizes == other.sizes
        and np.array_equal(mine.data, other.on(mine.axes))
    )
    return names if alike else None
