"""Learning while the network runs, at the least cost paid."""
