"""The transition law as a dynamic Bayesian network, with one node for each next state variable.

In reading order: `network`, `nodes`, `pooling`, `search`, `likelihood`, `trees`, `probabilities`.
A *row* is a row of data. A *context* is one combination of values of a node's parents,
and a *cell* is a context together with an outcome.
"""
