"""Solved virtual chains, against dense matrices built from the same samples."""

import numpy as np
import pytest

import wavemdp as wm
from wavemdp.graphs.colink import colink
from wavemdp.learning.link import transitions


def frequencies(log, columns, action, sizes):
    """One transmitter's variable: its (actions, levels, levels) frequencies."""
    counts = np.zeros((2, sizes, sizes))
    np.add.at(counts, (action, log.states[:, columns], log.next_states[:, columns]), 1)
    counts += np.eye(sizes) * (counts.sum(axis=2, keepdims=True) == 0)
    return counts / counts.sum(axis=2, keepdims=True)


@pytest.mark.parametrize("dense", [96, 0])
@pytest.mark.parametrize("links", ["per-action", "powers"])
def test_each_chain_has_the_q_values_of_its_matrix(links, dense, monkeypatch):
    monkeypatch.setattr(transitions, "_MOST_DENSE", dense)
    model = wm.models.multi_access(buffer_levels=3, channel_levels=2, arrival=0.5, combine="sum")
    log = wm.simulate(model, steps=6000, seed=0)
    result = wm.learn(log, method="link", structure=model, links=links, virtual="solved")
    sends, none = log.action_indices, np.zeros(len(log), int)
    buffers = [frequencies(log, 2 * i, sends[:, i], 3) for i in (0, 1)]
    channels = [frequencies(log, 2 * i + 1, none, 2)[0] for i in (0, 1)]
    P = [
        np.kron(np.kron(buffers[0][a], channels[0]), np.kron(buffers[1][b], channels[1]))
        for a, b in np.ndindex(2, 2)
    ]
    for order, q in zip(result.chains[1:], result.chain_q[1:], strict=True):
        step = colink if links == "per-action" else np.linalg.matrix_power
        chain = wm.from_matrices(
            np.array([step(each, order) for each in P]),
            costs=wm.to_matrices(model)[1],  # the costs have no noise, and every group was seen
            discount=model.discount,
        )
        assert np.asarray(q) == pytest.approx(np.asarray(wm.solve(chain).q), abs=1e-5)
    assert result.virtual_samples == 0


def test_episodes_end_and_forbidden_actions_stay_out():
    m = wm.Model(discount=0.9)
    m.state("left", [1, 2])
    m.action("pay", [1, 3])
    m.allow(lambda left, pay: left == 1 or pay == 3)
    m.next("left", lambda left: left)
    m.stop(lambda left: left == 1)
    m.cost("paid", lambda pay: pay)
    result = wm.learn(m, method="link", virtual="solved", chains=[2], samples=500, seed=0)
    assert np.asarray(result.q) == pytest.approx(np.array([[1, 3], [np.inf, 30]]), rel=1e-5)


def test_the_papers_saving_on_its_network():
    model = wm.models.multi_access()
    solved = wm.learn(
        model, method="link", links="per-action", virtual="solved", samples=5000, seed=0
    )
    plain = wm.learn(model, method="q", samples=5000, seed=0)
    assert wm.score(model, solved).policy_error < 0.2 * wm.score(model, plain).policy_error
