import gymnasium
import numpy as np
import pytest

import wavemdp as wm
from wavemdp.core.source import LogSource
from wavemdp.learning.baselines.dqn import QNetwork

METHODS = ["q", "double-q", "weighted-double-q", "distributed-q", "dqn", "myopic", "link", "neql"]


def random_log(rows, states=3, actions=3, seed=0):
    rng = np.random.default_rng(seed)
    here, there = rng.integers(states, size=(2, rows))
    chosen, ended = rng.integers(actions, size=rows), rng.random(rows) < 0.1
    return wm.Log(here, chosen, rng.normal(size=rows), there, terminated=ended, discount=0.8)


def samples(log):
    flat = log.space.index
    return zip(
        flat(log.states), log.actions, log.costs, flat(log.next_states), log.terminated, strict=True
    )


def tables(log, method, **options):
    """The reported table after each row."""
    curve = wm.learning_curve(log, range(1, len(log) + 1), method=method, seed=0, **options)
    return [np.asarray(result.q) for result in curve]


def queue():
    m = wm.Model(discount=0.7)
    m.state("queue", range(4))
    m.action("send", [False, True])
    m.allow(lambda send, queue: queue > 0 or not send)
    m.event("arrived", wm.bernoulli(0.4))
    m.next("queue", lambda queue, send, arrived: min(queue - send + arrived, 3))
    m.cost("waiting", lambda queue, send: queue**2 / 4 + 1.6 * send)
    return m


@pytest.mark.parametrize(
    ("step_size", "rate"),
    [
        ("rescaled", lambda n: 1 / (1 + 0.2 * (n - 1))),
        ("harmonic", lambda n: 0.5 / n),
        (0.3, lambda n: 0.3),
    ],
)
def test_q_is_equation_2(step_size, rate):
    log, q, visits = random_log(200), np.zeros((3, 3)), np.zeros((3, 3))
    for s, a, cost, to, ended in samples(log):
        visits[s, a] += 1
        alpha = rate(visits[s, a])
        q[s, a] = (1 - alpha) * q[s, a] + alpha * (cost + 0.8 * q[to].min() * (not ended))
    assert np.asarray(wm.learn(log, method="q", step_size=step_size).q) == pytest.approx(q)


def picked_by_one_valued_by_other(own, other):
    return other[own.argmin()]


def weighted(own, other):
    gap = abs(other[own.argmin()] - other[own.argmax()])
    trust = gap / (0.5 + gap)
    return trust * own.min() + (1 - trust) * other[own.argmin()]


@pytest.mark.parametrize(
    ("method", "options", "ahead"),
    [("double-q", {}, picked_by_one_valued_by_other), ("weighted-double-q", {"c": 0.5}, weighted)],
)
def test_double_estimators_update_one_table_by_their_rule(method, options, ahead):
    log = random_log(150)
    histories = [(np.zeros((2, 3, 3)), 0)]  # all tosses of the coin that fit what is reported
    reported = tables(log, method, step_size=0.5, **options)
    for (s, a, cost, to, ended), mean in zip(samples(log), reported, strict=True):
        options = []
        for before, heads in histories:
            for coin in 0, 1:
                q = before.copy()
                target = cost + 0.8 * ahead(q[coin, to], q[1 - coin, to]) * (not ended)
                q[coin, s, a] += 0.5 * (target - q[coin, s, a])
                options.append((q, heads + coin))
        histories = [(q, heads) for q, heads in options if abs(q.mean(axis=0) - mean).max() < 1e-12]
        assert histories
    assert 50 < histories[0][1] < 100


def test_distributed_learners_share_their_next_values():
    model = wm.models.multi_access(buffer_levels=3, channel_levels=2)
    log, q = wm.simulate(model, steps=400, seed=0), np.zeros((2, 6, 2))
    for s, a, cost, to, _ in samples(log):
        target = cost + 0.9 * (q[0, to // 6].min() + q[1, to % 6].min()) / 2
        for own in (0, s // 6, a // 2), (1, s % 6, a % 2):
            q[own] += 0.5 * (target - q[own])
    result = wm.learn(log, method="distributed-q", structure=model, step_size=0.5)
    joint = (q[0][:, None, :, None] + q[1][None, :, None, :]) / 2
    assert np.asarray(result.q) == pytest.approx(joint.reshape(36, 4))
    assert result.table_cells == q.size


def test_dqn_moves_towards_the_one_step_target():
    class Fixed:
        coefs_ = ()
        table = np.random.default_rng(0).normal(size=(3, 3))

        def predict(self, inputs):
            return inputs @ self.table

    log = random_log(30)
    rows = np.rec.fromrecords(list(samples(log)), names="state,action,cost,reached,ended")
    targets = QNetwork(LogSource(log), 0.8, Fixed()).targets(rows)
    for (s, a, cost, to, ended), found in zip(samples(log), targets, strict=True):
        expected = Fixed.table[s].copy()
        expected[a] = cost + 0.8 * Fixed.table[to].min() * (not ended)
        assert found == pytest.approx(expected)


def test_dqn_learns_a_small_model_unless_its_rate_has_decayed():
    model = queue()
    log, exact = wm.simulate(model, steps=2500, seed=0), np.asarray(wm.solve(model).values)
    learned, frozen = (
        np.asarray(wm.learn(log, method="dqn", structure=model, seed=0, decay=decay).values)
        for decay in (0.995, 0)
    )
    assert abs(learned - exact).max() < 0.1 * exact.max() < abs(frozen - exact).max() / 5


@pytest.mark.parametrize("method", ["q", "double-q", "weighted-double-q"])
def test_single_agent_learners_converge(method):
    result = wm.learn(queue(), method=method, samples=500_000, seed=0)
    assert np.asarray(result.q) == pytest.approx(np.asarray(wm.solve(queue()).q), rel=0.01)


def test_exploration_is_epsilon_greedy():
    class Bandit(gymnasium.Env):
        observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(4)
        pulls = np.zeros(4)

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            self.pulls[action] += 1
            return 0, -abs(action - 2), False, False, {}

    wm.learn(Bandit(), method="q", samples=10_000, discount=0, epsilon=0.4, seed=0)
    assert Bandit.pulls / 10_000 == pytest.approx([0.1, 0.1, 0.7, 0.1], abs=0.015)


def test_myopic_finds_the_true_costs():
    model = wm.models.multi_access(buffer_levels=4, channel_levels=3)
    result = wm.learn(model, method="myopic", samples=20_000, seed=0)
    assert np.asarray(result.q) == pytest.approx(wm.to_matrices(model).costs)


def test_myopic_gives_an_unseen_pair_the_overall_mean():
    log = wm.Log([0, 0, 0, 1], [0, 0, 1, 0], [1.0, 3.0, 7.0, 5.0], [1, 0, 0, 1], discount=0.9)
    assert np.asarray(wm.learn(log, method="myopic").q).tolist() == [[2, 7], [5, 4]]


@pytest.mark.parametrize("method", METHODS)
def test_masks_of_an_environment_are_obeyed(method):
    class Strict(gymnasium.Wrapper):
        steps = 0

        def reset(self, **given):
            state, self.info = self.env.reset(**given)
            return state, self.info

        def step(self, action):
            assert self.info["action_mask"][action]
            self.steps += 1
            *rest, self.info = self.env.step(action)
            return *rest, self.info

    env = Strict(wm.to_gymnasium(queue(), trajectory=7))
    result = wm.learn(env, method=method, samples=300, seed=0)
    assert env.steps == result.samples == 300
    assert np.asarray(result.q)[0, 1] == -np.inf
    assert np.asarray(result.values)[3] < 0  # in rewards


def test_min_visits_stops_at_the_first_moment():
    log = random_log(2000)
    visits = np.zeros((3, 3))
    for s, a, *_ in samples(log):
        visits[s, a] += 1
        if visits.min() == 5:
            break
    for method in "q", "double-q", "link":
        result = wm.learn(log, method=method, min_visits=5)
        assert (result.samples, result.min_visits_reached) == (visits.sum(), True)
    short = wm.learn(log, method="q", min_visits=5, samples=int(visits.sum()) - 1)
    assert not short.min_visits_reached
    assert "fewer than 5 visits in 1 of the cells" in repr(short)


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: wm.to_gymnasium(m, trajectory=5)])
def test_min_visits_leaves_out_forbidden_pairs(wrap):
    assert wm.learn(wrap(queue()), method="q", min_visits=3, seed=0).samples < 1000


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("q", {"epsilon": 2}, "epsilon"),
        ("q", {"step_size": "harmonc"}, "Did you mean 'harmonic'"),
        ("q", {"min_visits": 0}, "min_visits"),
        ("q", {"aggregation": 1}, "give structure="),
        ("weighted-double-q", {"c": -1}, "c must be"),
        ("dqn", {"learning_rate": 0}, "learning_rate"),
        ("link", {"chains": [2, 2]}, "distinct orders"),
        ("link", {"chains": 10**6}, "the limit is 32"),
        ("link", {"update_ratio": 1}, "below 1"),
        ("link", {"transitions": "circulant"}, "needs a structure with a buffer"),
        ("neql", {"transitions": "pascal"}, "averaged"),
        ("neql", {"link": "powers"}, "Did you mean 'links'"),
    ],
)
def test_bad_options_are_named(method, options, message):
    with pytest.raises(wm.ModelError, match=message):
        wm.learn(random_log(20), method=method, **options)


@pytest.mark.parametrize("method", METHODS)
def test_huge_models_are_refused(method):
    with pytest.raises(wm.ModelError, match=r"memory|too many"):
        wm.learn(wm.models.multi_access(transmitters=8), method=method)


def test_ctrl_c_inside_scikit_learn_stops_the_dqn(monkeypatch):
    def interrupt(*given):
        raise KeyboardInterrupt

    monkeypatch.setattr("sklearn.neural_network.MLPRegressor._backprop", interrupt)
    with pytest.raises(KeyboardInterrupt):
        wm.learn(queue(), method="dqn", samples=300, seed=0)
