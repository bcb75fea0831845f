"""`fit_chain(hidden=k)` against hmmlearn, in processor time, on 100,000 simulated rows.

Our time includes the held-out check, which is a second fit. The peer climbs from three random
starts until a step gains under 0.01, in its faster "scaling" form. Likelihoods are the peer's own.
"""

import time
from collections.abc import Iterator

import numpy as np
from hmmlearn.hmm import CategoricalHMM
from threadpoolctl import threadpool_limits

import wavemdp as wm
from benchmarks.timing import Row, show

CHANNELS = {
    "Gilbert-Elliott": ([[0.98, 0.02], [0.1, 0.9]], [[0.98, 0.02], [0.4, 0.6]]),
    "Faint bursts": ([[0.995, 0.005], [0.02, 0.98]], [[0.95, 0.05], [0.8, 0.2]]),
    "Three states, four levels": (
        [[0.95, 0.05, 0], [0.03, 0.9, 0.07], [0, 0.1, 0.9]],
        [[0.7, 0.2, 0.1, 0], [0.1, 0.5, 0.3, 0.1], [0, 0.1, 0.3, 0.6]],
    ),
}


def peer_with(start: np.ndarray, matrix: np.ndarray, emissions: np.ndarray) -> CategoricalHMM:
    peer = CategoricalHMM(len(matrix), implementation="scaling")
    peer.startprob_, peer.transmat_, peer.emissionprob_ = start, matrix, emissions
    return peer


def rows() -> Iterator[Row]:
    wm.fit_chain([0, 0, 1, 1, 0], hidden=2)  # loads the kernels
    for name, given in CHANNELS.items():
        states = len(given[0])
        truth = peer_with(np.eye(states)[0], *map(np.array, given))
        levels, _ = truth.sample(100_000, random_state=0)
        began = time.process_time()
        chain = wm.fit_chain(levels[:, 0], hidden=states)
        ours, began = time.process_time() - began, time.process_time()
        fits = [
            CategoricalHMM(states, n_iter=1000, implementation="scaling", random_state=seed).fit(
                levels
            )
            for seed in range(3)
        ]
        theirs = time.process_time() - began
        reached = peer_with(chain.shares, chain.matrix, chain.emissions).score(levels)
        leads = [reached - fit.score(levels) for fit in fits]
        yield Row(
            name,
            f"{ours:.2f} s against {theirs:.2f} s, {theirs / ours:.1f}x; log-likelihood ahead of "
            f"its starts by {', '.join(f'{lead:.1f}' for lead in leads)}",
            "2x",
            theirs > 2 * ours and min(leads) > -3,  # the peer also fits the first state
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        show(rows())
