"""A table policy in C: a function from the values of a state to the number of an action."""

import math
from collections.abc import Sequence

import numpy as np

from wavemdp.core.arrays import Dense
from wavemdp.core.factors.tables import Conditionals
from wavemdp.core.language.space import Space, Values
from wavemdp.core.policies.local import LocalPolicy
from wavemdp.core.policies.policy import Policy
from wavemdp.exporting.c.diagram import Digit, look_up
from wavemdp.exporting.c.writer import Writer, comment, meaning, passed

_DRAWS = 2**32  # the number of values of a uint32_t
DRAW_NOTE = "  draw: a fresh random number, uniform over all 32 bits"


def write_table(writer: Writer, policy: Policy) -> None:
    """Add `lookup`, a function for each action variable and, with a schedule, `scheduled`."""
    function, arguments = writer.name("lookup"), _arguments(writer, policy.states)
    write_lookup(writer, policy, function, arguments)
    _write_actions(writer, policy.actions, function)
    if policy.schedule:
        _write_phase(writer, [float(length) for _, length in policy.schedule])
        stacked = np.array([np.asarray(choices) for choices, _ in policy.schedule])
        by_phase = Policy(Dense(policy.states, stacked, True), policy.actions)  # as over a horizon
        write_lookup(writer, by_phase, writer.name("scheduled"), arguments, "phase")


def write_nodes(writer: Writer, policy: LocalPolicy) -> None:
    """Add a look-up for each node. Nodes that share their choices share their functions."""
    known: dict[tuple[object, ...], list[str]] = {}
    variables = {**policy.states.variables, **policy.actions.variables}
    for action, choices in zip(policy.actions.names, policy.choices, strict=True):
        key = choices.data.tobytes(), *(tuple(variables[name]) for name in choices.axes)
        function = writer.name("lookup", action)
        if key in known:
            seen = ", ".join(map(repr, choices.axes[:-1])) or "nothing"
            writer.add(f"\n{comment([f'{action!r} sees {seen}.'])}")
            writer.add(f"#define {function} {known[key][0]}\n")
            writer.add(f"#define {writer.name('action', action)} {known[key][1]}\n")
        else:
            node = policy.node(action)
            write_lookup(writer, node, function, _arguments(writer, node.states))
            known[key] = [function, *_write_actions(writer, node.actions, function)]


def write_lookup(
    writer: Writer, policy: Policy, function: str, arguments: Sequence[str], time: str = "slot"
) -> None:
    """Add the function from a state to the number of its joint action, and the arrays it reads."""
    space, count = policy.states, policy.actions.size
    parameters, body, digits = [], ["uint32_t entry;"], []
    notes = [f"The number of the action to take, from 0 to {count - 1}, or -1 for no such state."]
    if policy.horizon:
        parameters.append(f"int32_t {time}")
        notes.append(f"  {time}: from 0 to {policy.horizon - 1}")
        body += _position(time, range(policy.horizon))
        digits.append(Digit(f"(uint32_t){time}", policy.horizon))
    for argument, (variable, values) in zip(arguments, space.variables.items(), strict=True):
        parameters.append(f"int32_t {argument}")
        notes.append(f"  {argument}: {variable!r}, {meaning(values)}")
        body += _position(argument, values)
    for axis in space.axes:
        first, *others = (arguments[position] for position in axis.positions)
        place = f"(uint32_t){first}"
        for argument, position in zip(others, axis.positions[1:], strict=True):
            place = f"({place} * {space.sizes[position]}u + (uint32_t){argument})"
        if len(axis.members) < axis.ranks.size:  # the first argument then holds the rank
            rank = writer.array("ranks", axis.ranks + 1).format("entry")
            body += [f"entry = {place};", f"{first} = (int32_t){rank} - 1;"]
            body.append(f"if ({first} < 0) return -1;")
            place = f"(uint32_t){first}"
        digits.append(Digit(place, len(axis.members)))
    choices = np.asarray(policy.choices)
    if policy.randomised:
        parameters.append("uint32_t draw")
        notes.append(DRAW_NOTE)
        mixes, choices = np.unique(choices.reshape(-1, count), axis=0, return_inverse=True)
        body[0] = "uint32_t entry, option;"
        body += [*look_up(writer, "table", choices, digits), *_drawing(writer, mixes)]
    else:
        body += [*look_up(writer, "table", choices, digits), "return (int32_t)entry;"]
    writer.function(notes, function, parameters, body)


def _arguments(writer: Writer, space: Space) -> list[str]:
    for variable, values in space.variables.items():
        writer.constants(variable, values)
    return [writer.name(variable, prefix="in") for variable in space.names]


def _position(argument: str, values: Values) -> list[str]:
    """Statements that turn an argument into its position, or return -1."""
    given = passed(values)
    first, last = given[0], given[-1]
    if (np.diff(given) == 1).all():
        shift = [f"{argument} -= {first};"] if first else []
        return [f"if ({argument} < {first} || {argument} > {last}) return -1;", *shift]
    cases = [f"case {value}: {argument} = {i}; break;" for i, value in enumerate(given.tolist())]
    return [f"switch ({argument}) {{", *cases, "default: return -1;", "}"]


def _drawing(writer: Writer, mixes: np.ndarray) -> list[str]:
    """Statements that draw from the distribution numbered `entry`, of the rows of `mixes`.

    Each is stored as its possible actions, with the last draw that takes each.
    """
    conditionals = Conditionals.from_dense(mixes)
    lasts = np.clip(np.round(mixes.cumsum(axis=1)[mixes > 0] * _DRAWS) - 1, 0, _DRAWS - 1)
    lasts[conditionals.starts[1:] - 1] = _DRAWS - 1
    first = writer.array("starts", conditionals.starts[:-1]).format("entry")
    last = writer.array("bounds", lasts).format("option")
    action = writer.array("options", conditionals.outcomes).format("option")
    search = f"while (draw > {last}) option++;" if lasts.min() < _DRAWS - 1 else "(void)draw;"
    return [
        f"option = {first};",
        search,
        "(void)entry, (void)option;",
        f"return (int32_t){action};",
    ]


def _write_actions(writer: Writer, actions: Space, lookup: str) -> list[str]:
    """For each action variable, add the function that gives its value in a joint action.

    A joint action's number has one digit for each axis. Variables under a limit share an axis.
    """
    stride, functions = actions.size, []
    for axis in actions.axes:
        stride //= len(axis.members)
        for position, column in zip(axis.positions, axis.members.T, strict=True):
            values = actions.variables[variable := actions.names[position]]
            writer.constants(variable, values)
            functions.append(writer.name("action", variable))
            value, numbers = f"action / {stride} % {len(column)}", passed(values)[column]
            if not np.array_equal(numbers, np.arange(len(column))):
                read = writer.array(f"values {variable}", numbers)
                value = "(int32_t)" + read.format(f"(uint32_t)({value})")
            note = f"{variable!r} in an action from {lookup}: {meaning(values)}."
            body = [f"if (action < 0 || action >= {actions.size}) return -1;", f"return {value};"]
            writer.function([note], functions[-1], ["int32_t action"], body)
    return functions


def _write_phase(writer: Writer, lengths: Sequence[float]) -> None:
    """Add the function from a slot to its phase in a schedule that repeats.

    The period is a whole number of units of 2^-k slots. So the slot's place in it is found exactly,
    by k doublings of a remainder.
    """
    *ends, period = np.cumsum(lengths).tolist()
    units, per_slot = min(period, 2.0**63).as_integer_ratio()
    body = [f"uint64_t t = slot % {units}u;"]
    if doublings := per_slot.bit_length() - 1:
        body += ["int32_t i;", f"for (i = 0; i < {doublings}; i++) t = 2u * t % {units}u;"]
    for phase, end in enumerate(ends):
        body += [f"if (t < {min(math.ceil(end * per_slot), units)}u) return {phase};"] * (end > 0)
    body += ["(void)t;", f"return {len(ends)};"]
    note = "The phase of the schedule in a slot, counted from the start of the run."
    writer.function([note], writer.name("phase"), ["uint64_t slot"], body)
