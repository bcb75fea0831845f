"""From users' files and frames to columns of numbers, in time order and cut into runs."""
