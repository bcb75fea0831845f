"""The ARQ network of Levorato, Mitra and Goldsmith (EURASIP JWCN 2012)."""

from wavemdp.core.language.distributions import bernoulli, poisson
from wavemdp.core.language.model import MOST_COPIES, Model, total
from wavemdp.core.support.errors import number, whole


def arq(
    terminals: int = 2,
    buffer_size: int = 5,
    max_attempts: int = 4,
    arrival: float = 0.25,
    access: float = 0.5,
    success: float = 0.9,
    capture: float = 0.4,
    discount: float = 0.9,
) -> Model:
    """Terminals that queue packets, send at random, and retry a limited number of times.

    There is no action, so this is a Markov chain. The cost is the number of terminals that deliver
    nothing in the slot.

    - Each of the `terminals` holds up to `buffer_size` packets, which come as a Poisson process
      with mean `arrival` a slot.
    - A terminal that has a packet sends it with chance `access`, and drops it after `max_attempts`
      failures.
    - A packet that is sent alone gets through with chance `success`. Each further sender
      multiplies that chance by `capture`.

    >>> arq().network.states.size
    1681
    """
    terminals = whole("terminals", terminals, 1, MOST_COPIES)
    size, last = whole("buffer_size", buffer_size), whole("max_attempts", max_attempts)
    for name, chance in ("access", access), ("success", success), ("capture", capture):
        number(name, chance, 0, 1)

    part = Model()
    part.state("queue", range(size + 1))
    part.state("attempt", range(1, last + 1))
    part.state("sending", [0, 1])
    part.valid(lambda queue, attempt, sending: queue > 0 or (attempt == 1 and not sending))
    part.input("senders", range(terminals + 1))
    part.event(
        "delivered",
        lambda sending, senders: bernoulli(success * capture ** (senders - 1)) if sending else 0,
    )
    part.event(
        "left", lambda sending, delivered, attempt: delivered or (sending and attempt == last)
    )
    part.event("arrived", poisson(number("arrival", arrival, 0), size))
    part.next("queue", lambda queue, left, arrived: min(queue - left + arrived, size))
    part.next("attempt", lambda attempt, sending, left: 1 if left else attempt + sending)
    part.next("sending", lambda next_queue: bernoulli(access) if next_queue else 0)
    part.cost("loss", lambda delivered: 1 - delivered)
    part.metric("throughput", lambda delivered: delivered)
    part.metric("backlog", lambda queue: queue)

    m = Model(discount=discount, title="arq")
    m.add(part, copies=terminals)
    m.event("senders", total("sending"))
    return m
