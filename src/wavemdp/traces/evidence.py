"""What a sequence of levels shows about a Markov chain, and how surely."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from wavemdp.core.support.storage import saved

CHECKED = 0.3  # the share of rows on which the held-out check is scored
BLOCKS = 20  # stretches of those rows; neighbouring pairs are not independent, stretches nearly are
FEWEST_CHECKED = 50


@saved("held-out check")
@dataclass(frozen=True)
class Check:
    """How well a chain and an i.i.d. channel, fitted on earlier rows, predict the later ones.

    Losses are mean log losses in bits per step. `gain` is the i.i.d. loss less the chain's, and
    `margin` is half the width of its 95% interval.
    """

    pairs: int
    markov_loss: float
    iid_loss: float
    gain: float
    margin: float
    better: Literal["markov", "iid", "undecided"]

    def __str__(self) -> str:
        verdict = {
            "markov": "the chain predicts better",
            "iid": "the i.i.d. channel predicts better",
            "undecided": "too close to call",
        }[self.better]
        return (
            f"Held-out check on {self.pairs:,} pairs: {self.markov_loss:.3f} bits per step against "
            f"{self.iid_loss:.3f} for an i.i.d. channel (gain {self.gain:.3f} +/- "
            f"{self.margin:.3f}): {verdict}."
        )


def pair_codes(index: np.ndarray, linked: np.ndarray, levels: int) -> np.ndarray:
    """`level * levels + next level` for each pair of rows, or `levels**2` where there is none."""
    codes = index[:-1].astype(np.min_scalar_type(-(levels**2) - 1))
    codes *= levels
    codes += index[1:]
    known = index >= 0
    codes[~(linked & known[:-1] & known[1:])] = levels**2
    return codes


def count_pairs(codes: np.ndarray, levels: int) -> np.ndarray:
    """The matrix of transition counts.

    >>> count_pairs(pair_codes(np.array([0, 0, 1, -1, 1, 0]), np.ones(5, bool), 2), 2).tolist()
    [[1, 1], [1, 0]]
    """
    parts = np.array_split(codes, 1 + len(codes) // max(1 << 17, 8 * levels**2))  # fit the cache
    counts = np.sum([np.bincount(part, minlength=levels**2 + 1) for part in parts], axis=0)
    return counts[:-1].reshape(levels, levels)


def intervals(counts: np.ndarray) -> np.ndarray:
    """Wilson's 95% interval for each transition probability, low and high on the last axis."""
    z = 1.959963984540054
    total = counts.sum(axis=1, keepdims=True)
    centre = (counts + z**2 / 2) / (total + z**2)
    half = z * np.sqrt(counts * (1 - counts / total) + z**2 / 4) / (total + z**2)
    low, high = np.where(counts > 0, centre - half, 0), np.where(counts < total, centre + half, 1)
    return np.stack([low, high], axis=-1)


def held_out_check(codes: np.ndarray, later: np.ndarray, counts: np.ndarray) -> Check | None:
    """Score both channels on the `later` pairs, fitted on the rest. None if pairs are too few."""
    levels = len(counts)
    held = codes[later & (codes < levels**2)]
    if min(len(held), counts.sum() - len(held)) < FEWEST_CHECKED:
        return None
    blocks = np.array([count_pairs(part, levels) for part in np.array_split(held, BLOCKS)])
    fitted = counts - blocks.sum(axis=0)
    # Half a count in each cell keeps one surprise from costing infinitely many bits.
    markov, iid = _bits(fitted + 0.5), _bits(fitted.sum(axis=0) + 0.5)
    sizes = blocks.sum(axis=(1, 2))
    losses = [float((blocks * bits).sum() / len(held)) for bits in (markov, iid)]
    gains = (blocks * (iid - markov)).sum(axis=(1, 2)) / sizes
    gain = losses[1] - losses[0]
    margin = float(2.093 * gains.std(ddof=1) / np.sqrt(BLOCKS))  # Student's t, 19 degrees
    if abs(gain) <= margin:
        return Check(len(held), losses[0], losses[1], gain, margin, "undecided")
    return Check(len(held), losses[0], losses[1], gain, margin, "markov" if gain > 0 else "iid")


def _bits(weights: np.ndarray) -> np.ndarray:
    return -np.log2(weights / weights.sum(axis=-1, keepdims=True))
