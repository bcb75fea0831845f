"""`learn`, `estimate` and `load`: from what the user passed to a source and a method."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from wavemdp.core.arguments import PolicyLike, Seed, criterion_among, generator, resolve_discount
from wavemdp.core.language.model import Model
from wavemdp.core.language.network import Network
from wavemdp.core.log import Log
from wavemdp.core.policies.decisions import Decisions
from wavemdp.core.policies.policy import BasePolicy
from wavemdp.core.policies.priorities import Priority
from wavemdp.core.results import Learned
from wavemdp.core.source import LogSource, Source
from wavemdp.core.structure import Structure
from wavemdp.core.support import storage
from wavemdp.core.support.errors import ModelError, brief, instance, whole
from wavemdp.core.support.files import PathLike
from wavemdp.methods import ESTIMATORS, LEARNERS, check_options, find
from wavemdp.sampling.actors import fit_policy
from wavemdp.sampling.source import ModelSource

if TYPE_CHECKING:
    from gymnasium import Env

    from wavemdp.gym.bins import Bins
    from wavemdp.solvers.budgets.generation import Budgets

SourceLike: TypeAlias = "Model | Log | Env"
# A generator `(source, budgets, discount, rng, *, options...)` that yields a result each time the
# source has handed out a budget's samples. One that estimates also takes `policy`.
Method: TypeAlias = Callable[..., Iterator[Learned]]
DEFAULT_SAMPLES = 10_000  # ample for the default method on the built-in networks, and quick
TRAJECTORY = 5  # steps between restarts, as in the link-learning paper
_LEAST_BUDGET = 100  # earlier points of a curve would show only noise


class Run(NamedTuple):
    """A method at work. It samples `source` as `results` is iterated."""

    source: Source
    results: Iterator[Learned]


def learn(
    source: SourceLike,
    *,
    samples: float | None = None,
    method: str | Method = "auto",
    discount: float | None = None,
    structure: Model | None = None,
    seed: Seed = None,
    subject_to: "Budgets | None" = None,
    baseline: PolicyLike | None = None,
    online: bool = False,
    bins: "Bins | None" = None,
    **options: object,
) -> Learned:
    """Learn a policy from samples of a simulated `Model`, a Gymnasium environment or a `Log`.

    Returns a `Learned`, whose `policy` is the result and whose `notes` say what was found.

    Args:
        source: What is sampled. The learner never sees a model's probabilities or mean costs.
        samples: The number of real transitions: by default 10,000, or all the rows of a log.
        method: "auto" fits a model and solves it. The others are "link", "neql", "q", "double-q",
            "weighted-double-q", "distributed-q", "dqn" and "myopic", or a generator of your own.
        discount: Replaces the source's own discount.
        structure: A model that tells the learner what depends on what, and nothing else. A
            simulated model is its own structure.
        seed: The same seed gives the same result.
        subject_to: Budgets on metrics, as in `solve`.
        baseline: The policy that wrote a log. It is kept except where the log shows a gain.
        online: Whether to follow one path, and keep down the cost that is paid while learning.
        bins: Cuts an environment's continuous observations into levels.
        **options: Options of the method. "auto" takes `criterion` and `horizon` as `solve` does,
            and `resume`, an earlier result or a log to go on from. With any method, a model
            restarts from a uniformly drawn state every `trajectory=5` steps; `None` follows one
            path from the start.

    >>> import wavemdp as wm
    >>> model = wm.models.multi_access(combine="sum")
    >>> result = wm.learn(model, samples=5_000, seed=0)
    >>> wm.score(model, result.policy).cost_gap < 0.01
    True
    """
    options |= {"discount": discount, "structure": structure, "online": online, "bins": bins}
    options |= {"subject_to": subject_to, "baseline": baseline}
    return next(start(source, rising_budgets(source, samples), method, seed, options).results)


def estimate(
    source: SourceLike,
    *,
    policy: PolicyLike | None = None,
    samples: float | None = None,
    method: str | Method = "auto",
    discount: float | None = None,
    structure: Model | None = None,
    seed: Seed = None,
    **options: object,
) -> Learned:
    """Estimate the cost-to-go of a Markov chain, or of a given `policy`, from one path of samples.

    `method="auto"` fits a model and evaluates the policy on it. "lasso" and "ls-cs" fit a few
    wavelets, "plug-in" solves the chain of observed frequencies, and "td" is TD(0). The other
    arguments are those of `learn`. Returns a `Learned`, whose `values` hold the estimate.

    >>> import wavemdp as wm
    >>> result = wm.estimate(wm.models.arq(terminals=1), samples=20_000, seed=0)
    >>> round(result.value(queue_0=0, attempt_0=1, sending_0=0))
    8
    """
    options |= {"discount": discount, "structure": structure, "policy": policy}
    budgets = rising_budgets(source, samples)
    return next(start(source, budgets, method, seed, options, estimating=True).results)


def learning_curve(
    source: SourceLike,
    budgets: Iterable[float],
    *,
    method: str | Method = "auto",
    discount: float | None = None,
    structure: Model | None = None,
    seed: Seed = None,
    **options: object,
) -> Iterator[Learned]:
    """Run `learn` once, and yield its result each time the samples reach one of the `budgets`.

    `budgets` are rising numbers of samples. The other arguments are those of `learn`.

    >>> import wavemdp as wm
    >>> model = wm.models.multi_access(transmitters=1)
    >>> [each.samples for each in wm.learning_curve(model, [100, 1000], method="q", seed=0)]
    [100, 1000]
    """
    options |= {"discount": discount, "structure": structure}
    return start(source, budgets, method, seed, options).results


def estimation_curve(
    source: SourceLike,
    budgets: Iterable[float],
    *,
    policy: PolicyLike | None = None,
    method: str | Method = "auto",
    discount: float | None = None,
    structure: Model | None = None,
    seed: Seed = None,
    **options: object,
) -> Iterator[Learned]:
    """Run `estimate` once, and yield its result each time the samples reach one of the `budgets`.

    `budgets` are rising numbers of samples. The other arguments are those of `estimate`.

    >>> import wavemdp as wm
    >>> curve = wm.estimation_curve(wm.models.arq(terminals=1), [100, 1000], method="td", seed=0)
    >>> [each.samples for each in curve]
    [100, 1000]
    """
    options |= {"discount": discount, "structure": structure, "policy": policy}
    return start(source, budgets, method, seed, options, estimating=True).results


def rising_budgets(source: object, samples: float | None, count: int = 1) -> list[int]:
    """Up to `count` doubling budgets that end at `samples`, or at the source's default.

    >>> rising_budgets(None, 1000, 3)
    [250, 500, 1000]
    """
    default = max(len(source), 1) if isinstance(source, Log) else DEFAULT_SAMPLES
    last = whole("samples", default if samples is None else samples)
    return [last >> i for i in reversed(range(count)) if not i or last >> i >= _LEAST_BUDGET]


def load(path: PathLike) -> Any:
    """Return the model, result, policy, log or agent that its `save` method wrote to `path`.

    No code in the file is ever run. A damaged file raises `DataError`.

    >>> import tempfile, wavemdp as wm
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     wm.models.arq(terminals=1).save(f"{folder}/arq.wmdp")
    ...     wm.load(f"{folder}/arq.wmdp").discount
    0.9
    """
    return storage.read(path)


def start(
    given: SourceLike,
    budgets: Iterable[float],
    method: str | Method,
    seed: Seed,
    arguments: Mapping[str, Any],
    *,
    estimating: bool = False,
) -> Run:
    """Check a call and begin its run. `arguments` are the other ones of `learn` or `estimate`."""
    counts, options = _checked_budgets(budgets, given), dict(arguments)
    structure, discount = options.pop("structure", None), options.pop("discount", None)
    bins = options.pop("bins", None)
    online = instance("online", options.pop("online", False), bool, "True or False")
    for name in "subject_to", "baseline":  # only some methods take them
        if options.get(name) is None:
            options.pop(name, None)
    for name, default in ("criterion", "discounted"), ("horizon", None):  # every method does these
        if isinstance(method, str) and options.get(name) == default:
            options.pop(name, None)
    known = structure or (given if isinstance(given, Model) else None)
    shape = None if known is None else Structure.of(known)
    for name in "policy", "baseline":
        if known and isinstance(options.get(name), Priority):  # a structure does not know its parts
            options[name] = options[name].on(known)
    by_parts = False
    if method == "auto" and known and shape and (estimating or not isinstance(given, Log)):
        by_parts = _needs_parts(shape, known)
    function, label = _method(method, estimating, online, by_parts)
    options |= {"online": True} if online and (estimating or method != "auto") else {}
    built_in_estimator = estimating and not (callable(method) or by_parts)
    check_options(label, function, options, ["trajectory", *["policy"] * built_in_estimator])

    rng = generator(seed)
    resumed = options.get("resume")
    if used := len(resumed) if isinstance(resumed, Log) else getattr(resumed, "samples", 0):
        rng = generator([int(rng.integers(1 << 63)), used])  # or the same seed would replay them
    sampling, learning = rng.spawn(2)
    restarts = isinstance(given, Model) and not (estimating or online)
    trajectory = options.pop("trajectory", TRAJECTORY if restarts else None)
    source = _source(given, shape, sampling, trajectory, bins, counts, resumed)
    takes_durations = method == "auto" and not (estimating or online or by_parts)
    _check_declarations([given, structure], "estimate" if estimating else "learn", takes_durations)
    if estimating and by_parts and known:
        options["policy"] = _unlisted(options["policy"], known, learning)
    elif estimating and (options["policy"] is not None or not isinstance(given, Log)):
        options["policy"] = source.structure.policy(options["policy"])
    discount = resolve_discount(criterion_among(options, discount), given, structure, resumed)
    if built_in_estimator:
        from wavemdp.estimation.batch import estimates

        function = partial(estimates, str(method))
    if fits := method == "auto" and source.live:
        if known is None:
            _needs_parts(source.structure, None)  # only to refuse
        source.keep_samples()
    counts = [count - source.pilot for count in counts]
    results = map(source.completed, function(source, counts, discount, learning, **options))
    return Run(source, _rescued(results, source, resumed) if fits else results)


def _needs_parts(structure: Structure, model: Model | None) -> bool:
    from wavemdp.learning.model_based.size import needs_parts

    return needs_parts(structure, None if model is None else model.network)


def _method(
    method: str | Method, estimating: bool, online: bool, by_parts: bool
) -> tuple[Method, object]:
    """The function behind a method, and how messages call it."""
    if callable(method):
        return method, method
    if method == "auto" and online and not estimating:
        from wavemdp.learning.online.learner import learn_online

        return partial(learn_online, by_parts), "auto, online"
    if by_parts:
        from wavemdp.learning.parts.learner import estimate_parts, learn_parts

        return estimate_parts if estimating else learn_parts, "auto, part by part"
    return find(method, ESTIMATORS if estimating else LEARNERS), method


def _unlisted(policy: object, model: Model, rng: np.random.Generator) -> BasePolicy | None:
    """A policy for a network whose states are too many to list."""
    fitted = fit_policy(policy, model.network, rng)
    if isinstance(fitted, BasePolicy) or not model.network.actions.names:
        return fitted if isinstance(fitted, BasePolicy) else None
    raise ModelError("A network of this size needs a policy= from wm.priority, plan or learn.")


def _check_declarations(sources: Sequence[object], call: str, takes_durations: bool) -> None:
    """Refuse hidden states and local actions, and durations unless the method takes them."""
    for each in sources:
        if isinstance(each, Model):
            each.network.check_supported(call, duration=True)
        timed = each.network.duration if isinstance(each, Model) else getattr(each, "timed", False)
        if timed and not takes_durations:
            raise ModelError(
                "These slots have a duration, which only the default method of learn takes, and "
                "neither with online=True nor part by part."
            )


def _rescued(results: Iterator[Learned], source: Source, resumed: object) -> Iterator[Learned]:
    """The same results. Whatever stops them, Ctrl-C too, carries the samples taken as its `log`."""
    try:
        yield from results
    except (Exception, KeyboardInterrupt) as error:
        if logs := source.kept_samples():
            if isinstance(earlier := getattr(resumed, "log", resumed), Log):
                logs.insert(
                    0, replace(LogSource(earlier, source.structure).log, rewards=source.rewards)
                )
            log = vars(error)["log"] = Log.joined(logs)
            error.add_note(
                f"The {len(log):,} samples taken are this error's `log`. Save it, learn from it, "
                "or go on from it with resume=."
            )
        raise


def _checked_budgets(budgets: Iterable[float], source: SourceLike) -> list[int]:
    instance("budgets", budgets, Iterable, "a list of sample counts")
    counts = [whole("samples", budget) for budget in budgets]
    if not counts or counts != sorted(set(counts)):
        raise ModelError(f"Budgets must rise, and {counts} does not.")
    if isinstance(source, Log) and counts[-1] > len(source) > 0:
        raise ModelError(f"samples is {counts[-1]:,}, and the log has {len(source):,} rows.")
    return counts


def _same_decisions(own: Network, structure: Structure) -> bool:
    """Whether a structure has a model's valid states and allowed actions."""
    if structure.allow_rules is own.allow_rules:  # it is the model's own, whose limits may be huge
        return True
    return Decisions.of_network(own).same(structure)


def _source(
    given: SourceLike,
    structure: Structure | None,
    rng: np.random.Generator,
    trajectory: int | None,
    bins: "Bins | None",
    budgets: Sequence[int],
    resume: object,
) -> Source:
    if bins is not None and isinstance(given, Model | Log):
        raise ModelError("bins= applies to an environment. For a file, give it to read_log.")
    if isinstance(given, Model):
        own = given.network
        if structure and not _same_decisions(own, structure):
            raise ModelError(
                "The structure must have the model's variables, valid states and allowed actions: "
                f"it has {structure.states} and {structure.actions}, and the model has "
                f"{own.states} and {own.actions}."
            )
        return ModelSource(given, rng, trajectory, structure)
    if trajectory is not None:
        raise ModelError("trajectory= applies to a Model. Other sources restart by themselves.")
    if isinstance(given, Log):
        return LogSource(given, structure)
    import gymnasium

    from wavemdp.gym.source import GymSource

    if not isinstance(given, gymnasium.Env):
        raise ModelError(
            f"The source must be a Model, a gymnasium.Env or a Log, not {brief(given)}."
        )
    return GymSource(given, rng, structure, bins, budgets, resume)
