"""The policy that wrote a log, recovered from its rows."""

from wavemdp.core.factors.tables import Table
from wavemdp.core.policies.decisions import Decisions
from wavemdp.fitting.dataset import ACTION, Dataset
from wavemdp.fitting.dynamics.nodes import Node
from wavemdp.fitting.dynamics.pooling import NodeData
from wavemdp.fitting.dynamics.probabilities import fit_tables
from wavemdp.fitting.dynamics.search import learn_local_structure


def logging_policy(of: Decisions, rows: Dataset) -> Table:
    """The chance of each joint action given the state.

    It is fitted as one more node of the network, so its tree carries a rule's thresholds over to
    the states that the log lacks.
    """
    node = Node.unrestricted(ACTION, range(of.actions.size), of.states.names)
    data = NodeData(node, rows.with_joint(ACTION, of.actions))
    return fit_tables(data, learn_local_structure(data))[ACTION]
