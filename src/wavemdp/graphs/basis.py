"""Wavelet bases on a state space: of its whole graph, or a product over its sub-chains."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wavemdp.core.arrays import StateArray
from wavemdp.core.language.space import Space
from wavemdp.core.support.errors import ModelError, brief, whole
from wavemdp.core.support.storage import saved
from wavemdp.graphs.lookup import Lookup, States, StateSet
from wavemdp.graphs.wavelets import MAX_NODES, DiffusionWavelets, Matrix, finite_array

Atoms = NDArray[np.intp]
PRODUCT_ATOMS = 1000  # the defaults: enough for smooth values, and few enough for a dense fit
GRAPH_ATOMS = 400
_BLOCK = 2048  # states whose products stay in the cache
_COUPLING_WEIGHT = 4  # coupling one more variable costs as much as this many finer wavelets


@runtime_checkable
class Basis(Protocol):
    """Selected atoms of a state space. Atom 0 is the constant 1, and all have mean square 1."""

    sizes: tuple[int, ...]
    orders: NDArray[np.intp]  # how many sub-chains each atom couples; the whole graph is one

    def __len__(self) -> int: ...

    def at(self, states: States, atoms: Atoms) -> NDArray[np.float64]:
        """The `(states, atoms)` matrix of values."""
        ...

    def combine(self, space: Space, coefficients: NDArray[np.float64]) -> StateArray:
        """The sum of the atoms with these coefficients, as a lazy array."""
        ...


class GraphBasis:
    """The coarsest `atoms` wavelets of one graph, as a basis for `estimate`.

    `tree` holds the graph's wavelets. `states` has a row of value indices for each node, and
    `sizes` gives each variable's number of values. On any other state, all atoms but the constant
    are zero.

    >>> path = np.eye(5, k=1) + np.eye(5)
    >>> GraphBasis(DiffusionWavelets(path), np.arange(5)[:, None], (5,), atoms=3)
    GraphBasis(3 atoms on 5 states)
    """

    def __init__(
        self,
        tree: DiffusionWavelets,
        states: States,
        sizes: Sequence[int],
        *,
        atoms: int = GRAPH_ATOMS,
    ) -> None:
        if not isinstance(tree, DiffusionWavelets):
            raise ModelError(f"tree must be a DiffusionWavelets, not {brief(tree)}.")
        self.tree = tree
        self.sizes = tuple(sizes)
        self._nodes = StateSet(states, sizes)
        if not len(self._nodes) == len(states) == len(tree):
            raise ModelError(f"states must hold {len(tree)} distinct rows, one for each node.")
        columns = tree.select(atoms) * np.sqrt(len(tree))
        self._values = np.zeros((len(tree) + 1, columns.shape[1]))  # the last row is "elsewhere"
        self._values[self._nodes.numbers] = columns
        self._values[:, 0] = 1
        self.orders = np.minimum(np.arange(len(self)), 1)

    def __len__(self) -> int:
        return self._values.shape[1]

    def __repr__(self) -> str:
        return f"GraphBasis({len(self)} atoms on {len(self.tree):,} states)"

    def at(self, states: States, atoms: Atoms) -> NDArray[np.float64]:
        """The `(states, atoms)` matrix of values."""
        return self._values[:, atoms][self._nodes.find(states)]

    def combine(self, space: Space, coefficients: NDArray[np.float64]) -> StateArray:
        """The sum of the atoms with these coefficients, as a lazy array."""
        values = self._values @ coefficients
        return Lookup(space, self._nodes.states, values[:-1], float(values[-1]))


class ProductBasis:
    """The Kronecker product of the wavelets of each variable's own graph. It is never built.

    `graphs` has a square matrix of possible moves for each variable. Of the product's atoms, the
    `atoms` simplest are selected: those that couple few variables, each through a coarse wavelet.
    `ranks[k, v]` is the wavelet of variable `v` in atom `k`, with 0 the constant.

    >>> path = np.eye(10, k=1) + np.eye(10)
    >>> basis = ProductBasis([path] * 12)  # 10 ** 12 states
    >>> basis.at(np.zeros((2, 12), int), np.arange(len(basis))).shape
    (2, 1000)
    """

    def __init__(self, graphs: Sequence[Matrix], *, atoms: int = PRODUCT_ATOMS) -> None:
        if not isinstance(graphs, Sequence) or not graphs:
            raise ModelError("graphs must be a list with one square matrix for each variable.")
        if whole("atoms", atoms) > MAX_NODES:
            raise ModelError(f"atoms must be at most {MAX_NODES:,}, not {atoms:,}.")
        self.trees = [DiffusionWavelets(graph) for graph in graphs]
        self.sizes = tuple(len(tree) for tree in self.trees)
        self.ranks = _simplest(self.sizes, int(atoms))
        self.orders = np.count_nonzero(self.ranks, axis=1)
        self._factors = [tree.atoms * np.sqrt(len(tree)) for tree in self.trees]

    def __len__(self) -> int:
        return len(self.ranks)

    def __repr__(self) -> str:
        return f"ProductBasis({len(self)} atoms on sub-chains of sizes {self.sizes})"

    def at(self, states: States, atoms: Atoms) -> NDArray[np.float64]:
        """The `(states, atoms)` matrix of values."""
        return _products(self._factors, self.ranks[atoms], states)

    def combine(self, space: Space, coefficients: NDArray[np.float64]) -> StateArray:
        """The sum of the atoms with these coefficients, as a lazy array."""
        used = np.flatnonzero(coefficients)
        tops = self.ranks[used].max(axis=0, initial=0)
        factors = [factor[:, : top + 1] for factor, top in zip(self._factors, tops, strict=True)]
        return ProductSum(space, factors, self.ranks[used], coefficients[used])

    def analyze(self, signal: ArrayLike) -> NDArray[np.float64]:
        """All coefficients of an array with one axis per variable, indexed by ranks."""
        grid = self._along_axes("signal", signal, DiffusionWavelets.analyze)
        return grid / np.sqrt(grid.size)

    def synthesize(self, coefficients: ArrayLike) -> NDArray[np.float64]:
        """The array with these coefficients: the inverse of `analyze`."""
        grid = self._along_axes("coefficients", coefficients, DiffusionWavelets.synthesize)
        return grid * np.sqrt(grid.size)

    def _along_axes(
        self,
        name: str,
        value: ArrayLike,
        transform: Callable[[DiffusionWavelets, np.ndarray], np.ndarray],
    ) -> NDArray[np.float64]:
        grid = finite_array(name, value)
        if grid.shape != self.sizes:
            raise ModelError(f"{name} must have shape {self.sizes}, not {grid.shape}.")
        for tree in self.trees:  # each pass moves the first axis to the end
            grid = transform(tree, grid.reshape(len(tree), -1)).T
        return grid.reshape(self.sizes)


@saved("product sum")
@dataclass(frozen=True, eq=False, repr=False)
class ProductSum(StateArray):
    """A few atoms of a product basis, added up where they are asked for."""

    space: Space
    factors: list[NDArray[np.float64]]
    ranks: NDArray[np.intp]
    coefficients: NDArray[np.float64]

    @property
    def states(self) -> Space:
        return self.space

    def verify(self) -> None:
        """Check loaded arrays."""
        sizes, widths = zip(*(factor.shape for factor in self.factors), strict=True)
        fits = self.ranks.shape == (*self.coefficients.shape, len(sizes))
        fits = fits and self.ranks.dtype.kind in "iu" and sizes == self.space.sizes
        if not (fits and ((self.ranks >= 0) & (self.ranks < widths)).all()):
            raise ValueError("the wavelets of an estimate do not fit its states")

    def at(self, multi_indices: np.ndarray, time: int = 0) -> np.ndarray:
        values = np.empty(len(multi_indices))
        for start in range(0, len(multi_indices), _BLOCK):
            block = slice(start, start + _BLOCK)
            values[block] = (
                _products(self.factors, self.ranks, multi_indices[block]) @ self.coefficients
            )
        return values


def _products(
    factors: Sequence[NDArray[np.float64]], ranks: NDArray[np.intp], states: States
) -> NDArray[np.float64]:
    """The `(states, atoms)` matrix of prod_v factors[v][states[s, v], ranks[k, v]].

    Rank 0 is the constant 1, and most ranks are 0. Only the other factors are multiplied.
    """
    wavelets, places, offset = [np.ones((len(states), 1))], np.zeros_like(ranks), 0
    for variable, (factor, own) in enumerate(zip(factors, ranks.T, strict=True)):
        top = own.max(initial=0)
        wavelets.append(factor[states[:, variable], 1 : top + 1])
        places[:, variable] = np.where(own, own + offset, 0)  # column 0 is the constant 1
        offset += top
    table, passes = np.hstack(wavelets), np.sort(places, axis=1).T
    values = table.take(passes[-1], axis=1)
    for columns in passes[:-1][passes[:-1].any(axis=1)]:
        values *= table.take(columns, axis=1)
    return values


def _simplest(sizes: Sequence[int], count: int) -> NDArray[np.intp]:
    """The `count` tuples of ranks with the least product of weights: a hyperbolic cross."""
    ranks, weights = np.zeros((1, 0), np.intp), np.ones(1)
    for size in sizes:
        own = np.r_[1, _COUPLING_WEIGHT + np.arange(1, size)]
        # Weights only grow, so a prefix that misses the cut cannot come back.
        joint = np.outer(weights, own).ravel()
        kept = np.argsort(joint, kind="stable")[:count]
        ranks, weights = np.column_stack([ranks[kept // size], kept % size]), joint[kept]
    return ranks
