"""Finding the parts of a structure: variables that meet others only through limits and chains."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from wavemdp.core.factors.tables import closure, linked
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.language.declarations import NEXT
from wavemdp.core.language.space import Space
from wavemdp.core.structure import Structure

MOST_PAIRS = 1 << 20  # of one part, which the planner solves at tens of prices


@dataclass(eq=False)
class Member:
    """One part: its variables, with the shared chains that it reads, and its costs."""

    states: list[str] = field(default_factory=list)
    actions: list[str] = field(default_factory=list)
    factors: list[str] = field(default_factory=list)  # the tables of its terms of the costs
    costs: list[str] = field(default_factory=list)  # the named costs that are wholly its own


@dataclass(frozen=True, eq=False)
class Kind:
    """Parts that are copies of each other, and the structure of the first."""

    structure: Structure
    members: list[Member]


def kinds_of(whole: Structure) -> list[Kind]:
    """The parts, by kind. There are none unless the structure falls into several small ones."""
    members = _members(whole) if whole.known and not whole.can_stop else []
    sizes = {**whole.states.variables, **whole.actions.variables}
    pairs = (Space({n: sizes[n] for n in (*m.states, *m.actions)}).size for m in members)
    if len(members) < 2 or max(pairs) > MOST_PAIRS:
        return []
    places = {
        name: (kind, copy, place)
        for kind, copies in enumerate(whole.twins)
        for copy, names in enumerate(copies)
        for place, name in enumerate(names)
    }
    alike: dict[object, list[Member]] = {}
    for member in members:
        following = [NEXT + name for name in member.states]
        names = *member.states, *member.actions
        copies = {places[name][:2] for name in names if name in places}
        # Copies are alike if the same variables and tables of the whole complete them.
        roles = tuple(places[name][::2] if name in places else name for name in names)
        shared = whole.shared.intersection(whole.behind([*following, *member.factors]))
        key = (roles, shared) if len(copies) == 1 else member
        alike.setdefault(key, []).append(member)
    return [Kind(_structure(whole, each[0]), each) for each in alike.values()]


def _members(whole: Structure) -> list[Member]:
    """Variables are in one part if a rule reads them together, unless no action moves them."""
    blocks = [(block.names, {*block.names, *block.parents}) for block in whole.blocks]
    terms = [(name, keys, whole.roots(keys)) for name in whole.costs for keys in whole.terms[name]]
    moved = {*whole.actions.names, *(name for each in whole.states.valid for name in each.axes)}
    while more := [n for names, read in blocks if read & moved for n in names if n not in moved]:
        moved.update(more)
    scopes = [*(read for _, read in blocks), *(read for *_, read in terms)]
    scopes += [set(each.axes) for each in (*whole.states.valid, *whole.allow_rules)]
    scopes += [{name} for name in whole.actions.names]
    groups = linked({place: scope & moved or scope for place, scope in enumerate(scopes) if scope})
    reads = [set[str]().union(*(scopes[place] for place in group)) for group in groups]
    chains = {name: read for read in reads if not read & moved for name in read}
    used = {name for read in reads if read & moved for name in read - moved}
    members, owners = list[Member](), dict[str, Member]()
    for read in sorted(reads, key=lambda read: not read & moved):
        if read & moved or used.isdisjoint(read):
            names = whole.in_order(read.union(*(chains[name] for name in read - moved)))
            states = [name for name in names if name in whole.states.variables]
            members.append(Member(states, list(names[len(states) :])))
            owners = dict.fromkeys(names, members[-1]) | owners
    paid: dict[str, set[Member]] = {}
    for name, keys, read in terms:
        owner = owners[min(read & moved or read)] if read else members[0]
        owner.factors += keys
        paid.setdefault(name, set()).add(owner)
    for name, (owner, *others) in paid.items():
        owner.costs += [] if others else [name]
    return members


def _structure(whole: Structure, member: Member) -> Structure:
    names = {*member.states, *member.actions}

    def own(tests: Iterable[Tensor]) -> Sequence[Tensor]:
        return [each for each in tests if names.issuperset(each.axes)]

    return Structure(
        Space(
            {name: whole.states.variables[name] for name in member.states}, own(whole.states.valid)
        ),
        Space({name: whole.actions.variables[name] for name in member.actions}),
        own(whole.allow_rules),
        nodes=closure(whole.nodes, [NEXT + name for name in member.states]),
        depends=whole.depends,
        terms={"cost": [member.factors]},
        costs=("cost",),
    )
