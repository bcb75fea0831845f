"""Limits that pairs of neighbours imply.

If no two of three users may send together, at most one of them sends. Holding only the pairs on
average would let each send half of the time, so the clique gives a much tighter bound.
"""

import math

from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.language.declarations import is_private, shown
from wavemdp.core.language.limits import Constraint
from wavemdp.core.language.network import Network


def tightened_limits(network: Network) -> list[tuple[str, Constraint]]:
    """The limits with their names. Each "at most one of these two" grows into a maximal clique."""
    found, pairs = list[tuple[str, Constraint]](), list[tuple[str, str]]()
    terms: dict[str, Tensor] = {}
    neighbours: dict[str, set[str]] = {}
    for declared, limit in zip(network.declared.limits, network.limits, strict=True):
        one_of_two = (len(limit.terms), limit.at_least, limit.at_most) == (2, -math.inf, 1)
        if one_of_two and all(set(term.data.flat) <= {0, 1} for term in limit.terms):
            first, second = declared.keys
            pairs.append((first, second))
            terms |= zip(declared.keys, limit.terms, strict=True)
            neighbours.setdefault(first, set()).add(second)
            neighbours.setdefault(second, set()).add(first)
        else:
            found.append((str(declared), limit))
    places, cliques = {key: place for place, key in enumerate(terms)}, dict[tuple[str, ...], None]()
    for first, second in pairs:
        clique, common = [first, second], neighbours[first] & neighbours[second]
        while common:
            clique.append(min(common, key=places.__getitem__))
            common &= neighbours[clique[-1]]
        cliques[tuple(sorted(clique, key=places.__getitem__))] = None
    for keys in cliques:
        name = f"{' + '.join(_name(network, key) for key in keys)} at most 1"
        found.append((name, Constraint(name, [terms[key] for key in keys], -math.inf, 1)))
    return found


def _name(network: Network, key: str) -> str:
    """A part's metric has a private key, which lacks the part's number."""
    owner = network.owners.get(key)
    return shown(key) + (owner.suffix if owner and is_private(key) else "")
