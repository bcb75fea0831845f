"""Exact answers, each written once against an `Operator`."""
