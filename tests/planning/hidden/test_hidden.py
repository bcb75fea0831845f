"""Plans for hidden state, against closed forms, brute force and a simulator of the test's own."""

import itertools

import numpy as np
import pytest
from hidden_models import MIX, access, channel, rate_control, tiger
from threadpoolctl import threadpool_info, threadpool_limits

import wavemdp as wm
from wavemdp.planning.hidden import delay, grid, parts, planner
from wavemdp.planning.hidden.pomdp import Pomdp


class Random:
    """Explicit arrays. `joint[x, h, a]` is over (signal, next x, next h, whether it ends)."""

    def __init__(self, seed, discount, stops=False):
        rng, self.discount = np.random.default_rng(seed), discount
        x, h, a = self.shape = 2, 2 + seed % 2, 2
        self.outcomes = list(itertools.product(range(2), range(x), range(h), range(1 + stops)))
        self.joint = rng.dirichlet(np.full(len(self.outcomes), 0.3), self.shape)
        self.joint[self.joint < 0.02] = 0
        self.joint /= self.joint.sum(axis=-1, keepdims=True)
        self.costs, self.allowed = rng.normal(size=self.shape), np.ones((x, a), bool)
        self.allowed[1, 0] = seed % 3 > 0
        self.first = rng.dirichlet(np.ones(x)), rng.dirichlet(np.ones(h))
        m = self.model = wm.Model(discount)
        m.state("x", range(x))
        m.state("h", range(h))
        m.action("a", range(a))
        m.allow(lambda x, a: bool(self.allowed[x, a]))
        m.event("draw", lambda x, h, a: dict(enumerate(self.joint[x, h, a])))
        m.event("signal", lambda draw: self.outcomes[draw][0])
        m.next("x", lambda draw: self.outcomes[draw][1])
        m.next("h", lambda draw: self.outcomes[draw][2])
        if stops:
            m.stop(lambda draw: self.outcomes[draw][3] == 1)
        m.cost("cost", lambda x, h, a: self.costs[x, h, a])
        m.start(x=dict(enumerate(self.first[0])), h=dict(enumerate(self.first[1])))
        m.hide("h")
        m.observe("signal")

    def optimum(self, slots):
        """The least cost of some slots, over all histories."""
        moves = self.joint.reshape(*self.shape, 2, *self.shape[:2], -1)[..., 0]

        def least(x, weights, left):  # for a batch of beliefs that are not normalised
            q = weights @ self.costs[x]
            for a, y in itertools.product(range(2), range(2)) if left > 1 else ():
                after = np.einsum("bh,hsk->bsk", weights, moves[x, :, a, :, y])
                ahead = least(y, after.reshape(-1, self.shape[1]), left - 1)
                q[:, a] += self.discount * ahead.reshape(-1, 2).sum(axis=1)
            return q[:, self.allowed[x]].min(axis=1)

        return sum(p * least(x, self.first[1][None], slots)[0] for x, p in enumerate(self.first[0]))

    def episode(self, controller, rng, slots, discount):
        x, h = (rng.choice(len(each), p=each) for each in self.first)
        total, cuts = 0.0, self.joint.cumsum(axis=-1)
        controller.reset()
        for slot, chance in enumerate(rng.random(slots)):
            a = controller.act(x=x)
            assert self.allowed[x, a]
            total += discount**slot * self.costs[x, h, a]
            signal, x, h, ended = self.outcomes[cuts[x, h, a].searchsorted(chance)]
            if ended:
                break
            controller.observe(signal=signal)
        return total


def test_the_tiger_is_worth_19_371():
    result = wm.plan(tiger(), seed=0)
    assert (round(result.achieved, 3), round(result.bound, 3)) == (19.371, 19.371)
    assert result.achieved <= result.bound
    assert result.interval == (result.achieved, result.achieved)


def test_two_like_channels_carry_065():
    result = wm.plan(access([(0.2, 0.8)] * 2), criterion="average", seed=0)
    assert [result.achieved, result.bound] == pytest.approx([0.65, 0.65], abs=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_brute_force_lies_between_the_figures(seed):
    problem = Random(seed, 0.25, stops=seed >= 4)
    optimum, tail = problem.optimum(6), abs(problem.costs).max() * 0.25**6 / 0.75
    result = wm.plan(problem.model, gap=1e-4, seed=seed)
    assert result.bound - tail <= optimum <= result.achieved + tail
    assert result.achieved - result.bound < 1e-3
    for bounds in grid.grid_bounds, delay.delay_bounds:  # each by itself, at every step
        found = [s.bound for s in itertools.islice(bounds(Pomdp(problem.model.network), 0.25), 4)]
        assert optimum - 0.05 < max(found) <= optimum + tail


@pytest.mark.parametrize("criterion", ["discounted", "average"])
def test_an_independent_simulation_agrees(criterion):
    problem, rng = Random(1, 0.6), np.random.default_rng(0)
    result = wm.plan(problem.model, criterion=criterion, gap=0.01, seed=0)
    runs, slots, discount = (400, 12, 0.6) if criterion == "discounted" else (20, 250, 1)
    controller = result.policy.controller()
    totals = np.array([problem.episode(controller, rng, slots, discount) for _ in range(runs)])
    totals /= slots if criterion == "average" else 1
    assert abs(totals.mean() - result.achieved) < 4 * totals.std() / runs**0.5
    assert result.bound <= result.achieved


def test_rate_control_matches_the_published_bracket_and_its_own_simulation(tmp_path):
    model = rate_control()
    result = wm.plan(model, gap=0.01, seed=0)
    assert -56.904 * 1.01 < result.achieved <= -56.904
    assert -56.944 <= result.bound < -56.3
    assert wm.plan(model, gap=0.01, seed=0).achieved == result.achieved
    result.save(tmp_path / "plan.wmdp")
    loaded = wm.load(tmp_path / "plan.wmdp")
    assert wm.evaluate(model, loaded).start_value == pytest.approx(result.achieved)
    simulated = wm.monte_carlo(model, loaded, steps=50_000, discount=0.95, seed=0)
    assert abs(simulated.achieved - result.achieved) < np.ptp(simulated.interval)
    # The compiled controller acts as Python's does, slot for slot.
    model.metric("acks", lambda acked: acked)
    log, controller = wm.simulate(model, loaded, steps=300, seed=1), loaded.policy.controller()
    for (queue, _), rate, acked in zip(log.states, log.actions, log.metrics["acks"], strict=True):
        assert controller.act(queue=queue) == 1 + rate
        controller.observe(acked=acked)


def test_a_channel_that_never_changes_has_the_mean_of_its_gains():
    m = wm.Model(rewards=True)
    m.chain("best", np.eye(2))
    m.start(best={0: 0.5, 1: 0.5})
    m.hide("best")
    m.action("pick", [0, 1])
    m.event("hit", lambda pick, best: pick == best)
    m.observe("hit")
    m.cost("rate", lambda hit, best: hit * (1 + best))
    result = wm.plan(m, criterion="average", seed=0)
    assert [result.achieved, result.bound] == pytest.approx([1.5, 1.5], abs=1e-4)


@pytest.mark.parametrize(("sees", "best"), [(None, 9.5), ([], 5)])
def test_a_plan_is_not_told_a_hidden_state_by_default(sees, best):
    link = wm.Model(rewards=True)
    link.chain("jammed", np.eye(2))
    link.hide("jammed")
    link.action("band", [0, 1], sees=sees)
    link.event("acked", lambda band, jammed: band != jammed)
    link.observe("acked")
    link.cost("rate", lambda acked: acked)
    m = wm.Model(0.9, rewards=True)
    m.add(link, copies=2)
    with pytest.raises(wm.ModelError, match=r"'jammed' has no start.*start\(jammed="):
        wm.plan(m)
    m.start(jammed={0: 0.5, 1: 0.5})
    # A link loses half of its first slot or, with no memory, half of every slot.
    assert wm.plan(m, seed=0).achieved == pytest.approx(2 * best)


def test_a_long_run_plan_says_that_its_episodes_end():
    m = wm.Model(rewards=True)
    m.add(channel(0.2, 0.8))
    m.stop(wm.bernoulli(0.1))
    result = wm.plan(m, criterion="average", seed=0)
    assert result.achieved == 0 and "has ended" in result.notes[0]


def test_a_visible_state_may_give_the_hidden_one_away():
    m = wm.Model(0.9)
    m.state("shown", range(3))
    m.chain("coin", [[0.5, 0.5], [0.5, 0.5]])
    m.valid(lambda shown, coin: shown == coin)
    m.next("shown", lambda next_coin: next_coin)
    m.start(coin=0)
    m.hide("coin")
    m.action("call", [0, 1])
    m.cost("wrong", lambda call, coin: 1 + (call != coin))
    assert wm.plan(m, seed=0).achieved == pytest.approx(10)


def test_a_hundred_channels_are_certified():
    m = wm.Model(rewards=True)
    m.add(channel(0.2, 0.8), copies=100)
    m.limit("sense", at_most=10)
    result = wm.plan(m, criterion="average", gap=0.03, seed=0)
    assert result.certified_gap <= 0.03
    # Staying until a channel fails, and then taking a fresh one, earns 0.5 / (0.5 + 0.2) a slot.
    assert result.bound == pytest.approx(10 * 5 / 7, rel=1e-3)
    controller = result.policy.controller()
    for _ in range(3):
        sensed = list(controller.act().values())
        assert sum(sensed) == 10
        controller.observe(found=sensed)


def test_the_parts_bracket_the_joint_optimum(monkeypatch):
    user = wm.Model()
    user.state("queue", range(3))
    user.chain("link", [[0.8, 0.2], [0.3, 0.7]])
    user.start(queue={0: 0.5, 2: 0.5}, link=0)
    user.hide("link")
    user.action("send", [0, 1])
    user.allow(lambda queue, send: queue >= send)
    user.event("acked", lambda send, link: wm.bernoulli(send * (0.1 + 0.8 * link)))
    user.observe("acked")
    user.next(
        "queue",
        lambda queue, acked: (
            {min(queue - acked + 1, 2): 0.2, queue - acked: 0.8} if queue - acked < 2 else 2
        ),
    )
    user.cost("backlog", lambda queue: queue)
    m = wm.Model(0.8)
    m.add(user, copies=2)
    m.limit("send", at_most=1)
    joint = wm.plan(m, gap=0.01, seed=0)
    monkeypatch.setattr(planner, "_FEW_HIDDEN", 1)
    apart = wm.plan(m, gap=0.5, seed=0)
    assert len(apart.policy.memories) == 2
    assert apart.bound <= joint.achieved
    assert joint.bound <= apart.interval[1] < 1.03 * joint.achieved


def test_what_is_out_of_reach_is_refused():
    m = access((MIX * 2)[:11])
    m.chain("weather", np.eye(2))
    with pytest.raises(wm.ModelError, match=r"2,048 joint values; the limit is 1,024.*'weather'"):
        wm.plan(m)
    with pytest.raises(wm.ModelError, match="no subject_to"):
        wm.plan(tiger(), subject_to={"prize": 1})
    with pytest.raises(wm.ModelError, match="discount below 1"):
        wm.plan(tiger(), discount=1)


def test_no_time_still_gives_a_policy_and_a_bound():
    result = wm.plan(rate_control(), seconds=0, seed=0)
    assert result.achieved <= -56.904
    assert -56.944 <= result.bound < np.inf


def test_a_note_on_a_cap_does_not_prolong_the_simulation(monkeypatch):
    def waiting(rise, stay):
        part = channel(rise, stay)
        part.state("idle", range(4))
        part.next("idle", lambda idle, sense: 0 if sense else min(idle + 1, 3))
        return part

    m = wm.Model(rewards=True)
    m.add(waiting(0.2, 0.8), copies=12)
    m.limit("sense", at_most=1)
    monkeypatch.setattr(parts, "_FIRST", 1e7)
    monkeypatch.setattr(parts, "_ROUNDS", [(8, 1 << 12)])
    found = wm.plan(m, criterion="average", gap=0.9, seed=0)
    assert any("last value" in note for note in found.notes)
    assert len(found.history) == 1


def test_the_search_runs_on_one_blas_thread(monkeypatch):
    def threads(_):
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    monkeypatch.setattr(planner, "plan_jointly", threads)
    with threadpool_limits(2):
        assert wm.plan(tiger()) == {1}
