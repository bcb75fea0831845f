"""Measured traces and logs: reading them, fitting chains to them, and replaying them."""
