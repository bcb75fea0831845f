"""The Bellman backup of a model whose joint transition matrix is never built.

In reading order (docs/backup.md follows one example through them):

- `dynamics`: the transition probability as a product of small blocks.
- `elimination`: the order in which the blocks are summed out, and the steps that do it.
- `program`, `layout`: running those steps, which gives the mean of the next state's value.
- `costs`, `minimisation`: adding the costs, and taking the least Q-value in each state.
- `bellman`: `Operator`, which offers all this to the solvers.
"""

from wavemdp.core.operator.bellman import Operator

__all__ = ["Operator"]
