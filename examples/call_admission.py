"""Call admission in continuous time: keep the last of 12 lines for voice, which pays more.

python examples/call_admission.py
"""

import wavemdp as wm


def next_event(voice: int, data: int) -> dict[str, float]:
    rates = {"voice": 6, "data": 6, "voice ends": voice, "data ends": data}  # per holding time
    return {kind: rate / sum(rates.values()) for kind, rate in rates.items()}


m = wm.Model(rewards=True)
m.state("voice", range(13))
m.state("data", range(13))
m.valid(lambda voice, data: voice + data <= 12)
m.action("admit", [0, 1])  # a data call, if one comes next
m.allow(lambda admit, voice, data: voice + data < 12 or not admit)
m.duration(lambda voice, data: 1 / (6 + 6 + voice + data))  # the mean time to the next event
m.event("kind", next_event)
m.event("fits", lambda kind, voice, data: kind == "voice" and voice + data < 12)
m.next("voice", lambda voice, fits, kind: voice + fits - (kind == "voice ends"))
m.next("data", lambda data, admit, kind: data + admit * (kind == "data") - (kind == "data ends"))
m.cost("revenue", lambda fits, admit, kind: 5 * fits + admit * (kind == "data"))
m.event("busy", lambda voice, data: voice + data)

best = wm.solve(m, criterion="average")
print(best.gain, best.policy.thresholds())
everyone = wm.evaluate(m, lambda voice, data: int(voice + data < 12), criterion="average")
results = {"reserved": best, "open to all": everyone}
shares = {name: each.distribution("busy", per="time") for name, each in results.items()}
wm.plots.save(wm.plots.distribution_bars(shares), "call-admission.png")
