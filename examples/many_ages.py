"""Age of information for many unlike sources, of which a tenth may send in a slot.

wavemdp plan examples/many_ages.py users=1000 --average
"""

import wavemdp as wm


def source(success: float, weight: float, oldest: int = 60) -> wm.Model:
    m = wm.Model()
    m.state("age", range(1, oldest + 1))
    m.action("send", [0, 1])
    m.event("delivered", lambda send: wm.bernoulli(success * send))
    m.next("age", lambda age, delivered: 1 if delivered else min(age + 1, oldest))
    m.cost("staleness", lambda age: weight * age)
    return m


def model(users: int = 100) -> wm.Model:
    kinds = [source(0.3 + 0.6 * i / 9, 1 + 2 * (3 * i % 10) / 9) for i in range(10)]
    m = wm.Model(discount=0.99)
    m.add([kinds[i % 10] for i in range(users)])
    m.limit("send", at_most=max(users // 10, 1))
    return m


oldest_first = wm.priority(lambda age: age)
