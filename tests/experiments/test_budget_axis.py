"""A budget as an axis of a sweep."""

import json

import pytest

import wavemdp as wm

ONE = {"transmitters": 1, "buffer_levels": 4}


def test_each_budget_gives_its_point_of_the_frontier(tmp_path):
    def run(budgets):
        methods = {"exact": "exact", "eager": lambda: 1}
        options = {"subject_to": {"airtime": budgets}, "criterion": "average"}
        return wm.sweep("multi_access", ONE, methods, out=tmp_path / "runs", jobs=1, **options)

    table = run([0.3, 0.6])
    curve = wm.frontier(wm.models.multi_access(**ONE), "airtime", criterion="average")
    exact, eager = table[table.method == "exact"], table[table.method == "eager"]
    assert exact.airtime_at_most.tolist() == [0.3, 0.6]
    assert exact.gain.tolist() == pytest.approx([curve.cost(0.3), curve.cost(0.6)], rel=0.03)
    assert eager.overrun.tolist() == pytest.approx([0.7 / 0.3, 0.4 / 0.6])
    assert run([0.3, 0.6]).attrs["skipped"] == 4
    with pytest.raises(wm.DataError, match="subject_to"):
        run([0.3])


def test_lower_bounds_and_those_out_of_reach():
    bounds = {"throughput": [(0.5, None), (5, None)], "airtime": (None, 0.9)}
    table = wm.sweep("multi_access", ONE, subject_to=bounds, jobs=1)
    assert table.mean_throughput[0] >= table.throughput_at_least[0] == 0.5
    assert "infeasible" in table.error[1]


def test_the_command_takes_a_range_of_bounds(cli):
    words = "transmitters=1", "buffer_levels=4", "--subject-to", "airtime<=0.2:0.4:0.1"
    rows = json.loads(cli("sweep", "multi_access", *words, "--jobs", "1", "--json"))["rows"]
    assert [row["mean_airtime"] for row in rows] == pytest.approx([0.2, 0.3, 0.4])
