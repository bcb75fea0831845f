"""`plan` on many users: its gaps, and its time against HiGHS on the bound alone, on one thread.

    NUMBA_NUM_THREADS=1 python -m benchmarks.plans

Our time is all of `plan` on a declared model: checking it, the bound, the policy and its
simulation. That of HiGHS (interior point) is the solve of the relaxation's linear programme, whose
matrices are ready. Neither includes compilation. Whittle's policy is simulated for as long as the
plan's, on the same random numbers.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

import wavemdp as wm
from benchmarks.monte_carlo import FADING, SUCCESS, age_user, downlink_user, timed
from benchmarks.timing import Row, show

Traits = Sequence[tuple[float, float]]
TEN_KINDS = [(i / 9, 3 * i % 10 / 9) for i in range(10)]
plan = partial(wm.plan, criterion="average", seed=0)


def network(user: Callable[[float, float], wm.Model], traits: Traits, users: int) -> wm.Model:
    kinds = [user(a, b) for a, b in traits]
    model = wm.Model()
    model.add([kinds[i % len(kinds)] for i in range(users)])
    model.limit("send", at_most=users // 10)
    return model


def age_arm(a: float, b: float) -> tuple[np.ndarray, np.ndarray]:
    """The (actions, states, states) transitions and (actions, states) costs, written by hand."""
    older = np.eye(60)[np.minimum(np.arange(60) + 1, 59)]
    success = 0.3 + 0.6 * a
    sent = (1 - success) * older + success * np.eye(60)[0]
    return np.array([older, sent]), np.tile((1 + 2 * b) * np.arange(1, 61), (2, 1))


def downlink_arm(a: float, b: float) -> tuple[np.ndarray, np.ndarray]:
    arrival, levels, one = 0.04 + 0.06 * a, np.arange(16), np.eye(16)
    arrive = np.kron((1 - arrival) * one + arrival * one[np.minimum(levels + 1, 15)], FADING)
    serve = np.kron(one[np.maximum(levels - 1, 0)], np.diag(SUCCESS))
    serve += np.kron(one, np.diag(1 - SUCCESS))
    backlog, drops = (1 + b) * levels.repeat(3), 20 * arrival * (levels == 15).repeat(3)
    return np.array([arrive, serve @ arrive]), np.array([backlog + drops, backlog + serve @ drops])


def highs(arm: Callable[[float, float], tuple], traits: Traits) -> tuple[float, float]:
    """The seconds and the value of the programme over each user's occupancy measure."""
    blocks, costs, sends, sides = [], [], [], []
    for moves, cost in (arm(a, b) for a, b in traits):
        size = cost.shape[1]
        balance = np.hstack([np.eye(size) - each.T for each in moves])
        balance[-1] = 1  # one balance equation follows from the others
        blocks.append(sparse.csr_array(balance))
        costs.append(cost.reshape(-1))
        sends.append(np.arange(2).repeat(size))
        sides.append(np.eye(size)[-1])
    limit = sparse.csr_array(np.concatenate(sends)[None]), [len(traits) // 10]
    balances = sparse.block_diag(blocks, format="csr"), np.concatenate(sides)
    job = partial(linprog, np.concatenate(costs), *limit, *balances, method="highs-ipm")
    seconds, found = timed(job)
    return seconds, found.fun


# The user, its arm, the bound for ten users, and the gaps to certify by the number of users.
FAMILIES = {
    "Age": (age_user, age_arm, 183.813555, {100: 0.01, 1000: 0.003}),
    "Downlink": (downlink_user, downlink_arm, 4.513868, {1000: 0.03}),
}


def gaps() -> Iterator[Row]:
    for name, (user, _, bound, targets) in FAMILIES.items():
        indices = [wm.whittle(user(a, b), criterion="average") for a, b in TEN_KINDS]
        for users in 10, 100, 1000:
            model = network(user, TEN_KINDS, users)
            seconds, found = timed(partial(plan, model))
            ours, theirs = (
                wm.monte_carlo(model, policy, steps=3_000_000 // users, seed=1)
                for policy in (found, wm.priority(indices * (users // 10)))
            )
            error, target = abs(found.bound / (bound * users / 10) - 1), targets.get(users)
            yield Row(
                f"{name}, {users:,} users",
                f"gap {found.gap:.2%}, certified {found.certified_gap:.2%}, in {seconds:.1f} s; "
                f"{ours.achieved / theirs.achieved - 1:+.2%} on Whittle; bound off by {error:.0e}",
                f"{f'certified {target:.1%}; ' if target else ''}Whittle's; 1e-4",
                error < 1e-4
                and found.certified_gap <= (target or np.inf)
                and ours.interval[0] <= theirs.interval[1],
            )
    model = wm.models.multi_access(transmitters=100, combine="sum")
    seconds, found = timed(partial(wm.plan, model, gap=0.01, seed=0))
    measured = f"certified {found.certified_gap:.2%} in {seconds:.1f} s"
    yield Row("Multiple access, 100 transmitters", measured, "1%", found.certified_gap <= 0.01)


def speeds() -> Iterator[Row]:
    traits = np.random.default_rng(0).random((10_000, 2)).tolist()
    for name, (user, arm, _, targets) in FAMILIES.items():
        gap = max(
            targets[1000], 0.01
        )  # the downlink's bound is further than 1% from any policy found
        plan(network(user, TEN_KINDS, 20), gap=10)  # compiles
        ours, found = timed(partial(plan, network(user, traits[:1000], 1000), gap=gap))
        theirs, value = highs(arm, traits[:1000])
        yield Row(
            f"{name}, 1,000 unlike users, to {gap:.0%}",
            f"{theirs / ours:.1f}x ({ours:.2f} s; certified {found.certified_gap:.2%}; "
            f"bounds {abs(found.bound / value - 1):.0e} apart)",
            "5x",
            theirs >= 5 * ours and found.certified_gap <= gap,
        )
        larger, found = timed(partial(plan, network(user, traits, 10_000), gap=gap))
        yield Row(
            f"{name}, 10,000 unlike users",
            f"{larger / ours:.1f} times as long (certified {found.certified_gap:.2%})",
            "15 times",
            larger <= 15 * ours and found.certified_gap <= gap,
        )


if __name__ == "__main__":
    show(chain(speeds(), gaps()))
