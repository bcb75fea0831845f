"""Where a Markov chain spends its slots."""
