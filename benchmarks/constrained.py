"""What budgets add to an average-cost solve of the 216,000-state multi-access model."""

import time
from typing import Any

import wavemdp as wm
from benchmarks.timing import peak_bytes

CASES: list[tuple[dict[str, Any], dict[str, float]]] = [
    ({}, {"airtime": 0.35}),
    ({}, {"airtime": 0.9}),
    ({}, {"backlog": 10}),
    ({"combine": "sum"}, {"airtime": 0.35}),
    ({"combine": "sum"}, {"airtime": 1.5}),
    ({"combine": "sum"}, {"airtime": 2.5}),
    ({"combine": "sum"}, {"airtime": 2, "drops": 1, "collisions": 0.6}),
    ({"combine": "sum", "channel_memory": 0.7}, {"airtime": 0.9}),
]


def timed(parameters: dict[str, Any], bounds: dict[str, float] | None) -> tuple[float, Any]:
    """The least processor time of a few solves, each of a new model, and the result."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < 2:
        model = wm.models.multi_access(transmitters=3, **parameters)
        began = time.process_time()
        result = wm.solve(model, criterion="average", subject_to=bounds)
        times.append(time.process_time() - began)
    return min(times), result


def main() -> None:
    for parameters, bounds in CASES:
        (plain, _), (bounded, result) = timed(parameters, None), timed(parameters, bounds)
        print(
            f"{parameters} within {bounds}: {bounded:.3f} s against {plain:.3f} s, "
            f"{bounded / plain:.1f}x (target 20x); gain {result.gain:.6f} within "
            f"{result.error_bound:.1g}{', regimes apart' * bool(result.notes)}"
        )
    peak = peak_bytes() / 1e9
    print(f"Peak memory: {peak:.2f} GB (target 1 GB)")


if __name__ == "__main__":
    main()
