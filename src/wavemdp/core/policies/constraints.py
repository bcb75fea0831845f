"""Allow rules and limits in the one form that kernels check: low <= sum of terms <= high.

An allow rule is a single term, which is 1 where the rule fails and must be at most 0. Kernels read
states and actions from `registers`, an array that holds one value index for each variable.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.language.limits import Constraint
from wavemdp.core.language.space import Space
from wavemdp.core.support.dispatch import piece
from wavemdp.core.support.errors import ModelError
from wavemdp.core.support.flat import ArrayPool, strides

_MOST_SHOWN = 16  # variables in a message


class Constraints(NamedTuple):
    """The terms of all constraints, in order of their constraints."""

    terms: np.ndarray  # (terms, 4): its constraint, its first value, its first read, the end
    reads: np.ndarray  # (reads, 2): register, stride
    values: np.ndarray
    bounds: np.ndarray  # (constraints, 2): low, high


def compile_constraints(
    allow_rules: Sequence[Tensor],
    limits: Sequence[Constraint],
    registers: Mapping[str, int],
    shifted: str | None = None,
) -> Constraints:
    """Lay out the allow rules, and then the limits.

    The axis `shifted` has no register. It comes last in each term, and `term_value` is given it.
    """
    sums = [[Tensor(each.axes, np.asarray(~each.data))] for each in allow_rules]
    sums += [list(each.terms) for each in limits]
    bounds = [(-math.inf, 0.0)] * len(allow_rules) + [(each.low, each.high) for each in limits]
    terms, reads, values = [], list[tuple[int, int]](), ArrayPool()
    for number, tensors in enumerate(sums):
        for term in tensors:
            own = [(registers[n], step) for n, step in strides(term.sizes).items() if n != shifted]
            terms.append((number, values.add(term.data), len(reads), len(reads) + len(own)))
            reads += own
    return Constraints(
        np.array(terms, np.uint32).reshape(-1, 4),
        np.array(reads, np.uint32).reshape(-1, 2),
        values.joined(np.float64),
        np.array(bounds, np.float64).reshape(-1, 2),
    )


def breach(
    states: Space,
    actions: Space,
    allow_rules: Sequence[Tensor],
    limits: Sequence[Constraint],
    state: np.ndarray,
    action: np.ndarray,
) -> ModelError:
    """The error for an action that some constraint forbids. Both are given as value indices."""
    columns = states.named(state) | actions.named(action)
    for allow in allow_rules:
        if not allow.at(columns):
            return ModelError(
                f"The policy takes {in_brief(actions, action, allow.axes)} at "
                f"{in_brief(states, state, allow.axes)}, where that is not allowed."
            )
    limit = next(each for each in limits if not each.holds(columns))
    amounts = [float(term.at(columns)) for term in limit.terms]
    used = [name for term, x in zip(limit.terms, amounts, strict=True) if x for name in term.axes]
    side = (
        f"at most {limit.at_most:.6g}"
        if sum(amounts) > limit.high
        else f"at least {limit.at_least:.6g}"
    )
    return ModelError(
        f"{limit.label} is {side}, and the policy uses {sum(amounts):.6g}: it takes "
        f"{in_brief(actions, action, used)} at {in_brief(states, state, used)}."
    )


def in_brief(space: Space, multi_index: np.ndarray, relevant: Iterable[str] = ()) -> str:
    """A state or an action for a message. Of a large one, the `relevant` variables come first."""
    if len(space.names) <= _MOST_SHOWN:
        return space.describe(multi_index)
    values = space.decode(multi_index)
    names = [name for name in dict.fromkeys([*relevant, *values]) if name in values]
    shown = ", ".join(f"{name}={values[name]!r}" for name in names[:_MOST_SHOWN])
    return f"{shown} and {len(names) - _MOST_SHOWN:,} more"


@piece
def term_value(constraints: Constraints, registers: np.ndarray, term: int, shift: int) -> float:
    """One term, at the state and action in the registers, and `shift` entries on."""
    entry = np.uint64(constraints.terms[term, 1] + shift)
    read, end = np.uint64(constraints.terms[term, 2]), constraints.terms[term, 3]
    while read < end:
        entry += np.uint64(registers[constraints.reads[read, 0]]) * constraints.reads[read, 1]
        read += np.uint64(1)
    return constraints.values[entry]


@piece
def excess(constraints: Constraints, number: int, total: float) -> float:
    """How far a total lies outside a constraint's bounds; 0 inside them."""
    return max(constraints.bounds[number, 0] - total, total - constraints.bounds[number, 1], 0.0)


@piece
def all_hold(constraints: Constraints, registers: np.ndarray, totals: np.ndarray) -> bool:
    """Whether every constraint holds. Each one's sum is left in `totals`."""
    holds, term = True, 0
    for number in range(len(constraints.bounds)):
        total = 0.0
        while term < len(constraints.terms) and constraints.terms[term, 0] == number:
            total += term_value(constraints, registers, term, 0)
            term += 1
        totals[number] = total
        holds &= excess(constraints, number, total) == 0
    return holds
