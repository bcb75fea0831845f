"""Two families of many users, of whom a tenth may send in a slot."""

import wavemdp as wm

FADING = [[0.8, 0.2, 0], [0.1, 0.8, 0.1], [0, 0.2, 0.8]]
SUCCESS = (0.2, 0.6, 0.95)


def traits(i):
    return i % 10 / 9, 3 * i % 10 / 9


def age_user(a, b, oldest=60):
    user = wm.Model()
    user.state("age", range(1, oldest + 1))
    user.action("send", [0, 1])
    user.event("delivered", lambda send: wm.bernoulli(send * (0.3 + 0.6 * a)))
    user.next("age", lambda age, delivered: 1 if delivered else min(age + 1, oldest))
    user.cost("staleness", lambda age: (1 + 2 * b) * age)
    return user


def downlink_user(a, b, full=15):
    user = wm.Model()
    user.state("queue", range(full + 1))
    user.chain("channel", FADING)
    user.action("send", [0, 1])
    user.event("served", lambda send, channel: wm.bernoulli(send * SUCCESS[channel]))
    user.event("arrived", wm.bernoulli(0.04 + 0.06 * a))
    user.next("queue", lambda queue, served, arrived: min(max(queue - served, 0) + arrived, full))
    user.cost("backlog", lambda queue: (1 + b) * queue)
    user.cost("drops", lambda queue, served, arrived: 20 * (queue - served + arrived > full))
    return user


def network(user, count, at_most=None, **options):
    kinds = [user(*traits(i), **options) for i in range(min(count, 10))]
    model = wm.Model()
    model.add([kinds[i % 10] for i in range(count)])
    model.limit("send", at_most=at_most or count // 10)
    return model
