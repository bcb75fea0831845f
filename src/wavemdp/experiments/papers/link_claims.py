"""What Bozkus and Mitra claim, beside what was measured. Every verdict is computed."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from wavemdp.core.support.memory import readable
from wavemdp.experiments.comparison import MYOPIC
from wavemdp.experiments.papers.study import DEFAULT, Claim, medians, span, verdict

LINK, NONIT, Q, DQN = "link (iterative)", "link (non-iterative)", "Q", "DQN"
DOUBLES = "double Q", "weighted double Q"
TABLE_I = Q, *DOUBLES, "distributed Q", DQN
CHAINS = "L(1) alone", "L(2) alone", "L(3) alone", "L(4) alone"
SOLVED, GROUPED_Q = "link (solved, per-action)", "Q, aggregated"
FEW_SAMPLES = 5000  # at which the solved chains are judged: a third of a sample for each pair

_NEARLY_ZERO = 0.05  # half of the least error in the paper's Table II
_SLACK = 0.02  # a claimed saving holds if the measured one is within two points
_ALIKE = 0.005  # errors that differ by less count as equal


def about_blocks(matrices: Mapping[int, np.ndarray], block: int) -> Claim:
    orders = np.array([order for order in matrices if order > 1])
    counts = np.array([matrices[n][0].reshape(-1, block).any(axis=1).sum() for n in orders])
    return Claim(
        "Figure 1",
        "L(n) has 2n + 1 non-zero blocks in a row",
        f"{', '.join(map(str, counts))} for n = {', '.join(map(str, orders))}",
        verdict(counts, counts == 2 * orders + 1, counts < 2 * orders + 1),
    )


def about_chains(curves: pd.DataFrame, table_ii: pd.DataFrame) -> Iterator[Claim]:
    errors = medians(curves, "budget", "policy_error", [LINK, *CHAINS]).dropna()
    best = errors[list(CHAINS)].min(axis=1)
    ahead = errors[LINK] < best
    yield Claim(
        "Figure 3",
        "The ensemble has less error than any one chain",
        f"at {ahead.sum()} of {len(ahead)} budgets; at the last, {span(errors[LINK][-1:])} against "
        f"the best chain's {span(best[-1:])}",
        verdict(best, ahead),
    )
    final, samples = table_ii[["error_at_stop", "samples_at_stop"]].iloc[-1]
    yield Claim(
        "Figure 3",
        "Its error falls to nearly zero",
        f"{final:.2f} at the stopping rule, after {samples:,.0f} samples",
        verdict(final, final < _NEARLY_ZERO),
    )


def about_baselines(equal: pd.DataFrame, stopped: pd.DataFrame) -> Iterator[Claim]:
    errors = medians(equal, "states", "policy_error", [LINK, NONIT, *TABLE_I])
    final = medians(stopped, "states", "policy_error", [LINK, Q])
    early, late = (1 - each[LINK] / each[Q] for each in (errors, final))
    saved = pd.concat([early, late])
    yield Claim(
        "Figure 4",
        "80% less error than Q-learning",
        f"{span(1 - early)} times its error at equal samples, over the sizes; "
        f"{span(1 - late)} times at the stopping rule",
        verdict(saved, saved >= 0.8 - _SLACK, saved > 0),
    )
    rise = errors.iloc[-1] - errors.iloc[0] if len(errors) > 1 else errors.iloc[0] * np.nan
    others = rise[list(TABLE_I)].dropna()
    yield Claim(
        "Figure 4",
        "Its error grows less with the network than that of the others",
        f"by {span([rise[LINK]])} from the smallest to the largest; the others by {span(others)}"
        if len(errors) > 1
        else "this takes two sizes or more",
        verdict(others, rise[LINK] < others),
    )
    lead = errors[NONIT] - errors[LINK]
    yield Claim(
        "Figure 4",
        "Q^it has less error than Q^nonit",
        f"they differ by at most {lead.abs().max():.4f}",
        verdict(lead, lead > _ALIKE),
    )
    lead = errors[DQN] - errors[LINK]
    yield Claim(
        "Figure 4",
        "DQN has more error than link learning",
        f"at {(lead > 0).sum()} of {len(lead)} sizes: {span(errors[DQN])} against "
        f"{span(errors[LINK])}, though DQN gets fewer samples",
        verdict(lead, lead > 0),
    )
    lead = errors[list(DOUBLES)].min(axis=1) - errors[Q]
    yield Claim(
        "Figure 4",
        "Double estimators do not help",
        f"the better one has {span(lead)} more error than Q-learning",
        verdict(lead, lead > -_ALIKE),
    )


def about_solved_chains(curves: pd.DataFrame) -> Claim:
    errors = medians(curves, "budget", "policy_error", [SOLVED, LINK, Q, GROUPED_Q])
    at = errors.loc[:FEW_SAMPLES].tail(1)
    saved = 1 - at[SOLVED] / at[Q]
    return Claim(
        "Figure 4, amended",
        "80% less error than Q-learning, with per-action links and solved virtual chains",
        f"{span(saved, '.0%')} less at {span(at.index, ',')} samples: {span(at[SOLVED])} against "
        f"{span(at[Q])}; as printed {span(at[LINK])}, and aggregated Q {span(at[GROUPED_Q])}",
        verdict(saved, saved >= 0.8 - _SLACK, saved > 0),
    )


def about_aggregation(table: pd.DataFrame) -> Iterator[Claim]:
    full, none, part = table.iloc[0], table.iloc[-1], table.iloc[1:-1]
    yield Claim(
        "Table II",
        "Full aggregation saves 98% of the memory",
        f"{full['cells']:,.0f} cells of {none['cells']:,.0f}; {full['held_reduction']:.0%} of "
        f"{readable(none['held_bytes'])} held, and {full['peak_reduction']:.0%} of "
        f"{readable(none['peak_bytes'])} at the peak",
        verdict(full["cells"], full[["cells_reduction", "held_reduction"]] >= 0.98 - _SLACK),
    )
    saved = part["held_reduction"]
    yield Claim(
        "Table II",
        "r = 0.5, 0.25 and 0.1 save 95%, 85% and 81%",
        f"{_listed(part['cells_reduction'], '.0%')} of the cells; "
        f"{_listed(saved, '.0%')} of the bytes held",
        verdict(saved, saved >= part["paper_reduction"] - _SLACK),
    )
    errors = table["error_at_stop"]
    yield Claim(
        "Table II",
        f"Error falls as r goes from 1 to 0: {_listed(table['paper_error'], '.2f')}",
        f"{_listed(errors, '.2f')} at the stopping rule; "
        f"{_listed(table['error_at_budget'], '.2f')} at equal samples",
        verdict(errors, errors.diff().iloc[1:] < 0),
    )


def about_runtime(curves: pd.DataFrame, stopped: pd.DataFrame) -> Iterator[Claim]:
    seconds = medians(stopped, "states", "seconds", [LINK, Q])
    ratio = seconds[LINK] / seconds[Q]
    yield Claim(
        "Section IV",
        "70% less runtime than Q-learning on large networks",
        f"{ratio.iloc[-1]:.1f} times its CPU time to the stopping rule, "
        f"at {ratio.index[-1]:,} states",
        verdict(ratio, ratio.iloc[-1] <= 0.3 + _SLACK, ratio.iloc[-1] < 1),
    )
    errors, seconds = (medians(curves, "budget", y, [LINK, Q]) for y in ("policy_error", "seconds"))
    # Of the errors that both reach, the least.
    reached = errors <= errors.min().max()
    times = seconds[reached].min()
    yield Claim(
        "Figure 3",
        "It reaches a given error in less time",
        f"{times[LINK]:.2g} s against Q-learning's {times[Q]:.2g} s for {errors.min().max():.2f}",
        verdict(times[LINK], times[LINK] < times[Q]),
    )


def for_scale(curves: pd.DataFrame) -> Claim:
    errors = medians(curves, "budget", "policy_error", [DEFAULT, LINK])
    own = errors[DEFAULT].dropna()
    myopic = curves.loc[curves["method"] == MYOPIC, "policy_error"]
    return Claim(
        "For scale",
        "The default learner and the myopic policy",
        f"{span(own[-1:], '.3f')} after {span(own.index[-1:], ',')} samples, and {span(myopic)}; "
        f"link learning has {span(errors[LINK][-1:])} after {errors.index[-1]:,}",
        "",
    )


def _listed(values: pd.Series, form: str) -> str:
    return ", ".join(format(each, form) for each in values)
