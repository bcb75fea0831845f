"""Realistic queueing models, each written twice: as rules, and as matrices for an oracle.

Every model pays its backlog plus `weight` times its power, and has the metrics power, air and loss.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

import wavemdp as wm


class Queueing(NamedTuple):
    model: wm.Model
    P: sparse.csr_array  # (actions x states, states)
    tables: dict  # of "cost" and each metric, (actions, states)


def _finish(m, weight, shape, actions, slot):
    """`slot(action, *state arrays)` gives the backlog, the power and (chance, loss, *next)."""
    m.cost("energy", lambda power: weight * power)
    m.metric("air", lambda power: power > 0)
    states, size = np.indices(shape).reshape(len(shape), -1), int(np.prod(shape))
    blocks, rows = [], []
    for action in actions:
        backlog, power, outcomes = slot(action, *states)
        block, lost = sparse.csr_array((size, size)), np.zeros(size)
        for chance, loss, *reached in outcomes:
            chance = chance * np.ones(size)
            places = np.arange(size), np.ravel_multi_index(reached, shape)
            block, lost = (
                block + sparse.csr_array((chance, places), (size, size)),
                lost + chance * loss,
            )
        blocks.append(block)
        rows.append(np.broadcast_arrays(backlog + weight * power, power, power > 0, lost))
    tables = dict(zip(["cost", "power", "air", "loss"], np.array(rows).swapaxes(0, 1), strict=True))
    return Queueing(m, sparse.vstack(blocks, "csr"), tables)


def _coin(chance):
    return (1, chance), (0, 1 - chance)


def single(levels, load, weight, rates=(0, 0.9)):
    """One queue whose chance of a departure is chosen; the power is its square."""
    top, arrival = levels - 1, load * max(rates)
    m = wm.Model()
    m.state("q", range(levels))
    m.action("mu", rates)
    m.event("a", wm.bernoulli(arrival))
    m.event("d", lambda mu, q: wm.bernoulli(mu * (q > 0)))
    m.next("q", lambda q, a, d: min(q - d + a, top))
    m.cost("backlog", lambda q: q)
    m.metric("power", lambda mu: mu * mu)
    m.metric("loss", lambda q, a, d: q - d + a > top)

    def slot(mu, q):
        after = [(p * r, np.maximum(q - d, 0) + a) for a, p in _coin(arrival) for d, r in _coin(mu)]
        return q, mu * mu, [(p, n > top, np.minimum(n, top)) for p, n in after]

    return _finish(m, weight, (levels,), rates, slot)


def rate_control(levels, load, weight):
    return single(levels, load, weight, (0, 0.3, 0.6, 0.9))


def never_idle(levels, load, weight):
    """Its slowest rate still serves, so policies can drift between a full and an empty queue."""
    return single(levels, load, weight, (0.1, 0.5, 0.9))


def faded(levels, load, weight, channels=4):
    """One queue on a channel that walks among levels of quality, with two powers."""
    top, quality = levels - 1, np.linspace(0.15, 0.95, channels)
    walk = 0.1 * (np.eye(channels, k=1) + np.eye(channels, k=-1))
    walk += np.diag(1 - walk.sum(axis=1))
    arrival, gain = load * quality.mean(), {0: 0, 0.4: 0.7, 1: 1}
    m = wm.Model()
    m.state("q", range(levels))
    m.chain("h", walk)
    m.action("watts", list(gain))
    m.event("a", wm.bernoulli(arrival))
    m.event("d", lambda watts, h, q: wm.bernoulli(gain[watts] * quality[h] * (q > 0)))
    m.next("q", lambda q, a, d: min(q - d + a, top))
    m.cost("backlog", lambda q: q)
    m.metric("power", lambda watts: watts)
    m.metric("loss", lambda q, a, d: q - d + a > top)

    def slot(watts, q, h):
        outcomes = []
        for a, p in _coin(arrival):
            for d, r in _coin(gain[watts] * quality[h]):
                n = np.maximum(q - d, 0) + a
                for move, s in (-1, 0.1), (0, 0.8), (1, 0.1):
                    reached = np.minimum(n, top), np.clip(h + move, 0, channels - 1)
                    outcomes.append((p * r * s, n > top, *reached))
        return q, watts, outcomes

    return _finish(m, weight, (levels, channels), gain, slot)


def tandem(levels, load, weight):
    """Two queues in a row, each switched on or off. A full second queue blocks the first."""
    top, arrival = levels - 1, 0.6 * load
    m = wm.Model()
    m.state("x", range(levels))
    m.state("y", range(levels))
    m.action("first", [0, 1])
    m.action("second", [0, 1])
    m.event("a", wm.bernoulli(arrival))
    m.event("moved", lambda first, x, y: wm.bernoulli(0.7 * first * (x > 0 and y < top)))
    m.event("left", lambda second, y: wm.bernoulli(0.6 * second * (y > 0)))
    m.next("x", lambda x, a, moved: min(x - moved + a, top))
    m.next("y", lambda y, moved, left: y + moved - left)
    m.cost("backlog", lambda x, y: x + 2 * y)
    m.metric("power", lambda first, second: (first + second) / 2)
    m.metric("loss", lambda x, a, moved: x - moved + a > top)

    def slot(on, x, y):
        outcomes = []
        for a, p in _coin(arrival):
            for moved, r in _coin(0.7 * on[0]):
                moved = moved * ((x > 0) & (y < top))
                for left, s in _coin(0.6 * on[1]):
                    n, behind = x - moved + a, y + moved - left * (y > 0)
                    outcomes.append((p * r * s, n > top, np.minimum(n, top), behind))
        return x + 2 * y, sum(on) / 2, outcomes

    return _finish(m, weight, (levels, levels), [(0, 0), (0, 1), (1, 0), (1, 1)], slot)


def polling(levels, load, weight, places=2):
    """A server for two queues, which loses a slot when it switches. With one place it does not."""
    top, service = levels - 1, (0.8, 0.6)
    arrival = load / (1 / 0.8 + 1 / 0.6)
    m = wm.Model()
    m.state("x", range(levels))
    m.state("y", range(levels))
    m.state("at", range(places))
    m.action("serve", [None, 0, 1])
    m.event(
        "ready", lambda serve, at: -1 if serve is None or (places > 1 and serve != at) else serve
    )
    for i, name in enumerate("xy"):
        m.event(f"a{name}", wm.bernoulli(arrival))
        m.event(f"d{name}", lambda ready, i=i: wm.bernoulli(service[i] * (ready == i)))
        inputs = [name, f"a{name}", f"d{name}"]
        m.next(name, lambda q, a, d: min(max(q - d, 0) + a, top), inputs=inputs)
    m.next("at", lambda at, serve: at if serve is None else serve % places)
    m.cost("backlog", lambda x, y: x + y)
    m.metric("power", lambda serve: serve is not None)
    m.metric("loss", lambda x, ax, dx: x - dx + ax > top)

    def slot(serve, x, y, at):
        def queue(q, i):
            chance = service[i] * (serve == i) * ((at == i) | (places == 1))
            moves = [(a, d, p * r) for a, p in _coin(arrival) for d, r in _coin(chance)]
            return [(p, np.maximum(q - d, 0) + a) for a, d, p in moves]

        there = at if serve is None else 0 * at + serve % places
        outcomes = [
            (p * r, n > top, np.minimum(n, top), np.minimum(k, top), there)
            for p, n in queue(x, 0)
            for r, k in queue(y, 1)
        ]
        return x + y, float(serve is not None), outcomes

    return _finish(m, weight, (levels, levels, places), [None, 0, 1], slot)


def priority(levels, load, weight):
    return polling(levels, load, weight, places=1)


def linear_programme(case, tolerance=1e-10, seconds=np.inf, method="highs", **budgets):
    """The least long-run cost within budgets, by HiGHS; None if it fails."""
    actions, size = case.tables["cost"].shape
    balance = (sparse.vstack([sparse.eye_array(size)] * actions) - case.P).T
    found = linprog(
        case.tables["cost"].ravel(),
        [case.tables[name].ravel() for name in budgets] or None,
        list(budgets.values()) or None,
        sparse.vstack([balance, np.ones((1, actions * size))]),
        np.append(np.zeros(size), 1),
        method=method,
        options={f"{side}_feasibility_tolerance": tolerance for side in ("primal", "dual")}
        | {"time_limit": seconds},
    )
    return found.fun if found.success else None


KINDS = [single, rate_control, never_idle, faded, tandem, priority, polling]


def drawn(seed, most_levels=3000):
    """A seeded model of the family, its description, and its budgets (half have none)."""
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    most = {faded: most_levels / 3}.get(kind, most_levels)
    most = max(most**0.5, 12) if kind in (tandem, priority, polling) else most
    levels = round(10 * (most / 10) ** rng.random())
    load = float(rng.choice([round(rng.uniform(0.1, 1.1), 2), 0.99, 1], p=[0.8, 0.1, 0.1]))
    weight = float(rng.choice([0, 1, 10, 100, 300, 1000]))
    budgets = {}
    if seed // len(KINDS) % 2:
        budgets = {str(rng.choice(["power", "air"])): round(rng.uniform(0.3, 1.3) * load * 0.8, 3)}
        budgets = {"power": max(*budgets.values(), 0.02)} if kind is never_idle else budgets
    return kind(levels, load, weight), f"{kind.__name__}({levels}, {load}, {weight})", budgets


def fault(case, budgets):
    """What is wrong with wavemdp's long-run optimum beside HiGHS's, if anything."""
    result = wm.solve(case.model, criterion="average", subject_to=budgets)
    least = linear_programme(case, **budgets) or linear_programme(case, 1e-8, **budgets)
    least = least or linear_programme(case, 1e-9, method="highs-ipm", **budgets)
    if abs(result.gain - least) > result.error_bound + 1e-6 * least:  # HiGHS's own accuracy
        return f"{result.gain} is not within {result.error_bound} of {least}"
    if result.error_bound > 1e-6 * max(least, 1) and not result.notes:
        return f"the bound {result.error_bound} is loose"
    for name, budget in budgets.items():
        if result.metrics[name] > budget * (1 + 1e-7):
            return f"{name} is {result.metrics[name]}, over {budget}"
    return None
