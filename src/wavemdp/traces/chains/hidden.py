"""A hidden Markov chain fitted from a trace, and whether it beats the plain chain."""

from dataclasses import asdict, dataclass
from typing import Literal

import numpy as np

from wavemdp.core.language import rules
from wavemdp.core.language.builder import Builder
from wavemdp.core.language.model import Model
from wavemdp.core.support.display import in_columns
from wavemdp.core.support.storage import saved
from wavemdp.traces.chains.evidence import THIN, Check, difference
from wavemdp.traces.chains.fitted import FittedChain, MeasuredTable, Origin
from wavemdp.traces.chains.likelihood import (
    LevelSequence,
    Parameters,
    likeliest,
    predictions,
    stationary,
)

MOST_LEVELS_SHOWN = 12


@saved("hidden check")
@dataclass(frozen=True)
class HiddenCheck:
    """How well the hidden and the plain chain, fitted on earlier rows, predict the later ones.

    The fields are those of the plain chain's check, but `gain` is its loss less the hidden chain's.
    With `per_user`, the users differ, and each has a plain chain of its own.
    """

    pairs: int
    hidden_loss: float
    markov_loss: float
    iid_loss: float
    gain: float
    margin: float
    better: Literal["hidden", "markov", "undecided"]
    per_user: bool

    def __str__(self) -> str:
        verdict = {
            "hidden": "the hidden chain predicts better",
            "markov": "the plain chain predicts better",
            "undecided": "too close to call",
        }[self.better]
        own = " of each user, link or file" * self.per_user
        return (
            f"Held-out check on {self.pairs:,} pairs: {self.hidden_loss:.4f} bits per step against "
            f"{self.markov_loss:.4f} for a plain chain{own} (gain {self.gain:.4f} +/- "
            f"{self.margin:.4f}) and {self.iid_loss:.4f} for an i.i.d. channel: {verdict}."
        )


@saved("fitted hidden chain")
@dataclass(eq=False, repr=False, kw_only=True)
class FittedHiddenChain(Model):
    """A part with the hidden state `name`, and the event `<name>_level` that the trace measured.

    The state moves by `matrix`, and `emissions[i, j]` is the chance of level j in state i. `plain`
    is the ordinary chain of the same rows, which also tells what was found in the trace.

    >>> import wavemdp as wm
    >>> chain = wm.fit_chain({"lost": [0, 0, 0, 0, 1, 1, 0, 1] * 20}, "lost", hidden=2)
    >>> chain.event_name, chain.emissions.shape
    ('channel_level', (2, 2))
    """

    matrix: np.ndarray
    emissions: np.ndarray
    held_out: HiddenCheck | None
    plain: FittedChain
    notes: tuple[str, ...]

    def verify(self) -> None:
        """Check, on loading, that the probabilities are those of these states and levels."""
        states = len(self.declared.states[self.name])
        if (self.matrix.shape, self.emissions.shape) != (
            (states, states),
            (states, len(self.labels)),
        ):
            raise ValueError("a hidden chain's probabilities do not match its levels")

    @property
    def name(self) -> str:
        """The hidden state's name."""
        return self.plain.name

    @property
    def event_name(self) -> str:
        """The measured event's name."""
        return f"{self.name}_level"

    @property
    def origin(self) -> Origin:
        """How the trace became levels."""
        return self.plain.origin

    @property
    def labels(self) -> tuple[str, ...]:
        """What each level means in the trace."""
        return self.plain.labels

    @property
    def shares(self) -> np.ndarray:
        """The long-run share of each hidden state, from which the chain starts."""
        return stationary(self.matrix)

    def summary(self) -> dict[str, object]:
        """The fit as plain values."""
        return {
            "name": self.name,
            "event": self.event_name,
            **{name: getattr(self, name).tolist() for name in ("matrix", "emissions", "shares")},
            "held_out": self.held_out and asdict(self.held_out),
            "notes": self.notes,
            "plain": self.plain.summary(),
        }

    def __repr__(self) -> str:
        states, shown = range(len(self.matrix)), self.labels[:MOST_LEVELS_SHOWN]
        table = [[self.name, "share", *(f"to {i}" for i in states), *(f"shows {x}" for x in shown)]]
        numbers = np.column_stack([self.shares, self.matrix, self.emissions[:, : len(shown)]])
        table += [[str(i), *(f"{x:.4f}" for x in numbers[i])] for i in states]
        more = len(self.labels) - len(shown)
        lines = [
            f"Hidden chain {self.name!r} from {self.plain.counts.sum():,} steps of "
            f"{self.origin.column!r}, which is the event {self.event_name!r}",
            *in_columns(table),
            f"... and {more:,} more levels" * (more > 0),
            *self.plain.reading_lines(),
            str(self.held_out or ""),
            *self.notes,
        ]
        return "\n".join(filter(None, lines))


def fit_hidden(
    plain: FittedChain,
    sequence: LevelSequence,
    states: int,
    check: HiddenCheck | None,
    notes: tuple[str, ...],
) -> FittedHiddenChain:
    """Fit `states` hidden states to the rows of a plain chain, and declare the part."""
    name, values = plain.name, plain.origin.levels.values
    matrix, emissions = likeliest(sequence, states, len(values))
    notes = (*notes, *_doubts(matrix, int(plain.counts.sum()), check))
    part = FittedHiddenChain(
        matrix=matrix, emissions=emissions, held_out=check, plain=plain, notes=notes
    )
    part.chain(name, matrix)
    part.start(**{name: dict(enumerate(part.shares.tolist()))})
    part.hide(name)
    part.event(part.event_name, emissions, inputs=[name])
    table = rules.from_probabilities(
        f"Event {part.event_name!r}", emissions, {name: states}, values
    )
    Builder(part).table(part.event_name, MeasuredTable.of(table, plain.origin))
    return part


def hidden_check(
    sequence: LevelSequence,
    later: np.ndarray,
    shape: tuple[int, int],
    plain: Check,
    bits: np.ndarray,
) -> HiddenCheck:
    """Score a hidden chain of `shape` (states, levels) on the pairs that gave the `plain` check.

    `later` marks the rows at which those pairs may begin, and the chain is fitted on the others.
    `bits` are the plain chain's losses on each stretch of the pairs.
    """
    earlier = sequence.only(~later)
    matrix, emissions = likeliest(earlier, *shape)
    # As for the plain chain, half a count keeps a new level from costing very many bits.
    counts = emissions * stationary(matrix)[:, None] * len(earlier.levels) + 0.5
    chances = predictions(sequence, Parameters(matrix, counts / counts.sum(axis=1, keepdims=True)))
    known = sequence.levels >= 0
    scored = later[:-1] & known[:-1] & known[1:] & ~sequence.begins[1:]
    stretches = np.array_split(-np.log2(chances[1:][scored]), len(bits))
    gain, margin = difference(bits - [each.sum() for each in stretches], plain.pairs)
    return HiddenCheck(
        plain.pairs,
        plain.markov_loss - gain,
        plain.markov_loss,
        plain.iid_loss,
        gain,
        margin,
        "undecided" if abs(gain) <= margin else "hidden" if gain > 0 else "markov",
        plain.per_user,
    )


def _doubts(matrix: np.ndarray, steps: int, check: HiddenCheck | None) -> list[str]:
    notes = []
    left = steps * stationary(matrix) * (1 - matrix.diagonal())
    if thin := ", ".join(map(str, np.flatnonzero(left < THIN))):
        notes.append(f"Too little evidence: these states are left fewer than {THIN} times: {thin}.")
    if check is None:
        notes.append("Too few steps for a held-out check.")
    elif check.per_user:
        notes.append(
            "The users, links or files differ, and the hidden states may only tell them apart. "
            "Pick one with --where."
        )
    elif check.better != "hidden":
        notes.append(
            "The trace does not show that it has hidden states. Other fits may do as well."
        )
    return notes
