"""What a fit found, in words."""

from collections.abc import Collection, Mapping

from wavemdp.core.factors.tables import Table
from wavemdp.core.language.declarations import NEXT, shown
from wavemdp.core.structure import Structure
from wavemdp.fitting.costs.terms import CostForm
from wavemdp.fitting.dataset import COPY, ENDED, JOINT
from wavemdp.fitting.dynamics.nodes import Node
from wavemdp.fitting.dynamics.search import LocalStructure
from wavemdp.fitting.evidence import THIN

_MOST_TERMS = 12  # listed in one note
_NEARLY_ALL = 0.9  # of the states


def dynamics_notes(
    structure: Structure, learned: Mapping[Node, LocalStructure], tables: Mapping[str, Table]
) -> list[str]:
    """Each variable's parents, and what shares its counts."""
    titles = {NEXT + name: name for name in structure.states.names if JOINT not in tables}
    titles |= {JOINT: "the whole next state", ENDED: "the end of an episode"}
    notes = [
        f"{title} depends on {_listed(structure, tables[key].parents)}"
        for key, title in titles.items()
        if key in tables
    ]
    for node, local in learned.items():
        names = [titles[copy.get(node.key, node.key)] for copy in node.copies]
        if len(names) > 1:
            verb = "differ in" if COPY in local.parents else "share"
            notes.append(f"{', '.join(names)} {verb} their probabilities")
        if local.increments and names[0] not in local.strong:
            notes.append(f"levels of {', '.join(names)} share their increments")
    return notes


def cost_note(structure: Structure, form: CostForm, per_pair: bool, rewards: bool) -> str:
    """What the widest terms of the cost read."""
    scopes = {frozenset(scope) for scope in form.scopes()} - {frozenset()}
    widest = sorted(f"({_listed(structure, s)})" for s in scopes if not any(s < t for t in scopes))
    if len(widest) > _MOST_TERMS:
        widest[_MOST_TERMS - 1 :] = [f"{len(widest) - _MOST_TERMS + 1} more"]
    parts = [f"terms in {', '.join(widest)}"] if widest else []
    parts += ["a correction for each state and action"] if per_pair else []
    return f"the {'reward' if rewards else 'cost'} has {' and '.join(parts) or 'one value'}"


def evidence_notes(thin_share: float, rows: int) -> list[str]:
    """What to say about thin evidence."""
    if not thin_share:
        return []
    note = f"evidence is thin (an action with under {THIN} samples) in {thin_share:.1%} of states"
    return [note] + [f"too few samples ({rows:,}) to say much"] * (thin_share > _NEARLY_ALL)


def _listed(structure: Structure, names: Collection[str]) -> str:
    states = structure.states.names
    order = [*states, *structure.actions.names, *(NEXT + name for name in states), ENDED]
    return ", ".join(shown(name) for name in order if name in names) or "nothing"
