"""The model language."""

import keyword
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property

import numpy as np

from wavemdp.core.factors.tables import Table, identity
from wavemdp.core.language import knowledge, rules
from wavemdp.core.language.declarations import NEXT, Declarations, Limit, Test, input_key, shown
from wavemdp.core.language.distributions import normalised
from wavemdp.core.language.joining import include
from wavemdp.core.language.network import Network
from wavemdp.core.language.rules import Rule
from wavemdp.core.language.space import Space, Values
from wavemdp.core.language.totals import Total, as_numbers
from wavemdp.core.support import storage
from wavemdp.core.support.display import html_table, text_table
from wavemdp.core.support.errors import ModelError, brief, choose, instance, number, unknown, whole
from wavemdp.core.support.files import PathLike

Inputs = Sequence[str] | None
MOST_VALUES = 100_000_000  # of one variable; an index over them takes 800 MB
DURATION = "duration"  # the name of the measure that `Model.duration` declares
MOST_COPIES = 10_000  # in one call of `add`; each copy takes some kilobytes


@dataclass(frozen=True)
class Combined:
    """The product or the sum of a quantity over the copies of a part."""

    name: str
    multiply: bool


def product(metric: str) -> Combined:
    """Return a rule for a cost or metric: the product of `metric` over the copies of a part.

    No table over all the copies is built.

    >>> part = Model()
    >>> part.chain("link", [[0.9, 0.1], [0.3, 0.7]])
    >>> part.metric("down", lambda link: link)
    >>> m = Model(discount=0.9)
    >>> m.add(part, copies=3)
    >>> m.cost("outage", product("down"))
    """
    return Combined(instance("metric", metric, str, "one name"), multiply=True)


def total(name: str) -> Combined:
    """Return a rule for an event, cost or metric: the sum of `name` over the copies of a part.

    `name` is a metric, or a state, action or event whose values are numbers. No table over all the
    copies is built.

    >>> user = Model()
    >>> user.action("send", [0, 1])
    >>> m = Model()
    >>> m.add(user, copies=1000)
    >>> m.event("senders", total("send"))
    >>> m.metric("collided", lambda senders: senders > 1)
    """
    return Combined(instance("name", name, str, "one name"), multiply=False)


@storage.saved("model")
@dataclass(eq=False, repr=False)
class Model:
    """A network, declared as states, actions, random events and costs.

    The methods that declare these take a *rule*: a function whose argument names say which
    variables it reads, and which returns a value or a `{value: probability}` dict. A constant
    value or dict is a rule too. Each rule is turned into a table when it is declared.
    `inputs=[names]` replaces the argument names, and lets an array stand in for the function.

    Args:
        discount: The discount per slot, which calls use unless they are given another.
        rewards: Whether what `cost` declares is maximised. By default it is minimised.
        title: Names the model in exported C headers.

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
    title: str = field(default="", kw_only=True)
    declared: Declarations = field(default_factory=Declarations, kw_only=True)

    def __post_init__(self) -> None:
        instance("rewards", self.rewards, bool, "True or False")
        instance("title", self.title, str, "text")
        if self.discount is not None:
            self.discount = number("discount", self.discount, 0, 1)

    def state(self, name: str, values: Iterable[Hashable]) -> None:
        """Declare a state variable that takes the given `values`. Give its dynamics with `next`.

        >>> m = Model()
        >>> m.state("queue", range(11))
        >>> m.state("radio", ["asleep", "awake"])
        """
        self._claim(name, NEXT + str(name))
        self.edit().states[name] = _values(name, values)

    def action(self, name: str, values: Iterable[Hashable], *, sees: Inputs = None) -> None:
        """Declare an action variable that takes the given `values`.

        With `sees`, a list of states, the action is chosen from those states alone.

        >>> m = Model()
        >>> m.action("power", [0, 0.5, 1.0])
        """
        self._claim(name)
        seen = None if sees is None else rules.as_names("sees", sees)
        for each in seen or ():
            _check_name(each)
        self.edit().actions[name] = _values(name, values)
        if seen is not None:
            self.edit().sees[name] = seen

    def hide(self, *names: str) -> None:
        """Hide these states from every policy. A copied name stands for all its copies.

        `plan` needs a `start` for each hidden state, which is the policy's first belief.

        >>> m = Model(discount=0.9)
        >>> m.chain("channel", [[0.8, 0.2], [0.2, 0.8]])
        >>> m.action("send", [0, 1])
        >>> m.event("acked", lambda channel, send: channel * send)
        >>> m.hide("channel")
        >>> m.observe("acked")
        >>> m.network.hidden, m.network.observed
        (('channel',), ('acked',))
        """
        declared = self.edit()
        declared.hidden += knowledge.to_hide(declared, rules.as_names("hide", names))

    def observe(self, *names: str) -> None:
        """Tell the policy these events after each slot. A copied name stands for all its copies."""
        declared = self.edit()
        declared.observed += knowledge.to_observe(declared, rules.as_names("observe", names))

    def input(self, name: str, values: Iterable[Hashable]) -> None:
        """Declare a variable of a part that the enclosing model supplies, under the same name.

        >>> user = Model()
        >>> user.input("senders", range(3))
        >>> user.metric("collided", lambda senders: senders > 1)
        """
        self._claim(name)
        self.edit().inputs[input_key(name)] = (_values(name, values), [name])

    def chain(self, name: str, matrix: Rule, values: Iterable[Hashable] | None = None) -> None:
        """Declare a state that moves by its own transition matrix, whatever else happens.

        `matrix[i, j]` is the probability of a move from the i-th of the `values` to the j-th. They
        default to 0, 1, 2, ...

        >>> m = Model()
        >>> m.chain("channel", [[0.9, 0.1], [0.3, 0.7]], ["good", "bad"])
        """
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
        self.edit().tables[NEXT + name] = table

    def event(self, name: str, rule: Rule, *, inputs: Inputs = None) -> None:
        """Declare something that happens within a slot, such as an arrival, for rules to read.

        >>> m = Model()
        >>> m.action("send", [0, 1])
        >>> m.event("delivered", lambda send: {1: 0.8, 0: 0.2} if send else 0)
        """
        self._claim(name)
        label = f"Event {name!r}"
        if isinstance(rule, Combined) and not rule.multiply:
            total = Total.over(label, self._summands(label, [rule.name]))
            self.edit().totals[name] = total
        else:
            table = self._table(label, rule, inputs, rules.any_value)
            self.edit().tables[name] = table

    def next(self, name: str, rule: Rule, *, inputs: Inputs = None) -> None:
        """Give the rule for the value of the state `name` in the next slot.

        Later rules can read that value as `next_<name>`. It need not be valid where the episode
        stops.

        >>> m = Model()
        >>> m.state("age", range(1, 11))
        >>> m.event("heard", {True: 0.3, False: 0.7})
        >>> m.next("age", lambda age, heard: 1 if heard else min(age + 1, 10))
        """
        values = choose("state", name, self.declared.states)
        if NEXT + name in self.declared.tables:
            raise ModelError(f"State {name!r} has two next rules.")
        table = self._table(f"The next rule of {name!r}", rule, inputs, None, values)
        self.edit().tables[NEXT + name] = table

    def cost(self, name: str, rule: Rule, *, inputs: Inputs = None) -> None:
        """Add a named term to the cost of a slot. The sum of all such terms is minimised.

        >>> m = Model()
        >>> m.state("queue", range(11))
        >>> m.cost("holding", lambda queue: 0.5 * queue)
        """
        self._measure("Cost", name, rule, inputs)
        self.edit().costs.append(name)

    def metric(self, name: str, rule: Rule, *, inputs: Inputs = None) -> None:
        """Declare a number that results report and `subject_to` can bound, but that is no cost."""
        self._measure("Metric", name, rule, inputs)

    def duration(self, rule: Rule, *, inputs: Inputs = None) -> None:
        """Give the slot's length, above 0. It may read events, and rules read it as `duration`.

        Costs stay per slot. The gain, the metrics and the discount are then per unit of time.
        """
        if self.declared.durations:
            raise ModelError("The model has two duration rules, and a slot has one length.")
        if rules.is_array(rule) and not (rules.as_floats("The duration", rule) > 0).all():
            raise ModelError("The duration has an entry that is not above 0.")
        self.declared.claim((), [DURATION])
        accept = rules.finite_number if rules.is_array(rule) else rules.positive_number
        table, declared = self._table("The duration", rule, inputs, accept), self.edit()
        declared.tables[key := f"{DURATION}#measure"] = table
        declared.measures[DURATION] = [[key]]
        declared.durations.append(DURATION)

    def allow(self, rule: Rule, *, inputs: Inputs = None) -> None:
        """Allow only the actions for which `rule` is true. It reads visible states and actions.

        >>> m = Model()
        >>> m.state("battery", range(5))
        >>> m.action("send", [0, 1])
        >>> m.allow(lambda battery, send: send <= battery)
        """
        self._test("allow", rule, inputs)

    def limit(
        self,
        names: str | Sequence[str],
        *,
        at_most: float | None = None,
        at_least: float | None = None,
    ) -> None:
        """Keep a sum between `at_least` and `at_most` in every slot.

        `names` are numeric actions, or metrics that the state and the action determine. A copied
        name stands for all its copies.

        >>> user = Model()
        >>> user.chain("channel", [[0.9, 0.1], [0.3, 0.7]])
        >>> user.action("send", [0, 1])
        >>> m = Model()
        >>> m.add(user, copies=17)
        >>> m.limit("send", at_most=2)
        >>> m.network.actions.size
        154
        """
        names = rules.as_names("a limit", names)
        label = f"The limit on {' + '.join(names[:4])}{' + ...' * (len(names) > 4)}"
        if not names or (at_most is None and at_least is None):
            raise ModelError("A limit needs one or more names, and at_most= or at_least=.")
        low = -math.inf if at_least is None else number("at_least", at_least)
        high = math.inf if at_most is None else number("at_most", at_most)
        if low > high:
            raise ModelError(f"{label} cannot be met: at_least={low:g} is above at_most={high:g}.")
        keys = tuple(self._summands(label, names))
        self.edit().limits.append(Limit(label, keys, low, high))

    def valid(self, rule: Rule, *, inputs: Inputs = None) -> None:
        """Keep only the states for which `rule` is true. The next rules must lead to no other.

        >>> m = Model()
        >>> m.state("calls", range(9))
        >>> m.state("video", range(3))
        >>> m.valid(lambda calls, video: calls + 4 * video <= 8)
        """
        self._test("valid", rule, inputs)

    def stop(self, rule: Rule, *, inputs: Inputs = None) -> None:
        """End the episode in a slot in which `rule` is true. That slot's cost is still paid.

        >>> m = Model()
        >>> m.event("delivered", {True: 0.8, False: 0.2})
        >>> m.stop(lambda delivered: delivered)
        """
        self._test("stop", rule, inputs)

    def start(self, /, **values: object) -> None:
        """Give states their value in the first slot, or a `{value: probability}` dict.

        A copied name sets all its copies. A state that is not set starts at its first valid value.

        >>> m = Model()
        >>> m.chain("channel", [[0.9, 0.1], [0.3, 0.7]])
        >>> m.start(channel={0: 0.75, 1: 0.25})
        """
        states, start = Space(self.declared.states), dict[str, dict[int, float]]()
        for name, given in values.items():
            try:
                spread = normalised(given if isinstance(given, Mapping) else {given: 1.0})
            except (ModelError, TypeError) as error:
                raise ModelError(f"The start of {name!r}, {given!r}: {error}.") from None
            for each in self.declared.groups.get(name, [name]):
                start[each] = {states.position(each, value): p for value, p in spread.items()}
        self.edit().start.update(start)

    def add(self, part: "Model | Sequence[Model]", *, copies: int | None = None) -> None:
        """Add another model as a part of this one.

        A single part keeps its own names. With `copies`, or with a list of parts, the names of each
        get a number: `queue_0`, `queue_1`, and so on.

        >>> from wavemdp.models import random_walk
        >>> m = Model()
        >>> m.add(random_walk(3), copies=1000)
        >>> m
        Model(discount=None)
          state level_0 to level_999: 0, 1, 2
        """
        given = part if isinstance(part, list | tuple) else [part]
        parts = [each for each in given if isinstance(each, Model)]
        if not parts or len(parts) < len(given):
            raise ModelError(f"add takes a Model or a list of them, not {brief(part)}.")
        if copies is not None and not isinstance(part, Model):
            raise ModelError("Give copies= with one part, or a list of parts without it.")
        if any(each.rewards != self.rewards and each.declared.costs for each in parts):
            raise ModelError("A part in rewards cannot join a model in costs, nor the reverse.")
        snapshots = {id(each): each.declared.copy() for each in parts}  # later edits do not count
        members = [snapshots[id(each)] for each in parts]
        members *= 1 if copies is None else whole("copies", copies, 1, MOST_COPIES)
        whole("The number of parts", len(members), 1, MOST_COPIES)
        pooled = copies is not None
        include(self.edit(), members, pooled or parts[0] is not part, pooled)

    def check(self) -> None:
        """Raise `ModelError` if a rule can fail. Every use of the model does this first."""
        _ = self.network

    def copy(self) -> "Model":
        """Return a copy that can be extended without changing this model."""
        return Model(
            self.discount, rewards=self.rewards, title=self.title, declared=self.declared.copy()
        )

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
        return Network(self.declared.copy(), -1.0 if self.rewards else 1.0)

    def __getstate__(self) -> dict[str, object]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def __repr__(self) -> str:
        kind = "reward" if self.rewards else "cost"
        costs = [f"{kind} {name}" for name in self.declared.measure_names()[0]]
        return text_table(f"Model(discount={self.discount})", self._facts(), costs)

    def _repr_html_(self) -> str:
        facts = self._facts()
        costs, metrics = map(", ".join, self.declared.measure_names())
        facts |= {"rewards" if self.rewards else "costs": costs, "metrics": metrics}
        return html_table(f"Model, discount {self.discount}", facts)

    def _facts(self) -> dict[str, str]:
        declared, facts = self.declared, dict[str, str]()
        for kind, variables in ("state", declared.states), ("action", declared.actions):
            facts |= {f"{kind} {name}": text for name, text in Space(variables).summary().items()}
        facts |= {"limits": "; ".join(declared.limit_texts())} if declared.limits else {}
        return facts | knowledge.facts(declared)

    def edit(self) -> Declarations:
        """The declarations, for the library's own code to change. The model is checked again."""
        self.__dict__.pop("network", None)
        return self.declared

    def _summands(self, label: str, names: Sequence[str]) -> dict[str, Values]:
        """The keys that some names add up, each with its values, which must be numbers."""
        declared, summands = self.declared, dict[str, Values]()
        for name in names:
            for member in declared.members(label, name):
                total = declared.totals.get(member)
                for key in [member] if total is None else total.parents:
                    if key in summands:
                        raise ModelError(f"{label} counts {shown(key)!r} twice.")
                    summands[key] = declared.values(key)
        for key, values in {id(v): (key, v) for key, v in summands.items()}.values():
            as_numbers(label, shown(key), values)
        return summands

    def _claim(self, name: str, *more: str) -> None:
        _check_name(name)
        self.declared.claim([name, *more])

    def _table(
        self,
        label: str,
        rule: Rule,
        inputs: Inputs,
        accept: rules.Accept | None,
        values: Values | None = None,
    ) -> Table:
        if isinstance(rule, Combined):
            raise ModelError(
                f"{label}: a product can only be a cost or a metric, and a total also an event."
            )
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
        label, declared = f"{kind} {name!r}", self.edit()
        if not isinstance(rule, Combined):
            tables = [self._table(label, rule, inputs, rules.finite_number)]
        elif rule.name in declared.measures:
            terms = declared.measures[rule.name]
            declared.measures[name] = (
                [[k for term in terms for k in term]] if rule.multiply else terms
            )
            return
        else:
            if not (declared.key(rule.name) or rule.name in declared.groups):
                raise ModelError(
                    unknown("metric", rule.name, [*declared.measures, *declared.groups])
                )
            keys = declared.members(label, rule.name)
            tables = [identity(k, as_numbers(label, k, declared.values(k))) for k in keys]
        keys = [f"{name}#measure{i or ''}" for i in range(len(tables))]
        declared.tables.update(zip(keys, tables, strict=True))
        multiply = isinstance(rule, Combined) and rule.multiply
        declared.measures[name] = [keys] if multiply else [[key] for key in keys]

    def _test(self, kind: Test, rule: Rule, inputs: Inputs) -> None:
        table = self._table(f"The {kind} rule", rule, inputs, rules.truth, rules.TRUTH)
        self.edit().add_test(kind, table)


def as_model(given: object) -> Model:
    """Check that an argument is a model."""
    if not isinstance(given, Model):
        raise ModelError(
            f"Expected a wavemdp Model, not a {type(given).__name__}. Declare one, or use "
            "from_matrices, from_gymnasium or load."
        )
    return given


def _check_name(name: object) -> None:
    if not isinstance(name, str) or not name.strip() or "#" in name or keyword.iskeyword(name):
        raise ModelError(f"{name!r} cannot be a name: use text with no '#', and no Python keyword.")


def _values(name: str, values: Iterable[Hashable]) -> Values:
    if isinstance(values, range):
        count = (values[-1] - values[0]) // values.step + 1 if values else 0
        whole(f"The number of values of {name!r}", count, 1, MOST_VALUES)
        return values
    if isinstance(values, str | set | frozenset) or not np.iterable(values):
        raise ModelError(f"The values of {name!r} must be a range or a list, not {values!r}.")
    found = tuple(each.item() if isinstance(each, np.generic) else each for each in values)
    try:
        if found and len(set(found)) == len(found) and all(each == each for each in found):
            return found
    except TypeError:
        raise ModelError(f"The values of {name!r} must be hashable: use tuples.") from None
    raise ModelError(f"{name!r} needs one or more values, all different and none NaN: {found!r}.")
