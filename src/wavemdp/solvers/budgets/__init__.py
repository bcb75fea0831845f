"""The least cost within budgets, and the trade-off curve."""
