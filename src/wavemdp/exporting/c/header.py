"""A whole header: what it is, the policy, and the functions that bin measurements."""

import math
import re
import zlib
from collections.abc import Mapping
from typing import NamedTuple

import wavemdp
from wavemdp.core.language.model import Model
from wavemdp.core.policies import thresholds
from wavemdp.core.policies.finite import FiniteController
from wavemdp.core.policies.local import LocalPolicy
from wavemdp.core.policies.policy import BasePolicy, Policy
from wavemdp.core.policies.scores import ScorePolicy
from wavemdp.core.support.errors import ModelError
from wavemdp.exporting.c.controllers import write_controller
from wavemdp.exporting.c.lookups import write_nodes, write_table
from wavemdp.exporting.c.writer import Writer, comment

_NO_READING = 2**31 - 1  # what radios report when they have measured nothing
_MOST_LINES = 24  # of variables or of thresholds in the opening comment
_SCHEDULED = (
    "Call the function `scheduled`, which takes turns between phases. The draws of `lookup` keep "
    "the budgets too, but perhaps only over far longer than any run."
)


class Binned(NamedTuple):
    """How a measurement becomes a state variable's level."""

    column: str
    cuts: tuple[float, ...]


class Header(NamedTuple):
    text: str
    size: int  # of its constant data, in bytes


def c_header(
    policy: BasePolicy, name: str, binned: Mapping[str, Binned], model: Model | None
) -> Header:
    """The header of a policy, whose identifiers begin with `name`."""
    if not isinstance(name, str) or not re.fullmatch("[A-Za-z][A-Za-z0-9_]{0,31}", name):
        raise ModelError(f"The name must be a C identifier of up to 32 characters, not {name!r}.")
    writer = Writer(name)
    guard = writer.name("wavemdp h", upper=True)
    if isinstance(policy, Policy):
        write_table(writer, policy)
    elif isinstance(policy, LocalPolicy):
        write_nodes(writer, policy)
    elif isinstance(policy, ScorePolicy | FiniteController):
        write_controller(writer, policy)
    else:
        raise ModelError(f"A {type(policy).__name__} has no tables to export.")
    _write_levels(writer, binned)
    body = "".join([*writer.pieces, f"\n#endif /* {guard} */\n"])
    version, checksum = (writer.name(word, upper=True) for word in ("wavemdp version", "checksum"))
    about = [
        f"A policy, written by wavemdp {wavemdp.__version__}. C99 or C++.",
        f"Constant data: {writer.size:,} bytes.",
        *_model_in_words(policy, model),
        *_policy_in_words(policy),
    ]
    head = [
        comment(about),
        f"#ifndef {guard}\n#define {guard}\n\n#include <stdint.h>\n\n",
        f'#define {version} "{wavemdp.__version__}"\n',
        f"#define {checksum} 0x{zlib.crc32(body.encode()):08X}u /* CRC-32 of the lines below */\n",
    ]
    return Header("".join([*head, body]), writer.size)


def _model_in_words(policy: BasePolicy, model: Model | None) -> list[str]:
    lines = ["", f"Model: {model.title if model else ''}"]
    for kind, space in ("state", policy.states), ("action", policy.actions):
        lines += _few([f"  {kind} {name}: {text}" for name, text in space.summary().items()])
    if model:
        lines += [f"  limit: {text}" for text in model.declared.limit_texts()]
        costs = ", ".join(model.declared.measure_names()[0])
        lines += [f"  {'maximises' if model.rewards else 'minimises'}: {costs}"] * bool(costs)
    return lines


def _policy_in_words(policy: BasePolicy) -> list[str]:
    """The policy's thresholds where it has them, or else how it chooses."""
    title, lines = "Policy:", []
    if isinstance(policy, FiniteController):
        lines = ["It remembers what it has seen, and acts on that memory and the visible states."]
    elif isinstance(policy, ScorePolicy):
        lines = [
            "Each part's state gives it a priority. The highest are served, within the limits."
        ]
    elif isinstance(policy, LocalPolicy):
        lines = _few(policy.thresholds())
    elif isinstance(policy, Policy) and policy.states.combinations <= thresholds.MOST_STATES:
        title, lines = "Policy in slot 0:" if policy.horizon else title, policy.thresholds()
        if policy.schedule:
            lines = [*lines, _SCHEDULED]
    return ["", title, *(f"  {line}" for line in lines)] if lines else []


def _few(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_LINES
    return [*lines[:_MOST_LINES], f"  and {more:,} more"] if more > 1 else lines


def _write_levels(writer: Writer, binned: Mapping[str, Binned]) -> None:
    """Add two functions from a measurement to its level: for a double, and for a whole number."""
    reals = {variable: writer.name("level", variable) for variable in binned}
    switch, known = writer.name("no float", upper=True), dict[Binned, tuple[str, str]]()
    for variable, each in binned.items():
        real, whole = reals[variable], writer.name("level", variable, "int")
        if each in known:  # a copy
            writer.add(f"#define {real} {known[each][0]}\n#define {whole} {known[each][1]}\n")
            continue
        known[each], last = (real, whole), f"return {len(each.cuts)};"
        note = f"The level of {variable!r} for a measured {each.column!r}, or -1 for INT32_MAX"
        body = [
            f"if (value < {min(math.ceil(cut), _NO_READING)}) return {level};"
            for level, cut in enumerate(each.cuts)
            if cut > -_NO_READING - 1
        ]
        missing = f"if (value == {_NO_READING}) return -1;"
        writer.function([f"{note}."], whole, ["int32_t value"], [missing, *body, last])
        body = [f"if (value < {cut!r}) return {level};" for level, cut in enumerate(each.cuts)]
        missing = f"if (value != value || value == {_NO_READING}.0) return -1;"
        writer.add(f"\n#ifndef {switch}")
        writer.function([f"{note} and NaN."], real, ["double value"], [missing, *body, last])
        writer.add("#endif\n")
