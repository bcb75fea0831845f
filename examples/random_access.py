"""Three nodes share a channel, and each sees only its own queue and fading.

python examples/random_access.py
"""

import wavemdp as wm

node = wm.Model()
node.state("queue", range(6))
node.chain("channel", [[0.9, 0.1], [0.3, 0.7]], values=["good", "bad"])
node.action("send", [0, 1], sees=["queue", "channel"])
node.allow(lambda send, queue: queue > 0 or not send)
node.input("senders", range(4))
node.event("clear", lambda channel: wm.bernoulli(0.95 if channel == "good" else 0.3))
node.event("served", lambda send, senders, clear: send * (senders == 1) * clear)
node.event("arrived", wm.bernoulli(0.15))
node.next("queue", lambda queue, served, arrived: min(queue - served + arrived, 5))
node.cost("backlog", lambda queue: queue)

m = wm.Model(discount=0.95)
m.add(node, copies=3)  # copies share one table
m.event("senders", wm.total("send"))

plan = wm.plan(m, seed=0)
print(f"deciding alone: {plan.achieved:.2f}; a central scheduler: {plan.bound:.2f}")
print(*plan.policy.thresholds(), sep="\n")
wm.plots.save(wm.plots.policy_map(plan.policy.node("send_0")), "random-access.png")
