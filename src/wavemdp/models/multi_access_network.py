"""The multiple-access network of Bozkus and Mitra (EUSIPCO 2022)."""

import numpy as np

from wavemdp.core.language.distributions import bernoulli
from wavemdp.core.language.model import MOST_COPIES, Model, product, total
from wavemdp.core.support.errors import choose, number, whole


def multi_access(
    transmitters: int = 2,
    buffer_levels: int = 10,
    channel_levels: int = 6,
    arrival: float = 0.9,
    backlog_weight: float = 0.5,
    collision_cost: float = 0.1,
    channel_memory: float = 0.0,
    combine: str = "product",
    discount: float = 0.9,
) -> Model:
    """Transmitters that pay for backlog when silent, and for a bad channel when sending.

    - Each of the `transmitters` has a buffer with `buffer_levels` values, and gets a packet with
      chance `arrival` in each slot.
    - Its channel has `channel_levels` values, where 0 is the best. The channel keeps its level with
      chance `channel_memory`, and is otherwise drawn from a discretised exponential.
    - A silent transmitter pays `backlog_weight` times the share of its buffer that is full. One
      that sends pays `1 - backlog_weight` times its channel's level, as a share of the worst.
    - `combine` joins these costs by the paper's "product", or by a "sum".
    - If several send, each adds `collision_cost`. A collision loses no packet.

    >>> multi_access().network.states.size
    3600
    """
    transmitters = whole("transmitters", transmitters, 1, MOST_COPIES)
    full = whole("buffer_levels", buffer_levels, 2) - 1
    worst = whole("channel_levels", channel_levels, 2, 700) - 1
    weight = number("backlog_weight", backlog_weight, 0, 1)
    price = number("collision_cost", collision_cost)
    memory = number("channel_memory", channel_memory, 0, 1)
    fading = -np.diff(np.exp(-np.arange(worst + 1.0)), append=0)

    part = Model()
    part.state("buffer", range(full + 1))
    part.chain("channel", memory * np.eye(worst + 1) + (1 - memory) * fading)
    part.action("send", [0, 1])
    part.event("arrived", bernoulli(number("arrival", arrival, 0, 1)))
    part.next("buffer", lambda buffer, arrived, send: max(min(buffer + arrived, full) - send, 0))
    # The load reads the channel or the buffer, never both. State aggregation learns that here.
    part.event("exposure", lambda buffer, channel, send: channel if send else buffer)
    part.metric(
        "load",
        lambda send, exposure: (
            (1 - weight) * exposure / worst if send else weight * exposure / full
        ),
    )
    part.metric("throughput", lambda buffer, arrived, send: send and buffer + arrived > 0)
    part.metric("backlog", lambda buffer: buffer)
    part.metric("drops", lambda buffer, arrived: arrived and buffer == full)
    part.metric("airtime", lambda send: send)

    m = Model(discount=discount, title="multi-access")
    m.add(part, copies=transmitters)
    m.cost("joint_load", choose("combine", combine, {"product": product, "sum": total})("load"))
    m.event("transmitting", total("send"))
    m.cost("collision_cost", lambda transmitting: price * transmitting if transmitting > 1 else 0)
    m.metric("collisions", lambda transmitting: transmitting > 1)
    return m
