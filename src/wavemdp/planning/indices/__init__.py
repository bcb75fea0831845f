"""Whittle indices of an arm: a model with one action of two values."""
