"""Making models from tables, for code that has no rules to tabulate."""

from collections.abc import Mapping, Sequence

from wavemdp.core.factors.expectation import Term
from wavemdp.core.factors.tables import Table, Values
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.language import rules
from wavemdp.core.language.declarations import NEXT, Limit, Test
from wavemdp.core.language.limits import limits_of
from wavemdp.core.language.model import DURATION, Model
from wavemdp.core.language.space import Space


class Builder:
    """Adds ready tables and tensors to `model`, in place. Their axes are named by keys.

    >>> import numpy as np
    >>> b = Builder.over(Space({"x": ("a", "b")}), Space({}), discount=0.5)
    >>> b.next("x", Table("The swap", ("a", "b"), Tensor(("x",), np.array([1, 0]))))
    >>> b.cost("rent", [[Tensor(("x",), np.array([3.0, 0.0]))]])
    >>> b.model.network.terms()[0][0].data.tolist()
    [3.0, 0.0]
    """

    def __init__(self, model: Model) -> None:
        self.model = model

    @classmethod
    def over(
        cls,
        states: Space,
        actions: Space,
        groups: Mapping[str, list[str]] | None = None,
        discount: float | None = None,
        rewards: bool = False,
    ) -> "Builder":
        """Begin a model with these variables, their valid rules and limits, and copied names."""
        builder = cls(Model(discount, rewards=rewards))
        declared = builder.model.edit()
        declared.states |= states.variables
        declared.actions |= actions.variables
        declared.groups |= {
            name: keys for name, keys in (groups or {}).items() if all(map(declared.key, keys))
        }
        for rule in states.valid:
            builder.valid(rule)
        for limit in limits_of(actions):
            keys = tuple(builder._numbers("limit", limit.label, term) for term in limit.terms)
            declared.limits.append(Limit(limit.label, keys, limit.at_least, limit.at_most))
        return builder

    def private(self, name: str) -> str:
        """A key that is not in use and that no user can declare. Messages show it as `name`."""
        return self.model.declared.private(name)

    def state(self, key: str, values: Values) -> None:
        """Add a state variable."""
        self.model.edit().states[key] = values

    def table(self, key: str, table: Table) -> None:
        """Add an event or a next value, or replace its table."""
        self.model.edit().set_table(key, table)

    def next(self, state: str, table: Table) -> None:
        """Give or replace a state's next value."""
        self.table(NEXT + state, table)

    def allow(self, holds: Tensor) -> None:
        """Keep only the actions at which a boolean tensor holds."""
        self._test("allow", holds)

    def valid(self, holds: Tensor) -> None:
        """Keep only the states at which a boolean tensor holds."""
        self._test("valid", holds)

    def stop(self, holds: Tensor) -> None:
        """End the episode where a boolean tensor holds."""
        self._test("stop", holds)

    def metric(self, name: str, terms: Sequence[Term]) -> None:
        """Add a metric: a sum of products of tensors."""
        self.model.edit().measures[name] = [
            [self._numbers(name, f"The {name}", factor) for factor in term] for term in terms
        ]

    def cost(self, name: str, terms: Sequence[Term]) -> None:
        """Add a cost: a sum of products of tensors."""
        self.metric(name, terms)
        self.model.edit().costs.append(name)

    def duration(self, lengths: Tensor) -> None:
        """Give the slot's length, by a tensor of positive numbers."""
        self.metric(DURATION, [[lengths]])
        self.model.edit().durations.append(DURATION)

    def start(self, distributions: Mapping[str, dict[int, float]]) -> None:
        """Set where states start, each by the probabilities of its value indices."""
        self.model.edit().start.update(distributions)

    def _test(self, kind: Test, holds: Tensor) -> None:
        self.model.edit().add_test(kind, rules.from_truths(f"The {kind} rule", holds))

    def _numbers(self, name: str, label: str, numbers: Tensor) -> str:
        self.table(
            key := self.private(name), rules.from_numbers(label, numbers.data, numbers.sizes)
        )
        return key
