"""A file of each stored kind. `python tests/saved_files.py` writes those of a new format version.

Files of a released version are never written again: later releases must open them as they are.
"""

import json
from pathlib import Path

import gymnasium
import numpy as np
import users

import wavemdp as wm
from wavemdp.core.support.storage import VERSION
from wavemdp.learning.parts.values import SimulatedValues

FOLDER = Path(__file__).parent / "fixtures"


def overloaded():
    """A queue whose budget cannot carry its load, so that the best policy keeps a schedule."""
    m = wm.Model()
    m.state("queue", range(11))
    m.action("send", [0, 1])
    m.event("left", lambda send, queue: wm.bernoulli(0.9 * send * (queue > 0)))
    m.event("arrived", wm.bernoulli(0.3))
    m.next("queue", lambda queue, left, arrived: min(queue - left + arrived, 10))
    m.cost("backlog", lambda queue: queue)
    m.metric("air", lambda send: send)
    return m


def things():
    network = wm.models.multi_access(buffer_levels=3, channel_levels=2, combine="sum")
    chain, episodic = wm.models.arq(terminals=1, buffer_size=2), network.copy()
    episodic.stop({True: 0.1, False: 0.9})
    levels = np.random.default_rng(0).integers(1, 16, 100).repeat(4)
    fitted = wm.fit_chain({"cqi": levels}, "cqi", bins=[7, 11], holdout=0.3)
    driven = wm.Model(discount=0.9)
    driven.add(fitted)
    driven.cost("level", lambda channel: channel)
    limited = wm.models.multi_access(3, buffer_levels=2, channel_levels=2, combine="sum")
    limited.limit("send", at_most=1)
    timed, local, hidden = (wm.models.multi_access(1, 3, 2, channel_memory=0.5) for _ in range(3))
    timed.duration(lambda send_0: 1 + send_0)
    local.action("wait", [0, 1], sees=["buffer_0"])
    hidden.event("good", lambda channel_0, send_0: send_0 and not channel_0)
    hidden.start(channel=0)
    hidden.hide("channel")
    hidden.observe("good")
    crowded = wm.models.multi_access(30, buffer_levels=3, channel_levels=2, combine="sum")
    agent = wm.Agent(wm.models.multi_access(transmitters=1), seed=0)
    level = 0
    for _ in range(5):
        level += 1 - agent.act(buffer_0=level, channel_0=0)
        agent.observe(cost=0.1 * level)
    ages, oldest_first = users.network(users.age_user, 12, oldest=20), wm.priority(lambda age: age)
    few = {"samples": 300, "seed": 0}
    return {
        "model": chain,
        "fitted-chain": fitted,
        "log": wm.simulate(network, steps=20, seed=0),
        "policy": wm.solve(network).policy,
        "discounted": wm.solve(network),
        "average": wm.solve(network, criterion="average"),
        "horizon": wm.solve(network, horizon=3),
        "episodes": wm.solve(episodic, discount=1),
        "bounded": wm.solve(network, subject_to={"airtime": 0.5}),
        "evaluated": wm.evaluate(network, lambda buffer: (buffer[0] > 0, 0)),
        "with-fitted-chain": wm.solve(driven),
        "limited": wm.solve(limited),
        "limited-log": wm.simulate(limited, steps=20, seed=0),
        "scheduled": wm.solve(overloaded(), criterion="average", subject_to={"air": 0.25}),
        "priority": wm.priority(lambda buffer: buffer).on(limited),
        "simulated": wm.monte_carlo(limited, None, steps=100, seed=0),
        "timed": wm.solve(timed, criterion="average"),
        "plan-coupled": wm.plan(crowded, gap=0.5, seed=0),
        "plan-hidden": wm.plan(hidden, gap=0.1, seed=0),
        "plan-local": wm.plan(local, seed=0),
        "hidden-chain": wm.fit_chain([0, 0, 0, 1, 1, 0, 1, 0, 0, 0] * 30, hidden=2, holdout=0.3),
        "binned": wm.learn(
            gymnasium.make("CartPole-v1"), bins=[0.0], discount=0.9, method="q", **few
        ),
        "agent": agent,
        "estimated-parts": wm.estimate(ages, policy=oldest_first, discount=0.5, **few),
        "auto": wm.learn(network, **few),
        "q": wm.learn(network, method="q", **few),
        "link": wm.learn(network, method="link", aggregation=1, **few),
        "lasso": wm.estimate(chain, method="lasso", **few),
        "td": wm.estimate(chain, method="td", **few),
    }


def numbers(thing):
    """What a user can read off a loaded file, as one list."""
    if isinstance(thing, wm.Log):
        parts = [thing.to_frame().to_numpy(float)]
    elif isinstance(thing, wm.Agent):
        parts = [numbers(thing.log), thing.samples]
    elif isinstance(getattr(thing, "values", None), SimulatedValues):  # too many states to list
        parts = [thing.samples, thing.discount, thing.value(age=[1] * 12) // 10]
    elif isinstance(thing, wm.Policy):
        parts = [thing.probabilities()]
    elif isinstance(thing, wm.Plan | wm.Simulated):
        parts = [thing.achieved, thing.interval, list(thing.metrics.values())]
        if isinstance(thing, wm.Plan):  # its policy, by the first action that it takes
            visible = {name: values[-1] for name, values in thing.model.network.visible.items()}
            action = thing.policy.controller(seed=0).act(**visible)
            parts += [thing.bound, list(action.values()) if isinstance(action, dict) else action]
    elif isinstance(thing, wm.FittedHiddenChain):
        parts = [thing.matrix, thing.emissions]
    elif hasattr(thing, "distribution") and not hasattr(thing, "values"):
        parts = [thing.distribution(state)[0] for state in thing.states.multi_indices()]
    elif isinstance(thing, wm.Model):
        if thing.network.duration:
            return [wm.solve(thing, criterion="average").gain]
        P, costs = wm.to_matrices(thing)
        parts = [P[0].toarray(), costs, getattr(thing, "counts", [])]
    else:
        parts = [thing.values, [] if thing.q is None else thing.q, getattr(thing, "samples", 0)]
        parts += [numbers(each) for each in (thing.policy, thing.model) if each is not None]
        parts.append(list(getattr(thing, "metrics", {}).values()))
    return np.concatenate([np.ravel(np.asarray(part, float)) for part in parts]).round(9).tolist()


if __name__ == "__main__":
    (folder := FOLDER / f"format-{VERSION}").mkdir()
    for name, thing in things().items():
        thing.save(folder / f"{name}.wmdp")
        (folder / f"{name}.json").write_text(json.dumps(numbers(thing)) + "\n")
