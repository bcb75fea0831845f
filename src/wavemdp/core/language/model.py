"""The model language."""

import copy
import keyword
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from wavemdp.core.factors.tables import Table
from wavemdp.core.language import rules
from wavemdp.core.language.declarations import NEXT, Declarations
from wavemdp.core.language.distributions import normalised
from wavemdp.core.language.network import Network
from wavemdp.core.language.rules import Rule
from wavemdp.core.language.space import Space, Values, listed
from wavemdp.core.support import storage
from wavemdp.core.support.display import html_table
from wavemdp.core.support.errors import ModelError, choose, instance, number, whole
from wavemdp.core.support.files import PathLike

Inputs = Sequence[str] | None
MOST_VALUES = 100_000_000
MOST_COPIES = 256


@dataclass(frozen=True)
class Combined:
    """The product or the sum of a metric over the copies of a part."""

    metric: str
    multiply: bool


def product(metric: str) -> Combined:
    """A rule for a cost or metric: the product of `metric` over the copies. It stays factored.

    >>> part = Model()
    >>> part.chain("link", [[0.9, 0.1], [0.3, 0.7]])
    >>> part.metric("down", lambda link: link)
    >>> m = Model(discount=0.9)
    >>> m.add(part, copies=3)
    >>> m.cost("outage", product("down"))
    """
    return Combined(metric, multiply=True)


def total(metric: str) -> Combined:
    """A rule for a cost or metric: the sum of `metric` over the copies. It stays factored."""
    return Combined(metric, multiply=False)


@storage.saved("model")
@dataclass(eq=False, repr=False)
class Model:
    """A network described by small rules. Costs add up and are minimised.

    A rule is a function whose argument names say what it reads, and which returns a value or a
    `{value: probability}` dict. It is tabulated when declared. `inputs=[names]` replaces the
    argument names, and lets an array stand in for the function. With `rewards=True`, what
    `cost` declares is maximised instead.

    >>> import wavemdp as wm
    >>> m = wm.Model(discount=0.9)
    >>> m.state("queue", range(4))
    >>> m.action("send", [False, True])
    >>> m.event("arrived", wm.bernoulli(0.3))
    >>> m.next("queue", lambda queue, send, arrived: min(max(queue - send, 0) + arrived, 3))
    >>> m.cost("load", lambda queue, send: queue + 2 * send)
    >>> wm.solve(m).policy(queue=2)
    True
    """

    discount: float | None = None
    rewards: bool = field(default=False, kw_only=True)
    declared: Declarations = field(default_factory=Declarations, kw_only=True)

    def __post_init__(self) -> None:
        instance("rewards", self.rewards, bool, "True or False")
        if self.discount is not None:
            self.discount = number("discount", self.discount, 0, 1)

    def state(self, name: str, values: Iterable[Any]) -> None:
        """Declare a state variable. `next` gives its dynamics."""
        self._claim(name, NEXT + str(name))
        self._edit().states[name] = _values(name, values)

    def action(self, name: str, values: Iterable[Any]) -> None:
        """Declare an action variable."""
        self._claim(name)
        self._edit().actions[name] = _values(name, values)

    def input(self, name: str, values: Iterable[Any]) -> None:
        """Declare a variable that whoever adds this part supplies."""
        self._claim(name)
        self._edit().inputs[f"{name}#input"] = (_values(name, values), [name])

    def chain(self, name: str, matrix: Any, values: Iterable[Any] | None = None) -> None:
        """Declare a state that moves by its own transition matrix."""
        _check_name(name)
        label = f"The matrix of {name!r}"
        matrix = matrix if hasattr(matrix, "tocsr") else rules.as_floats(label, matrix)
        if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
            raise ModelError(f"{label} must be square; its shape is {matrix.shape}.")
        levels = _values(name, range(matrix.shape[0]) if values is None else values)
        table = rules.from_probabilities(label, matrix, {name: len(levels)}, levels)
        if table.faults is not None:
            row = int((table.faults >= 0).argmax())
            raise ModelError(f"{label} {table.messages[table.faults[row]]}: row {row}.")
        self.state(name, levels)
        self._edit().tables[NEXT + name] = table

    def event(self, name: str, rule: Rule, *, inputs: Inputs = None) -> None:
        """Declare something that happens inside the slot."""
        self._claim(name)
        table = self._table(f"Event {name!r}", rule, inputs, rules.any_value)
        self._edit().tables[name] = table

    def next(self, name: str, rule: Rule, *, inputs: Inputs = None) -> None:
        """Give a state's value in the next slot."""
        values = choose("state", name, self.declared.states)
        if NEXT + name in self.declared.tables:
            raise ModelError(f"State {name!r} has two next rules.")
        table = self._table(f"The next rule of {name!r}", rule, inputs, None, values)
        self._edit().tables[NEXT + name] = table

    def cost(self, name: str, rule: Rule, *, inputs: Inputs = None) -> None:
        """Add a term to the cost of a slot."""
        self._measure("Cost", name, rule, inputs)
        self._edit().costs.append(name)

    def metric(self, name: str, rule: Rule, *, inputs: Inputs = None) -> None:
        """Declare a number that is reported, and open to constraints, but not minimised."""
        self._measure("Metric", name, rule, inputs)

    def allow(self, rule: Rule, *, inputs: Inputs = None) -> None:
        """Keep only the actions for which `rule` holds."""
        self._test("allow", rule, inputs)

    def valid(self, rule: Rule, *, inputs: Inputs = None) -> None:
        """Keep only the states for which `rule` holds."""
        self._test("valid", rule, inputs)

    def stop(self, rule: Rule, *, inputs: Inputs = None) -> None:
        """End the episode after this slot's cost when `rule` holds."""
        self._test("stop", rule, inputs)

    def start(self, /, **values: Any) -> None:
        """Set where states start: each a value or a distribution. A copied name sets all copies."""
        states, start = Space(self.declared.states), {}
        for name, given in values.items():
            try:
                spread = normalised(given if isinstance(given, Mapping) else {given: 1.0})
            except (ModelError, TypeError) as error:
                raise ModelError(f"The start of {name!r}, {given!r}: {error}.") from None
            for each in self.declared.groups.get(name, [name]):
                start[each] = {states.position(each, value): p for value, p in spread.items()}
        self._edit().start.update(start)

    def add(self, part: "Model | Sequence[Model]", *, copies: int | None = None) -> None:
        """Add a part under its own names, or number several: `copies` of one, or a list."""
        parts: list[Any] = list(part) if isinstance(part, list | tuple) else [part]
        if not parts or not all(isinstance(each, Model) for each in parts):
            raise ModelError(f"add takes a Model or a list of them, not {part!r}.")
        if copies is not None and not isinstance(part, Model):
            raise ModelError("Give copies= with one part, or a list of parts without it.")
        if any(each.rewards != self.rewards and each.declared.costs for each in parts):
            raise ModelError("A part in rewards cannot join a model in costs, nor the reverse.")
        parts *= 1 if copies is None else whole("copies", copies, 1, MOST_COPIES)
        joined = self.copy().declared  # a clash must leave this model as it was
        joined.include(
            [each.declared for each in parts], copies is not None or parts[0] is not part
        )
        if copies is not None:
            names = [*parts[0].declared.states, *parts[0].declared.actions]
            joined.copies.append([[f"{name}_{i}" for name in names] for i in range(len(parts))])
        self._edit()
        self.declared = joined

    def check(self) -> None:
        """Raise `ModelError` if a rule can fail. Every use of the model does this first."""
        _ = self.network

    def copy(self) -> "Model":
        """A model that can be extended without changing this one."""
        parts = {f.name: copy.copy(getattr(self.declared, f.name)) for f in fields(Declarations)}
        return Model(self.discount, rewards=self.rewards, declared=Declarations(**parts))

    def frozen(self) -> "Model":
        """A checked copy for a result to keep; it shares what has been compiled."""
        twin = self.copy()
        twin.__dict__["network"] = self.network
        return twin

    def save(self, path: PathLike) -> None:
        """Write the model to a file that `wavemdp.load` opens."""
        storage.write(self, path)

    @cached_property
    def network(self) -> Network:
        """The declarations bound, ordered and checked: what solvers and samplers read."""
        return Network(self.copy().declared, -1.0 if self.rewards else 1.0)

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def __repr__(self) -> str:
        declared = self.declared
        lines = [f"Model(discount={self.discount})"]
        for kind, variables in ("state", declared.states), ("action", declared.actions):
            lines += [f"  {kind} {name}: {listed(values)}" for name, values in variables.items()]
        lines += [f"  {'reward' if self.rewards else 'cost'} {name}" for name in declared.costs]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        declared = self.declared
        facts = {f"state {name}": listed(values) for name, values in declared.states.items()}
        facts |= {f"action {name}": listed(values) for name, values in declared.actions.items()}
        facts["rewards" if self.rewards else "costs"] = ", ".join(declared.costs)
        facts["metrics"] = ", ".join(
            name for name in declared.measures if name not in declared.costs
        )
        return html_table(f"Model, discount {self.discount}", facts)

    def _edit(self) -> Declarations:
        self.__dict__.pop("network", None)
        return self.declared

    def _claim(self, name: str, *more: str) -> None:
        _check_name(name)
        self.declared.claim([name, *more])

    def _table(
        self,
        label: str,
        rule: Rule,
        inputs: Inputs,
        accept: Callable[[Any], Any] | None,
        values: Values | None = None,
    ) -> Table:
        if isinstance(rule, Combined):
            raise ModelError(f"{label}: a product or total can only be a cost or a metric.")
        arguments = self.declared.arguments(label, rules.argument_names(label, rule, inputs))
        if not rules.is_array(rule):
            return rules.tabulate(label, rule, arguments, accept, values)
        sizes = {name: len(v) for each in arguments for name, v in each.variables.items()}
        if accept is rules.finite_number:
            return rules.from_numbers(label, rule, sizes)
        if accept is rules.truth:  # the array holds the chance that the test is true
            chance = rules.as_floats(label, rule)
            rule = np.stack([chance, 1 - chance], axis=-1)
        values = range(rule.shape[-1]) if values is None else values
        return rules.from_probabilities(label, rule, sizes, values)

    def _measure(self, kind: str, name: str, rule: Rule, inputs: Inputs) -> None:
        _check_name(name)
        self.declared.claim((), [name])
        measures = self.declared.measures
        if isinstance(rule, Combined):
            terms = choose("metric", rule.metric, measures)
            factors = [key for term in terms for key in term]
            self._edit().measures[name] = [factors] if rule.multiply else terms
        else:
            table = self._table(f"{kind} {name!r}", rule, inputs, rules.finite_number)
            self._edit().tables[f"{name}#measure"] = table
            measures[name] = [[f"{name}#measure"]]

    def _test(self, kind: str, rule: Rule, inputs: Inputs) -> None:
        table = self._table(f"The {kind} rule", rule, inputs, rules.truth, rules.TRUTH)
        self._edit().tables[f"{kind}#test{len(self.declared.tables)}"] = table


def as_model(given: Any) -> Model:
    """Check that an argument is a model."""
    if not isinstance(given, Model):
        raise ModelError(
            f"Expected a wavemdp Model, not a {type(given).__name__}. Declare one, or use "
            "from_matrices, from_gymnasium or load."
        )
    return given


def _check_name(name: Any) -> None:
    if not isinstance(name, str) or not name.strip() or "#" in name or keyword.iskeyword(name):
        raise ModelError(f"{name!r} cannot be a name: use text with no '#', and no Python keyword.")


def _values(name: str, values: Any) -> Values:
    if isinstance(values, str | set | frozenset) or not isinstance(values, Iterable):
        raise ModelError(f"The values of {name!r} must be a range or a list, not {values!r}.")
    if isinstance(values, range):
        count = (values[-1] - values[0]) // values.step + 1 if values else 0
        whole(f"The number of values of {name!r}", count, 1, MOST_VALUES)
        return values
    found = tuple(each.item() if isinstance(each, np.generic) else each for each in values)
    try:
        if found and len(set(found)) == len(found) and all(each == each for each in found):
            return found
    except TypeError:
        raise ModelError(f"The values of {name!r} must be hashable: use tuples.") from None
    raise ModelError(f"{name!r} needs one or more values, all different and none NaN: {found!r}.")
