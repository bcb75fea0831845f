"""Logs of recorded decisions: states, actions and costs."""
