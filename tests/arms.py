"""Arms for the tests of indices."""

import wavemdp as wm


def age(cap, delivery, weight=1.0):
    m = wm.Model()
    m.state("age", range(1, cap + 1))
    m.action("send", [0, 1])
    m.event("heard", lambda send: wm.bernoulli(delivery * send))
    m.next("age", lambda age, heard: 1 if heard else min(age + 1, cap))
    m.cost("staleness", lambda age: weight * age)
    return m


def belief(seen, age, p01, p11):
    """The chance that a two-state channel is good, `age` slots after it was `seen`."""
    stationary = p01 / (1 + p01 - p11)
    return stationary + (seen - stationary) * (p11 - p01) ** age


def sensing(cap, p01, p11):
    """Sensing a channel earns 1 if it is good, and shows it."""
    m = wm.Model(rewards=True)
    m.state("seen", [0, 1])
    m.state("age", range(1, cap + 1))
    m.action("sense", [False, True])
    m.event("good", lambda seen, age: wm.bernoulli(belief(seen, age, p01, p11)))
    m.next("seen", lambda seen, good, sense: int(good) if sense else seen)
    m.next("age", lambda age, sense: 1 if sense else min(age + 1, cap))
    m.cost("bits", lambda good, sense: good * sense)
    return m


def downlink(size, arrival, drop=20, only_with_packets=False):
    m = wm.Model()
    m.chain("channel", [[0.8, 0.2, 0], [0.1, 0.8, 0.1], [0, 0.2, 0.8]])
    m.action("send", [0, 1])
    m.event("served", lambda send, channel: wm.bernoulli(send * (0.2, 0.6, 0.95)[channel]))
    m.add(wm.models.buffer(size, arrival))
    m.cost("backlog", lambda queue: queue)
    m.cost("loss", lambda queue_left, queue_arrivals: drop * (queue_left + queue_arrivals > size))
    if only_with_packets:
        m.allow(lambda queue, send: send <= queue)
    return m
