"""`plan` on models that the exact solver can take, and its arguments."""

import pytest

import wavemdp as wm
from wavemdp.planning.planner import plan


@pytest.mark.parametrize(
    "options", [{}, {"criterion": "average"}, {"subject_to": {"airtime": 0.5}}]
)
def test_a_small_model_is_planned_exactly(options):
    model = wm.models.multi_access(buffer_levels=3, channel_levels=2, combine="sum")
    found, solved = plan(model, **options), wm.solve(model, **options)
    best = solved.start_value if solved.gain is None else solved.gain
    assert found.method == "exact"
    assert found.interval == (found.achieved, found.achieved) == pytest.approx((best, best))
    assert best - 1e-5 < found.bound <= best
    assert found.metrics == pytest.approx(dict(solved.metrics))
    assert found.history[-1][1:] == (found.achieved, found.bound)


@pytest.mark.parametrize("wrong", [{"seconds": -1}, {"gap": "1%"}, {"seed": -1}, {"discount": 2}])
def test_bad_arguments_are_named(wrong):
    with pytest.raises(wm.ModelError, match=next(iter(wrong))):
        plan(wm.models.multi_access(), **wrong)
