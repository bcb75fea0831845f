"""The wavelet basis of a network, from its structure or else from the transitions seen."""

from functools import lru_cache

import numpy as np

from wavemdp.core.language.model import Model, as_model
from wavemdp.core.log import Log
from wavemdp.core.structure import Structure
from wavemdp.core.support.errors import DataError, ModelError, choose
from wavemdp.graphs.basis import GRAPH_ATOMS, PRODUCT_ATOMS, Basis, GraphBasis, ProductBasis
from wavemdp.graphs.lookup import StateSet
from wavemdp.graphs.wavelets import MAX_NODES, DiffusionWavelets, check_size


def wavelet_basis(source: Model | Log, kind: str = "product", *, atoms: int | None = None) -> Basis:
    """The basis that the estimators use for a `Model`, or for a `Log` with no structure.

    `kind` is "product", over the sub-chains, or "graph", the paper's basis on the whole graph.
    `atoms` is how many to select: by default 1,000 and 400. Only the possible transitions are
    read, never a probability.

    >>> import wavemdp as wm
    >>> wavelet_basis(wm.models.arq())
    ProductBasis(1000 atoms on sub-chains of sizes (6, 4, 2, 6, 4, 2))
    """
    if isinstance(source, Log):
        if not len(source):
            raise DataError("The log is empty.")
        return basis_for(Structure(source.space, source.action_space), source, kind, atoms)
    return basis_for(Structure.of(as_model(source)), None, kind, atoms)


def sub_chains(model: Model) -> dict[str, np.ndarray]:
    """For each state variable of a model, the boolean matrix of its possible moves.

    >>> import wavemdp as wm
    >>> sub_chains(wm.models.arq())["attempt_0"][1].tolist()
    [True, True, True, False]
    """
    return _sub_chains(Structure.of(as_model(model)), None)


def basis_for(structure: Structure, log: Log | None, kind: str | Basis, atoms: int | None) -> Basis:
    """Build a basis, or check the user's. `log` stands in for a structure that is not known."""
    sizes = structure.states.sizes
    if isinstance(kind, Basis):
        if kind.sizes != sizes:
            raise ModelError(f"The basis is for variables of sizes {kind.sizes}, not {sizes}.")
        if atoms is not None:
            raise ModelError("atoms= cannot change a basis that is already built.")
        return kind
    product = choose("basis", kind, {"product": True, "graph": False})
    log = None if structure.known else log
    if atoms is None:
        atoms = PRODUCT_ATOMS if product else GRAPH_ATOMS
    if product and (log is None or len(sizes) > 1):
        return ProductBasis(list(_sub_chains(structure, log).values()), atoms=atoms)
    if log is not None:  # with one variable, the product is this graph too
        return _seen_graph(log, atoms)
    if not structure.known:
        raise ModelError("basis='graph' needs a model, to tell which transitions are possible.")
    check_size(structure.states.size)
    tree = _tree(structure.graph().toarray())
    return GraphBasis(tree, structure.states.multi_indices(), sizes, atoms=atoms)


def _sub_chains(structure: Structure, log: Log | None) -> dict[str, np.ndarray]:
    names, sizes = structure.states.names, structure.states.sizes
    if max(sizes) > MAX_NODES:
        raise ModelError(
            f"{names[np.argmax(sizes)]} has {max(sizes):,} values, too many for the dense wavelet "
            f"tree (at most {MAX_NODES:,}). Split it into smaller variables for the product "
            "basis, or use method='plug-in'."
        )
    if structure.known:
        return {name: structure.moves(name) for name in names}
    graphs = {}
    for column, (name, size) in enumerate(zip(names, sizes, strict=True)):
        seen = np.zeros((size, size), np.bool_)
        if log is not None:
            seen[log.states[:, column], log.next_states[:, column]] = True
        # A value never seen is taken to lie between its neighbours, as a counter's does.
        unseen = np.flatnonzero(~(seen | seen.T).any(axis=1))[:, None]
        seen[unseen, np.clip(unseen + np.arange(-1, 2), 0, size - 1)] = True
        graphs[name] = seen
    return graphs


def _seen_graph(log: Log, atoms: int) -> GraphBasis:
    """The basis of the graph whose nodes and edges are the states and moves of a log."""
    nodes = StateSet(np.concatenate([log.states, log.next_states]), log.sizes)
    check_size(len(nodes))
    graph = np.zeros((len(nodes),) * 2, np.bool_)
    graph[tuple(np.split(nodes.numbers, 2))] = True
    return GraphBasis(_tree(graph), nodes.states, log.sizes, atoms=atoms)


def _tree(graph: np.ndarray) -> DiffusionWavelets:
    """The tree of a boolean graph. Runs on one network share it, since it takes seconds."""
    return _last_tree(graph.tobytes(), len(graph))


@lru_cache(maxsize=1)
def _last_tree(links: bytes, nodes: int) -> DiffusionWavelets:
    return DiffusionWavelets(np.frombuffer(links, np.bool_).reshape(nodes, nodes))
