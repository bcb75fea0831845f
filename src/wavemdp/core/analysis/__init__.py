"""Readings of an exact solution: distributions, transients, tables and delays."""
