"""A policy as a self-contained C header: constant tables and inline functions, no library."""

import json
import numbers
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from wavemdp.core.factors.tables import Conditionals
from wavemdp.core.language.space import Space, Values, listed
from wavemdp.core.policies.policy import Policy
from wavemdp.core.support.errors import ModelError
from wavemdp.traces.chains.fitted import Origin

_LONGEST_STEM = 56  # C99 tells identifiers apart by 63 characters, and a number may follow
_LARGEST_VALUE = 2**30  # the difference of two smaller values fits an int32_t
_LINE_WIDTH = 90
_DRAWS = 2**32  # the number of values of a uint32_t


class _Identifiers:
    """Distinct C identifiers for users' names, which may hold anything."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self._taken: set[str] = set()

    def new(self, *words: object, prefix: str | None = None, upper: bool = False) -> str:
        """The prefix and the words, joined by underscores, and numbered if that is taken."""
        parts = [part for word in words for part in _spelled(str(word))] or ["x"]
        name = stem = "_".join([prefix or self.prefix, *parts])[:_LONGEST_STEM]
        copy = 1
        while name.upper() in self._taken:
            copy += 1
            name = f"{stem}_{copy}"
        self._taken.add(name.upper())
        return name.upper() if upper else name


def _spelled(word: str) -> list[str]:
    """A word's runs of ASCII letters and digits or, if it has none, its code points past ASCII."""
    return re.findall("[A-Za-z0-9]+", word) or [f"u{ord(c):04x}" for c in word if not c.isascii()]


def c_header(
    policy: Policy, lengths: Sequence[float], name: str, binned: Mapping[str, Origin]
) -> Iterator[str]:
    """The header's text, in pieces. `binned` variables get a function that finds their level.

    With the `lengths` of a schedule, the policy's times stand for its phases.
    """
    if not isinstance(name, str) or not re.fullmatch("[A-Za-z][A-Za-z0-9_]{0,31}", name):
        raise ModelError(f"The name must be a C identifier of up to 32 characters, not {name!r}.")
    names = _Identifiers(name)
    guard, lookup = names.new("wavemdp h", upper=True), names.new("lookup")
    yield f"/* A policy for {policy.states.size} states, written by wavemdp. C99 or C++. */\n"
    yield f"#ifndef {guard}\n#define {guard}\n\n#include <stdint.h>\n"
    yield from _lookup(policy, "phase" if lengths else "slot", lookup, names)
    if lengths:
        yield _phase(lengths, names)
    yield from _action_values(policy.actions, lookup, names)
    for variable, origin in binned.items():
        yield from _level(variable, origin, names)
    yield f"\n#endif /* {guard} */\n"


def _comment(text: str) -> str:
    """Text that cannot end its comment, open another, splice lines or form a trigraph."""
    plain = json.dumps(text)[1:-1].replace('\\"', '"')
    return re.sub(r"\*(?=/)|(?<=/)\*|(?<=\?)\?", lambda found: f"\\u{ord(found[0]):04x}", plain)


def _is_whole(values: Values) -> bool:
    """Whether C passes a variable by its value. Others go by their position, with a constant."""
    return all(isinstance(v, numbers.Integral) and abs(int(v)) < _LARGEST_VALUE for v in values)


def _array(name: str, data: np.ndarray) -> Iterator[str]:
    """A constant array of the smallest integer type that holds the data."""
    least = np.min_scalar_type(int(data.max()) if data.min() >= 0 else -int(abs(data).max()) - 1)
    suffix = "u" if least == np.uint32 else ""
    yield f"\nstatic const {least.name}_t {name}[{data.size}] = {{\n"
    flat, each = data.reshape(-1).tolist(), _LINE_WIDTH // (len(f"{abs(data).max()}{suffix}") + 2)
    for low in range(0, len(flat), each):
        yield "    " + " ".join(f"{number}{suffix}," for number in flat[low : low + each]) + "\n"
    yield "};\n"


def _constants(variable: str, values: Values, names: _Identifiers) -> Iterator[str]:
    """A macro for the position of each value, unless C passes the values themselves."""
    if not _is_whole(values):
        yield f"\n/* The values of {_comment(repr(variable))} */\n"
        for position, value in enumerate(values):
            words = re.sub(r"^-(?=\d)", "minus ", str(value))
            constant = names.new(variable, words, upper=True)
            yield f"#define {constant} {position} /* {_comment(repr(value))} */\n"


def _meaning(values: Values) -> str:
    if not _is_whole(values):
        return "one of its constants"
    return listed([int(value) for value in values])


def _position(argument: str, values: Values) -> list[str]:
    """Statements that turn an argument into its position, or return -1."""
    given = [int(value) for value in values] if _is_whole(values) else list(range(len(values)))
    first, last = given[0], given[-1]
    if given == list(range(first, first + len(given))):
        shift = [f"{argument} -= {first};"] if first else []
        return [f"if ({argument} < {first} || {argument} > {last}) return -1;", *shift]
    cases = [f"case {value}: {argument} = {i}; break;" for i, value in enumerate(given)]
    return [f"switch ({argument}) {{", *cases, "default: return -1;", "}"]


def _numbering(
    space: Space, arguments: list[str], names: _Identifiers, body: list[str]
) -> Iterator[str]:
    """Add statements to `body` that leave the state's flat number in `entry`; yield their data."""
    for axis in space.axes:
        place = f"(uint32_t){arguments[axis.positions[0]]}"
        for position in axis.positions[1:]:
            place = f"({place} * {space.sizes[position]}u + (uint32_t){arguments[position]})"
        if len(axis.rows) < axis.ranks.size:
            ranks = names.new("ranks")
            yield from _array(ranks, axis.ranks + 1)
            body.append(f"if ({ranks}[{place}] == 0) return -1;")
            place = f"{ranks}[{place}] - 1u"
        body.append(f"entry = entry * {len(axis.rows)}u + {place};")


def _lookup(policy: Policy, time: str, function: str, names: _Identifiers) -> Iterator[str]:
    """The function from a state to the number of its joint action, after the arrays it reads."""
    space, count = policy.states, policy.actions.size
    arguments = [names.new(variable, prefix="in") for variable in space.names]
    parameters, body, notes = [], ["uint32_t entry = 0;"], []
    if policy.horizon:
        parameters.append(f"int32_t {time}")
        notes.append(f"{time}: from 0 to {policy.horizon - 1}")
        body += [*_position(time, range(policy.horizon)), f"entry = (uint32_t){time};"]
    for argument, (variable, values) in zip(arguments, space.variables.items(), strict=True):
        yield from _constants(variable, values, names)
        parameters.append(f"int32_t {argument}")
        notes.append(f"{argument}: {_comment(repr(variable))}, {_meaning(values)}")
        body += _position(argument, values)
    yield from _numbering(space, arguments, names, body)
    table, choices = names.new("table"), np.asarray(policy.choices)
    if policy.randomised:
        # Equal distributions are stored once, as actions with upper bounds for the draw.
        mixes, choices = np.unique(choices.reshape(-1, count), axis=0, return_inverse=True)
        conditionals = Conditionals.from_dense(mixes)
        bounds = np.round(mixes.cumsum(axis=1)[mixes > 0] * _DRAWS)
        starts, options, limits = (names.new(each) for each in ("starts", "options", "bounds"))
        yield from _array(starts, conditionals.starts)
        yield from _array(options, conditionals.outcomes.astype(np.int64))
        yield from _array(limits, np.minimum(bounds, _DRAWS - 1).astype(np.int64))
        parameters.append("uint32_t draw")
        notes.append("draw: a fresh random number, uniform over all 32 bits")
        body[0] = "uint32_t entry = 0, option, last;"
        body += [
            f"option = {starts}[{table}[entry]];",
            f"last = (uint32_t){starts}[{table}[entry] + 1u] - 1u;",
            f"while (option < last && draw >= {limits}[option]) option++;",
            f"return (int32_t){options}[option];",
        ]
    else:
        body.append(f"return (int32_t){table}[entry];")
    yield from _array(table, choices.astype(np.int64))
    summary = f"The number of the action to take, from 0 to {count - 1}, or -1 for no such state."
    yield _function([summary, *notes], function, parameters, body)


def _action_values(actions: Space, lookup: str, names: _Identifiers) -> Iterator[str]:
    """For each action variable, the function that gives its value in a joint action.

    A joint action's number has one digit for each axis. Variables under a limit share an axis.
    """
    stride = actions.size
    for axis in actions.axes:
        stride //= len(axis.rows)
        for position, column in zip(axis.positions, axis.rows.T, strict=True):
            values = actions.variables[variable := actions.names[position]]
            yield from _constants(variable, values, names)
            function, value = names.new("action", variable), f"action / {stride} % {len(column)}"
            passed = np.array(values, np.int64)[column] if _is_whole(values) else column
            if passed.tolist() != list(range(len(column))):
                yield from _array(table := names.new("values", variable), passed)
                value = f"(int32_t){table}[{value}]"
            note = f"{_comment(repr(variable))} in an action from {lookup}: {_meaning(values)}."
            body = [f"if (action < 0 || action >= {actions.size}) return -1;", f"return {value};"]
            yield _function([note], function, ["int32_t action"], body)


def _phase(lengths: Sequence[float], names: _Identifiers) -> str:
    """The function from a slot to its phase in a schedule that repeats."""
    *ends, period = np.cumsum(lengths).tolist()
    body = [
        f"double t = (double)slot - {period!r} * (double)(uint64_t)((double)slot / {period!r});"
    ]
    body += [f"if (t < {end!r}) return {phase};" for phase, end in enumerate(ends)]
    note = "The phase of the schedule in a slot, counted from the start of the run."
    return _function([note], names.new("phase"), ["uint64_t slot"], [*body, f"return {len(ends)};"])


def _level(variable: str, origin: Origin, names: _Identifiers) -> Iterator[str]:
    """The function from a measurement to its level. Radios report INT32_MAX for no reading."""
    summary = (
        f"The level of {_comment(repr(variable))} for a measured {_comment(repr(origin.column))}, "
        "or -1 for NaN and INT32_MAX."
    )
    body = ["if (value != value || value == 2147483647.0) return -1;"]
    cuts = origin.levels.cuts or ()
    body += [f"if (value < {cut!r}) return {level};" for level, cut in enumerate(cuts)]
    body.append(f"return {len(cuts)};")
    yield _function([summary], names.new("level", variable), ["double value"], body)


def _function(notes: list[str], name: str, parameters: list[str], body: list[str]) -> str:
    comment = "\n *   ".join(notes)
    statements = textwrap.indent("\n".join(body), "    ")
    signature = f"static inline int32_t {name}({', '.join(parameters)})"
    return f"\n/* {comment} */\n{signature}\n{{\n{statements}\n}}\n"
