"""The backoff chain of 802.11 and its saturation throughput (Bianchi, IEEE JSAC 2000).

python examples/bianchi.py
"""

from scipy.optimize import brentq

import wavemdp as wm

IDLE, PAYLOAD, SUCCESS, COLLISION = 50, 8184, 8982, 8713  # microseconds


def model(collision: float = 0.1, window: int = 32, doublings: int = 3) -> wm.Model:
    """One station, whose attempts collide with a fixed probability."""

    def count_down(counter: int, next_stage: int) -> int | dict[int, float]:
        width = window << next_stage
        return counter - 1 if counter else dict.fromkeys(range(width), 1 / width)

    m = wm.Model(discount=0.99)
    m.state("stage", range(doublings + 1))
    m.state("counter", range(window << doublings))
    m.valid(lambda stage, counter: counter < window << stage)
    m.event("collided", wm.bernoulli(collision))
    m.next(
        "stage",
        lambda stage, counter, collided: stage if counter else collided * min(stage + 1, doublings),
    )
    m.next("counter", count_down)
    m.metric("attempts", lambda counter: counter == 0)
    return m


def throughput(stations: int, window: int = 32, doublings: int = 3) -> float:
    """The share of time that carries payload, when collisions and attempts agree."""

    def attempts(collision: float) -> float:
        chain = model(collision, window, doublings)
        return wm.evaluate(chain, criterion="average").metrics["attempts"]

    tau = attempts(brentq(lambda p: 1 - (1 - attempts(p)) ** (stations - 1) - p, 0, 1))
    idle, alone = (1 - tau) ** stations, stations * tau * (1 - tau) ** (stations - 1)
    return alone * PAYLOAD / (idle * IDLE + alone * SUCCESS + (1 - idle - alone) * COLLISION)


if __name__ == "__main__":
    for count in 2, 3, 10, 50:
        print(f"{count} stations: throughput {throughput(count):.5f}")
