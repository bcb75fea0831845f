"""The optimality criteria, one in each file."""
