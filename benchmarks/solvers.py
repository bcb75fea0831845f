"""Exact solving against QuantEcon and mdpsolver, and the start-up of the command line."""

import sys
from pathlib import Path
from unittest import mock

import numpy as np
from scipy import sparse

import wavemdp as wm
from benchmarks import own_network
from benchmarks.rivals import TOL, QuantEcon, mdpsolver_seconds
from benchmarks.timing import Row, command_seconds, fastest, isolated, show

DISCOUNTS = 0.9, 0.99
RUNS = 7  # of each side; the least time counts
# (buffer levels, channel levels, transmitters), channel memory, and the least ratio.
SMALL = [
    ((8, 4, 3), 0, 200),
    ((8, 4, 3), 0.7, 60),
    ((30, 6, 2), 0, 60),
    ((30, 6, 2), 0.7, 60),
    ((10, 6, 2), 0, 25),
]


def ours(model, discount, threads):
    """From the declared model to the value array. A copy has nothing checked or planned yet."""
    with mock.patch("numba.config.NUMBA_NUM_THREADS", threads):
        return fastest(
            lambda: np.asarray(wm.solve(model.copy(), discount=discount, tol=TOL).values), RUNS
        )


def against(work, mine, theirs, least, rival="QuantEcon"):
    (seconds, values), (their_seconds, their_values) = mine, theirs
    assert their_values is None or abs(values - their_values).max() <= 2 * TOL, (
        f"{work}: the answers differ"
    )
    ratio = their_seconds / seconds
    digits = 0 if ratio >= 100 else 1 if ratio >= 10 else 2
    measured = (
        f"{ratio:,.{digits}f}x ({seconds * 1e3:.3g} ms against {their_seconds * 1e3:,.0f} ms)"
    )
    return Row(work, measured, f"{least}x {rival}", ratio >= least)


def structured(yardstick):
    for size, memory, least in SMALL:
        model = wm.models.multi_access(size[2], *size[:2], channel_memory=memory, combine="sum")
        rival = QuantEcon(model)
        for discount in DISCOUNTS:
            theirs = fastest(rival.solver(discount), RUNS)
            channel = f"channel memory {memory}" if memory else "i.i.d. channel"
            work = f"Solve {size}, {channel}, discount {discount}"
            yield against(f"{work}, two threads", ours(model, discount, 2), theirs, least)
            yield against("The same, one thread", ours(model, discount, 1), theirs, 2)
            if (size, memory) == ((8, 4, 3), 0):
                yardstick[discount] = theirs[0]
                seconds, values = ours(own_network.model(), discount, 2)
                values = values.reshape(8, 8, 8, 4, 4, 4).transpose(0, 3, 1, 4, 2, 5).ravel()
                yield against(
                    "The same, written another way by a user", (seconds, values), theirs, least
                )


def random_sparse(states=100_000, actions=4, successors=10):
    rng = np.random.default_rng(0)

    def matrix():
        chances = rng.dirichlet(np.ones(successors), states).ravel()
        rows = np.arange(states).repeat(successors)
        return sparse.csr_array(
            (chances, (rows, rng.integers(states, size=len(rows)))), (states, states)
        )

    P, costs = [matrix() for _ in range(actions)], rng.random((states, actions))
    seconds, model = fastest(lambda: wm.from_matrices(P, costs=costs), RUNS)
    rival = QuantEcon(model)
    constructing = fastest(rival.construct, RUNS)[0]
    measured = f"{seconds * 1e3:.3g} ms against {constructing * 1e3:.3g} ms"
    yield Row("`from_matrices`, beside QuantEcon's constructor", measured, "", True)
    for discount in DISCOUNTS:
        solver = rival.solver(discount)
        for threads in 1, 2:
            work = f"Random sparse MDP, {states:,} states, discount {discount}, threads: {threads}"
            # Both are bound by memory, whose speed drifts on a shared host, so they take turns.
            turns = [(ours(model, discount, threads), fastest(solver, RUNS)) for _ in range(3)]
            mine, theirs = (min(runs, key=lambda run: run[0]) for runs in zip(*turns, strict=True))
            yield against(work, mine, theirs, 3)
            seconds, values = mdpsolver_seconds(P, costs, discount, threads > 1, 2)
            assert np.ptp(values - mine[1]) < 1e-3  # its values are right up to a constant
            yield against("The same", mine, (seconds, None), 2, "mdpsolver")


def large(yardstick):
    jobs = [
        (
            f"Solve (10, 6, 4), 13 million states, {combine}",
            "multi-access",
            {"transmitters": 4, "combine": combine},
            discount,
            1,
            None,
        )
        for combine in ("sum", "product")
        for discount in DISCOUNTS
    ]
    jobs += [
        ("Evaluate ARQ, 2.8 million states", "arq", {"terminals": 4}, discount, 3, 1)
        for discount in DISCOUNTS
    ]
    jobs += [
        (
            "Solve (10, 6, 5), 777 million states",
            "multi-access",
            {"transmitters": 5, "combine": "sum"},
            0.9,
            50,
            2,
        )
    ]
    for work, name, parameters, discount, most, gigabytes in jobs:
        found = isolated("benchmarks.large", name, parameters | {"discount": discount}, most < 50)
        assert found["bound"] <= TOL and found["check"] < 4, f"{work}: {found}"
        ratio, used = found["seconds"] / yardstick[discount], found["bytes"] / 1e9
        yield Row(
            f"{work}, discount {discount}",
            f"{ratio:.2g}x ({found['seconds']:.3g} s), {used:.2f} GB",
            f"at most {most}x QuantEcon's time for (8, 4, 3)"
            + (f", {gigabytes} GB" if gigabytes else ""),
            ratio <= most and used <= (gigabytes or used),
        )


def start_up():
    base = command_seconds([sys.executable, "-c", "import numba, scipy.sparse"], 9)
    for words, most in ("--help", 0.5), ("solve multi-access", 2):
        taken = command_seconds([Path(sys.executable).with_name("wavemdp"), *words.split()], 9)
        measured = f"{taken / base:.2g}x ({taken:.2f} s against {base:.2f} s)"
        yield Row(
            f"`wavemdp {words}`",
            measured,
            f"at most {most}x importing Numba and SciPy",
            taken <= most * base,
        )


def rows():
    yardstick = {}
    yield from start_up()
    yield from structured(yardstick)
    yield from random_sparse()
    yield from large(yardstick)


if __name__ == "__main__":
    show(rows())
