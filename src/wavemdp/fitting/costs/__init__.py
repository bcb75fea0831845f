"""Fitting the mean cost of a slot."""
