"""A function that a table would freeze is refused, and a pure one is not."""

import functools
import itertools
import math
import random
import secrets
import threading
import types

import numpy as np
import pytest
from scipy import stats

import wavemdp as wm
from wavemdp.core.support.errors import ImpureRuleError

RARE = 0.001
RNG = np.random.default_rng(0)
CALLS = 0


def declare(rule):
    m = wm.Model(0.9)
    m.state("q", range(6))
    m.event("e", rule, inputs=["q"])
    return m


def drawing_with(draw):
    return lambda q: draw() < RARE


def helper():
    return RNG.normal()


def counting(q):
    global CALLS
    CALLS += 1
    return CALLS % 500 == 0


def toggling():
    on = False

    def rule(q):
        nonlocal on
        on = not on
        return on

    return rule


class Link:
    def __init__(self):
        self.rng, self.sent, self.loss = np.random.default_rng(1), 0, 0.25

    def lost(self, q):
        return self.rng.uniform() < RARE

    def __call__(self, q):
        self.sent += 1
        return self.sent > 100

    def chance(self, q):
        return wm.bernoulli(self.loss)


def holding(thing, use):
    return lambda q: use(thing, q)


IMPURE = {
    "random": lambda q: random.random() < RARE,
    "random, on one input": lambda q: q == 4 and random.gauss(0, 1) > 6,
    "numpy's global generator": lambda q: np.random.rand() < RARE,  # noqa: NPY002
    "scipy": lambda q: int(stats.bernoulli.rvs(1e-9)),
    "a global Generator, in a helper": lambda q: helper() > 6,
    "a Generator in a closure": drawing_with(np.random.default_rng(2).random),
    "a RandomState": drawing_with(np.random.RandomState(2).rand),
    "a Random": drawing_with(random.Random(2).random),
    "a default argument": lambda q, rng=RNG: rng.uniform() < RARE,
    "a partial": functools.partial(lambda rng, q: rng.uniform() < RARE, RNG),
    "a method": Link().lost,
    "a namespace": holding(types.SimpleNamespace(rng=RNG), lambda s, q: s.rng.uniform() < RARE),
    "a new Generator": lambda q: np.random.default_rng().uniform() < 0.01,
    "the system's entropy": lambda q: secrets.randbelow(100) == 0,
    "a random probability": lambda q: wm.bernoulli(random.random()),
    "a cycle": holding(itertools.cycle([0, 1]), lambda turn, q: next(turn)),
    "a count": holding(itertools.count(1), lambda n, q: next(n) % 1000 == 0),
    "a global counter": counting,
    "a toggle": toggling(),
    "an attribute": Link(),
    "a list": holding([], lambda seen, q: seen.append(q) or len(seen) > 50),
    "an array": holding(np.zeros(1), lambda a, q: np.add(a, 1, out=a)[0] > 50),
}


def memoised():
    known = {}
    return lambda q: known.setdefault(q, q * q)


def seeding(q):
    random.seed(q)
    return random.random()


PURE = {
    "lru_cache": functools.lru_cache(lambda q: q % 2),
    "a dict as a cache": memoised(),
    "a log of its calls": holding([], lambda seen, q: seen.append(q) or q),
    "a generator with a fixed seed": lambda q: random.Random(q).random(),
    "the global generator, seeded": seeding,
    "an unused generator": Link().chance,
    "numbers drawn beforehand": holding(RNG.random(6), lambda gains, q: gains[q]),
    "NaN where it cannot happen": lambda q: q or float("nan"),
    "an exception": lambda q: math.sqrt(q - 1),
    "a library": lambda q: float(stats.norm.cdf(q)),
}


@pytest.mark.parametrize("kind", IMPURE)
def test_an_impure_rule_is_refused(kind):
    with pytest.raises(ImpureRuleError, match=r"Event 'e'.*wm\.bernoulli"):
        declare(IMPURE[kind])


@pytest.mark.parametrize("kind", PURE)
def test_a_pure_rule_is_accepted(kind):
    assert "e" in declare(PURE[kind]).declared.tables


def test_every_kind_of_declaration_is_guarded():
    m = declare(lambda q: q)
    for call in m.allow, m.valid, m.stop, *(functools.partial(f, "q") for f in (m.next, m.cost)):
        with pytest.raises(ImpureRuleError):
            call(lambda: random.random() < RARE)


def test_dice_in_another_thread_are_not_the_rules():
    done = threading.Event()

    def throw():
        while not done.is_set():
            random.random()

    (thread := threading.Thread(target=throw)).start()
    try:
        m = wm.Model()
        m.state("q", range(20_000))
        m.cost("c", lambda q: np.sqrt(q))
    finally:
        done.set()
        thread.join()
    assert m.declared.costs == ["c"]
