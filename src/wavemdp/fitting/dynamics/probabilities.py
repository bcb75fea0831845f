"""The conditional probability table of a node whose structure has been learned."""

import numpy as np
from scipy import sparse

from wavemdp.core.factors.tables import Conditionals, Table
from wavemdp.core.factors.tensor import Tensor, combine, compact, ranges
from wavemdp.core.language.declarations import shown
from wavemdp.fitting.dataset import COPY, Dataset
from wavemdp.fitting.dynamics.pooling import NodeData, Pooling
from wavemdp.fitting.dynamics.search import LocalStructure, Refinement


def fit_tables(data: NodeData, local: LocalStructure) -> dict[str, Table]:
    """The table of each copy of a node, by its key."""
    node, pooling = data.node, (local.increments and data.by_increment) or data.by_value
    estimates, choice = _estimates(data.rows, pooling, local)
    # Turn positions into next values, once for each pair of an estimate and a list.
    index, lists = pooling.support.index, pooling.support.lists
    pairs = choice.data.astype(np.int64) * len(lists) + index.on(choice.axes)
    used, ranks = compact(np.asarray(pairs), estimates.shape[0] * len(lists))
    picked = estimates[used // len(lists)]
    starts = lists.starts[used % len(lists)].repeat(np.diff(picked.indptr))
    entries = picked.data, lists.outcomes[starts + picked.indices], picked.indptr
    matrix = sparse.csr_array(entries, (len(used), len(node.values)))
    matrix.sum_duplicates()  # at the end of a range, several increments reach one value
    conditionals, numbers = Conditionals(matrix.indptr, matrix.indices, matrix.data).distinct()
    certain = len(conditionals.outcomes) == len(conditionals)
    numbers = conditionals.outcomes.astype(np.int64)[numbers] if certain else numbers
    shared, tables = Tensor(choice.axes, np.asarray(numbers[ranks])), {}
    for copy, names in enumerate(node.copies):
        key = names.get(node.key, node.key)
        own = shared.take({COPY: Tensor((), np.array(copy))}).trimmed().renamed(names)
        label = f"The fitted {shown(key)}"
        tables[key] = Table(label, node.values, own, None if certain else conditionals)
    return tables


def _estimates(
    rows: Dataset, pooling: Pooling, local: LocalStructure
) -> tuple[sparse.csr_array, Tensor]:
    """Distributions over positions, as (estimates, positions), and the one for each context.

    Each pool starts uniform. Every refinement then gives the contexts j that were seen

        p[j, k] = (n[j, k] + c * p[coarse context of j, k]) / (n[j] + c),

    where c is its concentration. A context never seen backs off to its last coarser one that was.
    """
    index, lists = pooling.support.index, pooling.support.lists
    width = int(lists.counts.max())
    lengths = lists.counts[np.unique(pooling.pools, return_index=True)[1]]
    uniform = Conditionals.of(lengths, ranges(0 * lengths, lengths), (1 / lengths).repeat(lengths))
    layers = [uniform.matrix(width)]
    # The seen contexts of the last layer are numbered: `of_row` for the data, and `of_cell` for
    # the table, where -1 means never seen.
    choice = of_cell = Tensor(index.axes, np.asarray(pooling.pools[index.data]))
    of_row, offset, constant = rows.read(of_cell), 0, Tensor((), np.array(0))
    for refinement in Refinement(()), *local.refinements:
        offset += layers[-1].shape[0]
        coarse = np.arange(layers[-1].shape[0])
        for feature in [local.features[each] for each in refinement.features] or [constant]:
            size = int(feature.data.max()) + 1
            keys = of_row.astype(np.int64) * size + rows.read(feature)
            seen, of_row = compact(keys, len(coarse) * size)
            coarse = coarse[seen // size]
            cells = combine(np.add, [Tensor(of_cell.axes, of_cell.data * size), feature])
            places = seen.searchsorted(cells.data).clip(max=len(seen) - 1)
            of_cell = Tensor(cells.axes, np.where(seen[places] == cells.data, places, -1))
        layer = sparse.csr_array((rows.weights, (of_row, pooling.outcomes)), (len(coarse), width))
        if refinement.concentration:
            layer += refinement.concentration * layers[-1][coarse]
        totals = np.bincount(of_row, rows.weights) + refinement.concentration
        layer.data /= totals.repeat(np.diff(layer.indptr))
        layers.append(layer)
        backed_off = np.where(of_cell.data < 0, choice.on(of_cell.axes), offset + of_cell.data)
        choice = Tensor(of_cell.axes, backed_off)
    return sparse.vstack(layers, format="csr"), choice
