"""The multi-access network as a user might write it: no parts, and another order of variables."""

import math

import wavemdp as wm


def model(transmitters=3, buffer_levels=8, channel_levels=4, discount=0.9):
    full, worst = buffer_levels - 1, channel_levels - 1
    fading = {h: math.exp(-h) - (h < worst) * math.exp(-h - 1) for h in range(channel_levels)}
    m = wm.Model(discount=discount)
    users = range(transmitters)
    for i in users:
        m.state(f"b{i}", range(buffer_levels))
    for i in users:
        m.state(f"h{i}", range(channel_levels))
        m.action(f"tx{i}", [0, 1])
    for i in users:
        m.next(f"h{i}", fading)
        m.event(f"new{i}", wm.bernoulli(0.9))
        m.next(
            f"b{i}",
            lambda b, new, tx: max(min(b + new, full) - tx, 0),
            inputs=[f"b{i}", f"new{i}", f"tx{i}"],
        )
        m.cost(
            f"load{i}",
            lambda b, h, tx: 0.5 * (h / worst if tx else b / full),
            inputs=[f"b{i}", f"h{i}", f"tx{i}"],
        )
    m.cost("clash", lambda *tx: 0.1 * sum(tx) * (sum(tx) > 1), inputs=[f"tx{i}" for i in users])
    return m
