"""Diffusion wavelets on a connectivity graph (Coifman and Maggioni, 2006)."""

from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wavemdp.core.support.errors import ModelError, number, whole

if TYPE_CHECKING:
    from scipy.sparse import sparray, spmatrix

Matrix: TypeAlias = "ArrayLike | sparray | spmatrix"
MAX_NODES = 4096  # the tree takes cubic time: a minute or more at this size
_MAX_SQUARINGS = 40  # 2^40 steps smooth any graph of that size
_TIE_BREAK = 1e-7  # far above rounding, and far below any real difference between pivots


class DiffusionWavelets:
    """The multiscale basis of a graph, from the constant to the finest wavelets.

    `graph` is a square matrix, dense or sparse. Only the places of its non-zeros matter, and their
    direction does not. A level ends where a power of the diffusion falls below `precision`.

    Attributes:
        atoms: One unit-norm column per node: the root scaling functions (the first is constant),
            then the wavelets from coarse to fine.
        scales: For each atom, the number of diffusion steps that smooth it away; `inf` at the root.
        levels: The number of scaling functions left at each level, from fine to coarse.

    >>> ring = np.roll(np.eye(16), 1, axis=1) + np.eye(16)
    >>> tree = DiffusionWavelets(ring)
    >>> tree.levels[-1]
    1
    >>> signal = np.arange(16.0)
    >>> np.allclose(tree.synthesize(tree.analyze(signal)), signal)
    True
    """

    def __init__(self, graph: Matrix, *, precision: float = 1e-3) -> None:
        precision = number("precision", precision, 1e-12, 0.1)
        links = _links(graph)
        self._degrees = links.sum(axis=1)
        root = np.sqrt(self._degrees)
        # The random walk D^-1 A on links A with degrees D is not symmetric. D^-1/2 A D^-1/2 is,
        # and has the same powers up to the factor D^1/2, which is divided out of the atoms.
        bands, scales, self.levels = _wavelet_bands(links / np.outer(root, root), precision)
        atoms = _starting_with(np.hstack(bands), root / np.linalg.norm(root)) / root[:, None]
        self._norms = np.linalg.norm(atoms, axis=0)
        self.atoms: NDArray[np.float64] = atoms / self._norms
        self.scales = np.repeat(scales, [band.shape[1] for band in bands])

    def __len__(self) -> int:
        return len(self.atoms)

    def __repr__(self) -> str:
        return f"DiffusionWavelets({len(self)} nodes, levels {self.levels})"

    def analyze(self, signal: ArrayLike) -> NDArray[np.float64]:
        """The coefficients of a function on the nodes, or of each column of several."""
        # The atoms are orthogonal once the nodes are weighted by their degrees.
        weighted = _one_per_node("signal", signal, len(self)).T * self._degrees
        return (weighted @ self.atoms * self._norms**2).T

    def synthesize(self, coefficients: ArrayLike) -> NDArray[np.float64]:
        """The function with these coefficients: the inverse of `analyze`."""
        return self.atoms @ _one_per_node("coefficients", coefficients, len(self))

    def select(self, atoms: int) -> NDArray[np.float64]:
        """The coarsest `atoms` atoms, as columns."""
        return self.atoms[:, : whole("atoms", atoms)]


def check_size(nodes: int) -> None:
    """Refuse a graph that is too large for the dense tree."""
    if nodes > MAX_NODES:
        raise ModelError(
            f"A graph of {nodes:,} states is too large for the dense wavelet tree (at most "
            f"{MAX_NODES:,}). Use the product basis (basis='product'), which needs only each "
            "state variable to be that small."
        )


def finite_array(name: str, value: Matrix) -> NDArray[np.float64]:
    """`value`, dense or sparse, as a dense array of finite numbers."""
    try:
        array = np.asarray(value.toarray() if hasattr(value, "toarray") else value, dtype=float)
    except (TypeError, ValueError) as error:
        raise ModelError(f"{name} must be an array of numbers: {error}.") from error
    if array.size == 0 or not np.isfinite(array).all():
        raise ModelError(f"{name} must hold finite numbers, and at least one.")
    return array


def square_matrix(name: str, value: Matrix) -> NDArray[np.float64]:
    """The same, for a value that must be a square matrix."""
    matrix = finite_array(name, value)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ModelError(f"{name} must be a square matrix, not of shape {matrix.shape}.")
    return matrix


def _one_per_node(name: str, value: ArrayLike, nodes: int) -> NDArray[np.float64]:
    array = finite_array(name, value)
    if array.ndim not in (1, 2) or len(array) != nodes:
        raise ModelError(f"{name} must have {nodes} rows, one per node, not shape {array.shape}.")
    return array


def _links(graph: Matrix) -> NDArray[np.float64]:
    """sign(P + P^T), with a loop on each node that has no other link."""
    check_size(max(getattr(graph, "shape", ()), default=0))  # before a sparse one is made dense
    linked = square_matrix("graph", graph) != 0
    check_size(len(linked))
    linked = linked | linked.T
    return (linked | np.diag(~linked.any(axis=1))).astype(float)


def _wavelet_bands(
    diffusion: NDArray[np.float64], precision: float
) -> tuple[list[NDArray[np.float64]], list[float], list[int]]:
    """Orthonormal bands from coarse to fine, the scale of each, and the sizes of the levels.

    Level j factors the compressed power T^(2^j) = Q R. The columns of Q with |R[i, i]| above the
    precision are the next scaling functions, and the others span that level's wavelets. Then T
    becomes (Q^T T Q)^2 on the columns kept. `scaling` holds them, as (nodes, rank).
    """
    scaling = np.eye(len(diffusion))
    roots = _undamped_count(diffusion)
    bands, scales, levels = [], [], []
    for squarings in range(_MAX_SQUARINGS):
        q, strengths = _pivoted_qr(diffusion)
        rank = max(int((strengths > precision).sum()), roots)
        if rank < len(q):
            # Orthonormalising the projector's columns keeps each wavelet near one place.
            rest = q[:, rank:]
            bands.append(scaling @ (rest @ _pivoted_qr(rest.T)[0]))
            scales.append(2.0**squarings)
            levels.append(rank)
            q = q[:, :rank]
            scaling, diffusion = scaling @ q, q.T @ diffusion @ q
        if rank == roots:
            break
        diffusion = diffusion @ diffusion
    return [scaling, *bands[::-1]], [np.inf, *scales[::-1]], levels


def _undamped_count(diffusion: NDArray[np.float64]) -> int:
    """How many functions never decay: one per component, and one more if it is bipartite."""
    from scipy.sparse import csr_array, kron
    from scipy.sparse.csgraph import connected_components

    double_cover = kron([[0, 1], [1, 0]], csr_array(diffusion), format="csr")
    double_cover.eliminate_zeros()
    return connected_components(double_cover, directed=False, return_labels=False)


def _pivoted_qr(matrix: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Q and |diag R| of a QR factorisation with column pivoting, the same on every machine."""
    from scipy.linalg import qr

    # Regular graphs have many equal pivots. Shrinking later columns makes the first one win.
    tilt = np.linspace(1, 1 - _TIE_BREAK, matrix.shape[1])
    q, r, _ = qr(matrix * tilt, pivoting=True, overwrite_a=True, check_finite=False)
    return q * np.where(np.diag(r) < 0, -1, 1), np.abs(np.diag(r))


def _starting_with(basis: NDArray[np.float64], first: NDArray[np.float64]) -> NDArray[np.float64]:
    """Make `first` the first column of an orthonormal basis, by a Householder reflection."""
    mirror = basis[:, 0] + np.copysign(1, basis[:, 0] @ first) * first
    basis -= np.outer(mirror, mirror @ basis * (2 / (mirror @ mirror)))
    basis[:, 0] = first
    return basis
