"""Co-link similarity matrices, after Bozkus and Mitra (EUSIPCO 2022), equations 3, 6 and 8.

These functions build their result. To sample from it without building it, see `colink_chain`.
"""

import math
from collections.abc import Sequence
from functools import reduce
from operator import matmul
from typing import TypeVar

import numpy as np
from scipy import sparse

from wavemdp.core.support import memory
from wavemdp.core.support.errors import ModelError, whole
from wavemdp.graphs.wavelets import Matrix, square_matrix

HIGHEST_ORDER = 32  # far past the orders that the paper uses; the work grows with its square
_BYTES_PER_ENTRY = 40  # the matrix, two products, their sum and its normalised copy
_Square = TypeVar("_Square", np.ndarray, sparse.csr_array)


def walks(order: int) -> list[str]:
    """The terms of equation 3, as hops along P (">") and along its transpose ("<").

    >>> walks(3)
    ['>><', '<<>', '><<', '<>>']
    """
    pairs = [(order - back, back) for back in range(1, whole("order", order, 1, HIGHEST_ORDER))]
    return [x * out + y * back for out, back in pairs for x, y in ("><", "<>")] or [">"]


def along(P: _Square, walk: str) -> _Square:
    """The product of P and its transpose that a walk stands for."""
    return reduce(matmul, (P if hop == ">" else P.T for hop in walk))


def colink(P: Matrix, order: int, *, normalise: bool = True) -> np.ndarray:
    """L(order) of a dense or sparse matrix (equation 3), with rows that sum to one (equation 8).

    L(n) is the sum over k from 1 to n - 1 of P^(n-k) (P^T)^k + (P^T)^(n-k) P^k, and L(1) is P.

    >>> colink([[0.5, 0.5], [0, 1]], 2, normalise=False).tolist()
    [[0.75, 0.75], [0.75, 2.25]]
    """
    matrix = _square(P)
    similarity = reduce(np.add, (along(matrix, walk) for walk in walks(order)))
    totals = similarity.sum(axis=1, keepdims=True)
    return similarity / np.where(totals > 0, totals, 1) if normalise else similarity


def block_circulant(P: Matrix, block: int = 1, rows: Sequence[int] | None = None) -> np.ndarray:
    """The block-circulant matrix that repeats the mean of some representative block-rows of P.

    By default that is the middle one. No other row of P is used, so the rest need no samples.

    >>> block_circulant([[1, 0, 0], [0, 0.1, 0.9], [0, 0, 1]]).tolist()
    [[0.1, 0.9, 0.0], [0.0, 0.1, 0.9], [0.9, 0.0, 0.1]]
    """
    matrix = _square(P)
    count, rest = divmod(len(matrix), block := whole("block", block))
    if rest:
        raise ModelError(f"{len(matrix):,} states do not split into blocks of {block:,}.")
    chosen = [whole("row", row, 0, count - 1) for row in ([count // 2] if rows is None else rows)]
    if not chosen:
        raise ModelError("Give at least one representative block-row.")
    strips = matrix.reshape(count, block, -1)
    first = sum(np.roll(strips[row], -row * block, axis=1) for row in chosen) / len(chosen)
    return np.vstack([np.roll(first, row * block, axis=1) for row in range(count)])


def decomposed(B: Matrix, H: Matrix, order: int) -> np.ndarray:
    """Equation 6: the normalised L(order) of `kron(B, H)`, from that of each factor.

    It is exact when the buffer's B is circulant and the rows of the channel's H are all equal.

    >>> B, H = block_circulant(np.eye(5) / 2 + np.eye(5, k=1) / 2), [[0.7, 0.3], [0.7, 0.3]]
    >>> np.allclose(decomposed(B, H, 3), colink(np.kron(B, H), 3))
    True
    """
    buffer, channel = colink(B, order), colink(H, order)
    memory.require(8 * buffer.size * channel.size, "The Kronecker product")
    return np.kron(buffer, channel)


def pascal(order: int) -> list[int]:
    """The weights of moving 0, 1, ..., `order` levels in the L(order) of a saturated buffer.

    When a packet arrives in every slot, the buffer's mean matrix is (I + S) / 2 for the cyclic
    shift S, and equation 3 is proportional to (I + S)^n (S^-1 + ... + S^-(n-1)).

    >>> pascal(4)
    [14, 11, 5, 1, 0]
    """
    order = whole("order", order, 2, HIGHEST_ORDER)
    return [sum(math.comb(order, move + k) for k in range(1, order)) for move in range(order + 1)]


def _square(P: Matrix) -> np.ndarray:
    shape = getattr(P, "shape", ())
    memory.require(_BYTES_PER_ENTRY * math.prod(shape), f"A dense matrix of shape {shape}")
    matrix = square_matrix("P", P)
    if (matrix < 0).any():
        raise ModelError("P must hold finite numbers of at least 0.")
    return matrix
