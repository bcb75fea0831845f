"""Policies as tables, JSON and C headers."""
