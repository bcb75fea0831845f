"""Networks for the calls that `relay.py` does not suit. Nothing in the library is tuned to them."""

import numpy as np

import wavemdp as wm


def sensor(sun: float = 0.3, delivery: float = 0.7, ages: int = 12) -> wm.Model:
    """A sensor that harvests the energy for its reports, and pays for their age."""
    m = wm.Model(discount=0.95)
    m.state("age", range(1, ages + 1))
    m.state("battery", range(4))
    m.action("send", [0, 1])
    m.event("charged", wm.bernoulli(sun))
    m.event("heard", lambda send, battery: wm.bernoulli(delivery * (send and battery > 0)))
    m.next("age", lambda age, heard: 1 if heard else min(age + 1, ages))
    m.next("battery", lambda battery, send, charged: min(max(battery - send, 0) + charged, 3))
    m.cost("staleness", lambda age: age)
    m.metric("airtime", lambda send: send)
    return m


def scheduled(parts: list[wm.Model]) -> wm.Model:
    """The parts, of which a fifth may send in a slot."""
    m = wm.Model(discount=0.95)
    m.add(parts)
    m.limit("send", at_most=len(parts) // 5)
    return m


def model(users: int = 100, unlike: bool = False) -> wm.Model:
    """A field of sensors."""
    if not unlike:
        return scheduled([sensor()] * users)
    chances = np.random.default_rng(0).uniform([0.2, 0.5], [0.5, 0.95], (users, 2))
    return scheduled([sensor(sun, delivery) for sun, delivery in chances.tolist()])


oldest_first = wm.priority(lambda age, battery: age * (battery > 0))


def jammed(levels: int = 6) -> wm.Model:
    """A queue whose link is jammed in bursts. Only a lost packet shows the jammer."""
    m = wm.Model(discount=0.95)
    m.state("queue", range(levels))
    m.chain("jammer", [[0.9, 0.07, 0.03], [0.2, 0.7, 0.1], [0.05, 0.15, 0.8]])
    m.start(jammer={0: 0.55, 1: 0.23, 2: 0.22})
    m.action("send", [0, 1])
    m.event("acked", lambda send, jammer: wm.bernoulli(send * (0.95, 0.5, 0.05)[jammer]))
    m.event("arrived", wm.bernoulli(0.12))
    m.next("queue", lambda queue, acked, arrived: min(max(queue - acked, 0) + arrived, levels - 1))
    m.cost("backlog", lambda queue: queue)
    m.cost("energy", lambda send: 2 * send)
    m.hide("jammer")
    m.observe("acked")
    return m


def contention(nodes: int) -> wm.Model:
    """Nodes that each see only the age of their own report. A report gets through alone."""
    node = wm.Model()
    node.state("age", range(8))
    node.action("send", [0, 1], sees=["age"])
    node.input("senders", range(nodes + 1))
    node.event("heard", lambda send, senders: wm.bernoulli(0.9 * (send and senders == 1)))
    node.event("older", wm.bernoulli(1 / nodes))
    node.next("age", lambda age, heard, older: 0 if heard else min(age + older, 7))
    node.cost("staleness", lambda age: age)
    m = wm.Model(discount=0.95)
    m.add(node, copies=nodes)
    m.event("senders", wm.total("send"))
    return m


def aggregation(levels: int) -> wm.Model:
    """A queue that sends up to three packets in one frame. A longer frame takes longer."""
    m = wm.Model(discount=0.97)
    m.state("queue", range(levels))
    m.add(wm.models.rayleigh(6, 0.03, name="link"))
    m.action("burst", range(4))
    m.duration(lambda burst: 1 + 0.4 * burst)
    m.event("acked", lambda burst, link: wm.bernoulli((0.6 + 0.07 * link) ** burst))
    m.event("new", lambda duration: wm.poisson(0.3 * duration, 3))
    m.next(
        "queue",
        lambda queue, burst, acked, new: min(max(queue - burst * acked, 0) + new, levels - 1),
    )
    m.cost("backlog", lambda queue, duration: queue * duration)
    m.cost("energy", lambda burst: burst)
    return m
