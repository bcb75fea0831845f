"""Policies, and how what a user passes becomes one."""
