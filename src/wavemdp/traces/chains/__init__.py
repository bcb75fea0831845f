"""Markov chains fitted to traces, and the evidence for them."""
