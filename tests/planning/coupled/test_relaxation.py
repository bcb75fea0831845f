"""The relaxation's bound and policy, against exact solutions and reference values."""

import pytest
import users
from coupled_models import COUPLINGS, coupled

import wavemdp as wm
from wavemdp.planning.coupled import relax


def figure(solution):
    return solution.start_value if solution.gain is None else solution.start_gain


def options(discount):
    return {"criterion": "average"} if discount is None else {"discount": discount}


@pytest.mark.parametrize(
    ("user", "bound", "price"),
    [(users.age_user, 183.813555, 172.06), (users.downlink_user, 4.513868, 31.65)],
)
def test_both_families_match_their_linear_programmes(user, bound, price):
    found = relax(users.network(user, 30), None)
    assert found.bound == pytest.approx(3 * bound, rel=1e-6)
    assert found.prices == {"send at most 3": pytest.approx(price, abs=0.01)}


@pytest.mark.parametrize("coupling", COUPLINGS)
@pytest.mark.parametrize(("seed", "discount"), [(0, None), (1, 0.9), (2, None)])
def test_the_optimum_lies_between_the_bound_and_the_policy(coupling, seed, discount):
    model = coupled(coupling, seed, rewards=seed == 2)
    sign, found = model.network.sign, relax(model, discount)
    best = sign * figure(wm.solve(model, **options(discount)))
    achieved = sign * figure(wm.evaluate(model, found.policy, **options(discount)))
    assert 0.75 * best < sign * found.bound <= best + 1e-6 <= achieved + 2e-6
    assert achieved < 1.3 * best
