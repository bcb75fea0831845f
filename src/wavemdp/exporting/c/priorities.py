"""A score policy in C: its parts' priorities, and the greedy choice among them.

This is the algorithm of `core.policies.greedy`, on the same tables and in whole numbers.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wavemdp.core.policies.constraints import Constraints
from wavemdp.core.policies.greedy import Classes
from wavemdp.core.policies.scores import ScorePolicy
from wavemdp.core.support.flat import ArrayPool
from wavemdp.exporting.c.writer import Writer, integer_type

_SUM_BITS = 60  # of a limit's total; an int64_t then holds its distance from any bound
_NEARLY_WHOLE = 1e-6  # bounds were widened for rounding, by less than this

_RANKING = """
/* One term of a sum, such as a limit's, at the present state and action. */
static inline $sum $term(const $controller *c, int32_t term, int32_t offset)
{
    int32_t entry = $term_first(term) + offset, read;
    for (read = $term_reads(term); read < $term_reads(term + 1); read++)
        entry += (int32_t)c->index[$read_variable(read)] * $read_stride(read);
    return $amount(entry);
}

/* How far a total lies outside a limit. */
static inline $sum $excess(int32_t limit, $sum total)
{
    if (total < $low(limit)) return $low(limit) - total;
    return total > $high(limit) ? total - $high(limit) : 0;
}

/* Work out every limit's total. Returns whether all limits hold. */
static inline int32_t $all_hold($controller *c)
{
    int32_t i, hold = 1;
    for (i = 0; i < $limits; i++) c->total[i] = 0;
    for (i = 0; i < $terms; i++) c->total[$term_limit(i)] += $term(c, i, 0);
    for (i = 0; i < $limits; i++) hold &= $excess(i, c->total[i]) == 0;
    return hold;
}

/* A move gives one part another action than its rest. */
static inline void $make($controller *c, int32_t move)
{
    int32_t i;
    for (i = move * $writes; i < (move + 1) * $writes; i++)
        c->index[$write_variable(i)] = ($index)$write_value(i);
}

/* Make a move unless it worsens a limit, takes the last limit's total over `top` or, if it must
 * mend a limit, improves none. */
static inline int32_t $attempt($controller *c, int32_t move, int32_t must_mend, $sum top)
{
    int32_t first = $part_terms($part(move)), end = $part_terms($part(move) + 1);
    int32_t i, worse = 0, better = 0;
    $index before[$room_for_writes];
    for (i = first; i < end; i++) {
        int32_t limit = $term_limit($touched(i));
        c->trial[limit] = c->total[limit];
    }
    for (i = first; i < end; i++) c->trial[$term_limit($touched(i))] -= $term(c, $touched(i), 0);
    for (i = 0; i < $writes; i++) before[i] = c->index[$write_variable(move * $writes + i)];
    $make(c, move);
    for (i = first; i < end; i++) c->trial[$term_limit($touched(i))] += $term(c, $touched(i), 0);
    for (i = first; i < end; i++) {
        int32_t limit = $term_limit($touched(i));
        $sum change = $excess(limit, c->trial[limit]) - $excess(limit, c->total[limit]);
        worse |= change > 0 || (limit == $limits - 1 && c->trial[limit] > top);
        better |= change < 0;
    }
    if (worse || (must_mend && !better)) {
        for (i = 0; i < $writes; i++) c->index[$write_variable(move * $writes + i)] = before[i];
        return 0;
    }
    for (i = first; i < end; i++) {
        int32_t limit = $term_limit($touched(i));
        c->total[limit] = c->trial[limit];
    }
    c->moved[$part(move)] = c->key[move];
    return 1;
}

/* Whether move a comes before move b: by priority, and then by number. */
static inline int32_t $precedes(const $controller *c, int32_t a, int32_t b)
{
    return c->key[a] > c->key[b] || (c->key[a] == c->key[b] && a < b);
}

/* Put all parts at rest, order the allowed moves, and make those that mend a broken limit.
 * Returns the number of moves in the order. */
static inline int32_t $rank($controller *c, int32_t option)
{
    int32_t move, i, j, gap, count = 0;
    for (i = 0; i < $moves * $writes; i++) c->index[$write_variable(i)] = ($index)$write_rest(i);
    for (move = 0; move < $moves; move++) {
        int32_t entry = $move_first(move) + option * $move_step(move), key;
        for (i = move * $reads; i < (move + 1) * $reads; i++)
            entry += (int32_t)c->index[$move_variable(i)] * $move_stride(i);
        key = $priority(entry);
        c->key[move] = ($key)key;
        c->moved[$part(move)] = 0;
        if (key == $forced) $make(c, move); /* its part may not rest */
        else if (key > 0) c->order[count++] = ($move)move;
    }
    for (gap = 1; gap < count / 3;) gap = 3 * gap + 1;
    for (; gap > 0; gap /= 3) /* Shell's sort */
        for (i = gap; i < count; i++) {
            move = (int32_t)c->order[i];
            for (j = i; j >= gap && $precedes(c, move, (int32_t)c->order[j - gap]); j -= gap)
                c->order[j] = c->order[j - gap];
            c->order[j] = ($move)move;
        }
    if (!$all_hold(c))
        for (i = 0; i < count; i++) $attempt(c, (int32_t)c->order[i], 1, $no_top);
    return count;
}
"""
_HIGHEST = """
/* Go down the priorities, and take every gain that fits. Returns whether the limits hold. */
static inline int32_t $choose($controller *c)
{
    int32_t i, count = $rank(c, 0);
    for (i = 0; i < count && (int32_t)c->key[c->order[i]] >= $gaining; i++) {
        int32_t move = (int32_t)c->order[i];
        if ($upgrades || !c->moved[$part(move)]) $attempt(c, move, 0, $no_top);
    }
    return $all_hold(c);
}
"""
_BEST_TOTAL = """
/* Go down at most *steps priorities, losses included, for one class of the total. Returns the best
 * score met while the total was in that class, and leaves the steps that led there in *steps. */
static inline int64_t $walk($controller *c, int32_t option, int32_t *steps)
{
    int32_t i, count = $rank(c, option), end = count < *steps ? count : *steps;
    int64_t gained = 0, best = INT64_MIN, top = $class_high(option);
    for (i = 0; i < $parts; i++) gained += $gain((int32_t)c->moved[i]);
    for (i = 0;; i++) {
        int64_t total = c->total[$limits - 1];
        int32_t move, before;
        if (total >= $class_low(option) && total <= top) {
            int64_t score = gained + $term(c, $terms, (int32_t)total);
            if (score > best) best = score, *steps = i;
        }
        if (i == end) return best;
        move = (int32_t)c->order[i];
        if (total >= top && (int32_t)c->key[move] < $gaining) return best;
        before = (int32_t)c->moved[$part(move)];
        if (($upgrades || !before) && $attempt(c, move, 0, top))
            gained += $gain((int32_t)c->key[move]) - $gain(before);
    }
}

/* Try each class of the total, and repeat the best try. Returns whether the limits hold. */
static inline int32_t $choose($controller *c)
{
    int32_t option, i, chosen = $classes - 1, length = 0;
    int64_t best = INT64_MIN;
    for (option = 0; option < $classes; option++) {
        int32_t steps = $moves;
        int64_t score = $walk(c, option, &steps);
        if (score == INT64_MIN || !$all_hold(c)) continue;
        for (i = 1; i < $score_terms; i++) score += $term(c, $terms + i, option);
        if (score > best) best = score, chosen = option, length = steps;
    }
    $walk(c, chosen, &length);
    return $all_hold(c);
}
"""


class Choice(NamedTuple):
    """The C that sets the action variables of a controller `c`, once its tables are written."""

    fields: list[str]  # that it needs in the controller
    code: str  # a template whose `$choose(c)` returns whether the limits hold
    words: dict[str, object]  # for that template


def score_choice(writer: Writer, policy: ScorePolicy, places: Mapping[str, int]) -> Choice:
    """Add the tables of a score policy. Value indices are at their `places` in `c->index`."""
    greedy, pool = policy.compiled(places), ArrayPool()
    limits, total, moves = greedy.constraints, greedy.total, len(greedy.firsts)
    firsts, bounds = _whole_limits(limits, pool)
    gains, score_firsts = _whole_scores(total, len(policy.scores), pool)
    # The terms of the scores follow those of the limits.
    starts = [*limits.terms[:, 2], *(len(limits.reads) + total.scores.terms[:, 2])]
    reads = np.concatenate([limits.reads, total.scores.reads])
    narrow = abs(bounds).max(initial=0) < 1 << 29 and not policy.total
    wide = "int32_t" if narrow else "int64_t"
    tables: dict[str, ArrayLike] = {
        "priority": greedy.keys,
        "part": greedy.parts,
        "move_first": greedy.firsts,
        "move_step": total.steps,
        "move_variable": greedy.reads[:, :moves].T,
        "move_stride": greedy.reads[:, moves:-1].T,
        "write_variable": greedy.writes[:, 0].T,
        "write_value": greedy.writes[:, 1].T,
        "write_rest": greedy.writes[:, 2].T,
        "part_terms": greedy.touched_starts,
        "touched": greedy.touched,
        "term_limit": limits.terms[:, 0],
        "term_first": firsts + score_firsts,
        "term_reads": [*starts, len(reads)],
        "read_variable": reads[:, 0],
        "read_stride": reads[:, 1],
    }
    words: dict[str, object] = {name: writer.getter(name, data) for name, data in tables.items()}
    sums = {"amount": pool.joined(np.int64), "low": bounds[:, 1], "high": bounds[:, 2]}
    if policy.total:
        sums |= {"gain": gains, "class_low": total.spans[:, 0], "class_high": total.spans[:, 1]}
    words |= {name: writer.getter(name, data, wide) for name, data in sums.items()}
    key, move = (f"{integer_type(0, most).name}_t" for most in (greedy.forced, moves))
    words |= {"sum": wide, "key": key, "move": move, "room_for_writes": len(greedy.writes) or 1}
    words |= {"moves": moves, "reads": len(greedy.reads), "writes": len(greedy.writes)}
    words |= {"limits": len(bounds), "terms": len(firsts), "score_terms": len(score_firsts)}
    words |= {"parts": len(policy.scores), "classes": len(total.spans)}
    words["no_top"] = "INT32_MAX" if narrow else "INT64_MAX"
    words |= {"forced": greedy.forced, "gaining": greedy.gaining}
    words["upgrades"] = int(greedy.upgrades)
    fields = [
        f"{wide} total[{len(bounds) or 1}], trial[{len(bounds) or 1}];",
        f"{key} key[{moves or 1}], moved[{len(policy.scores)}];",
        f"{move} order[{moves or 1}];",
    ]
    return Choice(fields, _RANKING + (_BEST_TOTAL if policy.total else _HIGHEST), words)


def _whole_limits(limits: Constraints, pool: ArrayPool) -> tuple[list[int], np.ndarray]:
    """Add the terms to the pool. Returns where each begins, and each limit's (reach, low, high).

    No total exceeds the reach. A limit with fractions is scaled by the largest power of two that
    fits, which rounds a total by far less than its bounds were widened.
    """
    owned: list[list[np.ndarray]] = [[] for _ in limits.bounds]
    for limit, term in zip(limits.terms[:, 0].tolist(), _terms(limits), strict=True):
        owned[limit].append(term)
    firsts, bounds = [], []
    for terms, declared in zip(owned, limits.bounds, strict=True):
        reach = sum(float(abs(term).max()) for term in terms)
        given = declared.clip(-2 * reach, 2 * reach) if reach else np.sign(declared)
        whole = abs(given - given.round()).max() < _NEARLY_WHOLE and reach < 2**_SUM_BITS
        scale = 1.0 if whole and not any((term % 1).any() for term in terms) else _scale(reach)
        firsts += [pool.add((term * scale).round().astype(np.int64)) for term in terms]
        low, high = given * scale
        bounds.append((math.ceil(reach * scale), math.ceil(low), math.floor(high)))
    return firsts, np.array(bounds, np.int64).reshape(-1, 3)


def _whole_scores(total: Classes, parts: int, pool: ArrayPool) -> tuple[np.ndarray, list[int]]:
    """The gain of each key, and where the terms of the scores begin, once added to the pool.

    A plan's scores are multiples of one power of two, so nothing is rounded.
    """
    gains, terms = np.nan_to_num(total.gains, posinf=0), _terms(total.scores)
    scale = _scale(parts * abs(gains).max() + sum(abs(term).max() for term in terms))
    every = (np.concatenate([gains, total.scores.values]) * scale).round().astype(np.int64)
    unit = np.gcd.reduce(every) or 1
    gains, *terms = ((each * scale).round().astype(np.int64) // unit for each in (gains, *terms))
    return gains, list(map(pool.add, terms))


def _terms(sums: Constraints) -> list[np.ndarray]:
    """The values of each term."""
    starts = np.unique(sums.terms[:, 1])
    tables = dict(zip(starts.tolist(), np.split(sums.values, starts[1:]), strict=False))
    return [tables[first] for first in sums.terms[:, 1].tolist()]


def _scale(reach: float) -> float:
    return 2.0 ** (_SUM_BITS - math.frexp(reach)[1])
