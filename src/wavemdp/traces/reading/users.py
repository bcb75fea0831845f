"""Users or links that share a file: telling them apart, and noticing that they take turns."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from wavemdp.traces.reading.measurements import Measurements
from wavemdp.traces.reading.names import caseless, innermost, unitless
from wavemdp.traces.reading.records import Records

_USER_NAME = re.compile(
    r"(src|dst|source|dest|tx|rx|end)?(imsi|imei|c?rnti|ue|user|link|node|device|dev|sta|station|"
    r"client|terminal|sensor|mote|tag|flow|mac|addr|address|sender|vehicle|phone|host|src)"
    r"(id|idx|index|no|nr|num|name|eui|addr|address)?"
)
_LABEL_NAME = re.compile(r".*(id|eui|addr|name)|gw|gateway|cell|pci|channel|direction|source")
RARE_TURNS = 0.02  # of rows; a user's column that changes less often shows users in sequence
MANY_TURNS = 0.4  # of rows; two users in random order change at half of them
FEWEST_JUDGED = 100  # rows, below which only a column's name can show that it names users
MOST_FILES = 10  # that are searched for interleaved users


def user_numbers(keys: Sequence[np.ndarray]) -> np.ndarray | None:
    """Number the combinations of `keys` as they first appear; -1 where one is missing."""
    import pandas as pd

    users = None
    for key in keys:
        codes, distinct = pd.factorize(key)
        if users is not None:
            both = pd.factorize(users * len(distinct) + codes)[0]
            codes = np.where((users < 0) | (codes < 0), -1, both)
        users = codes
    return users


def user_order(users: np.ndarray) -> np.ndarray:
    """The rows of one user after another."""
    # NumPy sorts 16-bit integers by radix, in linear time.
    return np.argsort(users.astype(np.int16) if users.max() < 2**15 else users, kind="stable")


def user_label(keys: Sequence[Measurements], row: int) -> str:
    """The user of a row, as the file spells it."""
    cells = ((key.labels, key.values[row]) for key in keys)
    return ", ".join(labels[int(x)] if labels else f"{x:.15g}" for labels, x in cells)


def names_users(name: str) -> bool:
    """Whether a column is called as users and links usually are.

    >>> names_users("IMSI"), names_users("device.id"), names_users("num_ues")
    (True, True, False)
    """
    spellings = unitless(name), innermost(name), unitless("".join(name.split(".")[-2:]))
    return any(map(_USER_NAME.fullmatch, spellings))


def interleaved_columns(
    records: Records, used: Collection[int], clock: Sequence[int], keep: Sequence[np.ndarray] | None
) -> list[str]:
    """The columns that name users who take turns, judged from the top rows of each file.

    `used` are the columns being read, and `keep` marks each file's selected rows.
    """
    import pandas as pd

    for n, (file, places) in enumerate(
        zip(records.files[:MOST_FILES], records.places, strict=False)
    ):
        head = np.array(file.head, object)
        head = head if keep is None else head[keep[n][: len(head)]]
        if len(head) < 4:
            continue
        codes = {i: pd.factorize(head[:, j])[0] for i, j in places.items()}
        times = codes.get(clock[-1]) if clock else None
        measured = [_ranks(head[:, places[i]]) for i in used if i in places and i not in clock]
        found = [
            records.names[i]
            for i in places
            if i not in (*used, *clock) and _take_turns(records.names[i], codes[i], times, measured)
        ]
        if found:
            return sorted(found, key=lambda name: not names_users(name))
    return []


def user_columns(records: Records) -> list[str]:
    """The columns that are called as users are, and name several in the top rows."""
    named = (i for i, name in enumerate(records.names) if names_users(name))
    return [records.names[i] for i in named if len(set(records.sample(i))) > 1]


def _take_turns(
    name: str, users: np.ndarray, times: np.ndarray | None, measured: list[np.ndarray]
) -> bool:
    rows, count = len(users), len(np.unique(users))
    changed = users[1:] != users[:-1]
    at_once = np.zeros(rows - 1, bool) if times is None else times[1:] == times[:-1]
    share_times = at_once.mean() > 1 / 3 and changed[at_once].mean() > 0.95
    if names_users(name):
        returns = changed.sum() + 1 - count
        return bool(share_times or returns >= max(2, RARE_TURNS * rows))
    if rows < FEWEST_JUDGED or count > rows / 4 or changed.mean() < MANY_TURNS:
        return False
    # Any other column must look like a label, and its rows must be alike among themselves.
    cycles = len(np.unique(users[:-1] * (count + 1) + users[1:])) <= 1.5 * count < count**2
    cycles = cycles and changed.mean() > 0.9
    few_at_once = share_times and count <= 2 / max(1 - at_once.mean(), 1 / rows)
    if not (cycles or few_at_once or _LABEL_NAME.fullmatch(unitless(caseless(name)))):
        return False
    order = user_order(users)
    same = np.diff(users[order]) == 0
    jumps = ((np.abs(np.diff(x[order]))[same].mean(), np.abs(np.diff(x)).mean()) for x in measured)
    return any(0 < apart < 0.7 * together for apart, together in jumps)


def _ranks(cells: np.ndarray) -> np.ndarray:
    """Each cell's place among the sorted values, so that near values have near numbers."""
    import pandas as pd

    numbers = pd.to_numeric(cells, errors="coerce")
    return pd.factorize(cells if np.isnan(numbers).mean() > 0.5 else numbers, sort=True)[0]
