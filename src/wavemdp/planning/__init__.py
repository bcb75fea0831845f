"""Policies with a proved bound, for models that are out of the exact solver's reach."""
