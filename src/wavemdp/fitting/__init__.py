"""Fitting a `Model` to recorded transitions. Start at `fit`; docs/fitting.md gives the outline."""
