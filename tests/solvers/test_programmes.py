"""Every criterion against a linear programme, on small and awkward random MDPs."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from random_models import Drawn
from scipy.optimize import linprog

import wavemdp as wm

SEEDS = st.integers(0, 10**6)
ORACLE = 2e-9  # the accuracy of the linear programmes
few = settings(max_examples=40)


class Case:
    """Matrices P[action, state, next], costs, two metrics and a start, beside their model."""

    def __init__(self, model, P, costs, metrics, start):
        self.model, self.P, self.metrics, self.start = model, P, metrics, start
        self.allowed = np.isfinite(costs)
        self.costs = np.where(self.allowed, costs, 0)
        self.size, self.actions = costs.shape
        self.leaving = np.kron(np.eye(self.size), np.ones(self.actions))  # (states, pairs)
        self.arriving = P.transpose(2, 1, 0).reshape(self.size, -1)

    def flows(self, goal, start):
        """Equations for the pairs' visits, and the weights that turn them into a metric."""
        pairs, slots = self.costs.size, goal.get("horizon", 1)
        if "criterion" in goal:  # Hordijk and Kallenberg's, for any closed classes
            net = self.leaving - self.arriving
            matrix = np.block([[net, 0 * net], [self.leaving, net]])
            return matrix, np.append(0 * start, start), np.eye(pairs, 2 * pairs)
        if "horizon" in goal:
            matrix = np.kron(np.eye(slots), self.leaving) - np.kron(
                np.eye(slots, k=-1), self.arriving
            )
            return matrix, np.kron(np.eye(slots)[0], start), np.tile(np.eye(pairs), slots) / slots
        discount = goal["discount"]
        return self.leaving - discount * self.arriving, start, (1 - discount or 1) * np.eye(pairs)

    def least(self, goal, table=None, start=None, **bounds):
        """The least metric of a table of costs; None if infeasible or unbounded."""
        matrix, rhs, weights = self.flows(goal, self.start if start is None else start)
        allowed = np.resize(self.allowed, matrix.shape[1])
        rows = [self.metrics[name].ravel() @ weights[:, allowed] for name in bounds]
        found = linprog(
            (self.costs if table is None else table).ravel() @ weights[:, allowed],
            *((rows, list(bounds.values())) if bounds else (None, None)),
            matrix[:, allowed],
            rhs,
            options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
        )
        return found.fun if found.success else None

    def everywhere(self, goal):
        return [self.least(goal, start=start) for start in np.eye(self.size)]

    def chain(self, policy):
        chances = policy.probabilities()
        return np.einsum("sa,asn->sn", chances, self.P), (chances * self.costs).sum(axis=1)


def awkward(seed, stops=False):
    """Few successors give periods and closed classes; whole costs give ties."""
    rng = np.random.default_rng(seed)
    size, actions, width = rng.integers(1, 8), rng.integers(1, 4), rng.choice([1, 1, 2, 3])
    P = np.zeros((actions, size, size))
    for action, state in np.ndindex(actions, size):
        targets = rng.integers(state * (seed % 3 == 0), size, width)
        np.add.at(P[action, state], targets, rng.integers(1, 4, width))
    P /= P.sum(axis=2, keepdims=True)
    costs = rng.integers(1, 4, (size, actions)) + (seed % 2) * rng.random((size, actions))
    costs[:, 1:][rng.random((size, actions - 1)) < 0.2] = np.inf
    model = wm.from_matrices(P, costs=costs)
    if stops:
        ends = rng.choice([0, 0, 0.25, 1], (size, actions))
        model.stop(ends, inputs=["state", "action"])
        P = P * (1 - ends.T[:, :, None])
    metrics = {name: rng.integers(0, 4, costs.shape) * 1.0 for name in "xy"}
    for name, table in metrics.items():
        model.metric(name, table, inputs=["state", "action"])
    return Case(model, P, costs, metrics, np.eye(size)[0])


def factored(seed):
    """Several variables, some of them memoryless, with invalid states and stops."""
    drawn = Drawn(seed)
    P, costs, _ = drawn.enumerate()
    metrics = {}
    for name, weights in zip("xy", np.random.default_rng(seed).random((2, 2, 8)), strict=True):
        drawn.model.metric(
            name,
            lambda *at, w=weights: w[0, at[0]] + w[1, sum(at[1:])],
            inputs=["s0", *drawn.actions],
        )
        network = drawn.model.network
        sums = network.actions.multi_indices().sum(axis=1)
        metrics[name] = weights[0, network.states.multi_indices()[:, :1]] + weights[1, sums]
    return Case(drawn.model, P, costs, metrics, np.eye(len(costs))[0])


def limit(matrix):
    """The mean of a matrix's powers in the long run."""
    lazy = (matrix + np.eye(len(matrix))) / 2
    return np.linalg.matrix_power(lazy, 2**16)


AVERAGE = {"criterion": "average"}
GOALS = [{"discount": 0.9}, {"horizon": 4}, {"discount": 1}, AVERAGE]


@few
@given(SEEDS, st.sampled_from([awkward, awkward, factored]))
@example(422, factored)  # episodes end, and every gain is under that of an ended one
@example(1839, factored)
def test_gains(seed, make):
    case = make(seed)
    result = wm.solve(case.model, **AVERAGE)
    matrix, costs = case.chain(result.policy)
    achieved = limit(matrix) @ costs
    if not case.model.network.can_stop:
        assert achieved == pytest.approx(case.everywhere(AVERAGE), abs=ORACLE)
    assert abs(result.gain - achieved).max() <= result.error_bound + 1e-10 <= 1e-6
    bias = np.asarray(result.values)
    assert bias[0] == pytest.approx(0, abs=1e-12)
    if not case.model.network.can_stop:
        assert result.gain + bias == pytest.approx(costs + matrix @ bias, abs=1e-8)
    assert wm.score(case.model, result, **AVERAGE) == wm.Score(0, 0)


@few
@given(SEEDS, st.sampled_from([awkward, factored]))
def test_a_random_policy_in_the_long_run(seed, make):
    case, rng = make(seed), np.random.default_rng(seed)
    chances = (rng.random(case.costs.shape) + 0.1) * case.allowed
    chances *= chances >= chances.max(axis=1, keepdims=True) * rng.choice([0.7, 1])
    result = wm.evaluate(case.model, chances / chances.sum(axis=1, keepdims=True), **AVERAGE)
    matrix, costs = case.chain(result.policy)
    far = limit(matrix)
    assert abs(result.gain - far @ costs).max() <= result.error_bound + 1e-10
    bias = np.linalg.solve(np.eye(case.size) - matrix + far, costs - far @ costs)
    assert np.asarray(result.values) == pytest.approx(bias - bias[0], abs=1e-7)
    x = (result.policy.probabilities() * case.metrics["x"]).sum(axis=1)
    assert result.metrics["x"] == pytest.approx(far[0] @ x, abs=1e-9)
    shares = far[0] if far[0].sum() > 1e-9 else np.linalg.inv(np.eye(case.size) - matrix + far)[0]
    assert result.stationary == pytest.approx(shares / shares.sum(), abs=1e-9)


@few
@given(SEEDS, st.sampled_from([awkward, factored]), st.sampled_from(GOALS[:2]))
def test_discounts_and_horizons(seed, make, goal):
    case = make(seed)
    result = wm.solve(case.model, **goal)
    slots = goal.get("horizon", 10)
    values = np.asarray(result.values).reshape(-1, case.size)[0]
    assert (
        abs(values - slots * np.array(case.everywhere(goal))).max() <= result.error_bound + ORACLE
    )
    again = wm.evaluate(case.model, result, **goal)
    assert np.asarray(again.values) == pytest.approx(np.asarray(result.values), abs=2e-6)
    total = sum(result.metrics[name] for name in case.model.declared.costs)
    assert total == pytest.approx(case.least(goal), abs=ORACLE)


@few
@given(SEEDS)
def test_episode_totals(seed):
    case = awkward(seed, stops=True)
    expected = case.everywhere({"discount": 1})
    if None in expected:
        with pytest.raises(wm.ModelError, match="average"):
            wm.solve(case.model, discount=1)
        return
    result = wm.solve(case.model, discount=1)
    for each in result, wm.evaluate(case.model, result):
        assert abs(np.asarray(each.values) - expected).max() <= each.error_bound + 1e-12 <= 1e-6


@settings(max_examples=100)
@given(
    SEEDS,
    st.sampled_from([awkward, factored]),
    st.sampled_from(GOALS),
    st.sampled_from(["x", "xy"]),
)
def test_bounds(seed, make, goal, names):
    total = goal == {"discount": 1}
    case = awkward(seed, stops=True) if total else make(seed)
    if (total and None in case.everywhere(goal)) or (
        goal == AVERAGE and case.model.network.can_stop
    ):
        return
    free, shares = wm.solve(case.model, **goal).metrics, np.random.default_rng(seed).random(2)
    bounds = {
        name: float(share * free[name] + (1 - share) * case.least(goal, case.metrics[name]))
        for name, share in zip(names, shares, strict=False)
    }
    expected = case.least(goal, **bounds)
    try:
        result = wm.solve(case.model, subject_to=bounds, tol=1e-6, **goal)
    except wm.ModelError as error:
        if expected is None:
            assert "infeasible" in str(error)
        else:  # only a model that cannot get back from some state may lack a stationary optimum
            reach = np.linalg.matrix_power(
                np.eye(case.size) + (case.arriving * case.allowed.ravel()) @ case.leaving.T,
                case.size,
            )
            assert "choice at the start" in str(error) and not reach.all() and goal == AVERAGE
            assert f"{expected:.7g}"[:6] in str(error)
        return
    slots = 10 if goal == GOALS[0] else goal.get("horizon", 1)
    found = result.gain if goal == AVERAGE else result.start_value
    assert abs(found - slots * expected) <= result.error_bound + 10 * ORACLE <= 1.1e-6
    assert all(result.metrics[name] <= bound + 1e-7 for name, bound in bounds.items())


@settings(max_examples=20)
@given(
    SEEDS,
    st.sampled_from([awkward, factored]),
    st.sampled_from([*GOALS[:2], AVERAGE]),
    st.sampled_from([3, 100]),
)
def test_frontiers(seed, make, goal, points):
    case = make(seed)
    if goal == AVERAGE and case.model.network.can_stop:
        return
    curve = wm.frontier(case.model, "x", points=points, **goal)
    assert curve.budgets[0] == pytest.approx(case.least(goal, case.metrics["x"]), abs=1e-6)
    assert curve.error_bound <= 1e-6 or points == 3
    for budget in np.linspace(curve.budgets[0] + 1e-9, curve.budgets[-1] + 0.1, 5).tolist():
        excess = curve.cost(budget) - case.least(goal, x=budget)
        assert -1e-8 <= excess <= curve.error_bound + 1e-8
