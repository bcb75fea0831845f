"""Estimators of a cost-to-go from samples."""
