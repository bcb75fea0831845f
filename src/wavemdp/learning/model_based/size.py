"""Refusing a network whose fit could not be solved, before any sample is spent on it."""

import numpy as np

from wavemdp.core.factors.tables import Table
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.language.declarations import NEXT
from wavemdp.core.language.network import Network
from wavemdp.core.operator.bellman import MOST_PAIRS, footprint
from wavemdp.core.source import check_listable
from wavemdp.core.structure import Structure
from wavemdp.core.support import memory
from wavemdp.core.support.errors import ModelError, count
from wavemdp.fitting.assembly import assembled
from wavemdp.learning.parts.split import kinds_of


def needs_parts(structure: Structure, like: Network | None) -> bool:
    """Whether a network must be learned part by part. Raises if it cannot be learned at all."""
    try:
        _require_solvable(structure, like)
    except ModelError as error:
        if kinds_of(structure):
            return True
        if structure.known:
            error.add_note("Nor does it fall into parts that meet only through limits and chains.")
        raise
    return False


def _require_solvable(structure: Structure, like: Network | None) -> None:
    """Raise unless a model over these variables fits in memory to be solved.

    It is taken to be as hard as `like`. Without that, no variable is taken to be memoryless.
    """
    states, actions = structure.states, structure.actions
    check_listable(actions)
    job = f"{count(states.size)} states with {count(actions.size)} actions"
    remedy = "Use fewer variables or levels."
    if like is None:
        remedy += (
            " Or give structure=, if the network has parts, or variables drawn anew in each slot."
        )
    if states.size * actions.size > MOST_PAIRS:
        raise ModelError(
            f"{job} are too many to fit and solve: the limit is {MOST_PAIRS:,} pairs. {remedy}"
        )
    if like is None:
        unchanged = {
            NEXT + name: Table(name, values, Tensor((name,), np.arange(len(values))))
            for name, values in states.variables.items()
        }
        like = assembled(structure, unchanged, [[Tensor((), np.array(0.0))]]).network
    memory.require(footprint(like), f"Solving a fit of {job}", remedy)
