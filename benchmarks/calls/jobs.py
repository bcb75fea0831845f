"""The calls that are timed. A job makes its arguments from the `Inputs`, and returns the call.

A call that works until it is good enough is given a fixed gap. Where a call has two sizes, such as
users and slots, both grow only if its work should be their sum. `reproduce` is left out, since its
sizes are those of the papers.
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np

import wavemdp as wm
from benchmarks.calls import networks, relay
from benchmarks.calls.inputs import BINS, Inputs
from benchmarks.timing import command_seconds

Job = Callable[[Inputs], Callable[[], object]]
AVERAGE = {"criterion": "average"}


def rule(source: int, relay: int) -> str:
    return "second" if relay else "first" if source else "idle"


def saved(result: wm.Solution | wm.Plan | wm.Log, path: str = "saved.wmdp") -> str:
    result.save(path)
    return path


def from_matrices(i: Inputs) -> Callable[[], object]:
    P, costs = wm.to_matrices(i.relay)
    return partial(wm.from_matrices, P, costs=costs)


def three_sensors(i: Inputs) -> wm.Model:
    """One of them may send in a slot. There are 2,304 states, times the scale."""
    m = wm.Model(discount=0.95)
    m.add([networks.sensor(ages=ages) for ages in (3, 3, 4 * i.scale)])
    m.limit("send", at_most=1)
    return m


def control_scheduler(plan: wm.Plan, users: int) -> None:
    """1,000 slots of a plan for many users."""
    controller, rng = plan.policy.controller(seed=0), np.random.default_rng(0)
    for ages in rng.integers(1, 13, (1000, users)).tolist():
        controller.act(age=ages, battery=[1] * users)
        controller.observe()


def control_table(best: wm.Solution, slots: int) -> None:
    controller = best.policy.controller(seed=0)
    for slot in range(slots):
        controller.act(source=slot % 10, relay=slot % 12, link=[slot % 4, 1])
        controller.observe()


def control_hidden(plan: wm.Plan, slots: int) -> None:
    controller, queue = plan.policy.controller(seed=0), 0
    for lucky, arrived in (np.random.default_rng(0).random((slots, 2)) < [0.7, 0.1]).tolist():
        acked = int(controller.act(queue=queue) and lucky)
        controller.observe(acked=acked)
        queue = min(max(queue - acked, 0) + arrived, 5)


def run_agent(model: wm.Model, slots: int) -> None:
    env = wm.to_gymnasium(model)
    agent, (seen, _) = wm.Agent(env, discount=model.discount, seed=0), env.reset(seed=0)
    for _ in range(slots):
        seen, reward, *_ = env.step(agent.act(seen))
        agent.observe(reward=reward)


def step_environment(model: wm.Model, slots: int) -> None:
    env = wm.to_gymnasium(model)
    env.reset(seed=0)
    for slot in range(slots):
        env.step(slot % 3)


def estimate_online(model: wm.Model, log: wm.Log) -> object:
    online = wm.OnlineEstimator(model)
    online.extend(log)
    return online.result()


def frozen_lake(i: Inputs) -> Callable[[], object]:
    import gymnasium
    from gymnasium.envs.toy_text.frozen_lake import generate_random_map

    lake = generate_random_map(round(30 * i.scale**0.5), seed=0)
    return partial(wm.from_gymnasium, gymnasium.make("FrozenLake-v1", desc=lake), discount=0.9)


def learning(**options: object) -> Job:
    return lambda i: partial(wm.learn, i.checked, samples=i.samples, seed=0, **options)


def estimating(method: str) -> Job:
    given = {"policy": rule, "method": method, "seed": 0}
    return lambda i: partial(wm.estimate, i.checked, samples=i.samples, **given)


def run_command(words: str, **environment: str) -> None:
    command_seconds([sys.executable, "-m", "wavemdp", *words.split()], 1, **environment)


def command(words: Callable[[Inputs], str]) -> Job:
    return lambda i: partial(run_command, words(i))


def relay_file(i: Inputs) -> str:
    return f"{relay.__file__} size={10 * i.scale}"


def sensors_file(i: Inputs) -> str:
    return f"{networks.__file__} users={i.users} unlike=true"


EXACT: dict[str, Job] = {
    "Declare and check": lambda i: lambda: i.checked,
    "Declare and check, unlike users": lambda i: lambda: i.unlike.check(),
    "`solve`": lambda i: lambda model=i.checked: np.asarray(wm.solve(model).values),
    "`solve`, average cost": lambda i: partial(wm.solve, i.checked, **AVERAGE),
    "`solve`, 100 slots": lambda i: partial(wm.solve, i.checked, horizon=100),
    "`solve`, average cost within a budget": lambda i: partial(
        wm.solve, i.checked, subject_to={"airtime": 0.8}, **AVERAGE
    ),
    "`solve`, discounted within a budget": lambda i: partial(
        wm.solve, i.checked, subject_to={"airtime": 0.4}
    ),
    "`solve` under a limit": lambda i: partial(wm.solve, three_sensors(i)),
    "`solve` with durations": lambda i: partial(wm.solve, networks.aggregation(300 * i.scale)),
    "`solve` with durations, long run": lambda i: partial(
        wm.solve, networks.aggregation(300 * i.scale), **AVERAGE
    ),
    "`frontier`": lambda i: partial(wm.frontier, i.checked, "airtime"),
    "`evaluate`, with metrics": lambda i: lambda m=i.checked: dict(wm.evaluate(m, rule).metrics),
    "`stationary`": lambda i: lambda model=i.checked: wm.evaluate(model, rule).stationary,
    "`distribution`": lambda i: partial(i.best.distribution, "backlog"),
    "`transient`, 1,000 slots": lambda i: partial(i.best.transient, 1000),
    "`delay`": lambda i: partial(i.best.delay, "source", arrivals="new", departures="moved"),
    "`to_frame`": lambda i: i.best.to_frame,
    "`thresholds`": lambda i: i.best.policy.thresholds,
    "Printing a solution": lambda i: partial(repr, i.best),
    "`score`": lambda i: partial(wm.score, i.checked, rule),
    "`to_matrices`": lambda i: partial(wm.to_matrices, i.checked),
    "`from_matrices`": from_matrices,
    "`from_gymnasium`": frozen_lake,
}

PLANNING: dict[str, Job] = {
    "`plan`, like users": lambda i: partial(wm.plan, i.like, gap=0.1, seed=0),
    "`plan`, unlike users": lambda i: partial(wm.plan, i.unlike, gap=0.1, seed=0),
    "`plan`, unlike users, long run": lambda i: partial(
        wm.plan, i.unlike, gap=0.1, seed=0, **AVERAGE
    ),
    "`plan`, default effort": lambda i: partial(wm.plan, i.unlike, seed=0),
    "`plan` within a budget": lambda i: partial(
        wm.plan, i.unlike, subject_to={"airtime": 0.15 * i.users}, gap=0.1, seed=0
    ),
    "`plan`, larger users": lambda i: partial(
        wm.plan, networks.scheduled([networks.sensor(ages=100 * i.scale)] * 100), gap=0.1, seed=0
    ),
    "`plan`, hidden state": lambda i: partial(
        wm.plan, networks.jammed(6 * i.scale), gap=0.01, seed=0
    ),
    "`plan`, many users with hidden state": lambda i: partial(
        wm.plan, networks.scheduled([networks.jammed()] * i.users), gap=0.1, seed=0
    ),
    "`plan`, local knowledge": lambda i: partial(
        wm.plan, networks.contention(10 * i.scale), seed=0
    ),
    "`whittle`": lambda i: partial(wm.whittle, networks.sensor(ages=50 * i.scale)),
    "`whittle`, long run": lambda i: partial(
        wm.whittle, networks.sensor(ages=50 * i.scale), **AVERAGE
    ),
}

SIMULATING: dict[str, Job] = {
    "`simulate`": lambda i: partial(wm.simulate, i.checked, i.best, steps=i.samples, seed=0),
    "`simulate`, many users": lambda i: partial(
        wm.simulate, i.like, networks.oldest_first, steps=1000, seed=0
    ),
    "`monte_carlo`, a table": lambda i: partial(
        wm.monte_carlo, i.checked, i.best, steps=i.samples, seed=0
    ),
    "`monte_carlo`, a function": lambda i: partial(
        wm.monte_carlo, i.checked, rule, steps=i.samples // 10, seed=0
    ),
    "`monte_carlo`, `priority`": lambda i: partial(
        wm.monte_carlo, i.unlike, networks.oldest_first, steps=1000, seed=0
    ),
    "`monte_carlo`, a plan": lambda i: partial(
        wm.monte_carlo, i.unlike, i.plan, steps=1000, seed=0
    ),
    "`monte_carlo`, hidden state": lambda i: partial(
        wm.monte_carlo, networks.jammed(6 * i.scale), i.hidden_plan, steps=i.samples, seed=0
    ),
    "`act`, a table": lambda i: partial(control_table, i.best, i.samples),
    "`act`, many users": lambda i: partial(control_scheduler, i.plan, i.users),
    "`act` and `observe`, hidden state": lambda i: partial(
        control_hidden, i.hidden_plan, i.samples
    ),
    "`to_gymnasium` and `step`": lambda i: partial(step_environment, i.checked, i.samples),
}

LEARNING: dict[str, Job] = {
    **{f"`learn`, {each}": learning(method=each) for each in ("auto", "link", "q")},
    "`learn`, distributed-q": learning(method="distributed-q"),
    "`learn`, dqn": learning(method="dqn"),
    "`learn` online": learning(online=True),
    "`learn` within a budget": learning(subject_to={"airtime": 0.4}),
    "`learn` from a log": lambda i: partial(wm.learn, i.log),
    "`learn` from an environment": lambda i: partial(
        wm.learn, wm.to_gymnasium(i.checked), samples=i.samples, seed=0
    ),
    "`learn` by parts": lambda i: partial(
        wm.learn, networks.model(10 * i.scale, unlike=True), samples=2000, seed=0
    ),
    "`Agent`": lambda i: partial(run_agent, i.checked, i.samples // 5),
    "`learning_curve`": lambda i: (
        lambda model=i.checked: list(
            wm.learning_curve(model, [i.samples // 10, i.samples // 3], seed=0)
        )
    ),
    **{f"`estimate`, {m}": estimating(m) for m in ("auto", "lasso", "ls-cs", "plug-in", "td")},
    "`estimation_curve`": lambda i: (
        lambda model=i.checked: list(
            wm.estimation_curve(model, [i.samples // 10, i.samples], policy=rule, seed=0)
        )
    ),
    "`estimation_error`": lambda i: partial(
        wm.estimation_error, wm.estimate(i.log), wm.evaluate(i.relay, rule)
    ),
    "`OnlineEstimator`": lambda i: partial(estimate_online, i.checked, i.log),
    "`approximate`": lambda i: partial(wm.approximate, i.checked, rule),
    "`graphs.wavelet_basis`": lambda i: partial(wm.graphs.wavelet_basis, i.checked),
    "`graphs.DiffusionWavelets`": lambda i: partial(
        wm.graphs.DiffusionWavelets, np.eye(i.users) + np.eye(i.users, k=1)
    ),
    "`compare` and `summarise`": lambda i: (
        lambda model=i.checked: wm.summarise(
            wm.compare(model, ["q", "link"], samples=i.samples, seeds=2)
        )
    ),
    "`sweep`": lambda i: partial(
        wm.sweep, relay.model, {"size": [10 * i.scale + more for more in range(5)]}, jobs=1
    ),
}

FILES: dict[str, Job] = {
    "`save` and `load`": lambda i: lambda best=i.best: wm.load(saved(best)),
    "`save` and `load`, a plan": lambda i: lambda plan=i.plan: wm.load(saved(plan)),
    "`Log.save` and `read_log`": lambda i: lambda log=i.log: wm.read_log(saved(log, "log.csv")),
    "`describe_trace`": lambda i: partial(wm.describe_trace, i.trace),
    "`fit_chain`": lambda i: partial(wm.fit_chain, i.trace, "snr", bins=BINS),
    "`fit_chain`, hidden": lambda i: partial(wm.fit_chain, i.trace, "snr", bins=BINS, hidden=3),
    "`replay`": lambda i: partial(wm.replay, i.sender.model, i.sender.policy, i.trace, seed=0),
    "`export`, a table": lambda i: partial(wm.export, i.best, "policy.h"),
    "`export`, priorities": lambda i: partial(wm.export, i.plan, "policy.h"),
    "`export`, a controller": lambda i: partial(wm.export, i.hidden_plan, "policy.h"),
    "`policy_map`": lambda i: lambda best=i.best: wm.plots.save(wm.plots.policy_map(best), "a.png"),
    "`plots.priorities`": lambda i: (
        lambda plan=i.plan: wm.plots.save(wm.plots.priorities(plan), "a.png")
    ),
}

COMMANDS: dict[str, Callable[[Inputs], str]] = {
    "check": relay_file,
    "solve": relay_file,
    "plan": lambda i: f"{sensors_file(i)} --gap 0.1",
    "simulate": lambda i: (
        f"{sensors_file(i)} --policy {networks.__file__}:oldest_first --steps 1000"
    ),
    "learn": lambda i: f"{relay_file(i)} --samples {i.samples}",
    "estimate": lambda i: f"{relay_file(i)} --samples {i.samples} --policy {saved(i.best)}",
    "compare": lambda i: f"{relay_file(i)} --samples {i.samples} --seeds 1",
    "sweep": lambda i: f"{relay_file(i)} discount=0.9:0.98:0.01",
    "fit": lambda i: f"{i.trace} --column snr --bins 7,13",
    "replay": lambda i: f"{saved(i.sender)} {i.trace}",
    "export": lambda i: f"{saved(i.best)} --out policy.h --force",
}

JOBS = EXACT | PLANNING | SIMULATING | LEARNING | FILES
JOBS |= {
    f"`wavemdp {name}`": command(lambda i, name=name: f"{name} {COMMANDS[name](i)}")
    for name in COMMANDS
}
