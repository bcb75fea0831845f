import gymnasium
import numba
import numpy as np
import pytest
from scipy import stats

import wavemdp as wm
from wavemdp.core.stepping import take_step
from wavemdp.sampling.packed import compile_packed
from wavemdp.sampling.source import ModelSource


@numba.njit
def wander(simulator, registers, state, spots, allowed, rows):
    for step, spot in enumerate(spots):
        options = allowed[state]
        action = options[1 + int(spot * options[0])]
        _, cost, reached, ended, following = take_step(simulator, registers, action)
        rows[step, 0], rows[step, 1], rows[step, 2] = state, action, cost
        rows[step, 3] = len(allowed) if ended else reached
        state = following
    return len(spots), state


def with_random_product_cost():
    part = wm.Model()
    part.state("level", range(3))
    part.action("push", [0, 1])
    part.allow(lambda level, push: level < 2 or not push)
    part.input("storm", [0, 1])
    part.event("slips", lambda storm: wm.bernoulli(0.2 + 0.5 * storm))
    part.next("level", lambda level, push, slips: max(level + push - slips, 0))
    part.metric("strain", lambda next_level, slips: next_level + slips / 2)
    m = wm.Model(discount=0.9)
    m.event("storm", wm.bernoulli(0.3))
    m.add(part, copies=2)
    m.cost("joint", wm.product("strain"))
    m.cost("repairs", lambda storm: {0: 0.5, 4 * storm + 1: 0.5})
    m.stop(lambda storm, level_0: wm.bernoulli(0.1 * storm * level_0))
    return m


@pytest.mark.parametrize(
    "build",
    [
        lambda: wm.models.multi_access(buffer_levels=3, channel_levels=2, channel_memory=0.5),
        lambda: wm.models.arq(buffer_size=2, max_attempts=2),
        lambda: wm.from_gymnasium(gymnasium.make("FrozenLake-v1"), discount=0.9),
        with_random_product_cost,
    ],
)
@pytest.mark.parametrize("most_costs", [1, 1 << 14])
def test_packed_slots_follow_the_matrices(build, most_costs, monkeypatch):
    monkeypatch.setattr("wavemdp.sampling.packed._MOST_COSTS", most_costs)
    model, rng, steps = build(), np.random.default_rng(0), 300_000
    P, costs = exact = wm.to_matrices(model)
    assert compile_packed(model.network, True)
    allowed = np.column_stack([exact.allowed.sum(axis=1), (~exact.allowed).argsort(axis=1)])
    source, rows = ModelSource(model, rng, 3), np.empty((steps, 4))

    def run(steps, piece, simulator, registers, state, live):
        return wander(simulator, registers, state, rng.random(steps), allowed, piece)

    monkeypatch.setattr("wavemdp.core.stepping.run", run)
    for piece in np.split(rows, 3):
        source.drive(piece, len(piece))
    assert source.samples == steps

    (states, actions), reached = rows[:, :2].T.astype(int), rows[:, 3].astype(int)
    counts = np.zeros((*costs.shape, len(costs) + 1))
    np.add.at(counts, (states, actions, reached), 1)
    chances = np.stack([each.toarray() for each in P], axis=1)
    chances = np.dstack([chances, (1 - chances.sum(axis=2)).round(12)])
    visits = counts.sum(axis=2)
    assert ((visits > 0) == exact.allowed).all()
    law = stats.binom(visits[..., None], chances.clip(0, 1))
    assert min(law.cdf(counts).min(), law.sf(counts - 1).min()) > 1e-7
    errors = rows[:, 2] - costs[states, actions]
    for pair in np.argwhere(exact.allowed)[::5]:
        own = errors[(states == pair[0]) & (actions == pair[1])]
        assert abs(own.mean()) <= 5 * own.std() / np.sqrt(len(own)) + 1e-9


def test_the_general_simulator_takes_over_when_a_word_is_too_short():
    m = wm.Model(discount=0.5)
    m.state("level", range(16))
    m.next("level", lambda level: (level + 1) % 16)
    for i in range(20):
        m.event(f"noise_{i}", lambda level: {0: 0.5, 1 + level % 2: 0.5})
        m.cost(f"cost_{i}", lambda noise, level: noise + level, inputs=[f"noise_{i}", "level"])
    assert compile_packed(m.network, True) is None
    values = wm.learn(m, method="q", samples=100_000, seed=0).values
    assert np.asarray(values) == pytest.approx(np.asarray(wm.solve(m).values), rel=0.01)


def test_restarts_are_uniform_over_many_valid_states():
    model = wm.models.arq(terminals=3)
    states = ModelSource(model, np.random.default_rng(0), 1).collect(40_000).states
    ranks = model.network.states.ranks(states)
    assert len(ranks) == 3
    for rank in ranks.values():
        assert stats.chisquare(np.bincount(rank, minlength=41)).pvalue > 1e-4
