"""The default learner, which fits a model and solves it."""
