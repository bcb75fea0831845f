"""The one search of a directed graph whose nodes are names."""

from collections.abc import Callable, Iterable


def reachable(seeds: Iterable[str], following: Callable[[str], Iterable[str]]) -> dict[str, None]:
    """The seeds and all that `following` leads to from them, as the keys of a dict, depth first.

    >>> list(reachable("a", {"a": "bc", "b": "a", "c": ""}.__getitem__))
    ['a', 'c', 'b']
    """
    found, waiting = dict[str, None](), list(seeds)
    while waiting:
        if (key := waiting.pop()) not in found:
            found[key] = None
            waiting += following(key)
    return found
