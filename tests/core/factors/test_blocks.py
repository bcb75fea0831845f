"""Merged blocks and lists of distributions, against closed forms and dense arrays."""

import numpy as np
import queues
from scipy import stats

from wavemdp.core.factors.blocks import merge
from wavemdp.core.factors.tables import Conditionals, Table, identity
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.operator import Operator


def event(chances):
    drawn = Conditionals.from_dense(np.array([chances]))
    return Table("event", range(len(chances)), Tensor((), np.array(0)), drawn)


def function(parents, rows):
    return Table("function", range(rows.max() + 1), Tensor(parents, rows))


def dense(block):
    return block.conditionals.matrix(len(block.outcomes)).toarray()[block.rows.data]


def test_a_sum_of_many_coins_takes_few_entries():
    tables = {"sum0": event([0.7, 0.3])}
    for n in range(1, 40):
        tables[f"coin{n}"] = event([0.7, 0.3])
        tables[f"sum{n}"] = function((f"sum{n - 1}", f"coin{n}"), np.indices((n + 1, 2)).sum(0))
    block = merge(tables, ["sum39"], 100)
    np.testing.assert_allclose(dense(block), stats.binom.pmf(range(41), 40, 0.3))
    assert merge(tables, ["sum39"], 50) is None


def test_long_distributions_in_any_order_add_up():
    rng = np.random.default_rng(0)
    chances, rows = rng.dirichlet(np.ones(3000)), rng.integers(200, size=(5, 3000))
    block = merge({"e": event(chances), "y": function(("x", "e"), rows)}, ["y"], 1 << 20)
    np.testing.assert_allclose(dense(block), [np.bincount(row, chances, 200) for row in rows])


def test_joint_outcomes_may_outnumber_any_integer():
    values = np.array([0, 99_999])
    tables = {"e": event(np.full(100_000, 1e-5)), "x": identity("e", range(100_000))}
    tables |= {f"y{n}": function(("e",), values[np.arange(100_000) >> n & 1]) for n in range(5)}
    block = merge(tables, list(tables)[1:], 1 << 20)
    bits = np.arange(100_000)[:, None] >> np.arange(5) & 1
    assert (block.outcomes == np.column_stack([np.arange(100_000), values[bits]])).all()


def test_distinct_keeps_the_first_of_each_distribution():
    rng = np.random.default_rng(0)
    rows = rng.integers(3, size=(2000, 6)) + np.eye(6)[0]
    rows /= rows.sum(axis=1, keepdims=True)
    distinct, numbers = Conditionals.from_dense(rows).distinct()
    firsts = np.sort(np.unique(rows, axis=0, return_index=True)[1])
    assert (distinct.matrix(6).toarray() == rows[firsts]).all()
    assert (rows[firsts][numbers] == rows).all()


def test_a_queue_stays_one_step_when_its_pieces_are_as_large(monkeypatch):
    monkeypatch.setattr("wavemdp.core.factors.blocks._MOST_ENTRIES", 100)
    case = queues.rate_control(300, 0.5, 1)
    operator = Operator.of(case.model.network)
    assert len(operator.program.steps) == 1
    assert abs(operator.program.matrix()[operator.rows.reshape(-1)] - case.P).max() < 1e-15
