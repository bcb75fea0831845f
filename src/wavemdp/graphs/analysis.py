"""When sparse recovery works: coherence, restricted isometry and support stability.

Equation and theorem numbers are those of Levorato, Mitra and Goldsmith (2012).
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wavemdp.core.arguments import Seed, generator
from wavemdp.core.support.errors import ModelError, brief, number, whole
from wavemdp.graphs.wavelets import Matrix, finite_array

_Item = TypeVar("_Item")
_MOST_ENTRIES = 10**8  # of a matrix that is made dense: 800 MB
_MOST_PROJECTIONS = 10_000  # rows of the dense random matrix


class Coherence(NamedTuple):
    """Inner products of a matrix's columns."""

    mean_product: float  # of two different columns: equations 14-16
    mean_square: float  # of a column with itself: equations 18-20
    largest_square: float
    largest_cosine: float  # between two different columns: the mutual coherence


def natural_walk(graph: Matrix) -> NDArray[np.float64]:
    """The chain that takes each possible transition with equal probability (equation 12).

    `graph` is a matrix whose non-zero entries are the possible transitions.

    >>> natural_walk([[1, 1], [0, 1]]).tolist()
    [[0.5, 0.5], [0.0, 1.0]]
    """
    possible = _matrix("graph", graph) != 0
    if (stuck := np.flatnonzero(~possible.any(axis=1))).size:
        raise ModelError(f"State {stuck[0]} of the graph has no transition.")
    return possible / possible.sum(axis=1, keepdims=True)


def coherence(*chains: Matrix) -> Coherence:
    """The column coherence of one matrix, or of the Kronecker product of several (equation 13).

    The product is never built: its Gram matrix is the Kronecker product of the factors' own.

    >>> walk = [[0.5, 0.5], [0.5, 0.5]]
    >>> coherence(walk, walk).mean_product
    0.25
    """
    if not chains:
        raise ModelError("coherence needs at least one matrix.")
    mean, square, largest, cosine, inverse_size = 1.0, 1.0, 1.0, 0.0, 1.0
    for chain in chains:
        matrix = _matrix("chain", chain)
        gram = matrix.T @ matrix
        mean *= float(gram.mean())
        square *= float(gram.diagonal().mean())
        largest *= float(gram.diagonal().max())
        inverse_size /= len(gram)
        # The worst pair of product columns differs in one factor only.
        unit = _unit_columns(matrix)
        cosine = max(cosine, float(np.abs(np.triu(unit.T @ unit, 1)).max()))
    if inverse_size == 1:
        raise ModelError("coherence needs at least two columns.")
    return Coherence((mean - square * inverse_size) / (1 - inverse_size), square, largest, cosine)


def isometry_constant(
    matrix: Matrix,
    sparsity: int,
    *,
    projection: int | None = None,
    normalize: bool = True,
    trials: int = 1000,
    seed: Seed = None,
) -> float:
    """The restricted-isometry constant (equation 30), measured on sets of `sparsity` columns.

    That is the largest |eigenvalue - 1| of A_S^T A_S over the column sets S of the matrix A.
    It is exact when there are at most `trials` such sets, and otherwise a lower bound from that
    many random ones. Columns are scaled to unit norm unless `normalize=False`; `projection=K` then
    applies the paper's random matrix of K rows.

    >>> round(isometry_constant([[1, 0.6], [0, 0.8]], 2), 6)
    0.6
    """
    columns = _matrix("matrix", matrix)
    count, sparsity, trials = columns.shape[1], whole("sparsity", sparsity), whole("trials", trials)
    if sparsity > count:
        raise ModelError(f"sparsity is {sparsity}, but the matrix has only {count} columns.")
    rng = generator(seed)
    if normalize:
        columns = _unit_columns(columns)
    if projection is not None:
        columns = random_signs(rng, projection, len(columns)) @ columns
    supports: Iterable[Iterable[int]]
    if math.comb(count, sparsity) <= trials:
        supports = itertools.combinations(range(count), sparsity)
    else:
        supports = (rng.choice(count, sparsity, replace=False) for _ in range(trials))
    chosen = (columns[:, list(support)] for support in supports)
    return max(float(np.abs(np.linalg.eigvalsh(part.T @ part) - 1).max()) for part in chosen)


def random_signs(rng: np.random.Generator, rows: int, columns: int) -> NDArray[np.float64]:
    """The paper's random projection: entries of +-1 / sqrt(rows)."""
    if (rows := whole("projection", rows)) > _MOST_PROJECTIONS:
        raise ModelError(f"projection must be at most {_MOST_PROJECTIONS:,} rows, not {rows:,}.")
    return rng.choice(np.array([-1, 1]) / math.sqrt(rows), (rows, columns))


def sample_bound(states: int, sparsity: int, delta: float, *, c1: float = 0.0) -> int:
    """The rows K that Theorem 2, corrected, asks for an isometry constant of `delta`.

    With n `states` and the `sparsity` S, that is K^2 >= 192 n S^2 log(n) / (delta^2 - 64 c1). A
    larger `c1` buys a smaller chance of failure. The bound falls below the number of states only
    for very large networks.

    >>> sample_bound(1681, 15, 0.5)
    46448
    """
    states, sparsity = whole("states", states, 2), whole("sparsity", sparsity)
    room = number("delta", delta, 0, 1) ** 2 - 64 * number("c1", c1, 0)
    if room <= 0:
        raise ModelError(f"The bound needs c1 < delta^2 / 64, not c1={c1!r} with delta={delta!r}.")
    return math.ceil(sparsity * math.sqrt(192 * states * math.log(states) / room))


def support_thresholds(
    matrix: Matrix, costs: ArrayLike, support: Sequence[int]
) -> NDArray[np.float64]:
    """For each atom k of `support`, the sqrt(Gamma_k) of Theorem 1, corrected.

    That is the length of column k projected on the span of the costs and the other atoms.
    `matrix` and `costs` include the newly seen rows. The square-root LASSO (equation 23) cannot
    keep `support` once its penalty exceeds the least of these.

    >>> support_thresholds([[1, 0], [0, 1]], [3, 4], [0]).round(6).tolist()
    [0.6]
    """
    columns, target = _matrix("matrix", matrix), finite_array("costs", costs)
    if target.shape != (len(columns),):
        raise ModelError(f"costs must have shape ({len(columns)},), not {target.shape}.")
    atoms = [whole("each atom", atom, 0) for atom in _items("support", support)]
    if max(atoms, default=0) >= columns.shape[1]:
        raise ModelError(f"support names atom {max(atoms)}, of only {columns.shape[1]}.")
    thresholds = []
    for atom in atoms:
        others = np.column_stack([columns[:, [k for k in atoms if k != atom]], target])
        thresholds.append(np.linalg.norm(others @ np.linalg.lstsq(others, columns[:, atom])[0]))
    return np.array(thresholds)


def support_changes(supports: Iterable[Iterable[int]]) -> NDArray[np.float64]:
    """From each support to the next, the share of their atoms that entered or left.

    `supports` lists the `support` of each estimate in turn.

    >>> support_changes([[0, 1, 2], [0, 1, 2], [0, 1, 3]]).tolist()
    [0.0, 0.5]
    """
    pairs = itertools.pairwise(
        set(_items("each support", each)) for each in _items("supports", supports)
    )
    return np.array([len(old ^ new) / max(len(old | new), 1) for old, new in pairs])


def _matrix(name: str, value: Matrix) -> NDArray[np.float64]:
    if math.prod(shape := getattr(value, "shape", ())) > _MOST_ENTRIES:
        raise ModelError(f"{name} of shape {shape} is too large. Pass its sub-chains instead.")
    matrix = finite_array(name, value)
    if matrix.ndim != 2:
        raise ModelError(f"{name} must be a matrix, not of shape {matrix.shape}.")
    return matrix


def _items(name: str, value: Iterable[_Item]) -> Iterable[_Item]:
    if not np.iterable(value):
        raise ModelError(f"{name} must be a list, not {brief(value)}.")
    return value


def _unit_columns(matrix: NDArray[np.float64]) -> NDArray[np.float64]:
    norms = np.linalg.norm(matrix, axis=0)
    return matrix / np.where(norms > 0, norms, 1)
