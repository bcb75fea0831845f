"""Declarations in a saved file, which holds each part once however many copies it has."""

import itertools
from collections.abc import Sequence
from typing import Any, get_args

import numpy as np

from wavemdp.core.language.declarations import Addition, Declarations, Test, shown
from wavemdp.core.language.joining import JOINED, extend, include
from wavemdp.core.language.rules import TRUTH


def own_entries(declared: Declarations) -> dict[str, object]:
    """The model's own entries and the additions, so that copies are saved once."""
    own: dict[str, object] = {"additions": declared.additions, "start": declared.start}
    for name in JOINED:
        entries = getattr(declared, name)
        added = {place for each in declared.additions for place in each.spans.get(name, ())}
        left = [entry for place, entry in enumerate(entries) if place not in added]
        own[name] = {key: entries[key] for key in left} if isinstance(entries, dict) else left
    return own


def rejoined(additions: Sequence[Addition] = (), **own: Any) -> Declarations:
    """Put the model's own entries back between those of its additions.

    Format 1 has no additions: its parts are among the model's own entries. It gives the kind
    of a test only in its key, as in "allow#test3".
    """
    declared, given = Declarations(), Declarations(**own)
    if "test_kinds" not in own:
        given.test_kinds = {
            key: kind
            for kind in get_args(Test)
            for key in given.tables
            if key.startswith(f"{kind}#test")
        }
    waiting = {name: iter(getattr(given, name)) for name in JOINED}

    def fill(name: str, length: int | None) -> None:
        mine, theirs = getattr(declared, name), getattr(given, name)
        more = itertools.islice(waiting[name], None if length is None else length - len(mine))
        extend(mine, {key: theirs[key] for key in more} if isinstance(mine, dict) else more)

    for each in additions:
        for name, span in each.spans.items():
            fill(name, span.start)
        include(declared, each.members, each.numbered, each.pooled)
    for name in JOINED:
        fill(name, None)
    declared.start = given.start
    _verify(declared, given)
    return declared


def _verify(whole: Declarations, own: Declarations) -> None:
    """Check the entries of a file that no part has checked. Kernels follow indices blindly."""

    def fits(key: str, size: int) -> bool:
        return len(whole.values(key)) == size > 0

    for key, table in own.tables.items():
        _require(fits(key, len(table.values)), key)
        _require(all(map(fits, table.parents, table.rows.data.shape)), key)
    for key, total in own.totals.items():
        _require(all(map(fits, total.parents, map(len, total.steps))), key)
    for name, terms in own.measures.items():
        tables = {id(t.values): t for t in (whole.tables[key] for term in terms for key in term)}
        _require(all(terms) and all(np.isfinite(t.values).all() for t in tables.values()), name)
    for key, kind in own.test_kinds.items():
        _require(tuple(whole.tables[key].values) == TRUTH and kind in get_args(Test), key)
    for name, start in own.start.items():
        _require(all(i in range(len(whole.states[name])) and p > 0 for i, p in start.items()), name)
    copied = [*own.groups.values(), *(each for copies in own.copies for each in copies)]
    for keys in *copied, *(limit.keys for limit in own.limits), own.states, own.actions:
        _require(all(isinstance(key, str) and len(whole.values(key)) for key in keys), "a name")
    _require(all(name in whole.measures for name in own.costs + own.durations), "the costs")
    _require(set(own.hidden) <= whole.states.keys(), "hide")
    _require(all(map(whole.is_event, own.observed)), "observe")
    _require(own.sees.keys() <= whole.actions.keys(), "sees")


def _require(holds: object, name: str) -> None:
    if not holds:
        raise ValueError(f"the entry for {shown(name)!r} is inconsistent")
