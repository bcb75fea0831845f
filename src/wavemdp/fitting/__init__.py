"""From counts to a `Model`."""
