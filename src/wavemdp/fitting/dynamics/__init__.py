"""Fitting each next state variable: its parents and its conditional table."""
