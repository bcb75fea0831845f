"""Age of information: keep a monitor's reading fresh with few attempts.

wavemdp solve examples/age_of_information.py --average --subject-to 'attempts<=0.35'
"""

import wavemdp as wm


def model(success: float = 0.5, oldest: int = 60) -> wm.Model:
    m = wm.Model(discount=0.99)
    m.state("age", range(1, oldest + 1))
    m.action("send", [False, True])
    m.event("delivered", lambda send: wm.bernoulli(success * send))
    m.next("age", lambda age, delivered: 1 if delivered else min(age + 1, oldest))
    m.cost("mean_age", lambda age: age)
    m.metric("attempts", lambda send: send)
    return m
