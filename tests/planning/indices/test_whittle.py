import arms
import numpy as np
import pytest
from scipy import sparse

import wavemdp as wm
from wavemdp.planning.indices import pivoting, tableau
from wavemdp.planning.indices.whittle import whittle

AVERAGE = {"criterion": "average"}


def advantages(arm, price, discount):
    """Q(active) - Q(passive) at a price, from the exact solver."""
    matrices, costs = wm.to_matrices(arm)
    priced = arm.copy()
    (action,) = arm.declared.actions
    priced.cost("price", lambda active: price * active, inputs=[action])
    values = np.asarray(wm.solve(priced, discount=discount, tol=1e-9).values)
    passive, active = (costs[:, a] + discount * (matrices[a] @ values) for a in (0, 1))
    return active + price - passive


def bisected(arm, state, discount, low=-50.0, high=200.0):
    for _ in range(28):
        middle = (low + high) / 2
        is_active = advantages(arm, middle, discount)[state] < 0
        low, high = (middle, high) if is_active else (low, middle)
    return low


def random_arm(seed, states, scale=1.0, shift=0.0):
    rng = np.random.default_rng(seed)
    matrices = rng.dirichlet(np.ones(states), (2, states))
    return wm.from_matrices(matrices, costs=shift + scale * rng.random((states, 2)))


@pytest.mark.parametrize(("cap", "p"), [(60, 0.6), (400, 0.3), (150, 1.0)])
def test_age_has_the_closed_form_of_kadota(cap, p):
    h = np.arange(1, cap // 3)
    index = whittle(arms.age(cap, p), **AVERAGE)
    np.testing.assert_allclose(index[: len(h)], p * h / 2 * (h + (2 - p) / p), rtol=1e-8)
    assert index(age=3) == index[2] and np.asarray(index).shape == (cap,)


def test_the_ring_of_four_states():
    stay = np.eye(4)
    matrices = [(stay + np.roll(stay, step, axis=1)) / 2 for step in (-1, 1)]
    ring = wm.from_matrices(matrices, rewards=[-1, 0, 0, 1], discount=0.9)
    np.testing.assert_allclose(whittle(ring, **AVERAGE), [-0.5, 0.5, 1, -1], atol=1e-9)
    np.testing.assert_allclose(whittle(ring), [-0.45, 0.45, 0.891089, -0.891089], atol=1e-6)


@pytest.mark.parametrize("discount", [0.9, 0.9999, 1])
@pytest.mark.parametrize(("p01", "p11"), [(0.2, 0.8), (0.45, 0.5), (0.05, 0.92)])
def test_beliefs_have_the_closed_form_of_liu_and_zhao(p01, p11, discount):
    """Old beliefs tie to the last digit, and the two oldest are closed classes."""
    options = AVERAGE if discount == 1 else {"discount": discount}
    index = whittle(arms.sensing(200, p01, p11), **options)
    w = arms.belief(1, np.arange(1, 201), p01, p11)
    np.testing.assert_allclose(index[200:], w / (1 - discount * (p11 - w)), atol=1e-8)


@pytest.mark.parametrize("discount", [0.8, 1])
def test_a_rested_arm_has_the_index_of_gittins(discount):
    """The best reward per active slot, over all sets of states in which to go on."""
    rng = np.random.default_rng(1)
    moves, rewards = rng.dirichlet(np.ones(5), 5), rng.random(5)
    best = np.zeros(5)
    for number in range(31):  # to go on for ever is never better than all the rest
        goes_on = number >> np.arange(5) & 1
        visits = np.linalg.inv(np.eye(5) - discount * moves * goes_on)
        best = np.maximum(best, visits @ rewards / visits.sum(axis=1))
    arm = wm.from_matrices([np.eye(5), moves], rewards=np.column_stack([0 * rewards, rewards]))
    options = AVERAGE if discount == 1 else {"discount": discount}
    np.testing.assert_allclose(whittle(arm, **options), best, atol=1e-8)


def rested_walk(rewards):
    size = len(rewards)
    ring = sparse.eye_array(size, k=1) + sparse.eye_array(size, k=1 - size)
    matrices = [sparse.eye_array(size), (ring + ring.T) / 2]
    return wm.from_matrices(matrices, rewards=np.column_stack([0 * rewards, rewards]))


def walk_index(rewards, state):
    """The best mean reward until the walk is first `left` or `right` places from its start.

    It visits the place k to the right of its start 2 left (right - k) / (left + right) times.
    """
    size = len(rewards)
    ahead, behind = np.roll(rewards, -state), np.roll(rewards[::-1], state + 1)
    left, right = np.ogrid[1 : size + 1, 1 : size + 1]
    sums = [np.append(0, each[1:].cumsum().cumsum()) for each in (behind, ahead)]
    total = left * right * rewards[state] + right * sums[0][left - 1] + left * sums[1][right - 1]
    return (2 * total / (left * right * (left + right))).max()


def test_a_long_rested_walk_has_its_exact_indices():
    rewards = np.random.default_rng(9).random(1200)
    found = np.asarray(whittle(rested_walk(rewards), **AVERAGE))
    for state in *range(0, 1200, 150), found.argmin():
        assert found[state] == pytest.approx(walk_index(rewards, state), abs=1e-11)


def test_extrapolation_follows_states_that_swap_places_or_else_refuses(monkeypatch):
    rewards = np.random.default_rng(3).random(300)
    exact = np.asarray(whittle(rested_walk(rewards), **AVERAGE))
    monkeypatch.setattr("wavemdp.planning.indices.thresholds.is_rested", lambda _: False)
    np.testing.assert_allclose(whittle(rested_walk(rewards), **AVERAGE), exact, atol=1e-6)
    with pytest.raises(wm.ConvergenceError, match="lost in rounding"):
        whittle(rested_walk(np.random.default_rng(12).random(400)), **AVERAGE)


def test_ties_at_the_end_of_the_path_do_not_repeat_its_start(monkeypatch):
    """The two oldest states are closed classes once passive. The rest obey Kadota's form."""
    size, pivots, pivot = 150, [], pivoting._pivot
    moves = np.zeros((2, size + 1, size + 1))
    moves[:, :size, :size] = [each.toarray() for each in wm.to_matrices(arms.age(size, 0.5))[0]]
    moves[:, size] = moves[:, size - 1]
    moves[0, size] = np.eye(size + 1)[size]
    arm = wm.from_matrices(moves, costs=np.minimum(np.arange(size + 1) + 1, size))

    def counted(*arguments):
        pivots.append(pivot(*arguments))
        return pivots[-1]

    monkeypatch.setattr(pivoting, "_pivot", counted)
    index, h = whittle(arm, **AVERAGE), np.arange(1, 50)
    np.testing.assert_allclose(index[:49], h * (h + 3) / 4, rtol=1e-10)
    assert index[size] == pytest.approx(index[size - 1], rel=1e-7)
    assert pivoting._DEGENERATE in [outcome for *_, outcome in pivots]
    assert sum(count for count, *_ in pivots) < 2 * size


def test_bisection_on_the_exact_solver_agrees():
    for arm, states in (random_arm(0, 70), [0, 69]), (arms.downlink(40, 0.1), [3, 122]):
        index = whittle(arm, discount=0.9)
        expected = [bisected(arm, state, 0.9) for state in states]
        np.testing.assert_allclose(index[states], expected, atol=1e-5)


@pytest.mark.parametrize("options", [{"discount": 0.9}, AVERAGE])
@pytest.mark.parametrize("only_with_packets", [False, True])
def test_sparse_and_dense_systems_agree_also_in_pieces(monkeypatch, options, only_with_packets):
    arm, found = arms.downlink(40, 0.1, only_with_packets=only_with_packets), []
    for name, value in ("QUICK", 0), ("PIECE", 50 * 123**2), ("WIDTH", 9), ("WIDTH_PER_ENTRY", 0):
        monkeypatch.setattr(tableau, f"_{name}", value)
    for share in 0, 1:
        monkeypatch.setattr(tableau, "_SPARSE", share)
        found.append(whittle(arm, **options))
    monkeypatch.undo()
    np.testing.assert_allclose(found, [whittle(arm, **options)] * 2, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("power", [0, 3])
def test_an_arm_that_may_send_only_packets(power):
    arm = arms.downlink(8, 0.1, only_with_packets=True)
    arm.cost("power", lambda send: power * send)
    index = whittle(arm, discount=0.9)
    assert index(channel=2, queue=0) == -np.inf
    assert (index(channel=0, queue=1) < 0) == (power > 0)
    for state in 1, 13, 26:
        below, above = (advantages(arm, index[state] + d, 0.9)[state] for d in (-1e-4, 1e-4))
        assert below < 0 < above


def test_a_forced_action_and_a_lasting_gain_have_infinite_indices():
    stay, mend = np.eye(2), [[0, 1], [0, 1]]
    arm = wm.from_matrices([stay, mend], costs=[1, 0])
    np.testing.assert_allclose(whittle(arm, discount=0.9), [9, 0], atol=1e-12)
    np.testing.assert_allclose(whittle(arm, **AVERAGE), [np.inf, 0], atol=1e-9)
    arm.allow(lambda state, action: action or state)
    np.testing.assert_allclose(whittle(arm, discount=0.9), [np.inf, 0], atol=1e-12)


def test_an_arm_that_stops():
    job = wm.Model()
    job.state("left", [1, 2])
    job.action("serve", [0, 1])
    job.next("left", lambda left, serve: max(left - serve, 1))
    job.stop(lambda left, serve: left == serve)
    job.cost("waiting", 1)
    index = whittle(job, discount=0.9)
    np.testing.assert_allclose(index, [bisected(job, state, 0.9) for state in (0, 1)], atol=1e-5)
    with pytest.raises(wm.ModelError, match="no long-run average"):
        whittle(job, **AVERAGE)


@pytest.mark.parametrize(("scale", "shift"), [(1e-12, 0), (1e15, 0), (1, 1e6)])
def test_units_do_not_matter(scale, shift):
    plain, other = (whittle(random_arm(2, 9, *x), **AVERAGE) for x in ((1, 0), (scale, shift)))
    np.testing.assert_allclose(other / scale, plain, atol=1e-8)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_an_arm_with_no_index_is_refused_with_its_state(scale):
    """State 0 chooses between a long job that pays 1 a slot, and an idle state."""
    to_job, to_idle = np.eye(3)[[1, 1, 2]], np.eye(3)[[2, 1, 2]]
    costs = scale * np.array([[0, 0], [0, -1], [0, 2]])
    arm = wm.from_matrices([to_job, to_idle], costs=costs)
    arm.cost("bonus", lambda state, action: -2 * scale * (state == 0) * action)
    if scale == 1:
        chosen = [advantages(arm, price, 0.9)[0] < 0 for price in (-40, -1, 1.5, 5)]
        assert chosen == [True, False, True, False]
    with pytest.raises(wm.ModelError, match="not indexable: at state=0,"):
        whittle(arm, discount=0.9)


def test_an_index_is_a_priority_rule():
    users = [arms.downlink(3, arrival, only_with_packets=True) for arrival in (0.1, 0.2)]
    indices = [whittle(user, discount=0.9) for user in users]
    m = wm.Model(discount=0.9)
    m.add(users)
    m.limit("send", at_most=1)
    policy = wm.priority(indices).on(m)
    for queue in (0, 0), (0, 1), (3, 1), (2, 2), (1, 3):
        scores = [index(channel=1, queue=n) for index, n in zip(indices, queue, strict=True)]
        sends = [int(score == max(scores) > 0) for score in scores]
        assert list(policy(channel=[1, 1], queue=list(queue)).values()) == sends
    assert wm.priority(indices[0]).on(m)(channel=[0, 2], queue=[1, 1])["send_1"] == 1


def test_what_is_no_arm_is_refused():
    hidden = arms.age(5, 0.5)
    hidden.hide("age")
    reverse = wm.models.random_walk(3)
    reverse.action("send", [True, False])
    for model, options, message in [
        (reverse, AVERAGE, r"as \[False, True\]"),
        (wm.models.multi_access(), {}, "one action of two values"),
        (wm.models.random_walk(3), {}, "no action"),
        (arms.age(10_001, 0.5), AVERAGE, "limit is 10,000"),
        (arms.age(5, 0.5), {}, "Give a discount"),
        (arms.age(5, 0.5), {"discount": 1}, 'criterion="average"'),
        (hidden, AVERAGE, "hidden"),
    ]:
        with pytest.raises(wm.ModelError, match=message):
            whittle(model, **options)
