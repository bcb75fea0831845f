"""The text of a C header: identifiers, comments, constant arrays and functions."""

import json
import numbers
import re
import textwrap
from collections.abc import Iterable, Sequence
from string import Template

import numpy as np
from numpy.typing import ArrayLike

from wavemdp.core.language.space import Values, listed

_LONGEST_STEM = 56  # C99 tells identifiers apart by 63 characters, and a number may follow
_LARGEST_VALUE = 2**30  # the difference of two smaller values fits an int32_t
_LINE_WIDTH = 90
_LONGEST_PERIOD = 256  # entries; it covers some dozens of kinds of parts that come in turn
READ_BYTES = 32  # of code, about, to read one more array or to unpack one


class Writer:
    """Collects a header. `size` counts the bytes of its constant data."""

    def __init__(self, prefix: str) -> None:
        self.prefix, self.size = prefix, 0
        self.pieces: list[str] = []
        self._taken: set[str] = set()
        self._copies: dict[str, int] = {}

    def name(self, *words: object, prefix: str | None = None, upper: bool = False) -> str:
        """A new identifier: the prefix and any words, joined, and numbered if that is taken."""
        parts = [part for word in words for part in _spelled(str(word))] or ["x"]
        name = stem = "_".join([prefix or self.prefix, *parts])[:_LONGEST_STEM]
        while name.upper() in self._taken:
            self._copies[stem] = self._copies.get(stem, 1) + 1
            name = f"{stem}_{self._copies[stem]}"
        self._taken.add(name.upper())
        return name.upper() if upper else name

    def add(self, text: str) -> None:
        self.pieces.append(text)

    def function(
        self,
        notes: Sequence[str],
        name: str,
        parameters: Sequence[str],
        body: Sequence[str],
        returns: str = "int32_t",
    ) -> None:
        """Add an inline function, below a comment of `notes`."""
        statements = textwrap.indent("\n".join(body), "    ")
        signature = f"static inline {returns} {name}({', '.join(parameters) or 'void'})"
        self.add(f"\n{comment(notes)}{signature}\n{{\n{statements}\n}}\n")

    def code(self, template: str, **given: object) -> dict[str, str]:
        """Add a template. Each `$word` that is not `given` gets a new identifier; all return."""
        text = Template(template)
        words = {w: str(given[w]) if w in given else self.name(w) for w in text.get_identifiers()}
        self.add(text.substitute(words))
        return words

    def constants(self, variable: str, values: Values) -> None:
        """Add a macro for the position of each value, unless C passes the values themselves."""
        if not is_whole(values):
            self.add("\n" + comment([f"The values of {variable!r}"]))
            for position, value in enumerate(values):
                words = re.sub(r"^-(?=\d)", "minus ", str(value))
                constant = self.name(variable, words, upper=True)
                self.add(f"#define {constant} {position} {comment([repr(value)])}")

    def array(self, word: str, data: ArrayLike) -> str:
        """Store whole numbers in the least room. Returns the expression for entry `{0}`.

        That stands for a uint32_t. Numbers of up to four bits share bytes.
        """
        flat = np.asarray(data, np.int64).reshape(-1)
        if not len(flat) or (flat == flat[0]).all():
            return str(flat[0] if len(flat) else 0)
        name, bits = self.name(word), bits_for(int(flat.max())) if flat.min() >= 0 else 8
        if len(flat) * (8 - bits) <= 8 * READ_BYTES:
            self._store(name, flat)
            return f"{name}[{{0}}]"
        each = 8 // bits
        rows = np.pad(flat, (0, -len(flat) % each)).reshape(-1, each)
        self._store(name, rows @ (1 << bits * np.arange(each)))
        byte = f"(uint32_t){name}[{{0}} / {each}u]"
        return f"(({byte} >> ({{0}} % {each}u * {bits}u)) & {(1 << bits) - 1}u)"

    def getter(self, word: str, data: ArrayLike, returns: str = "int32_t") -> str:
        """Add a function from i to `data[i]`, and return its name.

        Like parts give data that repeat, or that rise by equal steps. Only one period is stored.
        """
        flat = np.asarray(data, np.int64).reshape(-1)
        if period := _period(flat):
            first = self.array(f"{word} first", flat[:period])
            step = self.array(f"{word} step", flat[period : 2 * period] - flat[:period])
            place, value = f"i % {period}", f"({returns}){first} + {step} * (i / {period})"
        else:
            place, value = "i", self.array(f"{word} data", flat)
        body = [f"uint32_t at = (uint32_t)({place});" if "{0}" in value else "(void)i;"]
        body.append(f"return ({returns})({value.format('at')});")
        self.function([], name := self.name(word), ["int32_t i"], body, returns)
        return name

    def _store(self, name: str, flat: np.ndarray) -> None:
        kind = integer_type(int(flat.min()), int(flat.max()))
        suffix = "u" if kind.name in ("uint32", "uint64") else ""
        self.size += kind.itemsize * len(flat)
        self.add(f"\nstatic const {kind.name}_t {name}[{len(flat)}] = {{\n")
        entries, each = flat.tolist(), _LINE_WIDTH // (len(f"{abs(flat).max()}{suffix}") + 2)
        for low in range(0, len(entries), each):
            self.add(f"    {f'{suffix}, '.join(map(str, entries[low : low + each]))}{suffix},\n")
        self.add("};\n")


def integer_type(least: int, most: int) -> np.dtype:
    """The smallest type that holds both numbers."""
    return np.min_scalar_type(most if least >= 0 else min(least, -most - 1))


def bits_for(most: int) -> int:
    """The bits that `Writer.array` spends on each of many numbers from 0 to `most`.

    >>> [bits_for(most) for most in (1, 2, 7, 255, 256)]
    [1, 2, 4, 8, 16]
    """
    return 1 << (max(most.bit_length(), 1) - 1).bit_length()


def comment(lines: Iterable[str]) -> str:
    """A comment in which no text can end it, open another, splice lines or form a trigraph."""
    wrapped = [part for line in lines for part in _wrapped(line) or [""]]
    plain = "\n * ".join(json.dumps(line)[1:-1].replace('\\"', '"') for line in wrapped)
    safe = re.sub(r"\*(?=/)|(?<=/)\*|(?<=\?)\?", lambda found: f"\\u{ord(found[0]):04x}", plain)
    return f"/* {safe} */\n".replace(" \n", "\n") if wrapped else ""


def is_whole(values: Values) -> bool:
    """Whether C passes a variable by its value. Others go by their position, with a constant."""
    ends = [values[0], values[-1]] if isinstance(values, range) else values
    return all(isinstance(v, numbers.Integral) and abs(int(v)) < _LARGEST_VALUE for v in ends)


def passed(values: Values) -> np.ndarray:
    """The numbers that stand for a variable's values in C."""
    return np.array(values, np.int64) if is_whole(values) else np.arange(len(values))


def meaning(values: Values) -> str:
    """Those numbers in words."""
    return listed(passed(values).tolist()) if is_whole(values) else "one of its constants"


def _wrapped(line: str) -> list[str]:
    indent = " " * (len(line) - len(line.lstrip(" ")) + 2) * line.startswith(" ")
    return textwrap.wrap(line, _LINE_WIDTH, subsequent_indent=indent, break_on_hyphens=False)


def _spelled(word: str) -> list[str]:
    """A word's runs of ASCII letters and digits or, if it has none, its code points past ASCII."""
    return re.findall("[A-Za-z0-9]+", word) or [f"u{ord(c):04x}" for c in word if not c.isascii()]


def _period(flat: np.ndarray) -> int:
    """The least p for which entries p apart differ as in the first period; 0 if there is none."""
    for period in range(1, min(len(flat) // 4, _LONGEST_PERIOD) + 1):
        steps = flat[period:] - flat[:-period]
        if np.array_equal(steps[period:], steps[:-period]):
            return period
    return 0
