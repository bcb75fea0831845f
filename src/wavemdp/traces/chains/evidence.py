"""What a sequence of levels shows about a Markov chain, and how surely."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from wavemdp.core.support.storage import saved

Verdict = Literal["markov", "iid", "undecided"]

THIN = 30  # a level left for another fewer times than this has an uncertain length of stay
CHECKED = 0.3  # the share of rows on which the held-out check is scored
BLOCKS = 20  # stretches of those rows; neighbouring pairs are not independent, stretches nearly are
FEWEST_CHECKED = 50  # pairs, on each side of the check
STUDENT = 2.093  # the 97.5% point of Student's t with BLOCKS - 1 degrees of freedom
UNLIKE = 1e-3  # the p-value below which users count as different
MOST_COUNTS = 10_000_000  # users times levels squared, up to which users are compared


@saved("held-out check")
@dataclass(frozen=True)
class Check:
    """How well a chain and an i.i.d. channel, fitted on earlier rows, predict the later ones.

    Losses are mean log losses in bits per step. `gain` is the i.i.d. loss less the chain's, and
    `margin` is half the width of its 95% interval. With `per_user`, the users differ, and each
    has a chain and an i.i.d. channel of its own: pooling them would look like memory.
    """

    pairs: int
    markov_loss: float
    iid_loss: float
    gain: float
    margin: float
    better: Verdict
    per_user: bool = False

    def __str__(self) -> str:
        verdict = {
            "markov": "the chain predicts better",
            "iid": "the i.i.d. channel predicts better",
            "undecided": "too close to call",
        }[self.better]
        if self.per_user:
            found = "they have memory" if self.better == "markov" else "none shows memory"
            verdict = f"they differ, and {found}"
        own = ", with models of each user, link or file" * self.per_user
        return (
            f"Held-out check on {self.pairs:,} pairs{own}: {self.markov_loss:.3f} bits per step "
            f"against {self.iid_loss:.3f} for an i.i.d. channel (gain {self.gain:.3f} +/- "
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


def count_by_user(codes: np.ndarray, users: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Transition counts of shape (users, levels, levels). `shape` is (users, levels)."""
    count, levels = shape
    cells = users * (levels**2 + 1) + codes
    counts = np.bincount(cells, minlength=count * (levels**2 + 1)).reshape(count, -1)
    return counts[:, :-1].reshape(count, levels, levels)


def users_differ(counts: np.ndarray) -> bool:
    """Pearson's test that all users have one chain (Anderson and Goodman 1957).

    `counts` has shape (users, levels, levels). With n_ui steps of user u from level i and the
    pooled matrix P, the statistic is the sum of (counts_uij - n_ui P_ij)^2 / (n_ui P_ij).
    """
    from scipy.special import chdtrc

    pooled, visits = counts.sum(axis=0), counts.sum(axis=2, keepdims=True)
    expected = visits * pooled / np.maximum(pooled.sum(axis=1, keepdims=True), 1)
    statistic = ((counts - expected)[expected > 0] ** 2 / expected[expected > 0]).sum()
    users, targets = (visits[..., 0] > 0).sum(axis=0), (pooled > 0).sum(axis=1)
    freedom = np.maximum(users - 1, 0) @ np.maximum(targets - 1, 0)
    return bool(freedom and chdtrc(freedom, statistic) < UNLIKE)


def held_out_check(
    codes: np.ndarray, later: np.ndarray, counts: np.ndarray, users: np.ndarray | None = None
) -> tuple[Check, np.ndarray] | None:
    """Score both channels on the `later` pairs, fitted on the rest. None if pairs are too few.

    `counts` has shape (levels, levels). If each pair's user is given, it has shape
    (users, levels, levels), and each user is scored by models of its own. With the check come
    the chain's bits on each stretch of the pairs.
    """
    levels = counts.shape[-1]
    scored = later & (codes < levels**2)
    held = codes[scored] if users is None else users[scored] * levels**2 + codes[scored]
    if min(len(held), counts.sum() - len(held)) < FEWEST_CHECKED:
        return None
    fitted = counts - np.bincount(held, minlength=counts.size).reshape(counts.shape)
    # Half a count in each cell keeps one surprise from costing infinitely many bits.
    iid = _shares(fitted.sum(axis=-2, keepdims=True) + 0.5)
    # Spread by the user's own shares, those counts cost a short user's chain little.
    markov = _shares(fitted + (0.5 if users is None else 0.5 * levels * iid))
    bits = -np.log2(np.stack(np.broadcast_arrays(markov, iid)).reshape(2, -1))
    blocks = np.array_split(held, BLOCKS)
    totals = np.array([bits @ np.bincount(x, minlength=counts.size) for x in blocks])
    markov_loss, iid_loss = (totals.sum(axis=0) / len(held)).tolist()
    gain, margin = difference(totals[:, 1] - totals[:, 0], len(held))
    better: Verdict = "undecided" if abs(gain) <= margin else "markov" if gain > 0 else "iid"
    check = Check(len(held), markov_loss, iid_loss, gain, margin, better, users is not None)
    return check, totals[:, 0]


def difference(saved_bits: np.ndarray, pairs: int) -> tuple[float, float]:
    """From the bits saved on each stretch: the mean per pair, and half its 95% interval."""
    gains = saved_bits / (pairs // BLOCKS + (np.arange(BLOCKS) < pairs % BLOCKS))
    return float(saved_bits.sum() / pairs), float(STUDENT * gains.std(ddof=1) / np.sqrt(BLOCKS))


def _shares(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum(axis=-1, keepdims=True)
