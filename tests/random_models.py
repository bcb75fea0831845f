"""Random small models, each with an interpreter that calls its rules directly."""

import itertools
from collections import defaultdict

import numpy as np

import wavemdp as wm


class Drawn:
    """A model with shared events, next-value parents, masks, invalid states and stops.

    With `faulty`, some next rules fail on some inputs, and invalid states may be entered.
    """

    def __init__(self, seed, faulty=False):
        self.rng = rng = np.random.default_rng(seed)
        self.model = m = wm.Model(discount=0.8)
        self.states = {f"s{i}": rng.integers(1, 4) for i in range(rng.integers(1, 5))}
        self.actions = {f"a{i}": rng.integers(2, 4) for i in range(rng.integers(0, 3))}
        self.sizes = self.states | self.actions
        self.rules, self.costs, self.valid, self.allow, self.stop = [], [], [], [], []
        for name, size in self.states.items():
            m.state(name, range(size))
        for name, size in self.actions.items():
            m.action(name, range(size))
        fresh = [name for name in self.states if rng.random() < 0.3]
        pool = [name for name in self.sizes if name not in fresh]
        tied = self.some([name for name in self.states if name not in fresh], 2)
        tied = tied if len(tied) == 2 and rng.random() < 0.7 else []
        if tied:
            self.test(m.valid, self.valid, tied, lambda low, high: low <= high)
        for name in self.actions:
            reads = [name, *self.some([other for other in self.sizes if other != name], 2)]
            table = rng.random([self.sizes[each] for each in reads]) < 0.7
            table[0] = True
            if rng.random() < 0.5:
                self.test(m.allow, self.allow, reads, lambda *at, table=table: table[at])
        for i in range(rng.integers(0, 4)):
            self.sizes[f"e{i}"] = rng.integers(2, 4)
            self.declare(m.event, f"e{i}", f"e{i}", self.some(pool, 2), self.sizes[f"e{i}"])
            pool.append(f"e{i}")
        for name in sorted(
            rng.permutation(list(self.states)).tolist(), key=lambda n: n in tied[:1]
        ):
            reads = [] if name in fresh else self.some(pool, 3)
            cap = f"next_{tied[1]}" if name in tied[:1] and not faulty else None
            reads = [*(each for each in reads if each != cap), cap] if cap else reads
            self.declare(m.next, name, f"next_{name}", reads, self.states[name], cap, faulty)
            self.sizes[f"next_{name}"] = self.states[name]
            pool += [] if name in fresh else [f"next_{name}"]
        for _ in range(rng.choice([0, 0, 1, 2])):
            self.test(m.stop, self.stop, self.some(pool, 2), lambda *at: sum(at) == 2)
        for i in range(rng.integers(1, 4)):
            self.cost(f"c{i}")

    def some(self, names, most):
        return self.rng.permutation(list(names)).tolist()[: self.rng.integers(0, most + 1)]

    def test(self, declare, kept, reads, rule):
        declare(rule, inputs=reads)
        kept.append((reads, rule))

    def declare(self, declare, name, key, reads, size, cap=None, faulty=False):
        rng, shape = self.rng, [self.sizes[each] for each in reads]
        weights = rng.random((*shape, size))
        weights *= weights >= weights.max(axis=-1, keepdims=True) * rng.choice([0.4, 0.4, 1])
        broken = np.asarray(rng.random(shape) < 0.05 * faulty)
        broken[(0,) * len(shape)] = False

        def rule(*at):
            outcomes = defaultdict(float)
            for value, weight in enumerate(weights[at] / weights[at].sum()):
                outcomes[min(value, at[-1]) if cap else value] += weight
            return {99: 1.0} if broken[at] else outcomes

        declare(name, rule, inputs=reads)
        self.rules.append((key, reads, rule))

    def cost(self, name):
        """A product of one to three tables, written as a product over unlike parts."""
        factors, parts = [], []
        for _ in range(self.rng.integers(1, 4)):
            reads = self.some(self.sizes, 3)
            table = self.rng.normal(size=[self.sizes[each] for each in reads])
            parts.append(part := wm.Model())
            for each in reads:
                part.input(each, range(self.sizes[each]))
            part.metric(f"{name}_factor", lambda *at, table=table: table[at], inputs=reads)
            factors.append((reads, table))
        self.model.add(parts)
        self.model.cost(name, wm.product(f"{name}_factor"))
        self.costs.append(factors)

    @staticmethod
    def holds(tests, values):
        return [rule(*(values[name] for name in reads)) for reads, rule in tests]

    def enumerate(self):
        """(P, costs, ending): transitions that go on, mean costs, and transitions that end.

        Returns None if a fault can be reached.
        """

        def grid(sizes):
            return [dict(zip(sizes, at, strict=True)) for at in np.ndindex(*sizes.values())]

        states = [each for each in grid(self.states) if all(self.holds(self.valid, each))]
        numbers = {tuple(each.values()): i for i, each in enumerate(states)}
        actions = grid(self.actions)
        # A rule that no cost or stop rule depends on may fail in a slot that stops.
        needed = {name for reads, _ in self.stop for name in reads}
        needed |= {name for factors in self.costs for reads, _ in factors for name in reads}
        for key, reads, _ in reversed(self.rules):
            needed |= set(reads) if key in needed else set()
        P = np.zeros((2, len(actions), len(states), len(states)))
        costs = np.full((len(states), len(actions)), np.inf)
        for (s, state), (a, action) in itertools.product(enumerate(states), enumerate(actions)):
            if not all(self.holds(self.allow, state | action)):
                continue
            paths, costs[s, a] = [(state | action, 1.0)], 0
            for key, reads, rule in self.rules:
                paths = [
                    (values | ({"failed": key, key: 0} if value == 99 else {key: value}), p * q)
                    for values, p in paths
                    for value, q in rule(*(values[name] for name in reads)).items()
                    if q > 0
                ]
                if any(values.get("failed") in needed for values, _ in paths):
                    return None
            for values, p in paths:
                reached = numbers.get(tuple(values[f"next_{name}"] for name in self.states))
                stops = any(self.holds(self.stop, values))
                if not stops and (reached is None or "failed" in values):
                    return None
                P[int(stops), a, s, reached or 0] += p
                for factors in self.costs:
                    entries = [table[tuple(values[n] for n in reads)] for reads, table in factors]
                    costs[s, a] += p * np.prod(entries)
        return P[0], costs, P[1]


def value_iteration(P, costs, discount):
    """Optimal Q-values of dense matrices."""
    values = np.zeros(len(costs))
    while True:
        q = costs + discount * (P @ values).T
        if abs(q.min(axis=1) - values).max() < 1e-13:
            return q
        values = q.min(axis=1)
