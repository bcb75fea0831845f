"""Random models of a few coupled parts, small enough to solve exactly."""

import numpy as np

import wavemdp as wm

COUPLINGS = (
    "count",
    "exactly",
    "power",
    "graph",
    "weather",
    "congestion",
    "collisions",
    "capture",
    "primary",
    "channels",
    "deliveries",
)


def _user(rng, coupling, parts, rewards):
    """A queue on a fading link. What it reads and may do depends on the coupling."""
    user, sign = wm.Model(rewards=rewards), -1 if rewards else 1
    arrival, weight, energy = rng.uniform(0.1, 0.6), rng.uniform(0.5, 2), rng.uniform(0, 0.3)
    success = np.sort(rng.uniform(0.2, 0.95, 2))
    user.state("queue", range(3))
    if coupling == "weather":
        user.input("link", [0, 1])
    else:
        user.chain("link", rng.dirichlet([1, 1], 2))
    user.action("send", range(3 if coupling in ("power", "channels") else 2))
    user.metric("busy", lambda send: send > 0)
    if coupling in ("collisions", "capture"):
        user.input("senders", range(parts + 1))
        fading = 0 if coupling == "collisions" else rng.uniform(0.4, 0.9)
        user.event(
            "served",
            lambda send, link, senders: wm.bernoulli(
                send * success[link] * fading ** max(senders - 1, 0)
            ),
        )
    elif coupling == "channels":
        user.input("on1", range(parts + 1))
        user.input("on2", range(parts + 1))
        user.metric("first", lambda send: send == 1)
        user.metric("second", lambda send: send == 2)
        user.event(
            "served",
            lambda send, link, on1, on2: wm.bernoulli(success[link] * ((0, on1, on2)[send] == 1)),
        )
    else:
        user.event("served", lambda send, link: wm.bernoulli(1 - (1 - success[link]) ** send))
    user.event("arrived", wm.bernoulli(arrival))
    user.next("queue", lambda queue, served, arrived: min(max(queue - served, 0) + arrived, 2))
    user.cost("load", lambda queue, send: sign * (weight * queue + energy * send))
    return user


def coupled(coupling, seed, parts=3, rewards=False):
    rng, sign = np.random.default_rng(seed), -1 if rewards else 1
    model = wm.Model(rewards=rewards)
    if coupling == "weather":
        model.chain("link", rng.dirichlet([1, 1], 2))
    model.add([_user(rng, coupling, parts, rewards) for _ in range(parts)])
    if coupling in ("count", "weather", "deliveries"):
        model.limit("send", at_most=1 + (coupling == "deliveries"))
    elif coupling == "exactly":
        model.limit("send", at_least=2, at_most=2)
    elif coupling == "power":
        model.limit("busy", at_most=2)
        model.limit("send", at_most=3)
    elif coupling == "graph":
        for i in range(parts - 1):
            model.limit([f"send_{i}", f"send_{i + 1}"], at_most=1)
    elif coupling == "channels":
        model.event("on1", wm.total("first"))
        model.event("on2", wm.total("second"))
    else:
        model.event("senders", wm.total("send"))
    price = sign * rng.uniform(0.2, 1)
    if coupling == "congestion":
        model.cost("crowding", lambda senders: price * senders**2)
    elif coupling == "deliveries":
        model.event("delivered", wm.total("served"))
        model.cost("backhaul", lambda delivered: price * delivered**2)
    elif coupling == "primary":
        model.state("waiting", range(2))
        model.event("heard", lambda senders: wm.bernoulli(0.9 * 0.6**senders))
        model.next("waiting", lambda waiting, heard: 0 if heard else 1)
        model.cost("harm", lambda waiting: 5 * price * waiting)
    return model
