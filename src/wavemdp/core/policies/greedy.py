"""The kernels that choose a joint action from the scores of each part's actions.

Every part begins at rest. A *move* gives one part another of its actions, and its *key* in a state
is the rank of the score that it gains, among all gains in all states. Whole-number keys are sorted
in linear time. Key 0 marks a move that is not allowed, and `forced` the move that a part makes at
the outset because it may not rest.
"""

from typing import NamedTuple

import numpy as np

from wavemdp.core.policies.constraints import Constraints, all_hold, excess, term_value
from wavemdp.core.support.compiling import kernel
from wavemdp.core.support.dispatch import piece
from wavemdp.core.support.flat import add_parent

# The rows of a workspace: each move's key, the moves in order, a spare for sorting, the key of
# each part's move, the action before a trial move, and the counts of a digit's values.
KEYS, _ORDER, _SPARE, _MOVED, _BEFORE, _COUNTS = range(6)
_DIGIT_BITS = 8  # of the radix sort; its counts then stay in the first-level cache
_BLOCK = 64  # keys that are counted at once in the search for the last tie


class Classes(NamedTuple):
    """A `TotalChoice` laid out over registers. The total is the sum of the last constraint."""

    spans: np.ndarray  # (classes, 2); no rows if the policy has no total
    steps: np.ndarray  # (moves,) how far each move's table lies from one class to the next
    gains: np.ndarray  # of each key; 0 for key 0
    scores: Constraints  # the payoff by the total, and then the scores at rest by its class


class Greedy(NamedTuple):
    """A `ScorePolicy` laid out over registers. A part's moves are neighbours."""

    keys: np.ndarray  # the tables of all moves, over the states that their parts read
    firsts: np.ndarray  # (moves,) where each move's table begins
    reads: np.ndarray  # a `read_column` for each state that they read
    parts: np.ndarray  # (moves,) the part that each belongs to
    writes: np.ndarray  # (most action variables, 3, moves): register, value, value at rest
    gaining: int  # the least key of a positive gain
    forced: int  # above all other keys
    constraints: Constraints
    touched: np.ndarray  # the terms that read each part's actions, part after part
    touched_starts: np.ndarray  # (parts + 1,)
    total: Classes
    upgrades: bool  # whether a part's later move replaces its earlier one
    fewest: int  # if the constraints only bound a count of two-action parts, its bounds; else -1
    most: int


def workspace(runs: int, width: int) -> np.ndarray:
    """Scratch for some runs. `width` is at least the numbers of moves and of action variables."""
    return np.zeros((runs, _COUNTS + 1, max(width, 1 << _DIGIT_BITS)), np.uint32)


@kernel
def read_keys(greedy: Greedy, registers: np.ndarray, work: np.ndarray) -> None:
    """Look up each move's key in the current state."""
    _read_keys(greedy, registers, work, 0)


@piece
def _read_keys(greedy: Greedy, registers: np.ndarray, work: np.ndarray, option: int) -> None:
    keys = work[KEYS][: len(greedy.firsts)]
    for move in range(len(keys)):
        keys[move] = greedy.firsts[move]
    for move in range(len(keys) if option else 0):
        keys[move] += option * greedy.total.steps[move]
    for read in range(len(greedy.reads)):
        add_parent(keys, greedy.reads[read], registers)
    for move in range(len(keys)):
        keys[move] = greedy.keys[keys[move]]


@kernel
def choose(greedy: Greedy, registers: np.ndarray, work: np.ndarray, totals: np.ndarray) -> bool:
    """Write the action to the registers, and return whether it meets every constraint.

    `totals` is scratch of shape (2, constraints).
    """
    if greedy.most >= 0:
        return _take_highest(greedy, registers, work[KEYS][: len(greedy.firsts)])
    return _take_best(greedy, registers, work, totals)


@piece
def _count_from(keys: np.ndarray, least: int) -> np.int64:
    count, bound = np.int32(0), np.uint32(least)
    for move in range(len(keys)):  # 32 bits throughout, which doubles the vector units' rate
        count = np.int32(count + np.int32(keys[move] >= bound))
    return np.int64(count)


@piece
def _take_highest(greedy: Greedy, registers: np.ndarray, keys: np.ndarray) -> bool:
    """What `_take_in_order` does under one count, several times as fast, since nothing is sorted.

    Bisection finds the lowest key that is served. The actions lie in consecutive registers.
    """
    wanted = min(max(_count_from(keys, greedy.gaining), greedy.fewest), greedy.most)
    low, high, above = 1, greedy.forced, _count_from(keys, greedy.forced)
    feasible = above <= wanted
    while high - low > 1:  # `above` keys reach `high`, and no more than are wanted
        middle = (low + high) // 2
        count = _count_from(keys, middle)
        if count > wanted:
            low = middle
        else:
            high, above = middle, count
    ties, end = wanted - above, 0  # so many at `low` are served, and they all come before `end`
    while end < len(keys):
        block = keys[end : end + _BLOCK]
        tied = _count_from(block, low) - _count_from(block, low + 1)
        if tied >= ties:
            break
        ties, end = ties - tied, end + len(block)
    while ties > 0 and end < len(keys):
        ties, end = ties - (keys[end] == low), end + 1
    actions = registers[greedy.writes[0, 0, 0] :]
    values, rests = greedy.writes[0, 1], greedy.writes[0, 2]
    for move in range(len(keys)):
        value, rest = values[move], rests[move]
        actions[move] = value if keys[move] + (move < end) > low else rest
    return feasible and ties == 0


@piece
def _take_best(greedy: Greedy, registers: np.ndarray, work: np.ndarray, totals: np.ndarray) -> bool:
    """Try each class of the total, if there is one, and then repeat the best try."""
    classes, moves = len(greedy.total.spans), len(greedy.firsts)
    best, chosen, length, feasible = -np.inf, classes - 1, 0 if classes else moves, False
    for turn in range(classes + 1):
        option = turn if turn < classes else chosen
        if classes:
            _read_keys(greedy, registers, work, option)
        steps = moves if turn < classes else length
        feasible, score, steps = _take_in_order(greedy, registers, work, totals, option, steps)
        if turn < classes and feasible and score > -np.inf:
            for term in range(1, len(greedy.total.scores.terms)):
                score += term_value(greedy.total.scores, registers, term, option)
            if score > best:
                best, chosen, length = score, option, steps
    return feasible


@piece
def _take_in_order(
    greedy: Greedy,
    registers: np.ndarray,
    work: np.ndarray,
    totals: np.ndarray,
    option: int,
    steps: int,
) -> tuple[bool, float, int]:
    """Go down the keys twice: to mend broken constraints, and then for every gain that fits.

    The second pass ends after `steps` keys. In a class `option` of a total (else -1), it also
    takes losses. Returns whether all constraints hold and, of the steps that left the total in
    its class, the best sum of gains and payoff, and how many steps that took.
    """
    keys, order, moved, moves = work[KEYS], work[_ORDER], work[_MOVED], len(greedy.firsts)
    count, total, last = 0, greedy.total, len(greedy.constraints.bounds) - 1
    for move in range(moves):
        moved[greedy.parts[move]] = 0
        for variable in range(len(greedy.writes)):
            registers[greedy.writes[variable, 0, move]] = greedy.writes[variable, 2, move]
    for move in range(moves):
        order[count] = move
        count += 0 < keys[move] < greedy.forced
        if keys[move] == greedy.forced:
            for variable in range(len(greedy.writes)):
                registers[greedy.writes[variable, 0, move]] = greedy.writes[variable, 1, move]
    _sort_descending(work, count, greedy.forced)
    feasible = all_hold(greedy.constraints, registers, totals[0])
    gained, best, best_steps = 0.0, -np.inf, 0
    top = total.spans[option, 1] + 0.5 if option >= 0 else np.inf
    for mending in range(0 if feasible else 1, -1, -1):
        end = count if mending else min(count, steps)
        for place in range(end + 1):
            wanting = False  # whether the total could still rise within its class
            if option >= 0 and not mending and totals[0, last] < top:
                reached = int(totals[0, last] + 0.5)
                score = gained + term_value(total.scores, registers, 0, reached)
                if reached >= total.spans[option, 0] and score > best:
                    best, best_steps = score, place
                wanting = reached < total.spans[option, 1]
            if place == end or not (mending or wanting or keys[order[place]] >= greedy.gaining):
                break
            move, part = order[place], greedy.parts[order[place]]
            if (mending or greedy.upgrades or not moved[part]) and _try(
                greedy, registers, move, mending, np.inf if mending else top, work, totals
            ):
                if option >= 0:
                    gained += total.gains[keys[move]] - total.gains[moved[part]]
                moved[part] = keys[move]
    return feasible or all_hold(greedy.constraints, registers, totals[0]), best, best_steps


@piece
def _try(
    greedy: Greedy,
    registers: np.ndarray,
    move: int,
    must_mend: int,
    top: float,
    work: np.ndarray,
    totals: np.ndarray,
) -> bool:
    """Make a move unless it worsens a constraint or, if it `must_mend`, improves none.

    Nor may it take the last constraint's sum over `top`.
    """
    constraints, writes, part = greedy.constraints, greedy.writes, greedy.parts[move]
    terms = greedy.touched[greedy.touched_starts[part] : greedy.touched_starts[part + 1]]
    now, trial = totals[0], totals[1]
    for term in terms:
        trial[constraints.terms[term, 0]] = now[constraints.terms[term, 0]]
    for term in terms:
        trial[constraints.terms[term, 0]] -= term_value(constraints, registers, term, 0)
    for variable in range(len(writes)):
        work[_BEFORE, variable] = registers[writes[variable, 0, move]]
    for variable in range(len(writes)):
        registers[writes[variable, 0, move]] = writes[variable, 1, move]
    for term in terms:
        trial[constraints.terms[term, 0]] += term_value(constraints, registers, term, 0)
    worse = better = False
    for term in terms:
        number = constraints.terms[term, 0]
        old, new = (
            excess(constraints, number, now[number]),
            excess(constraints, number, trial[number]),
        )
        worse, better = worse | (new > old), better | (new < old)
        worse |= number == len(constraints.bounds) - 1 and trial[number] > top
    if worse or (must_mend and not better):
        for variable in range(len(writes)):
            registers[writes[variable, 0, move]] = work[_BEFORE, variable]
        return False
    for term in terms:
        now[constraints.terms[term, 0]] = trial[constraints.terms[term, 0]]
    return True


@piece
def _sort_descending(work: np.ndarray, count: int, bound: int) -> None:
    """A stable radix sort of the first `count` moves in order, by keys below `bound`."""
    keys, order, spare, counts = work[KEYS], work[_ORDER], work[_SPARE], work[_COUNTS]
    shift, last = 0, (1 << _DIGIT_BITS) - 1
    while bound >> shift:
        digits, placed = min(bound >> shift, last) + 1, 0
        for digit in range(digits):
            counts[digit] = 0
        for place in range(count):
            spare[place] = order[place]
            counts[keys[order[place]] >> shift & last] += 1
        for digit in range(digits - 1, -1, -1):
            counts[digit], placed = placed, placed + counts[digit]
        for place in range(count):
            digit = keys[spare[place]] >> shift & last
            order[counts[digit]] = spare[place]
            counts[digit] += 1
        shift += _DIGIT_BITS


@kernel
def decide_each(greedy: Greedy, rows: np.ndarray, work: np.ndarray, totals: np.ndarray) -> int:
    """Decide in each row of registers. Returns the first that breaks a constraint, or -1."""
    for row in range(len(rows)):
        read_keys(greedy, rows[row], work)
        if not choose(greedy, rows[row], work, totals):
            return row
    return -1
