"""`monte_carlo`: what a policy achieves, with confidence intervals, from independent runs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from wavemdp.core.arguments import (
    PolicyLike,
    Seed,
    criterion_name,
    generator,
    is_average,
    resolve_discount,
)
from wavemdp.core.language import caps
from wavemdp.core.language.durations import killed
from wavemdp.core.language.model import Model, as_model
from wavemdp.core.language.network import Network
from wavemdp.core.policies.policy import Policy
from wavemdp.core.support import storage
from wavemdp.core.support.display import html_table, in_columns
from wavemdp.core.support.errors import ModelError, whole
from wavemdp.core.support.files import PathLike
from wavemdp.sampling import intervals
from wavemdp.sampling.actors import fit_policy
from wavemdp.sampling.loop import CUT, EPISODES
from wavemdp.sampling.runs import Runner, runner_for

_SEGMENTS, _WARM_UP = 10, 2  # a run is cut into segments, and the first ones are dropped
_UNSETTLED = "The runs have not settled"  # begins each note that says so
_NEGLIGIBLE = 1e-7  # the weight at which a discounted episode is cut off
_RESTARTED = (
    "Episodes that end start afresh here, whereas solve, evaluate and plan count an ended episode "
    "as costing nothing per slot. To compare with them, give a discount, which may be 1."
)


@storage.saved("simulated")
@dataclass(frozen=True, repr=False)
class Simulated:
    """What a policy achieved in simulation. Intervals have 95% confidence.

    `achieved` is the gain or the start value, in the model's own sign. `metrics` are in the units
    of a solution's, and hold each copy's own figures too; `shown` names all but those.
    `at_last` is the long-run share of time that each queue or age spends at its last value.

    >>> import wavemdp as wm
    >>> result = wm.monte_carlo(wm.models.arq(), None, steps=10_000, seed=0)
    >>> low, high = result.intervals["throughput"]
    >>> result.criterion, low < result.metrics["throughput"] < high, result.settled
    ('average', True, True)
    """

    achieved: float
    interval: tuple[float, float]
    metrics: Mapping[str, float]
    intervals: Mapping[str, tuple[float, float]]
    criterion: str
    discount: float | None
    runs: int
    steps: int
    shown: tuple[str, ...]
    notes: tuple[str, ...]
    at_last: Mapping[str, float] = field(default_factory=dict)

    @property
    def settled(self) -> bool:
        """Whether the runs were long enough for their means to be trusted, as far as they show."""
        return not any(note.startswith(_UNSETTLED) for note in self.notes)

    def summary(self) -> dict[str, object]:
        """The headline facts, as plain values."""
        names = "criterion", "discount", "runs", "steps", "achieved", "interval"
        return {name: getattr(self, name) for name in names} | {
            "metrics": {name: self.metrics[name] for name in self.shown},
            "intervals": {name: self.intervals[name] for name in self.shown},
            "notes": self.notes,
        }

    def save(self, path: PathLike) -> None:
        """Write the result to a file that `wavemdp.load` opens."""
        storage.write(self, path)

    def _rows(self) -> list[tuple[str, str, str]]:
        rows = [("gain" if self.discount is None else "start value", self.achieved, self.interval)]
        rows += [(name, self.metrics[name], self.intervals[name]) for name in self.shown]
        return [(name, f"{x:.6g}", f"{low:.6g} to {high:.6g}") for name, x, (low, high) in rows]

    def _title(self) -> str:
        what = "in the long run" if self.discount is None else f"at discount {self.discount}"
        return f"{self.runs:,} runs of {self.steps:,} slots, {what}"

    def __repr__(self) -> str:
        table = in_columns([("", "mean", "95% interval"), *self._rows()], right=[1])
        return "\n".join([self._title(), *table, *self.notes])

    def _repr_html_(self) -> str:
        facts = {name: f"{mean} ({interval})" for name, mean, interval in self._rows()}
        return html_table(self._title(), facts, self.notes)


def monte_carlo(
    model: Model,
    policy: PolicyLike | None,
    *,
    steps: int,
    runs: int = 20,
    discount: float | None = None,
    criterion: str = "average",
    seed: Seed = None,
) -> Simulated:
    """Estimate what any policy achieves on any model, from `runs` runs of `steps` slots.

    The `policy` is a result, a plan, a `priority` rule, a function, a controller, or None for
    random allowed actions. The result holds the estimate, `achieved`, with its 95% interval, and
    the same for every cost and metric.

    By default `achieved` is the gain: the long-run cost per slot, after the first fifth of each run
    is dropped as a warm-up. That holds even if the model or the policy has a discount. To estimate
    the start value instead, which is the expected discounted sum from the start, give a `discount`,
    or `criterion="discounted"` for the model's own. Each run then holds as many whole episodes as
    it takes to fill `steps`. With a duration, figures are per unit of time.

    Memory does not grow with `steps`. A `seed` gives the same result on any number of cores.

    >>> import wavemdp as wm
    >>> model = wm.models.multi_access(transmitters=3, arrival=0.2, combine="sum")
    >>> model.limit("send", at_most=1)
    >>> result = wm.monte_carlo(model, wm.priority(lambda buffer: buffer), steps=10_000, seed=0)
    >>> round(result.metrics["throughput"], 2)
    0.6
    """
    network, rng = as_model(model).network, generator(seed)
    steps, runs = whole("steps", steps), whole("runs", runs, 2, 10**6)
    if not is_average(criterion) or discount is not None:
        discount = resolve_discount({"discount": discount}, model)
    seeds = rng.integers(1 << 63, size=runs)
    fitted = fit_policy(policy, network, rng)
    if network.duration and isinstance(fitted, Policy) and fitted.horizon:
        raise ModelError("A horizon counts slots, and this model's slots have a duration.")
    shown, names = shown_measures(network), list(network.declared.measures)
    at_last: dict[str, float] = {}
    if discount is None:
        runner = runner_for(network, fitted, capped=(capped := network.derived(caps.capped)))
        means, shares, notes = _long_run(runner, seeds, steps, shown)
        weights, at_last = np.ones(runs), dict(zip(capped, shares.tolist(), strict=True))
        notes += [_RESTARTED] * network.can_stop
        if 0 < (own := getattr(policy, "discount", 0) or 0) < 1:
            notes.append(
                f"The gain is a long-run mean, but the policy was made for discount {own}. To "
                f"estimate its start value, pass discount={own} (--discount {own})."
            )
    else:
        even, per_slot = network, discount
        if network.duration and discount < 1:
            stand_in = network.derived(killed, discount)
            even, per_slot = stand_in.network, resolve_discount({}, stand_in)
        runner = runner_for(even, fitted, discount=per_slot)
        means, weights, notes, steps = _episodes(runner, seeds, steps, per_slot)
        means[:, 1:] *= 1 if per_slot == discount else (1 - discount) / (1 - per_slot)
    means[:, 0] *= network.sign
    mean, low, high = (intervals.ratio_intervals(means, weights) + 0.0).tolist()
    ends = list(zip(low, high, strict=True))
    return Simulated(
        mean[0],
        ends[0],
        dict(zip(names, mean[1:], strict=True)),
        dict(zip(names, ends[1:], strict=True)),
        criterion_name(discount),
        discount,
        runs,
        steps,
        tuple(shown),
        (*notes, *caps.cap_notes(network, at_last)),
        at_last,
    )


def shown_measures(network: Network) -> dict[str, int]:
    """The columns of the costs and metrics by name, but for the duration and each copy's own."""
    own = {name + part.suffix for part in network.parts for name in part.declared.measures}
    own.update(network.declared.durations)
    return {n: i for i, n in enumerate(network.declared.measures, start=1) if n not in own}


def _long_run(
    runner: Runner, seeds: np.ndarray, steps: int, shown: Mapping[str, int]
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Each run's means after the warm-up, the shares of time at the caps, and notes.

    Each run has its own ratio to time, since runs may settle in different closed classes. The
    caps are watched only in the last segment, which is enough to point them out.
    """
    if steps < _SEGMENTS:
        raise ModelError(f"A long-run average needs at least {_SEGMENTS} steps, not {steps}.")
    lengths = np.diff([steps * segment // _SEGMENTS for segment in range(_SEGMENTS + 1)])
    metrics, duration = runner.program.metrics, runner.program.network.duration
    sums, time = np.zeros((len(seeds), 1 + len(metrics))), np.zeros((len(seeds), 1))
    at_caps = np.zeros(runner.program.columns - 1 - len(metrics))
    watched = np.empty((len(seeds), _SEGMENTS, 1 + len(shown)))
    for low in range(0, len(seeds), runner.at_once):
        rows = slice(low, low + runner.at_once)
        runner.start(seeds[rows])
        shares = (low + np.linspace(0, len(seeds[rows]), _SEGMENTS + 1)) / len(seeds)
        for segment, length in enumerate(lengths.tolist()):
            last = segment == _SEGMENTS - 1
            runner.advance(length, (shares[segment], shares[segment + 1]), watching=last)
            found, capped = np.hsplit(runner.take_sums(), [1 + len(metrics)])
            taken = found[:, [1 + metrics.index(duration)]] if duration else length
            watched[rows, segment] = found[:, [0, *shown.values()]] / taken
            sums[rows] += found * (segment >= _WARM_UP)
            time[rows] += taken * (segment >= _WARM_UP)
            at_caps += (capped / taken).sum(axis=0) * last
    unsettled = intervals.unsettled(watched[:, _WARM_UP:])
    names = [name for name, flag in zip(["the gain", *shown], unsettled, strict=True) if flag]
    note = (
        f"{_UNSETTLED} ({', '.join(names)}): they still drift, or remember where they "
        "were, so the intervals may miss the long-run means. Raise steps."
    )
    return sums / time, at_caps / len(seeds), [note] if names else []


def _episodes(
    runner: Runner, seeds: np.ndarray, steps: int, discount: float
) -> tuple[np.ndarray, np.ndarray, list[str], int]:
    """Each run's discounted sums, its number of episodes, notes, and the slots of a run.

    The last episode is finished, since dropping it would favour short ones.
    """
    if discount < 1:
        deadline = math.ceil(math.log(_NEGLIGIBLE) / math.log(discount)) if discount else 1
    else:
        deadline = runner.horizon or steps
    deadline = min(deadline, runner.horizon or deadline)
    sums, tallies = [], []
    for low in range(0, len(seeds), runner.at_once):
        high = min(low + runner.at_once, len(seeds))
        runner.start(seeds[low:high], deadline)
        middle = (low + (high - low) * steps / (steps + deadline)) / len(seeds)
        runner.advance(steps, (low / len(seeds), middle))
        runner.advance(deadline, (middle, high / len(seeds)), finishing=True)
        sums.append(runner.take_sums())
        tallies.append(runner.runs.tallies[:, [EPISODES, CUT]])
    found, (episodes, cut) = np.vstack(sums), np.vstack(tallies).T
    notes = []
    if runner.horizon:  # metrics are then weighted means per slot, as those of a solution are
        found[:, 1:] /= (discount ** np.arange(runner.horizon)).sum()
    elif discount < 1:
        found[:, 1:] *= 1 - discount
    elif cut.any():
        notes.append(
            f"{_UNSETTLED}: {cut.sum():,.0f} of {episodes.sum():,.0f} episodes were "
            f"cut off after {deadline:,} slots, and what they would still cost is left out."
        )
    return found, episodes, notes, max(steps, deadline) if cut.any() else steps
