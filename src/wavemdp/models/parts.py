"""Ready-made sub-chains. Each is a `Model` to pass to `Model.add`."""

from itertools import pairwise

import numpy as np

from wavemdp.core.language.distributions import bernoulli
from wavemdp.core.language.model import Model, as_model
from wavemdp.core.language.rules import Rule
from wavemdp.core.support.errors import ModelError, number, whole

_MOST_MOVES = 1_000_000  # of a random walk, each of which is listed by Python
_LONGEST_DELAY = 32  # slots; each multiplies the hidden states by the number of levels


def buffer(
    size: int, arrivals: float | dict[int, float], *, name: str = "queue", served: str = "served"
) -> Model:
    """A queue of 0 to `size` packets: serve, then admit, and drop what does not fit.

    `arrivals` is a probability or a distribution of counts. Whoever adds the part declares
    `served`, the packets that may leave in this slot. The metric `<name>_drops` counts losses.

    >>> import wavemdp as wm
    >>> m = wm.Model(discount=0.9)
    >>> m.event("served", wm.bernoulli(0.5))
    >>> m.add(buffer(5, 0.3))
    >>> m.check()
    """
    size = whole("size", size)
    part = Model()
    part.state(name, range(size + 1))
    part.input(served, range(size + 1))
    part.event(f"{name}_arrivals", arrivals if isinstance(arrivals, dict) else bernoulli(arrivals))
    part.event(f"{name}_left", lambda queue, out: max(queue - out, 0), inputs=[name, served])
    reads = [f"{name}_left", f"{name}_arrivals"]
    part.next(name, lambda left, new: min(left + new, size), inputs=reads)
    part.metric(f"{name}_drops", lambda left, new: max(left + new - size, 0), inputs=reads)
    return part


def forward_counter(size: int, *, name: str = "counter") -> Model:
    """A counter of `size` values that resets to 0 or 1, stays or goes up, each equally likely.

    >>> forward_counter(4).network.states.size
    4
    """
    size = whole("size", size, 2)
    return _uniform(name, size, lambda i: {0, 1, i, min(i + 1, size - 1)})


def backward_counter(size: int, *, name: str = "counter") -> Model:
    """A counter of `size` values that stays or goes down, and from 0 is reset uniformly.

    >>> backward_counter(4).network.states.size
    4
    """
    size = whole("size", size, 2)
    return _uniform(name, size, lambda i: {i - 1, i} if i else range(size))


def random_walk(size: int, reach: int = 1, *, name: str = "level") -> Model:
    """A walk on `size` levels that moves to any level within `reach`, each equally likely.

    >>> random_walk(10, reach=2, name="snr").network.states.names
    ('snr',)
    """
    size = whole("size", size)
    reach = whole("reach", reach, 1, max(_MOST_MOVES // size, 1))
    return _uniform(name, size, lambda i: range(max(i - reach, 0), min(i + reach + 1, size)))


def gilbert_elliott(to_bad: float, to_good: float, *, name: str = "channel") -> Model:
    """A channel that is good (0) or bad (1), and keeps that state for a random time.

    In each slot a good channel turns bad with chance `to_bad`, and a bad one turns good with
    chance `to_good`.

    >>> gilbert_elliott(to_bad=0.1, to_good=0.3).network.states.size
    2
    """
    to_bad, to_good = number("to_bad", to_bad, 0, 1), number("to_good", to_good, 0, 1)
    part = Model()
    part.chain(name, [[1 - to_bad, to_bad], [to_good, 1 - to_good]])
    return part


def rayleigh(levels: int, doppler: float, *, name: str = "channel") -> Model:
    """Slow Rayleigh fading, cut into equally likely levels from worst (0) to best.

    `doppler` is the Doppler frequency times the slot length. The channel moves to a
    neighbouring level at the level-crossing rate. Level k holds the signal-to-noise ratios from
    `-log(1 - k / levels)` times their mean upward.

    >>> rayleigh(8, doppler=0.01).network.states.size
    8
    """
    levels, doppler = whole("levels", levels, 2, 4096), number("doppler", doppler, 0)
    cuts = -np.log1p(-np.arange(1, levels) / levels)
    crossing = levels * doppler * np.sqrt(2 * np.pi * cuts) * np.exp(-cuts)
    moves = np.diag(crossing, 1) + np.diag(crossing, -1)
    if (fastest := moves.sum(axis=1).max()) > 1:
        raise ModelError(
            f"With {levels} levels, fading at doppler={doppler:g} skips levels within a slot. "
            f"Use fewer levels, or a doppler of at most {doppler / fastest:.3g}."
        )
    part = Model()
    part.chain(name, moves + np.diag(1 - moves.sum(axis=1)))
    return part


def delayed_report(channel: Model, delay: int) -> Model:
    """Hide a channel, and show its level of `delay` slots ago as the state `<name>_report`.

    `channel` is a part with one state, such as `rayleigh` or a fitted chain. The levels that are
    still on their way are the hidden states `<name>_ago1`, `<name>_ago2`, ... They and the report
    start as the channel does, each drawn by itself. So give the channel its `start` first.

    >>> late = delayed_report(gilbert_elliott(0.1, 0.3), delay=2)
    >>> late.network.hidden, list(late.network.visible)
    (('channel', 'channel_ago1'), ['channel_report'])
    """
    delay, declared = whole("delay", delay, 1, _LONGEST_DELAY), as_model(channel).declared
    if len(declared.states) != 1 or declared.hidden:
        raise ModelError("delayed_report takes a part with one state, which is not yet hidden.")
    ((name, values),) = declared.states.items()
    stages = [name, *(f"{name}_ago{slots}" for slots in range(1, delay)), f"{name}_report"]
    part = channel.copy()
    for newer, older in pairwise(stages):
        part.state(older, values)
        part.next(older, lambda level: level, inputs=[newer])
        if name in declared.start:
            part.start(**{older: {values[i]: p for i, p in declared.start[name].items()}})
    part.hide(*stages[:-1])
    return part


def _uniform(name: str, size: int, targets: Rule) -> Model:
    part = Model()
    part.state(name, range(whole("size", size, 1, 100_000)))
    part.next(name, lambda i: dict.fromkeys(to := targets(i), 1 / len(to)), inputs=[name])
    return part
