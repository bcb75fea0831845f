"""The whole Bayesian network: a node for each next variable, or one for the whole next state."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from wavemdp.core.factors.tables import Table
from wavemdp.core.factors.tensor import Tensor
from wavemdp.core.language.declarations import NEXT
from wavemdp.core.structure import Structure
from wavemdp.core.support import progress
from wavemdp.fitting.dataset import ENDED, JOINT, MOST_CELLS, Dataset
from wavemdp.fitting.dynamics.nodes import Node, nodes_of
from wavemdp.fitting.dynamics.pooling import NodeData
from wavemdp.fitting.dynamics.probabilities import fit_tables
from wavemdp.fitting.dynamics.search import LocalStructure, learn_local_structure

_MOST_CHAINED = 1 << 18  # cells of one node's table; past this, a joint node is cheaper to solve


class BayesianNetwork:
    """Fits the transition law, and keeps the parents that its last search found."""

    def __init__(self, structure: Structure) -> None:
        self._structure, self._nodes = structure, nodes_of(structure)
        self._pair = (*structure.states.names, *structure.actions.names)
        self.learned: dict[Node, LocalStructure] = {}
        self.tabular = False  # whether no sub-chains were found, so each pair needs its own samples

    def fit(self, rows: Dataset, search: bool = True) -> dict[str, Table]:
        """The tables of the next variables and, if episodes end, of `ENDED`.

        Without `search`, only the probabilities are fitted anew.
        """
        if rows.patched and self._structure.known:  # the declared supports exclude those rows
            self._structure = replace(self._structure, nodes={})
            self._nodes, self.learned = nodes_of(self._structure), {}
        states, nodes = self._structure.states, list(self._nodes)
        following = [NEXT + name for name in states.names]
        if rows.columns[ENDED].any() and not self._structure.can_stop:
            nodes.append(Node.unrestricted(ENDED, (False, True), [*self._pair, *following]))
        rows = rows.with_joint(JOINT, states, NEXT)
        had_end = any(node.key == ENDED for node in self.learned)
        if search or not self.learned or had_end != (nodes[-1].key == ENDED):
            found = self._search(nodes, rows)
        else:
            found = [fit_tables(NodeData(node, rows), each) for node, each in self.learned.items()]
        tables = {key: table for each in found for key, table in each.items()}
        if JOINT in tables:
            for name, column in states.named(states.multi_indices()).items():
                tables[NEXT + name] = Table(name, states.variables[name], Tensor((JOINT,), column))
        return tables

    def evidence_scopes(self) -> Iterator[Sequence[str]]:
        """What must have been seen for a table to be trusted.

        That is its strong parents together, and each of its other parents alone.
        """
        for node, local in self.learned.items():
            together = local.strong.union(() if local.increments else node.support.index.axes)
            for names in node.copies:
                yield [names.get(name, name) for name in together]
                yield from ([names.get(name, name)] for name in local.parents)

    def _search(self, nodes: Sequence[Node], rows: Dataset) -> list[dict[str, Table]]:
        """Learn each node, and decide whether the state splits into sub-chains at all."""
        learned, tables = dict[Node, LocalStructure](), dict[Node, dict[str, Table]]()
        for node in nodes:
            progress.report("Fitting", len(learned), len(nodes))
            data = NodeData(node, rows)
            learned[node] = learn_local_structure(data)
            tables[node] = fit_tables(data, learned[node])
        self.learned = learned
        if rows.table_size(self._pair) <= MOST_CELLS:
            varying = {name for name in self._structure.states.names if rows.sizes[name] > 1}
            # Until pairs are seen twice on average, a table over whole pairs cannot be judged.
            revisited = bool(rows.weights.sum() >= 2 * len(rows.merged(self._pair)))
            if len(varying) > 1:
                self._try_joint_node(rows, tables, revisited)
            self.tabular = (len(varying) <= 1 and not self._structure.known) or (
                revisited and any(varying <= local.apart for local in self.learned.values())
            )
        return [tables[node] for node in self.learned]

    def _try_joint_node(
        self, rows: Dataset, tables: dict[Node, dict[str, Table]], revisited: bool
    ) -> None:
        """Replace the variables' nodes by one for the whole next state, if it outscores them."""
        apart = [node for node in self.learned if node.key != ENDED]
        largest = max(table.rows.data.size for node in apart for table in tables[node].values())
        if revisited or largest > _MOST_CHAINED:
            data = NodeData(Node.unrestricted(JOINT, range(rows.sizes[JOINT]), self._pair), rows)
            joint = learn_local_structure(data)
            if joint.score > sum(self.learned[node].score for node in apart):
                ending = {node: each for node, each in self.learned.items() if node not in apart}
                self.learned, tables[data.node] = (
                    {data.node: joint} | ending,
                    fit_tables(data, joint),
                )
