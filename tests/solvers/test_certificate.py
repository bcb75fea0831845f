"""The certificate catches a solver that is wrong."""

import numpy as np
import pytest
import queues

import wavemdp as wm
from wavemdp.solvers import policy_iteration
from wavemdp.solvers.chains.long_run import Factorised
from wavemdp.solvers.criteria.horizon import Horizon

CRITERIA = [{"discount": 0.9}, {"discount": 0.9999}, {"criterion": "average"}]


def spoil(monkeypatch, error):
    """Add an error to one value that policy iteration returns."""
    optimise = policy_iteration.optimise

    def spoiled(*given):
        found = optimise(*given)
        return found._replace(values=found.values + np.eye(len(found.values))[3] * error)

    monkeypatch.setattr(policy_iteration, "optimise", spoiled)


@pytest.mark.parametrize("criterion", CRITERIA[:2])
@pytest.mark.parametrize("error", [1e-7, 0.3, np.nan])
def test_wrong_values_are_refused_or_bounded(monkeypatch, criterion, error):
    model = queues.rate_control(12, 0.6, 3).model
    right = np.asarray(wm.solve(model, **criterion).values)
    spoil(monkeypatch, error)
    if error < 1e-3:
        result = wm.solve(model, **criterion)
        assert 1e-8 < abs(result.values - right).max() <= result.error_bound
    else:
        with pytest.raises(wm.ConvergenceError):
            wm.solve(model, **criterion)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("budgets", [None, {"power": 0.35}])
def test_a_solver_that_stops_at_once_is_not_believed(monkeypatch, criterion, budgets):
    monkeypatch.setattr(
        policy_iteration,
        "optimise",
        lambda operator, *_: policy_iteration.Iterate(np.zeros(operator.size), 0.0),
    )
    monkeypatch.setattr(policy_iteration.multichain, "optimise", lambda evaluate, a: evaluate(a))
    with pytest.raises((wm.ConvergenceError, wm.ModelError)):
        wm.solve(queues.rate_control(12, 0.6, 3).model, subject_to=budgets, **criterion)


def test_a_wrong_gain_of_a_policy_is_refused(monkeypatch):
    solve = Factorised.gain_and_bias
    monkeypatch.setattr(
        Factorised, "gain_and_bias", lambda *given: (1.01 * solve(*given)[0], solve(*given)[1])
    )
    with pytest.raises(wm.ConvergenceError):
        wm.evaluate(queues.single(12, 0.6, 3).model, lambda: 0.9, criterion="average")


def test_a_wrong_total_is_refused(monkeypatch):
    deviation = Factorised.deviation
    monkeypatch.setattr(Factorised, "deviation", lambda *given: 1.01 * deviation(*given))
    with pytest.raises(wm.ConvergenceError):
        wm.solve(wm.from_matrices([[[0.5, 0.5], [0, 1]]], costs=[1, 0]), discount=1)


def test_a_horizon_that_is_not_finite_is_refused(monkeypatch):
    monkeypatch.setattr(Horizon, "_optimise", lambda *_: np.array([[np.nan, 1], [0, 0]]))
    with pytest.raises(wm.ConvergenceError):
        wm.solve(wm.from_matrices([np.eye(2)], costs=[1, 1]), horizon=1)
