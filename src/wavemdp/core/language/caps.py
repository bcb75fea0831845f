"""States that count up to a last value, and a note for when that cap shapes the results."""

import numbers
from collections.abc import Mapping
from statistics import fmean

from wavemdp.core.language.declarations import NEXT
from wavemdp.core.language.network import Network
from wavemdp.core.language.space import MOST_SHOWN, bare

_FEWEST_VALUES = 4  # a state with fewer is a flag or a mode, not a count
_LARGE = 0.05  # of the time


def capped(network: Network) -> tuple[str, ...]:
    """The states that count something up to a cap, such as queues and ages.

    Their values are rising numbers, and their next value depends on their present one. Left out
    are a chain that moves by its own matrix, such as a channel, and a state that the library adds,
    such as a controller's `@memory`.
    """
    found, counts = [], dict[int, bool]()  # copies share their values
    for name, values in network.declared.states.items():
        table = network.declared.tables[NEXT + name]
        own_matrix = table.parents == (name,) and table.conditionals is not None
        counting = name in table.parents and not own_matrix and not name.startswith("@")
        if counting and len(values) >= _FEWEST_VALUES:
            if id(values) not in counts:
                ends = values[0], values[-1]
                numeric = all(isinstance(each, numbers.Real) for each in ends)
                counts[id(values)] = numeric and ends[0] < ends[1]
            found += [name] * counts[id(values)]
    return tuple(found)


def cap_notes(network: Network, shares: Mapping[str, float]) -> tuple[str, ...]:
    """A note on the capped states whose `shares` of time at their last value are large."""
    groups: dict[str, list[str]] = {}
    for name in network.derived(capped):
        if shares.get(name, 0) >= _LARGE:
            groups.setdefault(bare(name), []).append(name)
    parts = []
    for stem, names in list(groups.items())[:MOST_SHOWN]:
        who = names[0] if len(names) == 1 else f"{stem} ({len(names):,} copies)"
        lasts = {network.declared.states[name][-1] for name in names}
        last = f", {lasts.pop()}," if len(lasts) == 1 else ""
        share = fmean(shares[name] for name in names)
        parts.append(f"{who} is at its last value{last} {share:.0%} of the time")
    advice = "Unless that cap is real, add values: the figures depend on it."
    return (f"{'; '.join(parts)}. {advice}",) if parts else ()
