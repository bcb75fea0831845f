"""Comparisons, sweeps and the reproductions of both papers."""
