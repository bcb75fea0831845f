"""Learners of policies. They see samples and structure, never true probabilities."""
