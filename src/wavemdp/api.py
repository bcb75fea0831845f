"""`learn`, `estimate` and `load`: from what the user passed to a source and a method."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from wavemdp.core.language.model import Model
from wavemdp.core.log import Log
from wavemdp.core.policies.decisions import Decisions
from wavemdp.core.results import Learned
from wavemdp.core.source import LogSource, Source
from wavemdp.core.structure import Structure
from wavemdp.core.support import storage
from wavemdp.core.support.errors import ModelError, choose, instance, number, unknown, whole
from wavemdp.core.support.files import PathLike
from wavemdp.sampling.source import ModelSource
from wavemdp.sampling.stages import generator

# A method is a generator `(source, budgets, discount, rng, *, options...)` that yields a result
# each time the source has handed out a budget's samples. Estimators also take `policy`.
Method = Callable[..., Iterator[Learned]]
LEARNERS = {
    "auto": "learning.model_based.auto:learn_structured",
    "link": "learning.link.ensemble:link_learning",
    "neql": "learning.link.ensemble:neql",
    "q": "learning.baselines.q_learning:q_learning",
    "double-q": "learning.baselines.q_learning:double_q",
    "weighted-double-q": "learning.baselines.q_learning:weighted_double_q",
    "distributed-q": "learning.baselines.distributed:distributed_q",
    "dqn": "learning.baselines.dqn:dqn",
    "myopic": "learning.baselines.myopic:myopic",
}
ESTIMATORS = {
    "auto": "estimation.auto:estimate_structured",
    "lasso": "estimation.methods:lasso",
    "ls-cs": "estimation.methods:ls_cs",
    "td": "estimation.methods:td",
    "plug-in": "estimation.methods:plug_in",
}
# The modules with further classes that files may hold.
_STORING = [
    "core.lookahead",
    "graphs.basis",
    "graphs.lookup",
    "learning.cells",
    "solvers.exact",
    "traces.fitted",
]
DEFAULT_SAMPLES = 10_000
_TRAJECTORY = 5


def learn(
    source: Any,
    *,
    samples: int | None = None,
    method: str | Method = "auto",
    discount: float | None = None,
    structure: Model | None = None,
    seed: Any = None,
    **options: Any,
) -> Learned:
    """Learn a policy from a `Model` (simulated), a Gymnasium environment or a `Log`.

    `samples` counts every real transition: 10,000 by default, or all the rows of a log. Of a
    `structure`, the learner sees only what depends on what; a simulated model is its own. A
    model restarts from a uniformly drawn state every `trajectory=5` steps (`None`: one path from
    the start). Other options go to the method.

    >>> import wavemdp as wm
    >>> model = wm.models.multi_access(combine="sum")
    >>> result = wm.learn(model, samples=5_000, seed=0)
    >>> wm.score(model, result.policy).cost_gap < 0.01
    True
    """
    given = {"method": method, "discount": discount, "structure": structure, "seed": seed}
    return next(learning_curve(source, rising_budgets(source, samples), **given, **options))


def estimate(
    source: Any,
    *,
    policy: Any = None,
    samples: int | None = None,
    method: str | Method = "auto",
    discount: float | None = None,
    structure: Model | None = None,
    seed: Any = None,
    **options: Any,
) -> Learned:
    """Estimate the cost-to-go of a chain, or of a `policy`, from one path of samples.

    The arguments are those of `learn`.

    >>> import wavemdp as wm
    >>> result = wm.estimate(wm.models.arq(terminals=1), samples=20_000, seed=0)
    >>> round(result.value(queue_0=0, attempt_0=1, sending_0=0))
    8
    """
    given = {"method": method, "discount": discount, "structure": structure, "seed": seed}
    return next(
        estimation_curve(source, rising_budgets(source, samples), policy=policy, **given, **options)
    )


def learning_curve(
    source: Any,
    budgets: Sequence[int],
    *,
    method: str | Method = "auto",
    discount: float | None = None,
    structure: Model | None = None,
    seed: Any = None,
    **options: Any,
) -> Iterator[Learned]:
    """One run of `learn` that yields its result at each of the rising `budgets`."""
    if isinstance(source, Model):
        options.setdefault("trajectory", _TRAJECTORY)
    return _run(LEARNERS, source, budgets, method, discount, structure, seed, options)


def estimation_curve(
    source: Any,
    budgets: Sequence[int],
    *,
    policy: Any = None,
    method: str | Method = "auto",
    discount: float | None = None,
    structure: Model | None = None,
    seed: Any = None,
    **options: Any,
) -> Iterator[Learned]:
    """One run of `estimate` that yields its result at each of the rising `budgets`."""
    options["policy"] = policy
    return _run(ESTIMATORS, source, budgets, method, discount, structure, seed, options)


def rising_budgets(source: Any, samples: float | None, count: int = 1) -> list[int]:
    """Up to `count` doubling budgets that end at `samples`, or at the source's default.

    >>> rising_budgets(None, 1000, 3)
    [250, 500, 1000]
    """
    default = max(len(source), 1) if isinstance(source, Log) else DEFAULT_SAMPLES
    last = whole("samples", default if samples is None else samples)
    return [last >> i for i in reversed(range(count)) if not i or last >> i >= 100]


def load(path: PathLike) -> Any:
    """Open a saved model, result, policy or log. No code in the file is ever run."""
    for module in _STORING:
        import_module(f"wavemdp.{module}")
    return storage.read(path)


def _run(
    methods: Mapping[str, str],
    given: Any,
    budgets: Sequence[int],
    method: str | Method,
    discount: float | None,
    structure: Model | None,
    seed: Any,
    options: dict[str, Any],
) -> Iterator[Learned]:
    function = method if callable(method) else _imported(choose("method", method, methods))
    instance("budgets", budgets, Iterable, "a list of sample counts")
    budgets = [whole("samples", budget) for budget in budgets]
    if not budgets or budgets != sorted(set(budgets)):
        raise ModelError(f"Budgets must rise, and {budgets} does not.")
    if isinstance(given, Log) and budgets[-1] > len(given) > 0:
        raise ModelError(f"samples is {budgets[-1]:,}, and the log has {len(given):,} rows.")
    rng = generator(seed)
    if used := getattr(options.get("resume"), "samples", 0):  # or the same seed would replay them
        rng = generator([int(rng.integers(1 << 63)), used])
    sampling, learning = rng.spawn(2)
    source = _source(given, structure, sampling, options.pop("trajectory", None))
    known = [
        each.name
        for each in inspect.signature(function).parameters.values()
        if each.kind is each.KEYWORD_ONLY
    ]
    for name in options.keys() - set(known):
        raise ModelError(f"Method {method!r}: {unknown('option', name, [*known, 'trajectory'])}")
    if methods is ESTIMATORS and (options["policy"] is not None or not isinstance(given, Log)):
        options["policy"] = source.structure.policy(options["policy"])
    return function(
        source, budgets, _discount(discount, structure, given, options), learning, **options
    )


def _imported(place: str) -> Method:
    module, name = place.split(":")
    return getattr(import_module(f"wavemdp.{module}"), name)


def _discount(
    discount: float | None, structure: Any, source: Any, options: Mapping[str, Any]
) -> float:
    if discount is None and (
        options.get("criterion") == "average" or options.get("horizon") is not None
    ):
        return 1.0
    holders = getattr(source, "unwrapped", source), structure, options.get("resume")
    for found in discount, *(getattr(holder, "discount", None) for holder in holders):
        if found is not None:
            return number("discount", found, 0, 1)
    raise ModelError("Give a discount, such as discount=0.99: the source has none of its own.")


def _source(
    given: Any, model: Model | None, rng: np.random.Generator, trajectory: int | None
) -> Source:
    structure = None if model is None else Structure.of(model)
    if isinstance(given, Model):
        own, structure = given.network, structure or Structure.of(given)
        if not Decisions.of_network(own).same(structure):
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
            f"The source must be a Model, a gymnasium.Env or a Log, not {given!r:.80}."
        )
    return GymSource(given, rng, structure)
