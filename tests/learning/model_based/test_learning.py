import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import wavemdp as wm

ACCESS = wm.models.multi_access(combine="sum")
SMALL = wm.models.multi_access(transmitters=1)


class Counted(gymnasium.Wrapper):
    steps = 0

    def step(self, action):
        self.steps += 1
        return self.env.step(action)


class Sender(gymnasium.Env):
    """A queue and a link in a Dict space. Sending from an empty queue is masked, and fails."""

    observation_space = spaces.Dict(queue=spaces.Discrete(6), link=spaces.MultiBinary(1))
    action_space = spaces.Discrete(2)

    def __init__(self, fault=None):
        self.fault, self.steps = fault, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.queue = self.link = 0
        return self.seen()

    def seen(self):
        observation = {"queue": self.queue, "link": np.array([self.link])}
        return observation, {"action_mask": np.array([1, self.queue > 0])}

    def step(self, action):
        assert self.queue or not action
        self.steps += 1
        reward = -0.2 * self.queue - action * (0.1 if self.link else 50)
        self.queue = min(self.queue - action + (self.np_random.random() < 0.4), 5)
        self.link = int(self.np_random.random() < 0.5)
        if self.steps == 70:
            reward = np.nan if self.fault == "reward" else reward
            self.queue = 9 if self.fault == "state" else self.queue
        observation, info = self.seen()
        return observation, reward, False, False, info


def test_a_black_box_is_taken_apart_and_every_step_counts():
    env = Counted(wm.to_gymnasium(ACCESS, trajectory=5))
    result = wm.learn(env, samples=2000, seed=0)
    assert result.samples == env.steps == 2000
    assert result.notes[:2] == (
        "state_0 depends on state_0, action_0",
        "state_1 depends on nothing",
    )
    assert wm.score(ACCESS, result).policy_error < 0.05
    assert np.allclose(-np.asarray(result.values), wm.solve(ACCESS).values, rtol=0.1)


def test_one_path_reaches_the_states_that_random_actions_miss():
    model = wm.models.multi_access()
    result = wm.learn(wm.to_gymnasium(model), samples=3000, seed=0)
    assert wm.score(model, result).cost_gap < 0.02


def test_a_structure_leaks_no_probability_or_cost():
    wrong = wm.models.multi_access(arrival=0.2, backlog_weight=0.9, collision_cost=7, combine="sum")
    right, misled = (wm.learn(ACCESS, structure=s, samples=400, seed=3) for s in (ACCESS, wrong))
    assert np.array_equal(right.q, misled.q)
    assert "buffer_0, buffer_1 share their probabilities" in right.notes


def test_a_step_that_the_structure_forbids_is_refused():
    def walk(jump):
        m = wm.Model(discount=0.9)
        m.state("place", range(5))
        m.action("move", [0, 1])
        m.event("far", wm.bernoulli(jump))
        m.next("place", lambda place, move, far: (place + move + 2 * far) % 5)
        return m

    for source in walk(0.01), wm.to_gymnasium(walk(0.01)):
        with pytest.raises(wm.DataError, match="structure forbids"):
            wm.learn(source, structure=walk(0), samples=2000, seed=0)


def test_correlation_alone_can_separate_the_actions():
    m = wm.Model(discount=0.9)
    m.state("a", [0, 1])
    m.state("b", [0, 1])
    m.action("diverse", [0, 1])
    m.next("a", wm.bernoulli(0.5))
    m.next("b", lambda next_a, diverse: wm.bernoulli(0.9 if next_a != diverse else 0.1))
    m.cost("outage", lambda a, b: a * b)
    result = wm.learn(wm.to_gymnasium(m), samples=500, seed=0)
    assert np.asarray(result.policy).tolist() == [1, 1, 1, 1]
    assert "state_1 depends on action, next_state_0" in result.notes


def test_masks_are_obeyed_in_a_dict_space():
    result = wm.learn(Sender(), samples=1000, discount=0.9, seed=0)
    choices = [[result.policy(queue=q, link_0=link) for q in range(6)] for link in (0, 1)]
    assert choices == [[0] * 6, [0] + [1] * 5]


@pytest.mark.parametrize("discount", [0.99, 1])
def test_the_cliff_is_walked_by_the_shortest_path(discount):
    result = wm.learn(gymnasium.make("CliffWalking-v1"), samples=500, discount=discount, seed=0)
    assert result.value(state=36) == pytest.approx(-sum(discount**t for t in range(13)))


def test_a_reward_at_the_goal_leaves_no_gain_in_a_loop():
    result = wm.learn(gymnasium.make("FrozenLake-v1"), samples=6000, discount=1, seed=0)
    assert result.value(state=0) == pytest.approx(14 / 17, abs=0.12)
    assert result.value(state=5) == 0


@pytest.mark.parametrize("goal", [{"criterion": "average"}, {"horizon": 4}])
def test_other_criteria(goal):
    result = wm.learn(SMALL, samples=2000, seed=0, **goal)
    assert wm.score(SMALL, result, **goal).cost_gap < 0.01


def test_the_fitted_model_is_an_ordinary_one(tmp_path):
    result = wm.learn(SMALL, samples=4000, seed=0)
    result.model.save(tmp_path / "fit.wm")
    model = wm.load(tmp_path / "fit.wm")
    assert np.array_equal(wm.solve(model).policy, result.policy)
    true, fitted = (wm.simulate(m, result.policy, steps=20_000, seed=0) for m in (SMALL, model))
    assert fitted.states[0].tolist() == true.states[0].tolist()
    assert fitted.costs.mean() == pytest.approx(true.costs.mean(), rel=0.2)


def test_learning_continues_from_a_saved_result(tmp_path):
    first = wm.learn(Sender(), samples=200, discount=0.9, seed=0)
    first.save(tmp_path / "first.wm")
    env = Counted(Sender())
    second = wm.learn(env, samples=300, seed=0, resume=wm.load(tmp_path / "first.wm"))
    assert (env.steps, second.samples, len(second.log)) == (300, 500, 500)
    assert np.array_equal(second.log.costs[:200], first.log.costs)
    with pytest.raises(wm.ModelError, match="The result to resume has"):
        wm.learn(SMALL, resume=first)
    with pytest.raises(wm.ModelError, match="not one of 'q'"):
        wm.learn(SMALL, resume=wm.learn(SMALL, method="q", samples=10))


@pytest.mark.parametrize("goal", [{}, {"criterion": "average"}, {"horizon": 6}])
def test_rollouts_bound_the_true_cost_and_count_as_samples(goal):
    env = Counted(wm.to_gymnasium(SMALL))
    result = wm.learn(env, samples=300, seed=0, interval=0.99, rollouts=30, **goal)
    exact = wm.evaluate(SMALL, result.policy, **goal)
    low, high = result.interval
    assert low < -(exact.gain or exact.start_value) < high < low / 5
    assert result.samples == env.steps == 300 + result.rollout_samples


def test_rollouts_leave_a_simulator_its_restarts():
    _, last = wm.learning_curve(ACCESS, [100, 300], seed=0, interval=True, rollouts=2)
    log = last.log[100:-2]  # the last two are from the true start
    assert 35 <= (log.states[1:] != log.next_states[:-1]).any(axis=1).sum() <= 40


def test_a_log_never_gives_an_action_on_no_evidence():
    # Waiting is dear and the same everywhere; the other action was seen in even states only.
    rng = np.random.default_rng(0)
    states = rng.integers(8, size=800)
    actions = rng.integers(2, size=800) * (states % 2 == 0)
    log = wm.Log(states, actions, 1.0 - actions, rng.integers(8, size=800), sizes=[8])
    result = wm.learn(log, discount=0.9)
    assert np.asarray(result.policy).tolist() == [1, 0] * 4
    assert result.thin_share == 0.5


def test_a_log_of_one_rule_says_nothing_of_other_actions():
    def rule(buffer_0):
        return int(buffer_0 >= 4)

    log = wm.simulate(SMALL, rule, steps=3000, seed=0)
    result = wm.learn(log)
    assert np.array_equal(np.asarray(result.policy)[log.space.index(log.states)], log.actions)
    assert result.thin_share == 1


def test_a_log_gives_an_interval_only_where_it_has_evidence():
    model = wm.models.multi_access(transmitters=1, buffer_levels=3, arrival=0.5)
    result = wm.learn(wm.simulate(model, steps=5000, seed=0), interval=0.99)
    low, high = result.interval
    assert low < wm.evaluate(model, result).start_value < high < 2 * low
    assert "model-based" in result.notes[-1]
    thin = wm.learn(wm.simulate(model, steps=40, seed=0), interval=True)
    assert thin.interval is None
    assert thin.notes[-1].startswith("no interval")


@pytest.mark.parametrize(
    ("fault", "message"), [("reward", "Step 70: the reward"), ("state", "Step 70: the observation")]
)
def test_a_bad_step_is_named(fault, message):
    with pytest.raises(wm.DataError, match=message):
        wm.learn(Sender(fault), samples=200, discount=0.9, seed=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": 3}, "too few to say anything"),
        ({"interval": 90}, "level such as 0.9"),
        ({"rollouts": 1}, "rollouts must be"),
        ({"criterion": "mean"}, "Unknown criterion"),
        ({"discount": 1, "samples": 50}, "do not show episodes that always end"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        wm.learn(SMALL, **options)


def test_what_cannot_be_learned_is_said():
    with pytest.raises(wm.ModelError, match="Give bins"):
        wm.learn(gymnasium.make("CartPole-v1"), discount=0.9)
    with pytest.raises(wm.ModelError, match="too many to fit"):
        wm.learn(wm.models.multi_access(transmitters=8))
    assert "too few samples" in wm.learn(ACCESS, samples=12, seed=0).notes[-1]
