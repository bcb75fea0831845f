"""Turning what the user wrote (a function, a constant or an array) into a `Table`."""

import contextlib
import inspect
import itertools
import math
import numbers
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wavemdp.core.factors import lists
from wavemdp.core.factors.tables import Conditionals, Table
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.language import purity
from wavemdp.core.language.distributions import ROUNDING, SUM_TOLERANCE, normalised
from wavemdp.core.language.space import Values, listed
from wavemdp.core.support.errors import ImpureRuleError, ModelError, count, instance, unknown

MOST_CALLS = 2_000_000  # of one rule; that many take some seconds
Rule = Any  # a function of named variables, a value, a distribution, or an array
Accept = Callable[[object], Hashable]  # checks and converts a result, or raises ModelError
# The values of an allow, valid or stop rule. Where a rule raises, its table holds the first value;
# were that False, the rule would rule out the very state at which it raised, and go unreported.
TRUTH = (True, False)


@dataclass(frozen=True)
class Argument:
    """What one argument of a rule reads: a variable, or the copies of one."""

    variables: Mapping[str, Values]
    gather: Callable[..., object] | None = None  # `tuple` or `sum`, over the copies' values

    def options(self) -> list[object]:
        """All that the argument can be, in C order over its variables."""
        lists = [v.tolist() if isinstance(v, np.ndarray) else v for v in self.variables.values()]
        return list(map(self.gather, itertools.product(*lists)) if self.gather else lists[0])


def as_names(what: str, given: str | Sequence[str]) -> list[str]:
    """Check one name, or a list of them."""
    names = (
        [given] if isinstance(given, str) else instance(what, given, Iterable, "a list of names")
    )
    return [instance(f"Each name in {what}", name, str, "text") for name in names]


def arguments_over(
    label: str,
    names: Iterable[str],
    variables: Mapping[str, Values],
    groups: Mapping[str, list[str]],
) -> list[Argument]:
    """What each argument of a rule reads: one of the `variables`, or the tuple of a group."""
    groups = {name: keys for name, keys in groups.items() if keys[0] in variables}
    found = []
    for name in names:
        if name in variables:
            found.append(Argument({name: variables[name]}))
        elif name in groups:
            found.append(Argument({key: variables[key] for key in groups[name]}, tuple))
        else:
            raise ModelError(f"{label}: {unknown('name', name, [*variables, *groups])}")
    return found


def argument_names(label: str, rule: Rule, inputs: Sequence[str] | None) -> list[str]:
    """The names that a rule reads."""
    if inputs is not None:
        return as_names("inputs", inputs)
    if not callable(rule):
        return []
    try:
        parameters = inspect.signature(rule).parameters.values()
    except ValueError:
        raise ModelError(f"{label} has no argument names. Give inputs=[names].") from None
    if any(each.kind is each.VAR_POSITIONAL for each in parameters):
        raise ModelError(f"{label} takes *args. Give inputs=[names].")
    return [p.name for p in parameters if p.default is p.empty and p.kind is not p.VAR_KEYWORD]


def any_value(value: object) -> Hashable:
    """Accept what an event may be."""
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or value != value:
        raise ModelError(f"returns {value!r}")
    return value


def finite_number(value: object) -> float:
    """Accept what a cost may be."""
    if not (isinstance(value, numbers.Real | np.bool_) and math.isfinite(value)):
        raise ModelError(f"returns {value!r}, which is not a finite number")
    return float(value)


def positive_number(value: object) -> float:
    """Accept what a duration may be."""
    if finite_number(value) <= 0:
        raise ModelError(f"returns {value!r}, which is not above 0")
    return finite_number(value)


def truth(value: object) -> bool:
    """Accept what a test may be."""
    if not isinstance(value, numbers.Real | np.bool_) or value != value:
        raise ModelError(f"returns {value!r}, which is neither true nor false")
    if float(value) % 1:
        raise ModelError(
            f"returns {value!r}: give true or false or, for a chance, bernoulli({value})"
        )
    return bool(value)


def _one_of(values: Values) -> Accept:
    known = set(values)

    def accept(value: object) -> Hashable:
        if value not in known:
            raise ModelError(f"returns {value!r}, which is not one of {listed(values)}")
        return value

    return accept


def tabulate(
    label: str,
    rule: Rule,
    arguments: Sequence[Argument],
    accept: Accept | None,
    values: Values | None = None,
) -> Table:
    """Call `rule` on every combination of its inputs. Failures are recorded, not raised.

    `accept` checks and converts each value returned; by default it must be one of `values`.
    A function that draws random numbers or keeps state raises `ImpureRuleError`.
    """
    axes = [(name, len(v)) for each in arguments for name, v in each.variables.items()]
    shape = tuple(size for _, size in axes)
    if math.prod(shape) > MOST_CALLS:
        raise ModelError(
            f"{label} reads {count(math.prod(shape))} combinations of inputs, and the limit is "
            f"{MOST_CALLS:,}. Chain events instead: let each read the one before and one or two "
            "more inputs. For a sum over copies, use wavemdp.total."
        )
    call, options = positional(rule), [each.options() for each in arguments]
    before = purity.Reach.of(rule) if callable(rule) else None
    rows, results = _called(call, itertools.product(*options))

    def agrees(numbers: Sequence[int]) -> bool:
        again, new = _called(call, (_combination(options, number) for number in numbers))
        pairs = {(rows[number], row) for number, row in zip(numbers, again, strict=True)}
        return all(_same(results[first], new[second]) for first, second in pairs)

    if before and (problem := purity.impurity(rule, before, len(rows), agrees)):
        raise ImpureRuleError(
            f"{label} {problem}. A rule is tabulated once, so one throw of its dice, or one value "
            "of its memory, would hold for ever. Return a distribution instead, such as "
            "wm.bernoulli(0.3) or {value: probability}, and keep any memory in a state variable."
        )
    # A variable that is read twice, alone and among its copies, has one axis: the diagonal.
    reads = {f"{i}": Tensor((name,), np.arange(size)) for i, (name, size) in enumerate(axes)}
    found = Tensor(tuple(reads), np.array(rows).reshape(shape)).take(reads)
    accept = accept or _one_of(() if values is None else values)
    return _assemble(label, found, [_outcomes(key, accept) for key in results], values)


def _called(
    call: Callable[..., object], inputs: Iterable[Sequence[object]]
) -> tuple[list[int], list[Hashable]]:
    """For each input, the number of its result; and the distinct results."""
    rows, results = [], dict[Hashable, int]()
    for given in inputs:
        try:
            result = call(*given)
        except Exception as error:
            result = _Failure(f"raises {type(error).__name__}: {str(error).rstrip('.')}")
        key = _Distribution(tuple(result.items())) if isinstance(result, dict) else result
        try:
            rows.append(results.setdefault(key, len(results)))
        except TypeError:
            key = _Failure(f"returns {result!r}: give a value or a {{value: probability}} dict")
            rows.append(results.setdefault(key, len(results)))
    return rows, list(results)


def _combination(options: Sequence[Sequence[object]], number: int) -> list[object]:
    """Item `number` of `itertools.product(*options)`."""
    given = []
    for each in reversed(options):
        number, place = divmod(number, len(each))
        given.append(each[place])
    return given[::-1]


def _same(first: object, second: object) -> bool:
    """Whether two results are equal, or cannot be told apart: failures, NaN, bare objects."""
    if first == second or type(first) is not type(second):
        return first == second
    bare = isinstance(first, _Failure) or type(first).__eq__ is object.__eq__
    return bare or repr(first) == repr(second)


@dataclass(frozen=True)
class _Failure:
    """A call that went wrong. The message follows the rule's label."""

    message: str


@dataclass(frozen=True)
class _Distribution:
    """A returned `{value: probability}` dict, made hashable."""

    items: tuple[tuple[Hashable, float], ...]


def positional(rule: Rule) -> Callable[..., Any]:
    """The rule as a function of its inputs in order."""
    if not callable(rule):
        return lambda *_: rule
    with contextlib.suppress(ValueError):
        parameters = inspect.signature(rule).parameters.values()
        needed = [each for each in parameters if each.default is each.empty]
        if any(each.kind is each.KEYWORD_ONLY for each in needed):
            names = [each.name for each in needed]
            return lambda *given: rule(**dict(zip(names, given, strict=False)))
    return rule


def _outcomes(result: object, accept: Accept) -> dict[Hashable, float] | _Failure:
    """A result as a distribution over accepted values."""
    if isinstance(result, _Failure):
        return result
    try:
        if not isinstance(result, _Distribution):
            return {accept(result): 1.0}
        outcomes: dict[Hashable, float] = {}
        for value, p in normalised(dict(result.items)).items():
            key = accept(value)
            outcomes[key] = outcomes.get(key, 0.0) + p
    except ModelError as error:
        return _Failure(str(error))
    return outcomes


def _assemble(
    label: str, rows: Tensor, results: list[dict[Hashable, float] | _Failure], values: Values | None
) -> Table:
    """The table whose `rows` point into `results`. Unless given, its values are those seen."""
    good = [each for each in results if isinstance(each, dict)]
    messages = [each.message for each in results if isinstance(each, _Failure)]
    if not good:
        raise ModelError(f"{label} {messages[0]}" + (", whatever it reads." if rows.axes else "."))
    if values is None:
        values = tuple(dict.fromkeys(value for each in good for value in each))
        with contextlib.suppress(TypeError):
            values = tuple(sorted(values))
    index = {value: i for i, value in enumerate(values)}
    pairs = [sorted((index[value], p) for value, p in each.items()) for each in good]
    outcomes, probabilities = zip(*itertools.chain(*pairs), strict=True)
    conditionals = Conditionals.of(np.array([len(each) for each in good]), outcomes, probabilities)
    failed = np.array([isinstance(each, _Failure) for each in results])
    table = _table(label, values, rows, conditionals, np.where(failed, -1, (~failed).cumsum() - 1))
    if messages:
        table.faults = np.asarray(np.where(failed, failed.cumsum() - 1, -1)[rows.data])
        table.messages = messages
    return table


def _table(
    label: str, values: Values, rows: Tensor, conditionals: Conditionals, numbers: np.ndarray
) -> Table:
    """The table whose entry i of `rows` is distribution `numbers[i]`, or failed if that is -1."""
    certain = len(conditionals.outcomes) == len(conditionals)
    conditionals, moved = (
        (conditionals, conditionals.outcomes.astype(np.int64))
        if certain
        else conditionals.distinct()
    )
    data = np.asarray(np.append(moved, 0)[numbers][rows.data])
    return Table(label, values, Tensor(rows.axes, data), None if certain else conditionals)


def is_array(rule: Rule) -> bool:
    """Whether a rule is given as a NumPy array or a SciPy sparse matrix."""
    return hasattr(rule, "tocsr") or (isinstance(rule, np.ndarray) and rule.ndim > 0)


def from_truths(label: str, holds: Tensor) -> Table:
    """The table of an allow, valid or stop rule given as a boolean tensor."""
    return Table(label, TRUTH, Tensor(holds.axes, np.asarray(~holds.data, np.int64)))


def from_numbers(label: str, array: np.ndarray, sizes: Mapping[str, int]) -> Table:
    """The table of a cost given as an array over its inputs."""
    data = _shaped(label, array, tuple(sizes.values())).reshape(-1)
    rows = Tensor(tuple(sizes), np.arange(data.size).reshape(tuple(sizes.values())))
    bad = ~np.isfinite(data)
    table = Table(label, np.where(bad, 0.0, data), rows)
    return _with_faults(table, bad, data, "is {}, which is not a finite number")


def from_probabilities(label: str, array: Rule, sizes: Mapping[str, int], values: Values) -> Table:
    """The table of a rule given as an array over its inputs and then its values.

    A sparse matrix has one row for each combination of inputs, in C order.
    """
    shape = tuple(sizes.values())
    size = math.prod(shape)
    if isinstance(array, np.ndarray):
        conditionals = Conditionals.from_dense(
            _shaped(label, array, (*shape, len(values))).reshape(size, -1)
        )
    elif array.shape == (size, len(values)):
        matrix = array.tocsr()
        if not matrix.has_canonical_format:
            matrix = matrix.astype(np.float64, copy=True)
            matrix.sum_duplicates()
        conditionals = Conditionals(matrix.indptr, matrix.indices, matrix.data)
    else:
        raise ModelError(f"{label} has shape {array.shape}, not {(size, len(values))}.")
    scaled, sums, least = lists.normalised(conditionals.listed)
    negative = (least < -ROUNDING).nonzero()[0]
    bad = ~(abs(sums - 1) <= SUM_TOLERANCE)
    bad[negative] = True
    conditionals = Conditionals(*scaled)
    conditionals = conditionals.picked((~bad).nonzero()[0]) if bad.any() else conditionals
    rows = Tensor(tuple(sizes), np.arange(size).reshape(shape))
    table = _table(label, values, rows, conditionals, np.where(bad, -1, (~bad).cumsum() - 1))
    table = _with_faults(table, bad, sums, "has a row that sums to {:.6g}, not 1")
    if table.faults is not None and len(negative):
        table.faults.reshape(-1)[negative] = len(table.messages)
        table.messages = [*table.messages, "has a negative probability"]
    return table


def _shaped(label: str, array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if array.shape != shape:
        raise ModelError(f"{label} has shape {array.shape}, and its inputs call for {shape}.")
    return as_floats(label, array)


def as_floats(label: str, given: object) -> np.ndarray:
    """An array of the user's numbers."""
    try:
        return np.asarray(given, np.float64)
    except (TypeError, ValueError) as error:
        raise ModelError(f"{label} must be a rectangular array of numbers: {error}") from None


def _with_faults(table: Table, bad: np.ndarray, numbers: np.ndarray, message: str) -> Table:
    """Mark the `bad` entries as failed, each with the message filled in by its number."""
    if bad.any():
        faults = np.full(len(bad), -1)
        distinct, faults[bad] = np.unique(numbers[bad], return_inverse=True)
        table.faults = faults.reshape(table.rows.data.shape)
        table.messages = [message.format(each) for each in distinct.tolist()]
    return table
