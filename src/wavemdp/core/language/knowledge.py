"""What a policy knows: hidden states, observed events, and what each local action sees."""

from collections.abc import Callable, Iterable, Sequence

from wavemdp.core.language.declarations import Declarations, is_private, shown
from wavemdp.core.language.space import bare, folded
from wavemdp.core.support.errors import ModelError


def to_hide(declared: Declarations, names: Sequence[str]) -> list[str]:
    """The states behind some names that are not yet hidden."""
    keys = _members(declared, "hide", names, declared.states.__contains__, "a state of this model")
    return _without(keys, declared.hidden)


def to_observe(declared: Declarations, names: Sequence[str]) -> list[str]:
    """The events behind some names that are not yet observed."""
    kind = "an event. To report a state or a metric, declare an event that reads it"
    keys = _members(declared, "observe", names, declared.is_event, kind)
    return _without(keys, declared.observed)


def require_first_belief(declared: Declarations) -> None:
    """Refuse a hidden state with no start, since a plan would count on knowing its first value."""
    for key in declared.hidden:
        if key not in declared.start:
            name = bare(key) if key in declared.groups.get(bare(key), ()) else key
            raise ModelError(
                f"The hidden state {name!r} has no start, which is the policy's first belief. Give "
                f"it one with start({name}={{value: probability, ...}}), or one value if that is "
                "known."
            )


def views(declared: Declarations) -> dict[str, tuple[str, ...]]:
    """For each local action, the states that it sees. An input stands for its source."""
    found, hidden = {}, set(declared.hidden)
    for action in declared.sees:
        states = []
        for key in declared.seen(action):
            while is_private(key) and "#input" in key:
                (key,) = declared.tables[key].parents
            if key in hidden:
                raise ModelError(f"Action {action!r} sees {key!r}, which is hidden.")
            if key not in declared.states:
                raise ModelError(
                    f"Action {action!r} sees {shown(key)!r}, which is not a state. To see it a "
                    "slot later, keep it in a state."
                )
            states.append(key)
        found[action] = tuple(dict.fromkeys(states))
    return found


def facts(declared: Declarations) -> dict[str, str]:
    """The hidden states, observed events, local actions and duration in words, where declared."""
    found = {"hidden": _listed(declared.hidden), "observed": _listed(declared.observed)}
    seen = {
        action: _listed(bare(shown(n)) if bare(action) != action else shown(n) for n in names)
        for action, names in declared.sees.items()
    }
    found["local"] = "; ".join(f"{a} sees {text or 'nothing'}" for a, text in folded(seen).items())
    for ((key,),) in (declared.measures[name] for name in declared.durations):
        found["duration"] = (
            f"reads {_listed(map(shown, declared.tables[key].parents)) or 'nothing'}"
        )
    return {name: text for name, text in found.items() if text}


def _members(
    declared: Declarations, call: str, names: Sequence[str], fits: Callable[[str], bool], kind: str
) -> list[str]:
    if not names:
        raise ModelError(f"{call} needs one or more names.")
    keys = []
    for name in names:
        members = declared.members(call, name)
        if not all(map(fits, members)):
            raise ModelError(f"Cannot {call} {name!r}: it is not {kind}.")
        keys += members
    return keys


def _without(keys: Iterable[str], known: Iterable[str]) -> list[str]:
    known = set(known)
    return [key for key in dict.fromkeys(keys) if key not in known]


def _listed(names: Iterable[str]) -> str:
    return ", ".join(folded(dict.fromkeys(names, "")))
