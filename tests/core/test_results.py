"""All results answer the same questions in the same words."""

import pytest

import wavemdp as wm


@pytest.mark.parametrize("asked", [{}, {"criterion": "average"}, {"horizon": 3}], ids=str)
def test_a_learned_result_names_its_criterion_as_a_solution_does(asked):
    model = wm.models.multi_access(transmitters=1, buffer_levels=3, channel_levels=2)
    solved = wm.solve(model, **asked)
    assert wm.learn(model, samples=100, seed=0, **asked).criterion == solved.criterion


def test_the_default_criterion_may_be_spelled_out_for_any_method():
    model = wm.models.multi_access(transmitters=1, buffer_levels=3, channel_levels=2)
    asked = {"criterion": "discounted", "horizon": None}
    assert wm.learn(model, method="myopic", samples=100, **asked).criterion == "discounted"
    with pytest.raises(wm.ModelError, match="criterion"):
        wm.learn(model, method="myopic", samples=100, criterion="average")
