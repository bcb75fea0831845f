"""How the declarations of parts join those of the whole model, under new keys."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from wavemdp.core.language.declarations import NEXT, Addition, Declarations, Measure, Part

# The fields to which parts only ever append. A start, by contrast, can be set again.
JOINED = [each.name for each in fields(Declarations) if each.init and each.name != "start"]


def include(
    whole: Declarations, members: Sequence[Declarations], numbered: bool, pooled: bool
) -> None:
    """Add parts, with `_0`, `_1`, ... after their names if they are `numbered`.

    Learners share samples among `pooled` parts. A clash of names changes nothing.
    """
    added = Declarations()
    bound = {id(each): each.with_inputs_bound() for each in dict.fromkeys(members)}
    local_names = {key: each.names() for key, each in bound.items()}
    serial = len(whole.tables) + len(whole.inputs)  # differs for each call that adds any
    groups: dict[str, list[str]] = {}
    sums: dict[str, Measure] = {}
    for number, member in enumerate(members):
        part, suffix = bound[id(member)], f"_{number}" if numbered else ""
        local = *part.states, *part.tables, *part.inputs
        names = {key: f"{key}/{serial}.{number}" for key in local}
        names |= {name: name + suffix for name in local_names[id(member)]}
        _take(added, part, suffix, names)
        if not numbered:
            added.parts += [
                replace(each, names={key: names[was] for key, was in each.names.items()})
                for each in part.parts
            ]
            continue
        # A next value that the part leaves to the whole is not the part's own.
        lacking = {NEXT + name for name in part.states} - part.tables.keys()
        own = {key: names[key] for key in names if key not in lacking} if lacking else names
        added.parts.append(Part(part, suffix, own))
        for name, keys in _bare_names(part, local_names[id(member)]):
            groups.setdefault(name, []).extend(names[key] for key in keys)
        for name in part.measures:
            stem, _, digits = name.rpartition("_")
            if not (digits.isdigit() and stem in part.measures):
                sums.setdefault(name, []).extend(added.measures[name + suffix])
    added.claim(groups, sums)
    added.groups |= groups
    added.measures |= sums
    if pooled:
        variables = [*members[0].states, *members[0].actions]
        added.copies.append([[each.key(name) for name in variables] for each in added.parts])
    whole.claim([*added.names(), *added.groups], added.measures)
    spans = {}
    for name in JOINED:
        mine, theirs = getattr(whole, name), getattr(added, name)
        spans[name] = range(len(mine), len(mine) + len(theirs))
        extend(mine, theirs)
    whole.start |= added.start
    whole.parts += added.parts
    whole.additions.append(Addition(members, numbered, pooled, spans))


def extend(entries: dict[str, object] | list[object], more: Any) -> None:
    """Append to one of the `JOINED` fields."""
    if isinstance(entries, dict):
        entries.update(more)
    else:
        entries.extend(more)


def _bare_names(part: Declarations, names: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """The names that gather the copies of a part, each with the keys that it gathers.

    Those of the part's own copies are left out, since `x_0` will mean the `x` of copy 0.
    """
    inner = {key for keys in part.groups.values() for key in keys}
    yield from ((name, [name]) for name in names if name not in inner)
    yield from part.groups.items()


def _take(whole: Declarations, part: Declarations, suffix: str, names: Mapping[str, str]) -> None:
    """Add one part, whose keys become those in `names`."""

    def keys(local: Iterable[str]) -> list[str]:
        return [names[key] for key in local]

    of_copy = f" of copy {suffix[1:]}" if suffix else ""
    whole.states |= {names[name]: values for name, values in part.states.items()}
    whole.actions |= {names[name]: values for name, values in part.actions.items()}
    for key, table in part.tables.items():
        rows = table.rows.renamed(names)
        whole.tables[names[key]] = replace(table, label=table.label + of_copy, rows=rows)
    for key, total in part.totals.items():
        whole.totals[names[key]] = total.renamed(names)
    for key, (values, candidates) in part.inputs.items():
        own = [name + suffix for name in candidates if suffix]
        whole.inputs[names[key]] = (values, own + candidates)
    for name, terms in part.measures.items():
        whole.measures[name + suffix] = [keys(term) for term in terms]
    for name, members in part.groups.items():
        whole.groups[name + suffix] = keys(members)
    for limit in part.limits:
        renamed = tuple(keys(limit.keys))
        whole.limits.append(replace(limit, label=limit.label + of_copy, keys=renamed))
    whole.test_kinds |= {names[key]: kind for key, kind in part.test_kinds.items()}
    whole.costs += [name + suffix for name in part.costs]
    whole.durations += [name + suffix for name in part.durations]
    whole.hidden += keys(part.hidden)
    whole.observed += keys(part.observed)
    whole.sees |= {names[action]: keys(part.seen(action)) for action in part.sees}
    whole.start |= {names[name]: start for name, start in part.start.items()}
    whole.copies += [[keys(each) for each in copies] for copies in part.copies]
