"""The arguments that many public calls share: their types, and which discount applies."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from wavemdp.core.support.errors import ModelError, choose, number


class HoldsPolicy(Protocol):
    """A result, which stands for its policy."""

    @property
    def policy(self) -> object: ...


class Acts(Protocol):
    """A controller, which may have a memory."""

    @property
    def act(self) -> Callable[..., object]: ...


Seed: TypeAlias = (
    int | np.integer | Sequence[int] | np.random.SeedSequence | np.random.Generator | None
)
# A `Policy` or a rule (both are callable), a result, a controller, or an array over the states.
PolicyLike: TypeAlias = Callable[..., object] | HoldsPolicy | Acts | ArrayLike


class CriterionOptions(TypedDict, total=False):
    """The keyword arguments of `solve`, `evaluate` and `score` that say what is minimised."""

    discount: float | None
    criterion: str
    horizon: int | None


def generator(seed: Seed) -> np.random.Generator:
    """The generator for a user's seed."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise ModelError(f"seed must be a whole number of at least 0, not {seed!r}.") from None


def is_average(criterion: object) -> bool:
    """Check the argument `criterion`, and say whether it asks for the long-run average."""
    return choose("criterion", criterion, {"discounted": False, "average": True})


def criterion_name(discount: float | None) -> str:
    """How results call a criterion with no horizon. A `discount` of None is the average."""
    return "average" if discount is None else "total" if discount == 1 else "discounted"


def criterion_among(options: Mapping[str, Any], discount: float | None) -> CriterionOptions:
    """The criterion that a method's options ask for."""
    criterion = options.get("criterion", "discounted")
    return {"discount": discount, "criterion": criterion, "horizon": options.get("horizon")}


def resolve_discount(
    options: CriterionOptions, *holders: object, default: float | None = None
) -> float:
    """The discount of a call: the one given, else that of the first holder with one, or `default`.

    Holders are models, logs, environments and results. The average and a horizon ignore theirs.

    >>> resolve_discount({"horizon": 10}), resolve_discount({}, None, default=0.99)
    (1.0, 0.99)
    """
    if options.get("criterion") == "average" or options.get("horizon") is not None:
        holders, default = (), 1.0
    held = (getattr(getattr(each, "unwrapped", each), "discount", None) for each in holders)
    for found in options.get("discount"), *held, default:
        if found is not None:
            return number("discount", found, 0, 1)
    raise ModelError("Give a discount, such as discount=0.99: the source has none of its own.")
