"""Policies as self-contained C headers: constant tables and inline functions, no library."""
