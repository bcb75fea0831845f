"""Sampling a normalised co-link matrix of a product of parts, without building it.

Each term of equation 3 is a Kronecker product over the parts. So a step draws a term in proportion
to its row sum, and then moves every part on its own by that term's normalised row.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from wavemdp.core.factors.tables import Conditionals
from wavemdp.core.support import memory
from wavemdp.core.support.dispatch import piece
from wavemdp.graphs.colink import along
from wavemdp.sampling.aliases import AliasBuilder, Aliases, pick
from wavemdp.sampling.stages import bits, indices, uniform


class Chain(NamedTuple):
    """A normalised sum of Kronecker products. `rows` and `totals` are scratch space."""

    aliases: Aliases  # a hop gives a row of its part; the last hop, the part's share of the state
    hops: np.ndarray  # where each hop's distributions begin
    bounds: np.ndarray  # by term and part: where its hops begin
    masses: np.ndarray  # (the rows of all parts, terms) row sums
    firsts: np.ndarray  # where each part's rows begin in `masses`
    rows: np.ndarray  # the row that each part moves from
    totals: np.ndarray


def compile_chain(
    matrices: Sequence[np.ndarray | sparse.csr_array],
    shares: Sequence[np.ndarray],
    walks: Sequence[str],
) -> Chain:
    """The chain whose matrix is the sum over `walks` of the Kronecker product of the parts' walks.

    `shares[i][row]` is what part i adds to the flat state when it is in that row. A dense matrix
    takes a walk in one hop. A sparse one, whose products would fill in, takes it hop by hop.
    """
    builder = AliasBuilder()
    parts = [
        (_dense if isinstance(matrix, np.ndarray) else _sparse)(builder, matrix, share, walks)
        for matrix, share in zip(matrices, shares, strict=True)
    ]
    routes = [hops[term] for term in range(len(walks)) for hops, _ in parts]
    return Chain(
        builder.finished(),
        indices([hop for route in routes for hop in route]),
        indices(np.cumsum([0, *map(len, routes)])),
        np.ascontiguousarray(np.vstack([masses for _, masses in parts])),
        indices(np.cumsum([0, *map(len, shares[:-1])])),
        np.zeros(len(parts), np.uint64),
        np.zeros(len(walks)),
    )


def _dense(
    builder: AliasBuilder, matrix: np.ndarray, share: np.ndarray, walks: Sequence[str]
) -> tuple[list[list[int]], np.ndarray]:
    """One hop for each walk, drawn from its whole product. Also the (rows, walks) row sums."""
    products = np.array([along(matrix, walk) for walk in walks])
    first = builder.add(Conditionals.from_dense(products.reshape(-1, len(matrix))), share)
    return [[first + term * len(matrix)] for term in range(len(walks))], products.sum(axis=2).T


def _sparse(
    builder: AliasBuilder, matrix: sparse.csr_array, share: np.ndarray, walks: Sequence[str]
) -> tuple[list[list[int]], np.ndarray]:
    """One hop for each factor of each walk. Also the (rows, walks) row sums.

    To draw from a row of A B, hop from i to j with a chance proportional to A[i, j] (B 1)[j], and
    go on with B. A *tail* is what remains of a walk; walks that end alike share its tables.
    """
    tails = sorted(
        {walk[i:] for walk in walks for i in range(len(walk))}, key=lambda t: (len(t), t)
    )
    memory.require(len(tails) * 32 * (matrix.nnz + len(share)), "The virtual chains")
    ways = {">": matrix.tocsr(), "<": matrix.T.tocsr()}
    masses, firsts, rows = {"": np.ones(len(share))}, {}, np.arange(len(share))
    for tail in tails:
        hop, ahead = ways[tail[0]], masses[tail[1:]]
        conditionals = Conditionals(hop.indptr, hop.indices, hop.data * ahead[hop.indices])
        firsts[tail], masses[tail] = (
            builder.add(conditionals, rows if tail[1:] else share),
            hop @ ahead,
        )
    hops = [[firsts[walk[i:]] for i in range(len(walk))] for walk in walks]
    return hops, np.column_stack([masses[walk] for walk in walks])


@piece
def move(chain: Chain, registers: np.ndarray) -> np.int64:
    """The flat state after one step from `chain.rows`: draw a term, then move each part."""
    parts, total = len(chain.rows), 0.0
    for term in range(len(chain.totals)):
        mass = 1.0
        for part in range(parts):
            mass *= chain.masses[chain.firsts[part] + chain.rows[part], term]
        total += mass
        chain.totals[term] = total
    spot, route, state = uniform(registers) * total, np.uint64(0), np.uint64(0)
    for term in range(len(chain.totals) - 1):
        route += np.uint64(parts if chain.totals[term] <= spot else 0)
    for part in range(parts):
        row, hop = chain.rows[part], np.uint64(chain.bounds[route])
        route += np.uint64(1)
        while hop < chain.bounds[route]:
            row = pick(chain.aliases, chain.hops[hop] + row, bits(registers))
            hop += np.uint64(1)
        state += row
    return np.int64(state)
