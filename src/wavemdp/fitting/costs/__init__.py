"""The mean of a cost or metric, as a sparse regression: monomials + small tables + pair effects.

In reading order: `selection`, `terms`, `monomials`, `tables`, `regression`, `spikes`. Regressions
see standardised costs, of mean 0 and standard deviation 1, so no constant here has a unit.
"""
