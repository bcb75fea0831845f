"""The conditional probability table of a node whose structure has been learned."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from wavemdp.core.factors.tables import Conditionals, Table
from wavemdp.core.factors.tensor import Tensor, combine, compact, ranges
from wavemdp.core.language.declarations import shown
from wavemdp.fitting.dataset import COPY, Dataset
from wavemdp.fitting.dynamics.pooling import NodeData, Pooling
from wavemdp.fitting.dynamics.search import LocalStructure, Refinement
from wavemdp.fitting.dynamics.trends import with_trends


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
    choice = Tensor(index.axes, np.asarray(pooling.pools[index.data]))  # into the stacked layers
    contexts = _Contexts(choice, rows.read(choice), np.arange(len(lengths)))
    for refinement in Refinement(()), *local.refinements:
        contexts = contexts.split(rows, [local.features[each] for each in refinement.features])
        everywhere, of_row, coarse = contexts
        layer = sparse.csr_array((rows.weights, (of_row, pooling.outcomes)), (len(coarse), width))
        if refinement.trends:
            members = np.empty(len(coarse), np.int64)  # one row of each context
            members[of_row] = np.arange(len(rows))
            trending = (local.features[each] for each in refinement.trends)
            x = np.array([rows.read(each)[members] / each.data.max() for each in trending])
            variances = np.array(list(refinement.trends.values()))
            layer += refinement.concentration * with_trends(layer, coarse, x, variances)
        elif refinement.concentration:
            layer += refinement.concentration * layers[-1][coarse]
        totals = np.bincount(of_row, rows.weights) + refinement.concentration
        layer.data /= totals.repeat(np.diff(layer.indptr))
        own = sum(each.shape[0] for each in layers) + everywhere.data
        backed_off = np.where(everywhere.data < 0, choice.on(everywhere.axes), own)
        choice = Tensor(everywhere.axes, backed_off)
        layers.append(layer)
    return sparse.vstack(layers, format="csr"), choice


class _Contexts(NamedTuple):
    """The contexts that the rows show under some features, numbered from 0."""

    everywhere: Tensor  # the number at all values of the features' variables; -1 if never seen
    of_row: np.ndarray  # (rows,)
    coarse: np.ndarray  # (contexts,) the number of the context that each was split from

    def split(self, rows: Dataset, features: Sequence[Tensor]) -> "_Contexts":
        """The finer contexts under further features."""
        everywhere, of_row, coarse = self.everywhere, self.of_row, np.arange(len(self.coarse))
        for feature in features or [Tensor((), np.array(0))]:
            size = int(feature.data.max()) + 1
            keys = of_row.astype(np.int64) * size + rows.read(feature)
            seen, of_row = compact(keys, len(coarse) * size)
            coarse = coarse[seen // size]
            grid = combine(np.add, [Tensor(everywhere.axes, everywhere.data * size), feature])
            places = seen.searchsorted(grid.data).clip(max=len(seen) - 1)
            everywhere = Tensor(grid.axes, np.where(seen[places] == grid.data, places, -1))
        return _Contexts(everywhere, of_row, coarse)
