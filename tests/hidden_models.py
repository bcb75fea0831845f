"""Models with hidden state. All are in rewards, at discount 0.95."""

import wavemdp as wm

# Each channel's P(bad to good) and P(good to good).
POS = [(0.10, 0.90), (0.30, 0.75), (0.05, 0.92), (0.20, 0.80)]
POS += [(0.15, 0.83), (0.35, 0.60), (0.08, 0.88), (0.25, 0.70)]
MIX = [(0.10, 0.90), (0.85, 0.25), (0.05, 0.92), (0.70, 0.30)]
MIX += [(0.15, 0.83), (0.90, 0.10), (0.08, 0.88), (0.60, 0.20)]


def channel(rise: float, stay: float) -> wm.Model:
    """A hidden channel that starts stationary. Sensed, it earns 1 if it is good, and is seen."""
    part, good = wm.Model(rewards=True), rise / (1 + rise - stay)
    part.chain("channel", [[1 - rise, rise], [1 - stay, stay]])
    part.start(channel={0: 1 - good, 1: good})
    part.hide("channel")
    part.action("sense", [0, 1])
    part.event("found", lambda sense, channel: sense * channel)
    part.observe("found")
    part.cost("throughput", lambda found: found)
    return part


def access(channels: list[tuple[float, float]], sensed: int = 1) -> wm.Model:
    """Opportunistic access: in each slot, `sensed` of the channels are sensed."""
    m = wm.Model(0.95, rewards=True)
    m.add([channel(*each) for each in channels])
    m.limit("sense", at_least=sensed, at_most=sensed)
    return m


def rate_control() -> wm.Model:
    """A visible queue is served at one of three rates, over a channel known only by its ACKs."""
    acks = {1: [0.5, 0.85, 0.97, 0.99], 2: [0.05, 0.4, 0.85, 0.97], 3: [0, 0.05, 0.4, 0.9]}
    m = wm.Model(0.95, rewards=True)
    m.state("queue", range(10))
    m.chain("channel", [[0.9, 0.1, 0, 0], [0.1, 0.8, 0.1, 0], [0, 0.1, 0.8, 0.1], [0, 0, 0.1, 0.9]])
    m.start(channel=dict.fromkeys(range(4), 0.25))
    m.hide("channel")
    m.action("rate", [1, 2, 3])
    m.event("acked", lambda queue, rate, channel: wm.bernoulli(acks[rate][channel] * (queue > 0)))
    m.observe("acked")
    m.event("arrivals", lambda: {0: 0.4, 1: 0.3, 2: 0.3})
    m.event("offered", lambda queue, rate, acked, arrivals: max(queue - rate * acked, 0) + arrivals)
    m.next("queue", lambda offered: min(offered, 9))
    m.cost("reward", lambda queue, offered: -queue - 5 * max(offered - 9, 0))
    return m


def tiger() -> wm.Model:
    """The tiger problem (Kaelbling, Littman and Cassandra 1998)."""
    m, either = wm.Model(0.95, rewards=True), {"left": 0.5, "right": 0.5}
    m.state("tiger", list(either))
    m.start(tiger=either)
    m.hide("tiger")
    m.action("do", ["listen", "left", "right"])
    heard = {"left": {"left": 0.85, "right": 0.15}, "right": {"left": 0.15, "right": 0.85}}
    m.event("heard", lambda tiger, do: heard[tiger] if do == "listen" else either)
    m.observe("heard")
    m.next("tiger", lambda tiger, do: tiger if do == "listen" else either)
    m.cost("prize", lambda tiger, do: -1 if do == "listen" else -100 if do == tiger else 10)
    return m
